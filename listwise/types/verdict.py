"""What a scorer is shown, and what it answers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal

from listwise.types.result import Cut

LIGHT_COUNT = 128
USAGE_FIELDS = {"input_tokens": Integral, "output_tokens": Integral, "cost": Real}

ScoreRange = Literal["unit", "logit", "maxsim"]


@dataclass(frozen=True)
class Passage:
    """A candidate as a scorer sees it: its ID, and only the fields named for the model."""

    id: str
    fields: Mapping[str, str] = field(repr=False)

    @property
    def text(self) -> str:
        return self.fields.get("text", "")

    @property
    def title(self) -> str:
        return self.fields.get("title", "")


def are_light(passages: Sequence[Passage]) -> bool:
    """Whether going through them takes no more than a few milliseconds."""
    return len(passages) <= LIGHT_COUNT and sum(len(each.text) for each in passages) <= 50_000


@dataclass(frozen=True)
class Verdict:
    """A judgment of one window: its IDs best first, or a score for each ID, or both.

    Scores lie in [0, 1] on the "unit" scale, and are any finite numbers on the "logit" scale.
    So are those on the "maxsim" scale, which is for late interaction's sums of similarities.
    A scorer that pays for its calls can report what this one used; `cost` is in US dollars.
    """

    order: Sequence[str] | None = None
    scores: Mapping[str, float] | None = None
    scale: ScoreRange = "unit"
    cuts: Mapping[str, Cut] = field(default_factory=dict)
    query_truncated: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


def to_unit(score: float, scale: ScoreRange) -> float:
    """Map a model's score into [0, 1], keeping its order."""
    if scale == "unit":
        return score
    if scale == "maxsim":
        # A sum of 32 cosines, as a rule. Unlike a sigmoid, this keeps larger sums apart too.
        return 0.5 + math.atan((score - 16) / 8) / math.pi
    odds = math.exp(-abs(score))
    return 1 / (1 + odds) if score >= 0 else odds / (1 + odds)
