"""The way of one request.

check input -> hard filters -> depth -> shortlist -> model -> fallback? -> policies -> top_n
-> evidence
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal

from listwise.errors import ScorerFailure
from listwise.pipeline import planning
from listwise.pipeline.items import Layers
from listwise.pipeline.settings import Shortlist
from listwise.pipeline.stage import Stage
from listwise.policies.base import DEFAULT_TOP_N, Context, Policy
from listwise.policies.chain import Chain
from listwise.policies.evidence import EvidenceBudget
from listwise.policies.filters import Filters
from listwise.runtime.loops import cooperatively
from listwise.schedules import Schedule, Sliding
from listwise.scorers.base import Scorer
from listwise.text.fields import View
from listwise.transport.ledger import NO_LIMIT, Deadline, Job
from listwise.types.budget import Budget
from listwise.types.request import Request
from listwise.types.result import Budgets, Result, Revisions, ShortlistTrace
from listwise.types.verdict import Passage

OnFailure = Literal["first_stage", "partial", "empty", "raise"]

# Kept back from the deadline for each item that has to be built afterwards.
_SECONDS_PER_ITEM = 20e-6


@dataclass(frozen=True)
class Pipeline:
    """A reranker's checked settings."""

    scorer: Scorer
    schedule: Schedule
    depth: int | None
    shortlist: Shortlist | None
    deadline: float
    on_failure: OnFailure
    top_n: int | None
    budget: Budget
    view: View
    filters: Filters
    policies: tuple[Policy, ...]
    evidence: EvidenceBudget | None

    @property
    def scorers(self) -> list[Scorer]:
        return [self.shortlist.scorer, self.scorer] if self.shortlist else [self.scorer]

    def capacity(self) -> int:
        """How many requests can run at once before they only wait for each other."""
        return min(scorer.capacity() for scorer in self.scorers)

    def revisions(self, of_scorer: Revisions, query_revision: str | None = None) -> Revisions:
        schedule = repr(self.schedule) if self.scorer.max_window else None
        settings = of_scorer.settings | {"fields": self.view.shown, "schedule": schedule}
        return of_scorer.model_copy(
            update={"schedule": schedule, "query": query_revision, "settings": settings}
        )


