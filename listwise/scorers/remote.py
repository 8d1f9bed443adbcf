"""What the scorers of remote models share. Their windows become questions for the transport.

To add one, subclass `RemoteScorer` and `RemoteSession`, and list it in `registry`.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from listwise.errors import ReplayMiss, ScorerFailure, UsageError, checking
from listwise.runtime.loops import SHARED_LOOP
from listwise.runtime.threads import PerProcess, in_thread
from listwise.scorers.base import (
    Defaults,
    Demand,
    Scorer,
    Session,
    VisibleRequest,
    current_session,
    current_window,
)
from listwise.scorers.fixtures import (
    EndpointFixture,
    LearnedFixture,
    RequestFixture,
    openings_of,
    read_endpoint,
)
from listwise.scorers.memory import Memory
from listwise.scorers.validation import check_verdict
from listwise.text.tokens import load_tokenizer
from listwise.transport.attempts import CallFailed, Question
from listwise.transport.connection import (
    LOADING_SECONDS,
    PROBE_SECONDS,
    Client,
    Connection,
    Profile,
)
from listwise.transport.ledger import Account, Ledger, deadline_passed
from listwise.transport.recording import Recording
from listwise.transport.retrying import Retrier
from listwise.transport.supervision import supervision
from listwise.transport.target import Target
from listwise.types.declaring import Folder, flag, settings_from
from listwise.types.result import Revisions
from listwise.types.values import Value, digest
from listwise.types.verdict import Passage, Verdict

V = TypeVar("V", bound=Value)

_NEVER_OPTIONS = {
    "model", "api_key", "api_base", "base_url", "headers", "extra_headers",
    "aws_secret_access_key", "aws_session_token", "azure_ad_token", "vertex_credentials",
}  # fmt: skip


def leaving_alone(*ours: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """Checks `options`: these would break the validation of replies, or put a secret in a file."""

    def check(options: dict[str, Any]) -> dict[str, Any]:
        if reserved := options.keys() & {*ours, *_NEVER_OPTIONS}:
            raise ValueError(f"{min(reserved)} cannot be set here")
        return options

    return check


class RemoteSettings(Target):
    record: Folder | None = flag(None, "Store calls in this folder, and reuse its answers.")
    replay: Folder | None = flag(None, "Answer from this folder, with no network.")


class RemoteScorer(Scorer):
    """A subclass says how to `connect`, and what session to `open`."""

    costs_money = True
    settings_type: ClassVar[type[RemoteSettings]] = RemoteSettings
    profile_type: ClassVar[type[Profile]] = Profile

    def __init__(self, model: str, **settings: Any) -> None:
        self.settings = given = settings_from(self.settings_type, {"model": model} | settings, self)
        if given.record and given.replay:
            raise UsageError("Give record or replay, not both.")
        folder = given.replay or given.record
        self.recording = Recording(Path(folder).absolute(), bool(given.replay)) if folder else None
        self._connection: PerProcess[Connection] = PerProcess()
        self._memory: PerProcess[Memory] = PerProcess()

    @property
    def recording(self) -> Recording | None:
        """Its own, unless a test run has taken over. One meant for tests is left alone."""
        own, supervisor = self.own_recording, supervision()
        if not (supervisor and supervisor.scorers) or (own and own.is_for_tests):
            return own
        folder = supervisor.place(supervisor.scorers / self._folder_name())
        return Recording(folder, supervisor.mode == "replay")

    @recording.setter
    def recording(self, own: Recording | None) -> None:
        self.own_recording = own

    def _folder_name(self) -> str:
        """One for each endpoint, since fixtures know a model only by its name."""
        target = self.settings
        # A server may offer chat and reranking under one name. Users' folders depend on this name.
        endpoint = [target.model, target.service, target.url, self.profile_type.__name__]
        return f"{re.sub(r'[^A-Za-z0-9]+', '-', target.model)[:40]}-{digest(endpoint)[:12]}"

    @property
    def memory(self) -> Memory:
        return self._memory.get(Memory)

    @abstractmethod
    def connect(self) -> Client:
        """Make the client. It may block, and is never called for a replay."""

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        window, ids = current_window.get(), tuple(each.id for each in candidates)
        account = window.account if window else Account(Ledger(), 1, 1, ids)
        session = of_request = current_session(self)
        if not (isinstance(session, RemoteSession) and session.is_ready_for(query, candidates)):
            # Called directly, by a wrapper, or with text that a subclass has changed.
            request = VisibleRequest(query, candidates, instruction=self.current_instruction())
            session = await in_thread(self.open, request)
            if isinstance(of_request, RemoteSession):
                session.observed = of_request.observed
            await session.start(candidates, len(candidates), account.ledger)
            if (session.max_window or math.inf) < len(candidates):
                raise ScorerFailure("context_overflow", f"{len(ids)} passages do not fit at once")
        hidden = current_window.set(None)  # or a socket opened now would keep the request alive
        try:
            return await session.ask(candidates, account)
        finally:
            current_window.reset(hidden)

    @abstractmethod
    def open(self, request: VisibleRequest) -> "RemoteSession": ...

    def connection(self) -> Connection:
        if (supervisor := supervision()) and supervisor.scorers and self.replaying:
            raise ReplayMiss(f"{self!r} is replaying for a test, so it cannot reach its server.")
        return self._connection.get(lambda: Connection(self.connect(), self.settings))

    def stored(self) -> EndpointFixture | None:
        return read_endpoint(self.recording, self.settings.model) if self.recording else None

    def profile(self, stored: EndpointFixture | None) -> Profile:
        """A recording keeps to what its questions were made for."""
        if stored and (self.replaying or stored.profile.get("confirmed")):
            with checking(f"The recording of {self.settings.model!r} is damaged"):
                return self.profile_type.model_validate(stored.profile)
        return self.connection().profile

    def revisions(self) -> Revisions:
        return Revisions(model=self.settings.model)

    def defaults(self) -> Defaults:
        return stored.defaults if (stored := self.stored()) else Defaults()

    def capacity(self) -> int:
        return self.settings.max_concurrency or self.profile(self.stored()).concurrency

    def remember(self, profile: Profile, stored: EndpointFixture | None) -> None:
        """Store what a replay needs to know of the server, unless that is settled already."""
        if self.recording and not (stored and stored.profile.get("confirmed")):
            fixture = EndpointFixture(
                model=self.settings.model,
                profile=profile.model_dump(mode="json"),
                defaults=stored.defaults if stored else Defaults(),
            )
            self.recording.write(fixture, f"endpoint-{digest(self.settings.model)}")

    def load(self) -> None:
        profile = self.profile(stored := self.stored())
        if not self.replaying:
            if not (profile.confirmed or self.connection().probe_after):
                discovering = self.connection().discover(PROBE_SECONDS, LOADING_SECONDS)
                profile = SHARED_LOOP.run_blocking(discovering)
            self.remember(profile, stored)  # now, since a backup may never be asked

    def download(self) -> Sequence[str]:
        """Only a tokenizer can be needed. The model is not called, so no key is."""
        if name := getattr(self.settings, "tokenizer", None):
            load_tokenizer(name)
        return [name] if name else []

    def close(self) -> None:
        if connection := self._connection.take():
            SHARED_LOOP.run_blocking(connection.release())

    def __repr__(self) -> str:
        where = f", base_url={self.settings.base_url!r}" if self.settings.base_url else ""
        return f"{type(self).__name__}({self.settings.model!r}{where})"

    def __getstate__(self) -> dict[str, Any]:
        self.settings.refuse_secrets("Pickling")
        return vars(self)

    def __deepcopy__(self, memo: object) -> Self:
        """Frameworks copy their components, and a copy needs no connections of its own."""
        return self


@dataclass
class Observed:
    """What a request's calls have shown so far."""

    model: str | None = None
    adaptations: set[str] = field(default_factory=set)

    def note_model(self, answered: str | None) -> None:
        self.model = self.model or answered
        if answered not in (None, self.model):
            raise CallFailed("model_changed", f"from {self.model} to {answered}")


