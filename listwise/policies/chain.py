"""Applies policies in turn, notes what each did, and keeps ranks and scores true to the order."""

from dataclasses import dataclass, field
from itertools import pairwise

from listwise.errors import UsageError
from listwise.policies.base import Context, Policy
from listwise.types.result import Item, Note


def rank_score(rank: int, count: int) -> float:
    """A score for when the order follows no model's: 1 at the top, falling evenly."""
    return (count - rank + 1) / count


@dataclass
class Chain:
    items: list[Item]
    has_model_scores: bool
    dropped: list[Item] = field(default_factory=list)
    insufficient_evidence: bool | None = None

    def apply(self, policy: Policy, context: Context) -> None:
        decision = policy.apply(self._with_relevance(context.within_depth), context)
        before = {item.id: item for item in self.items}
        ranks = {item.id: rank for rank, item in enumerate(decision.order, 1)}
        if len(ranks) != len(decision.order) or ranks.keys() - before.keys():
            raise UsageError(f"The policy {policy.kind!r} repeated or invented an item.")
        if decision.insufficient_evidence is not None:
            self.insufficient_evidence = decision.insufficient_evidence

        def noted(item: Item, rank: int | None, /, **changes: object) -> Item:
            if rank != item.rank:
                why = decision.why.get(item.id, "others moved" if rank else "dropped")
                note = Note(policy=policy.kind, why=why, from_rank=item.rank, to_rank=rank)
                changes["notes"] = (*item.notes, note)
            return item.model_copy(update=changes)

        self.dropped += [noted(item, None) for item in self.items if item.id not in ranks]
        # Only the order is taken from the policy, so it cannot touch the other layers.
        kept = [before[each] for each in ranks]
        self.has_model_scores &= all(a.score >= b.score for a, b in pairwise(kept))
        self.items = [
            noted(
                item,
                rank,
                rank=rank,
                score=item.score if self.has_model_scores else rank_score(rank, len(kept)),
            )
            for rank, item in enumerate(kept, 1)
        ]

    def _with_relevance(self, within_depth: frozenset[str]) -> tuple[Item, ...]:
        """Scores from rank fall over the depth here, or a long tail would flatten the head's."""
        count = sum(item.id in within_depth for item in self.items)
        if self.has_model_scores or count in (0, len(self.items)):
            return tuple(self.items)
        return tuple(
            item.model_copy(update={"score": max(0.0, rank_score(item.rank, count))})
            for item in self.items
        )
