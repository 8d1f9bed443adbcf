"""The base of every value that crosses the public API, and how values are fingerprinted."""

import hashlib
import json
from numbers import Integral
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from listwise.errors import UsageError


class Value(BaseModel):
    """Immutable and strict about field names. Its errors never quote the input."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", hide_input_in_errors=True, allow_inf_nan=False
    )


def plain_int(value: Any) -> Any:
    """A numpy integer as Python's. Anything else, a bool too, is left for the check to refuse."""
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def as_count(name: str, count: object, least: int = 1) -> int:
    if type(count := plain_int(count)) is not int or count < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {count!r}.")
    return count


Count = Annotated[int, Field(gt=0, strict=True), BeforeValidator(plain_int)]
Seconds = Annotated[float, Field(gt=0, strict=True)]


def digest(data: object) -> str:
    """A fingerprint of JSON data that is the same on every machine. Stored files depend on it."""
    canonical = json.dumps(data, sort_keys=True, separators=(",", ":"), default=_as_json)
    return hashlib.sha256(canonical.encode()).hexdigest()[:32]


def _as_json(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value)
    return getattr(value, "__qualname__", None) or str(value)  # a function's repr has an address
