"""Schedules decide which windows a scorer is asked about."""

from listwise.errors import UsageError
from listwise.schedules.base import Schedule
from listwise.schedules.sliding import Sliding

__all__ = ["Schedule", "Sliding", "schedule_named"]

_BY_NAME: dict[str, type[Schedule]] = {"sliding": Sliding}


def schedule_named(name: str, window: int | None = None, step: int | None = None) -> Schedule:
    if name not in _BY_NAME:
        raise UsageError(f"Unknown schedule {name!r}; use one of {', '.join(_BY_NAME)}.")
    if step is not None and _BY_NAME[name] is not Sliding:
        raise UsageError(f"step belongs to the sliding schedule, not to {name}.")
    sizes = {"window": window, "step": step}
    return _BY_NAME[name](**{key: size for key, size in sizes.items() if size is not None})
