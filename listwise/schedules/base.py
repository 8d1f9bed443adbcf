"""The schedule abstraction.

A schedule is pure: no I/O, no clock, no text. Candidates are the numbers 0..count-1 in first-stage
order. Its walk is a generator that

- yields a round: windows that may be judged at once;
- is sent each window back, best first, or None for one that failed and so is no evidence;
- returns a permutation of all the candidates.

Answering None from any point on therefore gives the best order so far.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from listwise.types.values import as_count

Order = list[int]
Answers = Sequence[Order | None]
Walk = Generator[list[Order], Answers, Order]


@dataclass(frozen=True)
class Schedule(ABC):
    """Decides which windows to ask about."""

    window: int = 20

    def __post_init__(self) -> None:
        object.__setattr__(self, "window", as_count("window", self.window, least=2))

    @abstractmethod
    def walk(self, count: int, window: int) -> Walk:
        """Rank `count` candidates. `window` is our own, or less if the scorer cannot take it."""


class Walker:
    """Steps through a walk: answer `windows` until there are none, then read `order`."""

    def __init__(self, walk: Walk) -> None:
        self._walk = walk
        self.windows: list[Order] = []
        self.order: Order = []
        self._advance(walk.__next__)

    def answer(self, answers: Answers) -> None:
        self._advance(lambda: self._walk.send(answers))

    def finish(self, judge: Callable[[Order], Order | None]) -> list[list[Order]]:
        """Answer every remaining window with `judge`. Returns the rounds that were asked."""
        rounds = []
        while self.windows:
            rounds.append(self.windows)
            self.answer([judge(window) for window in self.windows])
        return rounds

    def _advance(self, step: Callable[[], list[Order]]) -> None:
        try:
            self.windows = step()
        except StopIteration as end:
            self.windows, self.order = [], end.value
