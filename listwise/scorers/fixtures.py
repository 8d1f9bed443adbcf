"""What a recording keeps besides its calls, so that a replay asks the same questions."""

from typing import Any, Literal

from pydantic import Field, model_validator

from listwise.errors import ReplayMiss
from listwise.scorers.base import Defaults
from listwise.transport.recording import Fixture, Recording
from listwise.types.values import digest


class _WithProfile(Fixture):
    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and stored.get("format") == 1):
            return stored
        renamed = {"profile" if key == "facts" else key: each for key, each in stored.items()}
        then = {"defaults": Defaults(keep="head", multilingual=False)}
        return renamed | then if "defaults" in cls.model_fields else renamed


class EndpointFixture(_WithProfile):
    """What was known about the model when its questions were put together."""

    kind: Literal["endpoint"] = "endpoint"
    model: str
    profile: dict[str, Any]
    defaults: Defaults


class RequestFixture(_WithProfile):
    """What one request depended on besides its calls. Most have nothing to note, and no file."""

    kind: Literal["request"] = "request"
    profile: dict[str, Any] | None = Field(None, description="Assumed, as the server was down.")
    turns: int | None = Field(None, description="How many calls in a row were likely to fit.")
    timed_out: bool = Field(False, description="The deadline passed before the first call.")


def read_endpoint(recording: Recording, model: str) -> EndpointFixture | None:
    stored = recording.read(EndpointFixture, f"endpoint-{digest(model)}")
    if stored is None and recording.replaying:
        others = sorted(repr(e.model) for e in recording.read_all(EndpointFixture, "endpoint"))
        held = ", ".join(others) or "nothing"
        raise ReplayMiss(f"{recording.folder} has no recording of {model!r}; it holds {held}.")
    return stored
