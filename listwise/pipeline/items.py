"""Lays the first stage, the shortlist and the model over one another to make the ranked items."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

from listwise.pipeline.stage import StageOutcome
from listwise.policies.chain import rank_score
from listwise.policies.fusion import reciprocal_ranks
from listwise.types.request import Candidate
from listwise.types.result import FirstStage, Item, ShortlistPlace, Status
from listwise.types.verdict import to_unit


@dataclass(frozen=True)
class Rankings:
    candidates: Sequence[Candidate]
    eligible: Sequence[int]
    """The positions that passed the hard filters."""
    shortlist: StageOutcome | None
    model: StageOutcome
    fuse: bool

    @property
    def status(self) -> Status:
        if self.model.failure is None:
            return "reranked"
        return "partial" if self.model.order else "fallback"

    @property
    def ordered_by(self) -> Literal["model", "shortlist", "first_stage"]:
        if self.status != "fallback":
            return "model"
        return "shortlist" if self.shortlist and self.shortlist.order else "first_stage"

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
        """What the model was to rank; or the shortlist, if it failed before the model's turn."""
        stage = self.shortlist if self.shortlist and not self.shortlist.order else self.model
        return frozenset(stage.offered[: stage.depth])

    def items(self, limit: int | None) -> list[Item]:
        return [self._item(each, rank) for rank, each in enumerate(self._order[:limit], 1)]

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {self.candidates[position].id: position for position in self.eligible}

    @cached_property
    def _order(self) -> list[str]:
        """Each layer orders the head that it covers, and leaves the rest to the one below."""
        head, picked = self.model.order, self.shortlist.order if self.shortlist else []
        if self.fuse:
            head = list(reciprocal_ranks([head, picked[: len(head)]]))
        return list(dict.fromkeys([*head, *picked, *self._positions]))

    @cached_property
    def _model_ranks(self) -> dict[str, int]:
        judged = (each for each in self.model.order if each in self.model.seen)
        return {each: rank for rank, each in enumerate(judged, 1)}

    @cached_property
    def _shortlist_ranks(self) -> dict[str, int]:
        picked = self.shortlist.order if self.shortlist else []
        return {each: rank for rank, each in enumerate(picked, 1)}

    def _item(self, item_id: str, rank: int) -> Item:
        position = self._positions[item_id]
        candidate = self.candidates[position]
        model_rank = self._model_ranks.get(item_id)
        model_score = self.model.scores.get(item_id) if model_rank else None
        if self.has_model_scores:
            score = 0.0 if model_score is None else to_unit(model_score, self.model.scale)
        else:
            score = rank_score(rank, len(self._order))
        place = None
        if self.shortlist and item_id in self._shortlist_ranks:
            place = ShortlistPlace(
                rank=self._shortlist_ranks[item_id],
                score=self.shortlist.scores.get(item_id),
                cut=self.shortlist.cuts.get(item_id),
            )
        cut = self.model.cuts.get(item_id) if model_rank else None
        return Item(
            id=item_id,
            index=position,
            rank=rank,
            score=score,
            seen=model_rank is not None,
            model_rank=model_rank,
            model_score=model_score,
            first_stage=FirstStage(
                rank=position + 1,
                score=candidate.score,
                channel=candidate.channel,
                hits=candidate.hits,
            ),
            shortlist=place,
            truncated=bool(cut or (place and place.cut)),
            cut=cut,
            given=candidate,
        )
