"""What became of one query under one variant, reduced to what the figures need."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from listwise.reranker import RerankerSettings, Trace
from listwise.scorers.base import Scorer
from listwise.types.request import Request
from listwise.types.result import Call, Result
from listwise.types.verdict import ScoreRange


@dataclass(frozen=True)
class QueryOutcome:
    ranking: Sequence[str]
    offered: Sequence[str]
    """The list that was reordered. Only its first `depth` could move."""
    depth: int
    result: Result | None = None
    """Without its items, which would not fit in memory for a large collection."""
    before_policies: Sequence[str] = ()
    shortlisted: Sequence[str] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    scale: ScoreRange = "unit"
    read: int = 0
    cut: int = 0
    seconds: float = 0.0

    @property
    def pool(self) -> Sequence[str]:
        return self.offered[: self.depth]

    def without(self, doc_id: str | None) -> Self:
        if doc_id not in self.offered:
            return self

        def rest(ids: Sequence[str]) -> list[str]:
            return [each for each in ids if each != doc_id]

        return replace(
            self,
            ranking=rest(self.ranking),
            offered=rest(self.offered),
            depth=len(rest(self.pool)),
            before_policies=rest(self.before_policies),
            shortlisted=rest(self.shortlisted),
        )

    @classmethod
    def given(cls, ranking: Sequence[str]) -> Self:
        """A ranking that was made elsewhere."""
        return cls(ranking, ranking, len(ranking))

    @classmethod
    def observed(cls, settings: RerankerSettings, request: Request, seen: Trace) -> Self:
        result, items = seen.result, seen.before_policies
        offered = [candidate.id for candidate in request.candidates]
        picked = result.shortlist.size if result.shortlist else 0
        return cls(
            ranking=[item.id for item in result.items],
            offered=offered,
            depth=len(offered[: settings.max_depth]) if result.shortlist else result.budgets.depth,
            result=result.model_copy(update={"items": (), "dropped": (), "evidence": None}),
            before_policies=[item.id for item in items[: result.budgets.top_n]],
            shortlisted=[i.id for i in items if i.shortlist and i.shortlist.rank <= picked],
            scores={item.id: item.model_score for item in items if item.model_score is not None},
            scale=seen.scale,
            read=sum(bool(item.seen or item.shortlist or item.backup) for item in items),
            cut=sum(item.truncated for item in items),
            seconds=_latency(settings, result),
        )


def _latency(settings: RerankerSettings, result: Result) -> float:
    """The clock's time, or for calls answered from a recording the time that they once took."""
    records = [result.shortlist] if result.shortlist else []
    others = [
        *zip(settings.usual_scorers, records, strict=False),
        *zip(settings.backup, result.backups, strict=False),
    ]
    rest = result.usage.seconds - sum(record.usage.seconds for _, record in others)
    return max(rest, _as_recorded(settings.scorer, result.calls)) + sum(
        max(record.usage.seconds, _as_recorded(scorer, record.calls)) for scorer, record in others
    )


def _as_recorded(scorer: Scorer, calls: Sequence[Call]) -> float:
    """Rounds follow each other, and a round's windows share the endpoint's slots."""
    if not scorer.recording:
        return 0.0
    rounds: defaultdict[int, dict[int, float]] = defaultdict(dict)
    for call in (each for each in calls if each.reused != "cache" and each.outcome != "cancelled"):
        rounds[call.round][call.window] = rounds[call.round].get(call.window, 0) + call.seconds
    total, capacity = 0.0, scorer.capacity()
    for windows in rounds.values():
        slots = [0.0] * min(capacity, len(windows))
        for seconds in windows.values():
            heapq.heapreplace(slots, slots[0] + seconds)
        total += max(slots)
    return total
