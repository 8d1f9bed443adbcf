"""Makes training data, with hard negatives, from a dataset and a teacher."""

from listwise.evaluation.training.exporting import Export
from listwise.evaluation.training.manifest import Manifest
from listwise.evaluation.training.options import ExportOptions

__all__ = ["Export", "ExportOptions", "Manifest"]