class RemoteSession(Session, ABC):
    """A subclass turns a window into a `question`."""

    scorer: RemoteScorer

    def __init__(self, scorer: RemoteScorer, request: VisibleRequest) -> None:
        super().__init__(scorer)
        self.query, self._instruction = request.query, request.instruction
        self._stored = scorer.stored()
        self.profile = scorer.profile(self._stored)
        self.defaults = self._stored.defaults if self._stored else Defaults()
        self.passages: dict[str, Passage] = {}
        self.observed = Observed()
        self._connection = None if scorer.replaying else scorer.connection()
        self._turns: int | None = None
        self.call_size = 20
        """The passages in a usual call."""

    @property
    def instruction(self) -> str | None:
        return self._instruction if self.reads_instruction else None

    @abstractmethod
    def question(self, window: Sequence[Passage]) -> Question[Verdict]: ...

    async def prepare(self, window: int) -> None:
        """Whatever comes before the first question, once `passages` and `profile` are known."""

    def recalled(self, kind: type[V]) -> V:
        """What earlier requests taught. It shapes questions, so a recording keeps its own."""
        learned = kind.model_validate(self.scorer.memory.learned())
        if not (recording := self.scorer.recording):
            return learned
        asked = self.occasion or self._request_key(), self.scorer.revisions().settings
        name = f"learned-{digest(asked)}"
        if noted := recording.read(LearnedFixture, name):
            return kind.model_validate(noted.learned)
        if recording.replaying or name in self.scorer.memory.recorded_without:
            return kind()
        if changed := learned.model_dump(exclude_defaults=True):
            recording.write(LearnedFixture(learned=changed), name)
        else:
            self.scorer.memory.recorded_without.add(name)
        return learned

    async def start(self, passages: Sequence[Passage], window: int, ledger: Ledger) -> None:
        self.passages, self.call_size = {each.id: each for each in passages}, window
        recording = self.scorer.recording
        name = f"request-{self._request_key()}" if recording else ""
        if not self._connection:
            noted = (recording and recording.read(RequestFixture, name)) or RequestFixture()
            if noted.timed_out:
                raise deadline_passed()
            if noted.profile:
                self.profile = self.scorer.profile_type.model_validate(noted.profile)
            self._turns = noted.turns
        else:
            if not self.profile.confirmed:  # it was down when we loaded, so ask again, but briefly
                seconds = min(PROBE_SECONDS, ledger.seconds_left / 3)
                self.profile = await SHARED_LOOP.run(self._connection.discover(seconds))
            self.scorer.remember(self.profile, self._stored)
            if recording:
                assumed = RequestFixture(profile=self.profile.model_dump(mode="json"))
                recording.write(None if self.profile.confirmed else assumed, name)
        await self.prepare(window)

    def is_ready_for(self, query: str, window: Sequence[Passage]) -> bool:
        return query == self.query and all(self.passages.get(each.id) == each for each in window)

    async def ask(self, window: Sequence[Passage], account: Account) -> Verdict:
        question, recording = self.question(window), self.scorer.recording
        check = partial(check_verdict, ids=[each.id for each in window])
        retrier: Retrier[Verdict] = Retrier(self.scorer.settings.retries, account, check)
        try:
            if recording:
                return await recording.ask(question, retrier, self._connection)
            assert self._connection
            return await retrier.ask(question, self._connection)
        finally:
            answered = (each.adaptations for each in retrier.attempts if each.reply)
            self.observed.adaptations.update(*answered)

    def demand(self, passages: Sequence[Passage]) -> Demand | None:
        if not self._connection:
            return None
        # Characters stand in for tokens: only which calls are alike matters.
        size = sum(min(len(each.text), 4000) for each in passages) // max(1, len(passages))
        queue, slots = self._connection.endpoint.queue, self._connection.slots
        return Demand(queue, slots, lambda depth: size * min(depth, self.call_size) + 1)

    def has_recorded(self, window: Sequence[Passage]) -> bool:
        recording = self.scorer.recording
        return bool(recording and recording.has_answer(self.question(window).digest))

    def dooms_batch(self, failure: ScorerFailure) -> bool:
        limits = self.scorer.settings.retries
        return bool(self._connection and self._connection.endpoint.dooms_batch(failure, limits))

    def had_time_for(self, calls_per_round: Sequence[int]) -> bool:
        at_once = self.scorer.settings.max_concurrency or self.profile.concurrency
        turns = sum(math.ceil(calls / at_once) for calls in calls_per_round)
        return self._turns is None or turns <= self._turns

    def preview(self, window: Sequence[Passage]) -> dict[str, Any]:
        return self.question(window).body(())

    def _request_key(self) -> str:
        openings, revisions = openings_of(self.passages.values()), self.scorer.revisions()
        asked = [self.query[:10_000], openings, *filter(None, [self._instruction])]
        return digest([revisions.model, revisions.prompt_digest, *asked])
