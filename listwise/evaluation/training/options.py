"""What a user may choose about an export."""

from typing import Literal

from pydantic import Field

from listwise.types.values import Count, Value


class ExportOptions(Value):
    format: Literal["sentence-transformers", "triplets", "flagembedding"] = "sentence-transformers"
    negatives: Count = 7
    """The most for one query."""
    margin: float = Field(0.05, ge=0, le=1)
    """How far below the weakest positive the teacher must put an unjudged negative."""
    relevance_level: Count = 1
    """The lowest grade of a positive. Unless it is given, the dataset's."""
    distill: bool = False
    """Label lists with the teacher's scores, and let it pick an ungraded query's positive."""
    held_out: float = Field(0.2, ge=0, lt=1)
    split_by: Literal["topic", "time"] = "topic"
    split_tag: str | None = None
    """The tag that holds each query's topic or time."""
    seed: int = 0
