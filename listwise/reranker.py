"""The front door."""

import copy
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Any, Self
from weakref import WeakValueDictionary

from listwise.pipeline import telemetry
from listwise.pipeline.cache import OutcomeStore
from listwise.pipeline.pipeline import Pipeline, Trace, revisions_under
from listwise.pipeline.planning import Plan
from listwise.pipeline.settings import RerankerSettings
from listwise.policies import Threshold
from listwise.runtime.batch import map_in_order
from listwise.runtime.loops import SHARED_LOOP, computed
from listwise.runtime.threads import PerProcess
from listwise.scorers.base import Scorer, VisibleRequest
from listwise.types.declaring import settings_from, taking
from listwise.types.request import (
    MAX_CANDIDATES,
    CandidateLike,
    IdentityLike,
    QueryLike,
    Request,
    RequestLike,
    as_request,
)
from listwise.types.result import BatchStopped, RerankFailed, Result
from listwise.types.values import as_count
from listwise.types.verdict import LIGHT_COUNT

__all__ = ["Reranker", "RerankerSettings", "Trace"]

OBSERVERS: list[Callable[["Reranker", Request, Result], None]] = []
"""Each is shown every ranking in this process. The pytest plugin adds one while it records."""

_warm: PerProcess[WeakValueDictionary[int, "Reranker"]] = PerProcess()


