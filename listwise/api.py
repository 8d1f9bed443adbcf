"""The names that `listwise` exports."""

from listwise.budget import Budget
from listwise.errors import ListwiseError, ReplayMiss, RerankFailed, ScorerFailure, UsageError
from listwise.request import Candidate, Identity, Query, Request
from listwise.reranker import Reranker
from listwise.result import Item, Result
from listwise.schedules import Consensus, Dealt, Schedule, Sliding
from listwise.scorers.base import Scorer
from listwise.scorers.cross_encoder import CrossEncoder
from listwise.scorers.llm import LLM, Retries
from listwise.settings import Settings
from listwise.shortlist import Shortlist
from listwise.verdict import Passage, Verdict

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
