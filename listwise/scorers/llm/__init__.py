"""Listwise ranking by a chat model."""

from listwise.scorers.llm.scorer import LLM
from listwise.scorers.llm.settings import Retries

__all__ = ["LLM", "Retries"]
