"""A local cross-encoder. Only `scorer` is imported here: the rest needs numpy, and waits."""

from listwise.scorers.cross_encoder.scorer import CrossEncoder

__all__ = ["CrossEncoder"]
