"""The way of one request.

check input -> hard filters -> depth -> stages -> policies -> top_n -> evidence

Making a `Pipeline` and finishing it run users' code, and so never happen on an event loop of ours.
"""

import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from listwise.errors import ScorerFailure
from listwise.pipeline.cache import OutcomeStore
from listwise.pipeline.items import Rankings
from listwise.pipeline.planning import Plan
from listwise.pipeline.settings import RerankerSettings
from listwise.pipeline.stage import StageOutcome
from listwise.pipeline.stages import Outcomes, Stages
from listwise.policies.base import DEFAULT_TOP_N, Context
from listwise.policies.chain import Chain
from listwise.runtime.lag import Lag
from listwise.scorers.base import VisibleRequest
from listwise.text.fields import View
from listwise.transport.ledger import Ledger, Origin
from listwise.transport.waits import Waits
from listwise.types.request import Request
from listwise.types.result import CandidateCounts, Item, Result, Revisions, StageRecord
from listwise.types.verdict import ScoreRange

# Kept back from the deadline for each item that has to be built afterwards.
_SECONDS_PER_ITEM = 20e-6
_LAG = Lag()


@dataclass(frozen=True)
class Trace:
    """A result, with what it leaves out. The two lists do not end at `top_n`."""

    request: Request
    result: Result
    before_policies: Sequence[Item]
    after_policies: Sequence[Item]
    failure: ScorerFailure | None
    dooms_batch: bool
    scale: ScoreRange
    """Of the model's scores."""


def revisions_under(revisions: Revisions, settings: RerankerSettings) -> Revisions:
    """A scorer's revisions, and the reranker's own settings that shape its scores."""
    schedule = repr(settings.schedule) if settings.scorer.max_window else None
    shaping = revisions.settings | {"fields": View(settings.fields).shown, "schedule": schedule}
    return revisions.model_copy(update={"schedule": schedule, "settings": shaping})


class Pipeline:
    """Making one applies the hard filters and the depth. `whole` keeps every item for a trace."""

    def __init__(
        self,
        settings: RerankerSettings,
        request: Request,
        started: float,
        cache: OutcomeStore | None = None,
        *,
        whole: bool = False,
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
        visible = VisibleRequest(
            self._query, self._passages, language, defaults, request.query.instruction
        )
        self._stages = Stages(settings, visible, cache)

    async def run_stages(self, *, is_cold: bool = False, in_batch: bool = False) -> Outcomes:
        """A first request waits for its models off the clock. A batch waits for anything so."""
        if is_cold or in_batch:
            paused = time.monotonic()
            await self._stages.wait_for_models()
            self._started += time.monotonic() - paused
        request, settings = self._request, self._settings
        seconds = request.deadline or settings.deadline
        items = len(self._eligible[: self._items_needed]) * (1 + len(settings.policies))
        used = time.monotonic() - self._started + min(items * _SECONDS_PER_ITEM, seconds / 2)
        origin = Origin(hash(request.identity and request.identity.tenant), hash(self._query))
        ledger = Ledger(seconds, settings.budget, used, origin, Waits() if in_batch else None, _LAG)
        _LAG.sample()
        outcomes = await self._stages.run(ledger, is_patient=is_cold or in_batch)
        self._started += ledger.waits.seconds if ledger.waits else 0
        return outcomes

    async def plan(self) -> Plan:
        return await self._stages.plan(Ledger(budget=self._settings.budget))

    def finish(self, outcomes: Outcomes) -> Trace:
        settings, request, model = self._settings, self._request, outcomes.model
        fuse = bool(settings.shortlist and settings.shortlist.fuse)
        rankings = Rankings(request.candidates, self._eligible, outcomes, fuse)
        revisions = revisions_under(model.revisions, settings)
        revisions = revisions.model_copy(update={"query": request.query.revision})
        nothing = (
            rankings.status == "fallback" and settings.on_failure == "empty" and not outcomes.backup
        )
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

        picked = outcomes.shortlist
        stages = list(filter(None, (picked, outcomes.backup or model)))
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
            instruction_read=(
                any(each.read_instruction and each.seen for each in stages)
                if request.query.instruction
                else None
            ),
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
            shortlist=picked and _record(picked, len(model.offered)),
            backups=[_record(each, each.depth) for each in outcomes.backups],
            reused=any(c.reused for each in (*stages, model) for c in each.calls),
        )
        return Trace(
            request,
            result,
            before_policies,
            chain.items,
            model.failure,
            outcomes.dooms_batch,
            model.scale,
        )


def _record(stage: StageOutcome, size: int) -> StageRecord:
    reason = stage.failure.cause if stage.failure else None
    return StageRecord(
        size=size, reason=reason, usage=stage.usage, revisions=stage.revisions, calls=stage.calls
    )
