"""The way of one request.

check input -> hard filters -> depth -> stages (shortlist, model) -> policies -> top_n -> evidence

Making a `Pipeline` and finishing it run users' code, and so never happen on an event loop of
ours. The stages between them only wait.
"""

import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from listwise.errors import ScorerFailure
from listwise.pipeline.items import Rankings
from listwise.pipeline.planning import Plan
from listwise.pipeline.settings import RerankerSettings
from listwise.pipeline.stage import Stage, StageOutcome
from listwise.policies.base import DEFAULT_TOP_N, Context
from listwise.policies.chain import Chain
from listwise.schedules import Sliding
from listwise.scorers.base import Scorer, VisibleRequest
from listwise.text.fields import View
from listwise.transport.ledger import NO_LIMIT, Ledger
from listwise.types.budget import Spend
from listwise.types.request import Request
from listwise.types.result import CandidateCounts, Item, Result, Revisions, ShortlistTrace
from listwise.types.verdict import Passage

# Kept back from the deadline for each item that has to be built afterwards.
_SECONDS_PER_ITEM = 20e-6
_MODELS_SHARE = "what a paid shortlist must leave of the budget"


@dataclass(frozen=True)
class Trace:
    """A result, with what it leaves out. The two lists do not end at `top_n`."""

    result: Result
    before_policies: Sequence[Item]
    after_policies: Sequence[Item]
    failure: ScorerFailure | None


def revisions_under(revisions: Revisions, settings: RerankerSettings) -> Revisions:
    """A scorer's revisions, and the reranker's own settings that shape its scores."""
    schedule = repr(settings.schedule) if settings.scorer.max_window else None
    shaping = revisions.settings | {"fields": View(settings.fields).shown, "schedule": schedule}
    return revisions.model_copy(update={"schedule": schedule, "settings": shaping})


