"""Drops weak candidates, and can declare that nothing answers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field

from listwise.errors import UsageError, checking
from listwise.files.text import FilePath, read_json, write_atomically
from listwise.policies.base import Context, Decision, Policy
from listwise.result import Item, Revisions
from listwise.values import Value


class Scale(Value):
    """The revisions that give a model's scores their meaning."""

    model: str
    model_answered: str | None = None
    weights_digest: str | None = None
    precision: str | None = None
    prompt_digest: str | None = None

    @classmethod
    def of(cls, revisions: Revisions) -> Self:
        return cls(**revisions.model_dump(include=set(cls.model_fields)))


class Threshold(Policy):
    """Keeps the items whose `model_score` reaches `min_score`. `listwise calibrate` finds one."""

    kind: Literal["threshold"] = "threshold"
    format: Literal[1] = 1
    min_score: float
    scale: Scale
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
        ours, theirs = self.scale.model_dump(), Scale.of(revisions).model_dump()
        if None in (ours["model_answered"], theirs["model_answered"]):  # known only after a call
            del ours["model_answered"]
        if ours["weights_digest"]:  # the same weights may go by a hub name or by a folder's
            del ours["model"]
        for name, expected in ours.items():
            if theirs[name] != expected:
                raise UsageError(
                    f"This threshold is for {name} {expected!r}, not {theirs[name]!r}. Scores of "
                    "two revisions share no scale, so calibrate again."
                )

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        self.check(context.revisions)
        if items and all(item.model_score is None for item in items):
            return Decision(items)  # a fallback or a bare order says nothing about sufficiency
        complete = context.status == "reranked"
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