class Reranker:
    """Puts a retriever's best candidates first. One object serves any number of threads and loops.

    `scorer` is a `CrossEncoder` (the default), an `LLM`, a `RerankAPI`, a `LateInteraction` or your
    own `Scorer`. The other arguments are the fields of `RerankerSettings`, which `settings` holds.
    """

    @taking(RerankerSettings)
    def __init__(self, scorer: Scorer | None = None, **settings: Any) -> None:
        self.settings = settings_from(RerankerSettings, {"scorer": scorer} | settings, self)
        self._loaded: PerProcess[bool] = PerProcess()
        self._cache: PerProcess[OutcomeStore] = PerProcess()
        self._counters: PerProcess[telemetry.Counters] = PerProcess()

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
        request = _request(query, candidates, top_n, deadline, identity, query_id, trace_id)
        is_cold = not self._loaded.value
        with telemetry.span("listwise.rerank") as describe:
            pipeline = self._open(request, time.monotonic())
            outcomes = SHARED_LOOP.run_blocking(pipeline.run_stages(is_cold=is_cold))
            trace = pipeline.finish(outcomes)
            return self._reported(trace, describe).result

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
        if isinstance(candidates, Iterator):  # such as a cursor, which is tied to this thread
            candidates = list(islice(candidates, MAX_CANDIDATES + 1))
        request = _request(query, candidates, top_n, deadline, identity, query_id, trace_id)
        return await self.arerank_request(request)

    async def arerank_request(self, request: RequestLike) -> Result:
        """`arerank` for a request that is held as one object."""
        return (await self._arerank(request)).result

    def rerank_many(
        self, requests: Iterable[RequestLike | None], *, concurrency: int | None = None
    ) -> Generator[Result, None, None]:
        """Stream results in input order. Waits for the model do not count against deadlines.

        By default, as many run at once as the scorers can work on. A source that is waiting for
        its next request can yield None, to let finished results out meanwhile. Raises
        `BatchStopped` when the model is out of reach for good.
        """

        async def rerank(request: RequestLike) -> Result:
            return (await self._arerank(request, in_batch=True)).result

        concurrency = None if concurrency is None else as_count("concurrency", concurrency)
        self.warm_up()
        return map_in_order(rerank, requests, concurrency or self.capacity())

    async def atrace(self, request: RequestLike, *, in_batch: bool = False) -> Trace:
        """Rerank, and keep the whole ranking from before the policies and after them."""
        return await self._arerank(request, in_batch=in_batch, whole=True)

    async def _arerank(
        self, request: RequestLike, *, in_batch: bool = False, whole: bool = False
    ) -> Trace:
        is_cold = not self._loaded.value
        is_light = not is_cold and self._is_light(request)
        with telemetry.span("listwise.rerank") as describe:
            pipeline = await computed(
                self._open, request, time.monotonic(), whole, is_light=is_light
            )
            outcomes = await pipeline.run_stages(is_cold=is_cold, in_batch=in_batch)
            trace = await computed(pipeline.finish, outcomes, is_light=is_light)
            return self._reported(trace, describe, in_batch)

    def _is_light(self, request: RequestLike) -> bool:
        """A short list, and no code of the user's, which could take any time."""
        given = (
            request.get("candidates")
            if isinstance(request, dict)
            else getattr(request, "candidates", None)
        )
        settings = self.settings
        has_more_to_do = settings.policies or settings.filters.predicates or settings.evidence
        return isinstance(given, list) and len(given) <= LIGHT_COUNT and not has_more_to_do

    def _open(self, request: RequestLike, started: float, whole: bool = False) -> Pipeline:
        checked, paused = as_request(request), time.monotonic()
        self.warm_up()  # off the clock
        started += time.monotonic() - paused
        cache = (
            self._cache.get(partial(OutcomeStore, limits))
            if (limits := self.settings.cache)
            else None
        )
        return Pipeline(self.settings, checked, started, cache, whole=whole)

    def _reported(
        self, trace: Trace, describe: telemetry.Describe, in_batch: bool = False
    ) -> Trace:
        result, failure = trace.result, trace.failure
        describe(trace_id=result.trace_id, model=result.revisions.model, status=result.status)
        describe(reason=result.reason, candidates=result.budgets.received, **vars(result.usage))
        with self._counters.lock():
            self._counters.get(telemetry.Counters).add(result)
        for observe in OBSERVERS:
            observe(self, trace.request, result)
        if failure and in_batch and trace.dooms_batch:
            raise BatchStopped(failure.cause, failure.detail, result)
        if failure and self.settings.on_failure == "raise" and result.ordered_by != "backup":
            raise RerankFailed(failure.cause, failure.detail, result) from failure.__cause__
        if failure:
            telemetry.warn(result, failure)
        return trace

    def plan(self, request: RequestLike) -> Plan:
        """The calls that a request would make, and the most they would spend. It makes none."""
        self.settings.scorer.load()
        pipeline = Pipeline(self.settings, as_request(request), time.monotonic())
        return SHARED_LOOP.run_blocking(pipeline.plan())

    def with_settings(self, **changes: Any) -> "Reranker":
        """Another reranker, which shares this one's scorers."""
        return Reranker(**dict(self.settings) | changes)

    def capacity(self) -> int:
        """How many requests at once keep every stage's model busy."""
        return sum(scorer.capacity() for scorer in self.settings.usual_scorers)

    def reads_instruction(self) -> bool:
        """Whether the model or its shortlist can be told what to prefer."""
        self.warm_up()
        sessions = (each.open(VisibleRequest("", ())) for each in self.settings.usual_scorers)
        return any(each.reads_instruction for each in sessions)

    @property
    def counters(self) -> telemetry.Counters:
        with self._counters.lock():
            return copy.deepcopy(self._counters.get(telemetry.Counters))

    def warm_up(self) -> None:
        """Do the imports, downloads and probing now, so that the first request does not wait."""
        self._loaded.get(self._load)

    def close(self) -> None:
        """Release the scorers that no other reranker is using. A later request takes them again."""
        self._loaded.take()
        with _warm.lock():
            (warm := _warm.get(WeakValueDictionary)).pop(id(self), None)
            in_use = {id(scorer) for other in warm.values() for scorer in other.settings.scorers}
        for scorer in self.settings.scorers:
            if id(scorer) not in in_use:
                scorer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Reranker({self.settings.scorer!r}, schedule={self.settings.schedule!r})"

    def _load(self) -> bool:
        settings, scorer = self.settings, self.settings.scorer
        with _warm.lock():
            _warm.get(WeakValueDictionary)[id(self)] = self
        for each in settings.scorers:
            each.load()
        for backup in settings.backup if settings.budget.max_cost else ():
            if backup.costs_money:  # a missing price should not wait for an outage to be found
                Reranker(backup, budget=settings.budget).plan(
                    {"query": "-", "candidates": ["-"] * 2}
                )
        for policy in settings.policies:
            # One for a model that is not loaded yet is checked when that model first answers.
            if not (isinstance(policy, Threshold) and policy.scale.model in scorer.other_models()):
                policy.check(revisions_under(scorer.revisions(), settings))
        if settings.evidence:
            settings.evidence.load()
        telemetry.tracer()
        return True


def _request(*arguments: object) -> RequestLike:
    names = ("query", "candidates", "top_n", "deadline", "identity", "id", "trace_id")
    return dict(zip(names, arguments, strict=True))
