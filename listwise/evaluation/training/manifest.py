"""What an export holds, and what it left out."""

from typing import Literal

from listwise.evaluation.training.options import ExportOptions
from listwise.types.values import Value


class PartCounts(Value):
    queries: int
    rows: int
    positives: int
    negatives: int
    unjudged_negatives: int
    teachers_positives: int
    """Picked by the teacher, for queries that have no grades."""
    model_labelled: dict[str, int]
    """Passages whose grade a model gave, by model."""


class Manifest(Value):
    format: Literal[1] = 1
    dataset: str
    options: ExportOptions
    fields: tuple[str, ...]
    teachers: dict[str, int]
    """Queries by model, since the default cross-encoder chooses one by language."""
    teacher_failures: dict[str, int]
    """Queries by cause. They have no rows."""
    train: PartCounts
    test: PartCounts
    queries_left_out: dict[str, int]
    passages_left_out: dict[str, int]
    held_out_ids: tuple[str, ...]
    """Also those without rows, which tend to be the hard ones."""
