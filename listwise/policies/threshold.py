"""Drops weak candidates, and can declare that nothing answers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, JsonValue

from listwise.errors import UsageError, checking
from listwise.policies.base import Context, Decision, Policy
from listwise.storage import FilePath, read_json, write_atomically
from listwise.types.result import Item, Revisions
from listwise.types.values import Value


class Scale(Value):
    """The revisions that give a model's scores their meaning."""

    model: str
    model_answered: str | None = None
    weights_digest: str | None = None
    precision: str | None = None
    prompt_digest: str | None = None
    settings: dict[str, JsonValue] = Field({}, exclude_if=lambda settings: not settings)
    """Format 1 has none, and so is bound to none."""

    @classmethod
    def of(cls, revisions: Revisions) -> Self:
        return cls(**revisions.model_dump(include=set(cls.model_fields)))

    def is_of_model(self, revisions: Revisions) -> bool:
        """The same weights may go by a hub name or by a folder's."""
        same_weights = self.weights_digest and self.weights_digest == revisions.weights_digest
        return bool(same_weights) or self.model == revisions.model


class Threshold(Policy):
    """Keeps the items whose `model_score` reaches `min_score`. `listwise calibrate` finds one."""

    kind: Literal["threshold"] = "threshold"
    min_score: float
    scale: Scale
    format: Literal[1, 2] = Field(default_factory=lambda own: 2 if own["scale"].settings else 1)
    measured: dict[str, float] = Field(
        {}, description="What the calibration found, for the record."
    )

    @classmethod
    def load(cls, path: FilePath) -> Self:
        with checking(f"{path} is not a calibration that this version can read"):
            return cls.model_validate(read_json(path))

    def save(self, path: FilePath) -> None:
        write_atomically(Path(path), json.dumps(self.model_dump(mode="json"), indent=2) + "\n")

    def check(self, revisions: Revisions) -> None:
        ours, theirs = (
            scale.model_dump(exclude={"settings"}) | scale.settings
            for scale in (self.scale, Scale.of(revisions))
        )
        for name in ("model_answered", "scale"):  # known only once the server has answered
            if None in (ours.get(name), theirs.get(name)):
                ours.pop(name, None)
        if self.scale.is_of_model(revisions):
            del ours["model"]
        for name, expected in ours.items():
            if (found := theirs.get(name)) != expected:
                _check_gives_scores(revisions)
                raise UsageError(
                    f"This threshold was calibrated with {_difference(name, expected, found)}. "
                    "That changes the scores, so change it back, calibrate again, or remove the "
                    "threshold."
                )

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        complete = context.status == "reranked"
        if not items:
            return Decision(items, insufficient_evidence=complete or None)
        if all(item.model_score is None for item in items):
            return Decision(items)  # a fallback or a bare order says nothing about sufficiency
        if context.model_varies and not self.scale.is_of_model(context.revisions):
            return Decision(items)  # nor do the scores of the scorer's other model
        self.check(context.revisions)
        why = {}
        for item in items:
            if item.model_score is None and complete:
                why[item.id] = "beyond the depth, so it has no score"
            elif item.model_score is not None and item.model_score < self.min_score:
                why[item.id] = f"its score, {item.model_score:.4g}, is under {self.min_score:.4g}"
        kept = [item for item in items if item.id not in why]
        if any(item.model_score is not None for item in kept):
            return Decision(kept, why, insufficient_evidence=False)
        # Unless every window was judged, the answer may be in one that was not.
        return Decision(kept, why, insufficient_evidence=True if complete else None)


def _check_gives_scores(revisions: Revisions) -> None:
    if (revisions.reply_schema or "").startswith("reply-ranking"):
        raise UsageError(
            f"A threshold needs scores, and the prompt {revisions.prompt}@"
            f"{revisions.prompt_version} gives only an order. Remove the threshold, or use the "
            "prompt score@1 and calibrate for that."
        )


def _difference(name: str, then: object, now: object) -> str:
    """In words, since a digest tells a reader nothing."""
    if name == "weights_digest":
        return "other weights than this model now has"
    if name == "prompt_digest":
        return "another prompt"
    return f"{name} {then!r}, and the reranker has {now!r}"
