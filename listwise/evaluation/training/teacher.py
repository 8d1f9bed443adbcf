"""What the teacher made of one query's passages, and which of them it puts near the positives."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from listwise.evaluation.running.outcome import QueryOutcome
from listwise.evaluation.running.passes import Pass
from listwise.reranker import Reranker
from listwise.types.request import Request


def teachers_pass(teacher: Reranker, requests: Sequence[Request]) -> Pass:
    """The model's own order of every candidate. A backup's would not count, so none is asked."""
    depth = max(len(each.candidates) for each in requests)
    bare = teacher.with_settings(depth=depth, top_n=None, policies=(), evidence=None, backup=())
    return Pass("teacher", bare, requests)


def failure_of(outcome: QueryOutcome) -> str | None:
    """Why some of this order is not the teacher's, if it is not."""
    result = outcome.result
    assert result
    if cause := result.reason or (result.shortlist and result.shortlist.reason):
        return cause
    is_whole = not result.budgets.depth_reduced_from and not result.filtered
    return None if is_whole else "depth_reduced"


@dataclass(frozen=True)
class Opinion:
    model: str
    order: Sequence[str]
    scores: Mapping[str, float]
    """For every passage, or empty where the teacher gives only an order."""

    @classmethod
    def of(cls, outcome: QueryOutcome) -> Self:
        assert outcome.result
        scored = outcome.result.score_kind == "model" and len(outcome.scores) == len(
            outcome.ranking
        )
        return cls(
            outcome.result.revisions.model, outcome.ranking, outcome.scores if scored else {}
        )

    def close_to(self, positives: Collection[str], among: Sequence[str], margin: float) -> set[str]:
        """Those of `among` that are above the weakest positive, or within the margin below it."""
        if not self.scores:
            weakest = max(map(self.order.index, positives))
            lower = set(self.order[weakest + 1 :])
            below = [each for each in among if each in lower]
            return set(among).difference(below[math.ceil(margin * len(self.order)) :])
        scores = self.scores.values()
        lowest = min(self.scores[each] for each in positives)
        # A share of the positive's score alone would vanish for a logit near 0.
        floor = lowest - margin * max(abs(lowest), max(scores) - min(scores))
        return {each for each in among if self.scores[each] >= floor}
