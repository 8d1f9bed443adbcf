"""A local cross-encoder. Only the scorer is imported here: the rest needs numpy, and waits."""

from listwise.scorers.local.cross_encoder import CrossEncoder

__all__ = ["CrossEncoder"]
