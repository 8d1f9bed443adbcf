"""Sliding windows, from the back of the list to the front."""

from dataclasses import dataclass

from listwise.errors import UsageError
from listwise.schedules.base import Schedule, Walk
from listwise.types.values import plain_int


@dataclass(frozen=True)
class Sliding(Schedule):
    """Each window carries its best `window - step` forward. `step` defaults to half a window."""

    step: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "step", plain_int(self.step) or self.window // 2)
        if type(self.step) is not int or not 0 < self.step < self.window:
            raise UsageError(
                f"step must be from 1 to {self.window - 1}, not {self.step!r}: windows that do "
                "not overlap can never bring a late candidate to the front."
            )

    def walk(self, count: int, window: int) -> Walk:
        step = max(1, self.step * window // self.window)
        order = list(range(count))
        for start in [*range(count - window, 0, -step), 0]:
            shown = order[start : start + window]
            [answer] = yield [shown]
            order[start : start + window] = answer or shown
        return order
