"""The names that `listwise` exports: every one that is imported here."""

from listwise.errors import ListwiseError, ReplayMiss, ScorerFailure, UsageError
from listwise.pipeline.cache import Cache
from listwise.pipeline.settings import Shortlist
from listwise.reranker import Reranker
from listwise.schedules import Consensus, Dealt, Schedule, Sliding
from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM
from listwise.scorers.local import CrossEncoder, LateInteraction
from listwise.scorers.rerank_api import RerankAPI
from listwise.settings import Settings
from listwise.transport.retrying import Retries
from listwise.types.budget import Budget
from listwise.types.request import Candidate, Identity, Query, Request
from listwise.types.result import BatchStopped, Item, RerankFailed, Result
from listwise.types.verdict import Passage, Verdict
