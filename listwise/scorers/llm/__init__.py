"""Listwise ranking by a chat model."""

from listwise.scorers.llm.scorer import LLM

__all__ = ["LLM"]
