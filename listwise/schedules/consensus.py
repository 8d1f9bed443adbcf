"""Dealt hands, then the final asked several times at once so that position bias cancels."""

from dataclasses import dataclass

from listwise.schedules.base import Order, Schedule, Walk
from listwise.schedules.dealt import play_hands


@dataclass(frozen=True)
class Consensus(Schedule):
    """Finalists are ordered by the sum of their places. Any one final can be lost."""

    def walk(self, count: int, window: int) -> Walk:
        order = yield from play_hands(count, window)
        finalists = order[:window]
        finals = _arrangements(finalists)
        answers = [answer for answer in (yield finals) if answer]
        # The order from the hands settles close calls. All of it weighs less than one place in
        # every final, so it never overturns what the finals agree on.
        weight = max(1, len(answers)) / len(finalists)
        places = {each: weight * place for place, each in enumerate(finalists)}
        for answer in answers:
            for place, each in enumerate(answer):
                places[each] += place
        return sorted(finalists, key=places.__getitem__) + order[window:]


def _arrangements(finalists: Order) -> list[Order]:
    """Two orders and their mirror images.

    Every finalist has the same mean position, and stands both in the middle and near an end.
    A model that only repeats what it is shown therefore changes nothing.
    """
    half = len(finalists) // 2
    turned = finalists[half:] + finalists[:half]
    distinct = dict.fromkeys(map(tuple, (finalists, finalists[::-1], turned, turned[::-1])))
    return [list(each) for each in distinct]