class Pipeline:
    """Making one applies the hard filters and the depth. `whole` keeps every item for a trace."""

    def __init__(
        self, settings: RerankerSettings, request: Request, started: float, *, whole: bool = False
    ) -> None:
        self._settings, self._request, self._started = settings, request, started
        self._top_n = request.top_n or settings.top_n
        # Policies can bring any item to the top, so they need them all.
        self._items_needed = None if whole or settings.policies else self._top_n
        self._as_of = request.query.as_of or datetime.now(UTC)
        candidates, self._view = request.candidates, View(settings.fields)
        self._eligible, self._filtered = settings.filters.apply(
            candidates, request.identity, self._as_of
        )
        self._query = self._view.query(request.query)
        within_depth = self._eligible[: settings.max_depth]
        self._passages = [self._view.passage(candidates[position]) for position in within_depth]
        # The same for both stages, so that they choose their models alike.
        language, defaults = request.query.language, settings.scorer.defaults()
        visible = VisibleRequest(self._query, self._passages, language, defaults)
        self._sessions = [scorer.open(visible) for scorer in settings.scorers]

    async def wait_for_models(self) -> None:
        """Before the clock starts."""
        paused = time.monotonic()
        for session in self._sessions:
            with suppress(ScorerFailure):  # its stage meets the same failure, and reports it
                await session.wait_for_model(NO_LIMIT)
        self._started += time.monotonic() - paused

    async def run_stages(self) -> Rankings:
        settings, ledger, passages = self._settings, self._open_ledger(), self._passages
        shortlist, picked = settings.shortlist, None
        if shortlist:
            picked = await self._pick(shortlist.scorer, ledger)
            by_id = {passage.id: passage for passage in passages}
            passages = [by_id[each] for each in picked.order[: shortlist.size]]
        with ledger.off_the_clock(settings.scorer.replaying):
            ranked = await self._model_stage(passages, ledger).run()
        if picked and picked.failure:
            ranked = replace(ranked, failure=picked.failure)
        fuse = bool(shortlist and shortlist.fuse)
        return Rankings(self._request.candidates, self._eligible, picked, ranked, fuse)

    async def _pick(self, picker: Scorer, ledger: Ledger) -> StageOutcome:
        is_replay = self._settings.scorer.replaying
        try:
            if picker.costs_money and ledger.budget.has_caps:
                with ledger.off_the_clock(is_replay):
                    ledger.charge(_MODELS_SHARE, (await self._plan_model(ledger)).spend)
            # A replay must not depend on how fast this machine's own shortlist is.
            with ledger.off_the_clock(picker.replaying or (is_replay and not picker.costs_money)):
                return await self._shortlist_stage(ledger).run()
        except ScorerFailure as failure:
            return self._shortlist_stage(ledger).outcome(failure=failure)
        finally:
            ledger.charge(_MODELS_SHARE, Spend())

    async def plan(self) -> Plan:
        ledger, shortlist = Ledger(budget=self._settings.budget), self._settings.shortlist
        try:
            plan = await self._plan_model(ledger)
            if not (shortlist and shortlist.scorer.costs_money):
                return plan
            ledger.charge(_MODELS_SHARE, plan.spend)
            first = await self._shortlist_stage(ledger).plan()
        except ScorerFailure:
            return Plan()
        rounds = first.calls_per_round + plan.calls_per_round
        return replace(first, calls_per_round=rounds, spend=first.spend + plan.spend)

    async def _plan_model(self, ledger: Ledger) -> Plan:
        passages = self._passages
        if shortlist := self._settings.shortlist:  # at worst it picks the longest
            passages = sorted(passages, key=lambda each: -sum(map(len, each.fields.values())))
            passages = passages[: shortlist.size]
        return await self._model_stage(passages, ledger).plan()

    def _open_ledger(self) -> Ledger:
        items = len(self._eligible[: self._items_needed]) * (1 + len(self._settings.policies))
        seconds = self._request.deadline or self._settings.deadline
        seconds -= min(items * _SECONDS_PER_ITEM, seconds / 2) + time.monotonic() - self._started
        return Ledger(seconds, self._settings.budget)

    def _shortlist_stage(self, ledger: Ledger) -> Stage:
        session = self._sessions[0]
        is_free = not session.scorer.costs_money
        return Stage(session, Sliding(), self._query, self._passages, ledger, is_free=is_free)

    def _model_stage(self, passages: Sequence[Passage], ledger: Ledger) -> Stage:
        session, schedule = self._sessions[-1], self._settings.schedule
        keeps_going = self._settings.on_failure == "partial"
        return Stage(session, schedule, self._query, passages, ledger, keeps_going=keeps_going)

    def finish(self, rankings: Rankings) -> Trace:
        settings, request, model = self._settings, self._request, rankings.model
        revisions = revisions_under(model.revisions, settings)
        revisions = revisions.model_copy(update={"query": request.query.revision})
        nothing = rankings.status == "fallback" and settings.on_failure == "empty"
        before_policies = [] if nothing else rankings.items(self._items_needed)
        chain = Chain(before_policies, rankings.has_model_scores)
        context = Context(
            query=request.query,
            as_of=self._as_of,
            top_n=self._top_n or DEFAULT_TOP_N,
            status=rankings.status,
            revisions=revisions,
            view=self._view,
            within_depth=rankings.within_depth,
            model_varies=bool(settings.scorer.other_models()),
        )
        for policy in settings.policies:
            chain.apply(policy, context)
        items = chain.items[: self._top_n]
        evidence = settings.evidence and settings.evidence.select(items, self._query, self._view)

        picked, stages = rankings.shortlist, list(filter(None, (rankings.shortlist, model)))
        reduced = [each for each in stages if each.depth < len(each.offered)]
        result = Result(
            query_id=request.query_id,
            trace_id=request.trace_id or uuid.uuid4().hex,
            status=rankings.status,
            rerank_applied=rankings.status != "fallback",
            reason=model.failure.cause if model.failure else None,
            detail=model.failure.detail if model.failure else "",
            ordered_by=rankings.ordered_by,
            score_kind="model" if chain.has_model_scores else "rank",
            items=tuple(items),
            dropped=tuple(chain.dropped),
            filtered=self._filtered,
            query_truncated=any(each.query_truncated for each in stages),
            insufficient_evidence=chain.insufficient_evidence,
            evidence=evidence,
            budgets=CandidateCounts(
                received=len(request.candidates),
                eligible=len(self._eligible),
                depth=reduced[-1].depth if reduced else len(self._passages),
                depth_reduced_from=len(reduced[-1].offered) if reduced else None,
                window=model.window,
                top_n=self._top_n,
            ),
            usage=model.usage.model_copy(update={"seconds": time.monotonic() - self._started}),
            revisions=revisions,
            calls=model.calls,
            shortlist=picked
            and ShortlistTrace(
                size=len(model.offered),
                usage=picked.usage,
                revisions=picked.revisions,
                calls=picked.calls,
            ),
        )
        return Trace(result, before_policies, chain.items, model.failure)
