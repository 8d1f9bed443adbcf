"""Looks up what a model was sent, and what it said, in its recording."""

from collections.abc import Sequence
from typing import Any

from listwise.evaluation.findings import Exchange
from listwise.scorers.base import Scorer
from listwise.types.result import Call


def exchanges(scorer: Scorer, calls: Sequence[Call]) -> tuple[Exchange, ...]:
    """Empty unless the scorer records or replays, since a result holds no text."""
    recording = scorer.recording
    found: list[Exchange] = []
    for call in calls:
        stored = recording.find(call.input_digest) if recording and call.attempt == 1 else None
        attempts = stored.attempts if stored else []
        sent = [each for one in attempts for each in (*one.rivals, one) if each.sent]
        found += (
            Exchange(
                round=call.round,
                window=call.window,
                attempt=number,
                ids=call.ids,
                system="\n".join(each.request.get("system", ())),
                user="\n".join(each.request.get("user") or _as_lines(each.request)),
                reply=each.reply.text if each.reply else None,
                outcome=each.outcome,
            )
            for number, each in enumerate(sent, 1)
        )
    return tuple(found)


def _as_lines(request: dict[str, Any]) -> list[str]:
    """What a rerank service was sent."""
    documents = (f"[{index}] {text}" for index, text in enumerate(request.get("documents", ())))
    return [f"Query: {request.get('query')}", *documents]
