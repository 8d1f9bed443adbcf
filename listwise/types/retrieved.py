"""Reads candidates in the forms that retrievers return them: lists, tables and loose dicts."""

import math
from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

from listwise.errors import UsageError
from listwise.types.access import stray_restriction

_TEXT_KEYS = ("text", "content", "page_content")


def rows_of(given: Any) -> Iterable[Any]:
    """A table's rows, or a list's items. Whatever would iterate into something else is refused."""
    if hasattr(given, "itertuples"):  # pandas
        return _pandas_rows(given)
    for method in ("to_dicts", "to_pylist"):  # Polars, Arrow
        if hasattr(given, method):
            return list(getattr(given, method)())
    is_one_record = hasattr(given, "_fields") or (
        hasattr(given, "keys") and not (hasattr(given, "iloc") and _is_column(given))
    )
    is_names = hasattr(given, "columns") or type(given).__name__ == "Index"
    if is_one_record or is_names or isinstance(given, str | bytes | Set):
        raise _not_a_list(given)
    try:
        return iter(given)  # type: ignore[no-any-return]
    except TypeError:
        raise _not_a_list(given) from None


def as_fields(given: Mapping[Any, Any], known: Set[str], position: int) -> dict[str, Any]:
    """A dict's `known` keys as they are, and its further keys as `metadata`."""
    if given.keys() <= known and type(given.get("text")) is str:
        return dict(given)
    text_keys = [key for key in _TEXT_KEYS if key in given]
    text_key = next(
        (key for key in text_keys if not is_missing(given[key]) and given[key] != ""), None
    )
    fields = {key: value for key, value in given.items() if key in known}
    if text_keys:
        fields["text"] = given[text_key] if text_key else ""
    further = {
        str(key): None if is_missing(value) else value
        for key, value in given.items()
        if key not in known and key != text_key
    }
    if key := stray_restriction(further):
        raise UsageError(
            f"Candidate {position} has the unknown field {key!r}, which looks like a restriction "
            "that no filter would read. Use tenant, allowed_groups, status, valid_from or "
            "valid_until, or remove the key if it has nothing to do with access."
        )
    own = {} if is_missing(fields.get("metadata")) else fields["metadata"]
    if further and isinstance(own, Mapping):
        fields["metadata"] = further | dict(own)
    return fields


def is_missing(value: object) -> bool:
    """None, or what numpy and pandas put in an empty cell."""
    if value is None or isinstance(value, (str, int)):
        return value is None
    if isinstance(value, Real):
        return math.isnan(value)
    return type(value).__name__ in ("NAType", "NaTType")


def _pandas_rows(frame: Any) -> Iterable[dict[Any, Any]]:
    if not frame.columns.is_unique:
        raise UsageError("Two columns of the candidates have one name.")
    # An index with a name was once a column, and may be the ID or the tenant.
    named = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(named) if named else frame
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _is_column(series: Any) -> bool:
    return not any(key in series.index for key in (*_TEXT_KEYS, "id", "title", "score"))


def _not_a_list(given: object) -> UsageError:
    return UsageError(
        f"Pass candidates as a list or a DataFrame, in first-stage order, not as one "
        f"{type(given).__name__}."
    )
