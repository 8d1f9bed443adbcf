"""Fixtures: what a model was asked and what came of it, in files that replay with no server.

A file holds the attempts at one question and is written whole, when they are over, so a killed
process or a second one can never leave half of them. A question that got no valid answer goes in a
file of its own kind, which replays like any other but is asked again when recording.
"""

import asyncio
import difflib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from listwise.errors import REPLY_CAUSES, ReplayMiss, ScorerFailure, checking
from listwise.storage import read_json, write_atomically
from listwise.text.safety import for_terminal
from listwise.transport.attempts import Attempt, CallFailed, Interrupted, Question, Reply
from listwise.transport.ledger import Account
from listwise.transport.retrying import Carrier, Retrier
from listwise.transport.supervision import supervision
from listwise.types.values import Value

T = TypeVar("T")
F = TypeVar("F", bound="Fixture")

Ending = Literal["answered", "failed", "cancelled"]


class Fixture(Value):
    format: Literal[1, 2] = 2


class CallsFixture(Fixture):
    """Every attempt at one question."""

    kind: Literal["calls"] = "calls"
    ending: Ending
    attempts: list[Attempt]


@dataclass
class Playback:
    """Stands in for a connection. It never waits."""

    stored: CallsFixture
    is_reused: bool
    is_live = False

    async def carry(
        self, question: Question[T], attempts: list[Attempt], account: Account
    ) -> Reply:
        if len(attempts) > len(self.stored.attempts):
            if self.stored.ending == "cancelled":
                raise Interrupted
            raise ReplayMiss(
                f"Attempt {len(attempts)} at a window is not in the recording, which ends before "
                "it. Use the retry settings that it was made with, or record again."
            )
        now, then = attempts[-1], self.stored.attempts[len(attempts) - 1]
        if now.key != then.key:
            raise _miss(now.request, then.request)
        now.adaptations, now.sent, now.seconds = then.adaptations, then.sent, then.seconds
        now.rivals = then.rivals
        # A bad reply is validated again, not taken on trust; a failed call fails as it did.
        if then.fault and not (then.reply and then.fault.cause in REPLY_CAUSES):
            now.reply = then.reply
            raise CallFailed(**dict(then.fault))
        if then.reply is None:
            raise Interrupted
        return then.reply

    async def wait(self, seconds: float, account: Account) -> None:
        pass


@dataclass(frozen=True)
class Recording:
    """A folder of fixtures."""

    folder: Path
    replaying: bool
    is_supervised: bool = False
    """Whether the test run chose the folder."""

    @property
    def is_for_tests(self) -> bool:
        return self.replaying or self.is_supervised

    async def ask(self, question: Question[T], retrier: Retrier[T], live: Carrier | None) -> T:
        """Answer from the folder. With a `live` connection, ask what it lacks, and store that."""
        name = question.digest
        if stored := self.read(CallsFixture, f"call-{name}") if live else self.find(name):
            try:
                return await retrier.ask(question, Playback(stored, is_reused=bool(live)))
            except ScorerFailure:
                if stored.ending == "cancelled":  # the failure came too late to count
                    raise Interrupted from None
                raise
        if not live:
            raise _miss(question.request, self._nearest(question.request))

        ending: Ending = "failed"
        try:
            answer, ending = await retrier.ask(question, live), "answered"
            self.write(None, f"failed-{name}")
            return answer
        except (asyncio.CancelledError, Interrupted):
            ending = "cancelled"
            raise
        finally:
            fixture = CallsFixture(ending=ending, attempts=retrier.attempts)
            self.write(fixture, f"{'call' if ending == 'answered' else 'failed'}-{name}")

    def has_answer(self, input_digest: str) -> bool:
        return (self.folder / f"call-{input_digest}.json").is_file()

    def note_if_held(self, input_digest: str) -> None:
        """Count a question's file as used, though its answer came from elsewhere."""
        for name in (f"call-{input_digest}", f"failed-{input_digest}"):
            if (self.folder / f"{name}.json").is_file():
                self._use(name)

    def find(self, input_digest: str) -> CallsFixture | None:
        """The attempts at a question, by the `input_digest` of its first call."""
        answered = self.read(CallsFixture, f"call-{input_digest}")
        return answered or self.read(CallsFixture, f"failed-{input_digest}")

    def read(self, kind: type[F], name: str) -> F | None:
        path = self._use(name)
        return read_fixture(kind, path) if path.is_file() else None

    def read_cached(self, kind: type[F], name: str) -> F | None:
        """For a file that every request needs. It is read again only when it has changed."""
        if not (path := self._use(name)).is_file():
            return None
        stat = path.stat()
        return cast(F, _read_once(kind, path, (stat.st_ino, stat.st_mtime_ns, stat.st_size)))

    def read_all(self, kind: type[F], *prefixes: str) -> Iterator[F]:
        paths = sorted(path for each in prefixes for path in self.folder.glob(f"{each}-*.json"))
        return (read_fixture(kind, path) for path in paths if path.is_file())

    def write(self, fixture: Fixture | None, name: str) -> None:
        """None deletes the file."""
        path = self._use(name)
        if fixture:
            text = json.dumps(fixture.model_dump(mode="json"), indent=2, ensure_ascii=False)
            write_atomically(path, text + "\n")
        elif path.is_file():
            path.unlink(missing_ok=True)

    def _use(self, name: str) -> Path:
        """Noted even if there is no such file, since its absence decides a replay too."""
        path = self.folder / f"{name}.json"
        if supervisor := supervision():
            supervisor.note("file", str(path))
        return path

    def _nearest(self, request: dict[str, Any]) -> dict[str, Any] | None:
        wanted, stored = set(_lines(request)), self.read_all(CallsFixture, "call", "failed")
        requests = (attempt.request for each in stored for attempt in each.attempts[:1])
        return min(requests, key=lambda each: len(wanted ^ set(_lines(each))), default=None)


def read_fixture(kind: type[F], path: Path) -> F:
    with checking(f"{path} is not a fixture that this version can read"):
        return kind.model_validate(read_json(path))


@lru_cache(maxsize=64)
def _read_once(kind: type[Fixture], path: Path, version: object) -> Fixture:
    return read_fixture(kind, path)


def _lines(request: dict[str, Any]) -> list[str]:
    return [
        str(line)
        for key, value in request.items()
        for line in (value if isinstance(value, list) else [f"{key}: {value}"])
    ]


def _miss(request: dict[str, Any], nearest: dict[str, Any] | None) -> ReplayMiss:
    message = (
        "This request is not in the recording. If the change is meant, record again "
        "(in pytest, with --listwise-record)."
    )
    if nearest is None:
        return ReplayMiss(f"{message} The recording holds no calls.")
    diff = difflib.unified_diff(
        _lines(nearest), _lines(request), "nearest recorded", "asked now", n=0, lineterm=""
    )
    return ReplayMiss("\n".join([message, *(for_terminal(line, 2000) for line in list(diff)[:40])]))
