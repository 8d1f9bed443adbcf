"""Runs a request's stages in turn: the shortlist, the model, and if that fails its backups."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from listwise.errors import ScorerFailure
from listwise.pipeline.cache import OutcomeStore
from listwise.pipeline.planning import Plan
from listwise.pipeline.settings import RerankerSettings, default_depth
from listwise.pipeline.stage import Stage, StageOutcome
from listwise.schedules import Sliding
from listwise.scorers.base import Session, VisibleRequest
from listwise.transport.ledger import NO_LIMIT, Ledger
from listwise.types.verdict import Passage

_STEP = 10


@dataclass(frozen=True)
class Outcomes:
    shortlist: StageOutcome | None
    model: StageOutcome
    backups: Sequence[StageOutcome] = ()
    dooms_batch: bool = False

    @property
    def backup(self) -> StageOutcome | None:
        """The one that answered."""
        return next((each for each in self.backups if not each.failure), None)


class Stages:
    """Making one opens each scorer's session, which may block."""

    def __init__(
        self, settings: RerankerSettings, request: VisibleRequest, cache: OutcomeStore | None
    ) -> None:
        self._settings, self._request, self._cache = settings, request, cache
        self._picker = settings.shortlist.scorer.open(request) if settings.shortlist else None
        self._model = settings.scorer.open(request)
        self._backups = [each.open(request) for each in settings.backup]

    async def wait_for_models(self, sessions: Sequence[Session | None] = ()) -> None:
        for session in filter(None, sessions or (self._picker, self._model)):
            with suppress(ScorerFailure):  # its stage meets the same failure, and reports it
                await session.wait_for_model(NO_LIMIT)

    async def run(self, ledger: Ledger, *, is_patient: bool) -> Outcomes:
        """If `is_patient`, the clock stops while a backup's model is loading."""
        passages, picked = self._request.passages, None
        if self._picker and (shortlist := self._settings.shortlist):
            with ledger.leaving(_time_for(self._backup_stages(passages, ledger), ledger)):
                picked = await self._pick(self._picker, ledger)
            by_id = {passage.id: passage for passage in passages}
            passages = [by_id[each] for each in picked.order[: shortlist.size]]
        backups = self._backup_stages(passages or self._request.passages, ledger)
        with ledger.leaving(_time_for(backups, ledger)):
            ranked = await self._run(self._model_stage(passages, ledger))
        failed = self._model
        if self._picker and picked and picked.failure:
            ranked, failed = replace(ranked, failure=picked.failure), self._picker
        if not ranked.failure:
            return Outcomes(picked, ranked)

        tried: list[StageOutcome] = []
        while backups and (not tried or tried[-1].failure):
            stage = backups.pop(0)
            if is_patient:
                with ledger.off_the_clock():
                    await self.wait_for_models([stage.session])
            with ledger.leaving(_time_for(backups, ledger)):
                tried.append(await self._run(stage))
        is_covered = bool(tried) and not tried[-1].failure
        dooms_batch = bool(ledger.waits) and not is_covered and failed.dooms_batch(ranked.failure)
        return Outcomes(picked, ranked, tried, dooms_batch)

    async def plan(self, ledger: Ledger) -> Plan:
        try:
            model = self._model_stage(self._likely_picks(), ledger)
            if not (self._picker and self._picker.scorer.costs_money and model.passages):
                return await model.plan()
            picking = await self._shortlist_stage(self._picker, ledger)
            first = await picking.plan()
        except ScorerFailure:
            return Plan()
        then = model.planner.plan(min(first.depth, len(model.passages)))
        rounds = first.calls_per_round + then.calls_per_round
        return replace(first, calls_per_round=rounds, spend=first.spend + then.spend)

    async def _pick(self, picker: Session, ledger: Ledger) -> StageOutcome:
        try:
            return await self._run(await self._shortlist_stage(picker, ledger))
        except ScorerFailure as failure:
            return self._stage("shortlist", picker, self._request.passages, ledger).outcome(
                failure=failure
            )

    async def _run(self, stage: Stage) -> StageOutcome:
        # A replay takes from its recording when time ran out, however fast this machine is.
        with stage.ledger.off_the_clock(stage.is_replay):
            return await (self._cache.run(stage) if self._cache and stage.passages else stage.run())

    def _stage(
        self, role: str, session: Session, passages: Sequence[Passage], ledger: Ledger
    ) -> Stage:
        scorer, is_model = session.scorer, session is self._model
        is_free = not (is_model or scorer.costs_money)
        schedule = self._picking_schedule() if session is self._picker else self._settings.schedule
        recording = scorer.recording or (self._model.scorer.recording if is_free else None)
        keeps_going = is_model and self._settings.on_failure == "partial"
        return Stage(
            role,
            session,
            schedule,
            self._request,
            passages,
            ledger,
            recording,
            keeps_going,
            is_free,
        )

    def _picking_schedule(self) -> Sliding:
        """A sliding window settles only the places that it carries along."""
        shortlist = self._settings.shortlist
        if shortlist and self._request.defaults.settles_shortlist and shortlist.scorer.max_window:
            window = min(shortlist.size + _STEP, shortlist.scorer.max_window)
            if window > Sliding().window and shortlist.scorer.defaults().settles_shortlist:
                return Sliding(window, _STEP)
        return Sliding()

    def _model_stage(self, passages: Sequence[Passage], ledger: Ledger) -> Stage:
        return self._stage("model", self._model, passages, ledger)

    async def _shortlist_stage(self, picker: Session, ledger: Ledger) -> Stage:
        """It plans to leave the model its time, and if it is paid, its share of the budget."""
        stage = self._stage("shortlist", picker, self._request.passages, ledger)
        model = self._model_stage(self._likely_picks(), ledger)
        if model.passages:
            stage.later_seconds = min(
                1.5 * (model.expected_seconds() or 0), ledger.seconds_left / 2
            )
        if model.passages and not stage.is_free:
            with ledger.off_the_clock(self._model.scorer.replaying):
                await model.start()
            stage.later_spend = lambda depth: model.planner.spend(min(depth, len(model.passages)))
        return stage

    def _backup_stages(self, passages: Sequence[Passage], ledger: Ledger) -> list[Stage]:
        depth = self._settings.depth
        return [
            self._stage(
                f"backup {n}", each, passages[: depth or default_depth(each.scorer)], ledger
            )
            for n, each in enumerate(self._backups if passages else (), 1)
        ]

    def _likely_picks(self) -> Sequence[Passage]:
        """At worst, a shortlist picks the longest."""
        passages, shortlist = self._request.passages, self._settings.shortlist
        if not shortlist:
            return passages
        longest = sorted(passages, key=lambda each: -sum(map(len, each.fields.values())))
        return longest[: shortlist.size]


def _time_for(backups: Sequence[Stage], ledger: Ledger) -> float:
    """Twice what they usually take, or a third each while that is unknown; half at most."""
    left = max(0.0, ledger.seconds_left)
    needs = (2 * usual if (usual := e.expected_seconds()) else left / 3 for e in backups)
    return min(max(sum(needs), left / 10), left / 2) if backups else 0.0
