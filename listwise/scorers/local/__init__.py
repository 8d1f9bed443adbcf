"""Local models. Only the scorers are imported here: the rest needs numpy, and waits."""

from listwise.scorers.local.cross_encoder import CrossEncoder
from listwise.scorers.local.late_interaction import LateInteraction

__all__ = ["CrossEncoder", "LateInteraction"]
