"""The front door."""

import asyncio
import time
from collections.abc import Generator, Iterable, Sequence
from numbers import Real
from typing import Self, get_args

from listwise.errors import RerankFailed, UsageError, as_optional_count
from listwise.pipeline import telemetry
from listwise.pipeline.planning import Plan
from listwise.pipeline.run import OnFailure, Pipeline, Run
from listwise.pipeline.settings import Shortlist
from listwise.policies.base import Policy
from listwise.policies.evidence import EvidenceBudget
from listwise.policies.filters import Filters
from listwise.policies.threshold import Threshold
from listwise.runtime.batch import map_in_order
from listwise.runtime.loops import PerProcess, run_blocking
from listwise.schedules import Schedule, schedule_named
from listwise.scorers.base import Scorer
from listwise.scorers.local import CrossEncoder
from listwise.text.fields import DEFAULT_FIELDS, View
from listwise.types.budget import Budget
from listwise.types.request import (
    CandidateLike,
    IdentityLike,
    QueryLike,
    Request,
    RequestLike,
    as_request,
)
from listwise.types.result import Result

# So that a long list cannot run up a bill.
DEFAULT_WINDOWED_DEPTH = 100


class Reranker:
    """Puts a retriever's best candidates first. One object serves any number of threads and loops.

    Args:
        scorer: An `LLM`, a `CrossEncoder` (the default) or your own `Scorer`.
        schedule: "sliding", "dealt", "consensus", or an object such as `Sliding(window=10)`.
        depth: How many candidates are reranked; the rest follow in first-stage order. By default
            100 for an LLM, and all of them for a cross-encoder or a shortlist.
        shortlist: Let a local model pick this many for the scorer to order.
        deadline: Seconds for a whole request, queueing and retries included.
        on_failure: What a failed window or a missed deadline turns into.
        top_n: How many items to return when a request does not say; by default all.
        budget: Caps on each request's calls, tokens and cost.
        fields: Everything that a model is allowed to see.
        filters: Additions to the hard filters.
        policies: Rules applied after the model, in this order.
        evidence: Also select passages for a generation prompt.
    """

    def __init__(
        self,
        scorer: Scorer | None = None,
        *,
        schedule: str | Schedule = "sliding",
        depth: int | None = None,
        shortlist: int | Shortlist | None = None,
        deadline: float = 60.0,
        on_failure: OnFailure = "first_stage",
        top_n: int | None = None,
        budget: Budget | None = None,
        fields: Sequence[str] = DEFAULT_FIELDS,
        filters: Filters | None = None,
        policies: Sequence[Policy] = (),
        evidence: EvidenceBudget | None = None,
    ) -> None:
        scorer = CrossEncoder() if scorer is None else scorer
        if not isinstance(shortlist, Shortlist | None):
            shortlist = Shortlist(shortlist)
        first_scorer = shortlist.scorer if shortlist else scorer
        for each in (scorer, first_scorer):
            _check_scorer(each)
        depth, top_n = as_optional_count("depth", depth), as_optional_count("top_n", top_n)
        if not isinstance(deadline, Real) or not deadline > 0:
            raise UsageError(f"deadline must be a positive number of seconds, not {deadline!r}.")
        if on_failure not in get_args(OnFailure):
            raise UsageError(f"on_failure must be one of {', '.join(get_args(OnFailure))}.")
        self.pipeline: Pipeline = Pipeline(
            scorer=scorer,
            schedule=schedule if isinstance(schedule, Schedule) else schedule_named(schedule),
            depth=depth or (DEFAULT_WINDOWED_DEPTH if first_scorer.max_window else None),
            shortlist=shortlist,
            deadline=float(deadline),
            on_failure=on_failure,
            top_n=top_n,
            budget=budget or Budget(),
            view=View(fields),
            filters=filters or Filters(),
            policies=tuple(policies),
            evidence=evidence,
        )
        self._loaded: PerProcess[bool] = PerProcess()
        self._tally: PerProcess[telemetry.Tally] = PerProcess()

    def rerank(
        self,
        query: QueryLike,
        candidates: Iterable[CandidateLike],
        *,
        top_n: int | None = None,
        deadline: float | None = None,
        identity: IdentityLike | None = None,
        query_id: str | None = None,
        trace_id: str | None = None,
    ) -> Result:
        """Rerank `candidates`, given in first-stage order as strings, dicts or `Candidate`s."""
        arguments = _request(query, candidates, top_n, deadline, identity, query_id, trace_id)
        request, seconds_spent = _checked(arguments)
        is_cold = not self._loaded.value
        self.warm_up()
        return run_blocking(self._execute(Run(self.pipeline, request, seconds_spent), is_cold))

    async def arerank(
        self,
        query: QueryLike,
        candidates: Iterable[CandidateLike],
        *,
        top_n: int | None = None,
        deadline: float | None = None,
        identity: IdentityLike | None = None,
        query_id: str | None = None,
        trace_id: str | None = None,
    ) -> Result:
        """`rerank`, without blocking. Cancelling it stops its calls."""
        request = _request(query, candidates, top_n, deadline, identity, query_id, trace_id)
        return await self.arerank_request(request)

    async def arerank_request(self, request: RequestLike) -> Result:
        """`arerank` for a request that is held as one object."""
        return await self._arerank(request, patient=not self._loaded.value)

    async def arerank_patiently(self, request: RequestLike) -> Result:
        """For batches: wait for an open circuit or a model, as failing fast wastes the input."""
        if seconds := max(scorer.seconds_unavailable() for scorer in self.pipeline.scorers):
            await asyncio.sleep(seconds)
        return await self._arerank(request, patient=True)

    async def _arerank(self, request: RequestLike, *, patient: bool) -> Result:
        checked, seconds_spent = _checked(request)
        if not self._loaded.value:
            await asyncio.to_thread(self.warm_up)
        return await self._execute(Run(self.pipeline, checked, seconds_spent), patient)

    async def _execute(self, run: Run, patient: bool) -> Result:
        with telemetry.span("listwise.rerank") as describe:
            result, failure = await run.execute(patient=patient)
            describe(trace_id=result.trace_id, model=result.revisions.model, status=result.status)
            describe(reason=result.reason, candidates=result.budgets.received, **vars(result.usage))
        self._tally.get(telemetry.Tally).add(result)
        if failure and self.pipeline.on_failure == "raise":
            raise RerankFailed(failure.cause, failure.detail, result) from failure.__cause__
        if failure:
            telemetry.warn(result, failure)
        return result

    def rerank_many(
        self, requests: Iterable[RequestLike | None], *, concurrency: int | None = None
    ) -> Generator[Result, None, None]:
        """Stream results in input order. Each request's deadline starts when its turn comes.

        By default, as many run at once as the scorers can work on. A source that is waiting for
        its next request can yield None, to let finished results out meanwhile.
        """
        concurrency = as_optional_count("concurrency", concurrency)
        self.warm_up()
        turns = concurrency or self.pipeline.capacity()
        return map_in_order(self.arerank_patiently, requests, turns)

    def plan(self, request: RequestLike) -> Plan:
        """The calls that a request would make, and the most they would spend. It makes none."""
        self.pipeline.scorer.load()
        return run_blocking(Run(self.pipeline, as_request(request)).plan())

    @property
    def counters(self) -> telemetry.Counters:
        return self._tally.get(telemetry.Tally).snapshot()

    def warm_up(self) -> None:
        """Do the imports, downloads and probing now, so that the first request does not wait."""
        self._loaded.get(self._load)

    def close(self) -> None:
        """Release connections, threads and models. A later request takes them again."""
        self._loaded.take()
        for scorer in self.pipeline.scorers:
            scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Reranker({self.pipeline.scorer!r}, schedule={self.pipeline.schedule!r})"

    def _load(self) -> bool:
        for scorer in self.pipeline.scorers:
            scorer.load()
        scorer = self.pipeline.scorer
        for policy in self.pipeline.policies:
            # One for a model that is not loaded yet is checked when that model first answers.
            if not (isinstance(policy, Threshold) and policy.scale.model in scorer.other_models()):
                policy.check(self.pipeline.revisions(scorer.revisions()))
        if self.pipeline.evidence:
            self.pipeline.evidence.load()
        telemetry.tracer()
        return True


def _request(*arguments: object) -> RequestLike:
    names = ("query", "candidates", "top_n", "deadline", "identity", "id", "trace_id")
    return dict(zip(names, arguments, strict=True))


def _checked(request: RequestLike) -> tuple[Request, float]:
    """The request, and how long checking it took. That counts against its deadline."""
    started = time.monotonic()
    return as_request(request), time.monotonic() - started


def _check_scorer(scorer: object) -> None:
    if not isinstance(scorer, Scorer):
        raise UsageError(
            f"Expected LLM(...), CrossEncoder(...) or a subclass of Scorer, "
            f"not {type(scorer).__name__}."
        )
    if scorer.max_window is not None and scorer.max_window < 2:
        raise UsageError("A scorer's max_window must be at least 2, or None for any number.")
