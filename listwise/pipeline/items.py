"""Lays the orders of a request's stages over one another, to make the ranked items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from listwise.pipeline.stage import StageOutcome
from listwise.pipeline.stages import Outcomes
from listwise.policies.chain import rank_score
from listwise.policies.fusion import reciprocal_ranks
from listwise.types.request import Candidate
from listwise.types.result import Item, Orderer, Placing, Status
from listwise.types.verdict import to_unit


@dataclass(frozen=True)
class Rankings:
    candidates: Sequence[Candidate]
    eligible: Sequence[int]
    """The positions that passed the hard filters."""
    outcomes: Outcomes
    fuse: bool

    @cached_property
    def model(self) -> StageOutcome:
        """A backup ranks the whole request, so nothing of a partial order is kept beside it."""
        model = self.outcomes.model
        return replace(model, order=(), seen=frozenset()) if self.outcomes.backup else model

    @property
    def status(self) -> Status:
        if self.model.failure is None:
            return "reranked"
        return "partial" if self.model.order else "fallback"

    @property
    def ordered_by(self) -> Orderer:
        if self.status != "fallback":
            return "model"
        if self.outcomes.backup:
            return "backup"
        return "shortlist" if self._shortlist_ranks else "first_stage"

    @cached_property
    def has_model_scores(self) -> bool:
        """Whether the order follows one model's scores, so that they can serve as `score`."""
        head, scores = self._order[: len(self.model.order)], self.model.scores
        return (
            bool(head)
            and all(each in scores for each in head)
            and all(scores[above] >= scores[below] for above, below in pairwise(head))
        )

    @property
    def within_depth(self) -> frozenset[str]:
        """What the model was to rank; or its backup; or a shortlist that failed first."""
        shortlist = self.outcomes.shortlist
        failed_early = shortlist if shortlist and not shortlist.order else None
        stage = self.outcomes.backup or failed_early or self.model
        return frozenset(stage.offered[: stage.depth])

    def items(self, limit: int | None) -> list[Item]:
        return [self._item(each, rank) for rank, each in enumerate(self._order[:limit], 1)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {self.candidates[position].id: position for position in self.eligible}

    @cached_property
    def _order(self) -> list[str]:
        """Each layer orders the head that it covers, and leaves the rest to the one below."""
        head, picked = (self.outcomes.backup or self.model).order, list(self._shortlist_ranks)
        if self.fuse and not self.outcomes.backup:
            head = list(reciprocal_ranks([head, picked[: len(head)]]))
        return list(dict.fromkeys([*head, *picked, *self._positions]))

    @cached_property
    def _model_ranks(self) -> dict[str, int]:
        judged = (each for each in self.model.order if each in self.model.seen)
        return {each: rank for rank, each in enumerate(judged, 1)}

    @cached_property
    def _shortlist_ranks(self) -> dict[str, int]:
        return _ranks_in(self.outcomes.shortlist)

    @cached_property
    def _backup_ranks(self) -> dict[str, int]:
        return _ranks_in(self.outcomes.backup)

    def _item(self, item_id: str, rank: int) -> Item:
        position = self._positions[item_id]
        candidate = self.candidates[position]
        model_rank = self._model_ranks.get(item_id)
        model_score = self.model.scores.get(item_id) if model_rank else None
        if self.has_model_scores:
            score = 0.0 if model_score is None else to_unit(model_score, self.model.scale)
        else:
            score = rank_score(rank, len(self._order))
        picked = _place(item_id, self.outcomes.shortlist, self._shortlist_ranks)
        backup = _place(item_id, self.outcomes.backup, self._backup_ranks)
        cut = self.model.cuts.get(item_id) if model_rank else None
        return Item(
            id=item_id,
            index=position,
            rank=rank,
            score=score,
            seen=model_rank is not None,
            model_rank=model_rank,
            model_score=model_score,
            first_stage={
                "rank": position + 1,
                "score": candidate.score,
                "channel": candidate.channel,
                "hits": candidate.hits,
            },
            shortlist=picked,
            backup=backup,
            truncated=bool(cut or (picked and picked.cut) or (backup and backup.cut)),
            cut=cut,
            given=candidate,
        )


def _ranks_in(stage: StageOutcome | None) -> dict[str, int]:
    return {each: rank for rank, each in enumerate(stage.order if stage else (), 1)}


def _place(item_id: str, stage: StageOutcome | None, ranks: dict[str, int]) -> Placing | None:
    if not (stage and item_id in ranks):
        return None
    return Placing(
        rank=ranks[item_id], score=stage.scores.get(item_id), cut=stage.cuts.get(item_id)
    )
