"""Looks up what a model was sent, and what it said, in its recording."""

from collections.abc import Sequence

from pydantic import Field

from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM
from listwise.transport.recording import Recording
from listwise.types.result import Call
from listwise.types.values import Value


class Exchange(Value):
    """One attempt at one window, word for word."""

    round: int
    window: int
    attempt: int
    ids: tuple[str, ...]
    system: str = Field(repr=False)
    user: str = Field(repr=False)
    reply: str | None = Field(repr=False)
    outcome: str


def recording_of(scorer: Scorer) -> Recording | None:
    return scorer.recording if isinstance(scorer, LLM) else None


def exchanges(scorer: Scorer, calls: Sequence[Call]) -> tuple[Exchange, ...]:
    """Empty unless the scorer records or replays, since a result holds no text."""
    recording = recording_of(scorer)
    found: list[Exchange] = []
    for call in calls:
        tape = recording.find(call.input_digest) if recording and call.attempt == 1 else None
        sent = [each for each in tape.attempts if each.sent] if tape else []
        found += (
            Exchange(
                round=call.round,
                window=call.window,
                attempt=number,
                ids=call.ids,
                system=each.request.system,
                user=each.request.user,
                reply=each.reply.text if each.reply else None,
                outcome=each.fault.cause if each.fault else "ok" if each.reply else "cancelled",
            )
            for number, each in enumerate(sent, 1)
        )
    return tuple(found)