class Run:
    """One request on its way through a pipeline. Making it applies the hard filters."""

    def __init__(self, pipeline: Pipeline, request: Request, seconds_spent: float = 0.0) -> None:
        self._started = time.monotonic() - seconds_spent
        self._pipeline, self._request = pipeline, request
        self._top_n = request.top_n or pipeline.top_n
        self._query = pipeline.view.query(request.query)
        self._as_of = request.query.as_of or datetime.now(UTC)
        self._eligible, self._filtered = pipeline.filters.apply(
            request.candidates, request.identity, self._as_of
        )
        # Policies can bring any item to the top, so they need them all.
        self._items_needed = None if pipeline.policies else self._top_n
        items = len(self._eligible[: self._items_needed]) * (1 + len(pipeline.policies))
        seconds = request.deadline or pipeline.deadline
        seconds -= min(items * _SECONDS_PER_ITEM, seconds / 2)
        replaying = any(scorer.replaying for scorer in pipeline.scorers)
        self._deadline = Deadline(NO_LIMIT if replaying else min(seconds, NO_LIMIT), self._started)

    async def execute(self, *, patient: bool = False) -> tuple[Result, ScorerFailure | None]:
        """If `patient`, the clock stops while a model that this request needs is loading."""
        pipeline, passages = self._pipeline, await self._passages()
        query, defaults = self._request.query, pipeline.scorer.defaults()
        # From the same passages for both stages, so that they choose alike.
        scorers = [each.for_request(query, passages, defaults) for each in pipeline.scorers]
        if patient:
            await self._wait_off_the_clock(scorers)
        picking = None
        if pipeline.shortlist:
            picking = Stage(scorers[0], Sliding(), self._job(passages, Sliding()))
            if pipeline.shortlist.scorer.max_window is None:
                picking.job.budget = Budget()  # a local model spends nothing
            await picking.run()
            by_id = {passage.id: passage for passage in passages}
            passages = [by_id[each] for each in picking.order[: pipeline.shortlist.size]]
        model = Stage(
            scorers[-1],
            pipeline.schedule,
            self._job(passages, pipeline.schedule),
            survives_failures=pipeline.on_failure == "partial",
            failure=picking.failure if picking else None,
        )
        await model.run()
        return self._result(picking, model), model.failure

    async def plan(self) -> planning.Plan:
        pipeline, passages = self._pipeline, await self._passages()
        if pipeline.shortlist:  # at worst it picks the longest
            passages.sort(key=lambda passage: -sum(map(len, passage.fields.values())))
            del passages[pipeline.shortlist.size :]
        if not passages:
            return planning.Plan()
        job = self._job(passages, pipeline.schedule)
        judge = await pipeline.scorer.start(job)
        try:
            depth = planning.affordable_depth(pipeline.schedule, judge)
        except ScorerFailure:
            return planning.Plan()
        first = planning.walker(pipeline.schedule, judge, depth).windows[0]
        request = judge.preview([passages[position] for position in first])
        return replace(planning.plan(pipeline.schedule, judge, depth), first_request=request)

    async def _wait_off_the_clock(self, scorers: Sequence[Scorer]) -> None:
        paused = time.monotonic()
        for scorer in scorers:
            with suppress(ScorerFailure):  # its stage meets the same failure, and reports it
                await scorer.ready()
        self._started += time.monotonic() - paused
        self._deadline = replace(self._deadline, started=self._started)

    async def _passages(self) -> list[Passage]:
        within_depth = self._eligible[: self._pipeline.depth]
        return [
            self._pipeline.view.passage(self._request.candidates[position])
            async for position in cooperatively(within_depth)
        ]

    def _job(self, passages: Sequence[Passage], schedule: Schedule) -> Job:
        return Job(self._query, passages, schedule.window, self._deadline, self._pipeline.budget)

    def _result(self, picking: Stage | None, model: Stage) -> Result:
        pipeline, request, failure = self._pipeline, self._request, model.failure
        fuse = bool(pipeline.shortlist and pipeline.shortlist.fuse)
        layers = Layers(request.candidates, self._eligible, picking, model, fuse)
        revisions = pipeline.revisions(model.revisions(), request.query.revision)

        nothing = layers.status == "fallback" and pipeline.on_failure == "empty"
        chain = Chain([] if nothing else layers.items(self._items_needed), layers.has_model_scores)
        context = Context(
            query=request.query,
            as_of=self._as_of,
            top_n=self._top_n or DEFAULT_TOP_N,
            status=layers.status,
            revisions=revisions,
            view=pipeline.view,
            within_depth=layers.within_depth,
            model_varies=bool(pipeline.scorer.other_models()),
        )
        for policy in pipeline.policies:
            chain.apply(policy, context)
        items = chain.items[: self._top_n]
        evidence = pipeline.evidence and pipeline.evidence.select(items, self._query, pipeline.view)

        first = picking or model
        asked = len(first.job.passages)
        reduced = [
            each for each in (picking, model) if each and each.depth < len(each.job.passages)
        ]
        return Result(
            query_id=request.query_id,
            trace_id=request.trace_id or uuid.uuid4().hex,
            status=layers.status,
            rerank_applied=layers.status != "fallback",
            reason=failure.cause if failure else None,
            detail=failure.detail if failure else "",
            ordered_by=layers.ordered_by,
            score_kind="model" if chain.has_model_scores else "rank",
            items=tuple(items),
            dropped=tuple(chain.dropped),
            filtered=self._filtered,
            query_truncated=first.job.query_truncated or model.job.query_truncated,
            insufficient_evidence=chain.insufficient_evidence,
            evidence=evidence,
            budgets=Budgets(
                received=len(request.candidates),
                eligible=len(self._eligible),
                depth=reduced[-1].depth if reduced else asked,
                depth_reduced_from=len(reduced[-1].job.passages) if reduced else None,
                window=model.window,
                top_n=self._top_n,
            ),
            usage=model.job.usage(time.monotonic() - self._started),
            revisions=revisions,
            calls=model.job.ordered_calls(),
            shortlist=picking
            and ShortlistTrace(
                size=len(model.job.passages),
                usage=picking.usage(),
                revisions=picking.revisions(),
                calls=picking.job.ordered_calls(),
            ),
        )
