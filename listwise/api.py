"""The names that `listwise` exports."""

from listwise.errors import ListwiseError, ReplayMiss, RerankFailed, ScorerFailure, UsageError
from listwise.pipeline.settings import Shortlist
from listwise.reranker import Reranker
from listwise.schedules import Consensus, Dealt, Schedule, Sliding
from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM, Retries
from listwise.scorers.local import CrossEncoder
from listwise.settings import Settings
from listwise.types.budget import Budget
from listwise.types.request import Candidate, Identity, Query, Request
from listwise.types.result import Item, Result
from listwise.types.verdict import Passage, Verdict

__all__ = [
    "LLM",
    "Budget",
    "Candidate",
    "Consensus",
    "CrossEncoder",
    "Dealt",
    "Identity",
    "Item",
    "ListwiseError",
    "Passage",
    "Query",
    "ReplayMiss",
    "Request",
    "RerankFailed",
    "Reranker",
    "Result",
    "Retries",
    "Schedule",
    "Scorer",
    "ScorerFailure",
    "Settings",
    "Shortlist",
    "Sliding",
    "UsageError",
    "Verdict",
]
