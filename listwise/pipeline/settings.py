"""A cheap model picks the few candidates that the main one orders."""

from dataclasses import dataclass, field

from listwise.errors import as_count
from listwise.scorers.base import Scorer
from listwise.scorers.local import CrossEncoder


@dataclass(frozen=True)
class Shortlist:
    """With `fuse`, the two models' orders are merged by reciprocal rank."""

    size: int = 20
    scorer: Scorer = field(default_factory=CrossEncoder)
    fuse: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count("shortlist", self.size))
