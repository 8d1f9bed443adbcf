"""Deal the candidates into hands, rank the hands at once, and rank their leaders in a final.

The idea is DealRank's (Clavié et al., 2026).
"""

import math
from collections.abc import Generator
from dataclasses import dataclass

from listwise.schedules.base import Answers, Order, Schedule, Walk

# A hand passes on about this many. With fewer, good candidates in one hand knock each other out.
_LEADERS = 4
_FEWEST_LEADERS = 3


@dataclass(frozen=True)
class Dealt(Schedule):
    """The final always fills the window, so choose a window of at least twice `top_n`."""

    def walk(self, count: int, window: int) -> Walk:
        order = yield from play_hands(count, window)
        [final] = yield [order[:window]]
        return (final or order[:window]) + order[window:]


def play_hands(count: int, window: int) -> Generator[list[Order], Answers, Order]:
    """Thin the field, a round at a time, until the first `window` of the order are its best."""
    order, field = list(range(count)), count
    while field > window:
        hand_count = math.ceil(field / window)
        # Round-robin, so that each hand gets its share of the strong and of the weak.
        hands = [order[first:field:hand_count] for first in range(hand_count)]
        asked = [hand for hand in hands if len(hand) > 1]
        answers = yield asked
        ranked = [answer or hand for hand, answer in zip(asked, answers, strict=True)]
        places = {each: place for hand in ranked for place, each in enumerate(hand)}
        order[:field] = sorted(order[:field], key=lambda each: places.get(each, 0))
        leaders = min(_LEADERS, window // 2)
        fits_final = hand_count * min(leaders, _FEWEST_LEADERS) <= window
        field = window if fits_final else hand_count * leaders
    return order
