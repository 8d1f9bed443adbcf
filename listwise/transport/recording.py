"""Fixtures: what a model was asked and what came of it, in files that replay with no server.

A file holds one window's attempts and is written whole, when they are over, so a killed process
or a second one can never leave half a conversation. A window that got no valid answer goes in a
file of its own kind, which replays like any other but is asked again when recording.
"""

import difflib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import Field, model_validator

from listwise.errors import ReplayMiss, UsageError, checking
from listwise.scorers.base import Interrupted
from listwise.scorers.llm.profile import Facts
from listwise.storage import read_json, write_atomically
from listwise.text.safety import for_terminal
from listwise.transport.attempts import Attempt, ChatRequest
from listwise.types.values import Value, digest

Ending = Literal["answered", "failed", "cancelled"]

_FORMAT_1_DEFAULTS = {"keep": "head", "multilingual": False}


class _Fixture(Value):
    format: Literal[1, 2] = 2

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, stored: Any) -> Any:
        is_first = isinstance(stored, dict) and stored.get("format") == 1
        if is_first and isinstance(stored.get("facts"), dict):
            return stored | {"facts": {"defaults": _FORMAT_1_DEFAULTS} | stored["facts"]}
        return stored


class Tape(_Fixture):
    """Every attempt at one window."""

    kind: Literal["calls"] = "calls"
    ending: Ending
    attempts: list[Attempt]

    def play(self, request: ChatRequest, number: int) -> Attempt:
        if number <= len(self.attempts):
            attempt = self.attempts[number - 1]
            if attempt.key != attempt_key(request, number):
                raise _miss(request, attempt.request)
            return attempt.model_copy()
        if self.ending == "cancelled":
            raise Interrupted
        raise ReplayMiss(
            f"Attempt {number} at a window is not in the recording, which ends after "
            f"{len(self.attempts)}. Use the retry settings that it was made with, or record again."
        )


class EndpointFixture(_Fixture):
    """What was known about the model when its prompts were packed."""

    kind: Literal["endpoint"] = "endpoint"
    model: str
    facts: Facts


class RequestFixture(_Fixture):
    """What one request depended on besides its calls. Most have nothing to note, and no file."""

    kind: Literal["request"] = "request"
    facts: Facts | None = Field(None, description="Assumed, as the server could not be asked.")
    turns: int | None = Field(None, description="How many calls in a row were likely to fit.")
    timed_out: bool = Field(False, description="The deadline passed before the first call.")


F = TypeVar("F", bound=_Fixture)


def attempt_key(request: ChatRequest, number: int) -> str:
    return digest([request.digest, number])


class Recording:
    """A folder of fixtures."""

    def __init__(self, folder: Path, *, replaying: bool) -> None:
        self.folder, self.replaying = folder, replaying

    def tape_for(self, request: ChatRequest) -> Tape | None:
        """The tape to play, or None if the model is to be asked."""
        if not self.replaying:
            return self._read(Tape, f"call-{request.digest}")
        if tape := self.find(request.digest):
            return tape
        raise _miss(request, self._nearest(request))

    def find(self, input_digest: str) -> Tape | None:
        """The tape of a window, by the `input_digest` of its first call."""
        answered = self._read(Tape, f"call-{input_digest}")
        return answered or self._read(Tape, f"failed-{input_digest}")

    def save(self, request: ChatRequest, attempts: list[Attempt], ending: Ending) -> None:
        answered = ending == "answered"
        name = f"{'call' if answered else 'failed'}-{request.digest}"
        self._write(Tape(ending=ending, attempts=attempts), name)
        if answered:
            (self.folder / f"failed-{request.digest}.json").unlink(missing_ok=True)

    def facts(self, model: str) -> Facts | None:
        """The stored facts, or None if the endpoint is to be asked."""
        stored = self._read(EndpointFixture, f"endpoint-{digest(model)}")
        if stored is None and self.replaying:
            others = [
                self._read(EndpointFixture, p.stem) for p in self.folder.glob("endpoint-*.json")
            ]
            models = ", ".join(sorted(repr(each.model) for each in others if each)) or "nothing"
            raise ReplayMiss(f"{self.folder} has no recording of {model!r}; it holds {models}.")
        return stored.facts if stored and (stored.facts.confirmed or self.replaying) else None

    def save_facts(self, model: str, facts: Facts) -> None:
        self._write(EndpointFixture(model=model, facts=facts), f"endpoint-{digest(model)}")

    def request(self, key: str) -> RequestFixture:
        return self._read(RequestFixture, f"request-{key}") or RequestFixture()

    def save_request(self, key: str, noted: RequestFixture) -> None:
        if noted == RequestFixture():
            (self.folder / f"request-{key}.json").unlink(missing_ok=True)
        else:
            self._write(noted, f"request-{key}")

    def _nearest(self, request: ChatRequest) -> ChatRequest | None:
        wanted = set(_lines(request))
        return min(self._requests(), key=lambda r: len(wanted ^ set(_lines(r))), default=None)

    def _requests(self) -> Iterator[ChatRequest]:
        for path in sorted([*self.folder.glob("call-*.json"), *self.folder.glob("failed-*.json")]):
            if (tape := self._read(Tape, path.stem)) and tape.attempts:
                yield tape.attempts[0].request

    def _read(self, kind: type[F], name: str) -> F | None:
        path = self.folder / f"{name}.json"
        if not path.is_file():
            return None
        with checking(f"{path} is not a fixture that this version can read"):
            return kind.model_validate(read_json(path))

    def _write(self, fixture: _Fixture, name: str) -> None:
        text = json.dumps(fixture.model_dump(mode="json"), indent=2, ensure_ascii=False)
        write_atomically(self.folder / f"{name}.json", text + "\n")


def _lines(request: ChatRequest) -> list[str]:
    settings = request.model_dump(mode="json", exclude={"system", "user"})
    return [
        *(f"{k}: {v}" for k, v in settings.items()),
        *f"{request.system}\n{request.user}".split("\n"),
    ]


def _miss(request: ChatRequest, nearest: ChatRequest | None) -> UsageError:
    message = "This request is not in the recording. If the change is meant, record again."
    if nearest is None:
        return ReplayMiss(f"{message} The recording holds no calls.")
    diff = difflib.unified_diff(
        _lines(nearest), _lines(request), "nearest recorded", "asked now", n=0, lineterm=""
    )
    return ReplayMiss("\n".join([message, *(for_terminal(line, 2000) for line in list(diff)[:40])]))
