"""Schedules decide which windows a scorer is asked about."""

from listwise.errors import UsageError
from listwise.schedules.base import Schedule
from listwise.schedules.consensus import Consensus
from listwise.schedules.dealt import Dealt
from listwise.schedules.sliding import Sliding

__all__ = ["SCHEDULES", "Consensus", "Dealt", "Schedule", "Sliding", "schedule_named"]

SCHEDULES: dict[str, type[Schedule]] = {"sliding": Sliding, "dealt": Dealt, "consensus": Consensus}


def schedule_named(name: str, window: int | None = None, step: int | None = None) -> Schedule:
    if name not in SCHEDULES:
        raise UsageError(f"Unknown schedule {name!r}; use one of {', '.join(SCHEDULES)}.")
    if step is not None and SCHEDULES[name] is not Sliding:
        raise UsageError(f"step belongs to the sliding schedule, not to {name}.")
    sizes = {"window": window, "step": step}
    return SCHEDULES[name](**{key: size for key, size in sizes.items() if size is not None})
