"""Scoring by a rerank service, hosted or your own."""

from listwise.scorers.rerank_api.scorer import RerankAPI

__all__ = ["RerankAPI"]
