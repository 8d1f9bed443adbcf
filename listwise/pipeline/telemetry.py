"""Counters, the fallback warning, and OpenTelemetry spans. None of them holds users' text."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from listwise.errors import ScorerFailure
from listwise.types.result import Result

logger = logging.getLogger("listwise")

Describe = Callable[..., None]


@dataclass(frozen=True)
class Counters:
    """Totals since a reranker was made, in this process."""

    requests: Counter[str] = field(default_factory=Counter)
    """By status."""
    reasons: Counter[str] = field(default_factory=Counter)
    """Fallbacks and partial results, by cause."""
    calls: Counter[str] = field(default_factory=Counter)
    """By outcome, so it includes the faults that a retry or a re-ask made good."""
    reused: Counter[str] = field(default_factory=Counter)
    """Calls that were not made again, by where their answers came from."""
    threshold: Counter[str] = field(default_factory=Counter)
    """Requests that a threshold found "sufficient" or "insufficient"."""

    def add(self, result: Result) -> None:
        self.requests[result.status] += 1
        self.calls.update(call.outcome for call in result.every_call if not call.reused)
        self.reused.update(call.reused for call in result.every_call if call.reused)
        if result.reason:
            self.reasons[result.reason] += 1
        if result.insufficient_evidence is not None:
            self.threshold["insufficient" if result.insufficient_evidence else "sufficient"] += 1


def warn(result: Result, failure: ScorerFailure) -> None:
    what = "is partial" if result.status == "partial" else "fell back"
    what += " to a backup" if result.ordered_by == "backup" else ""
    logger.warning("Rerank %r %s: %s", result.trace_id, what, str(failure))


@cache
def opentelemetry() -> Any:
    try:
        from opentelemetry import trace
    except ImportError:
        return None
    return trace


def tracer() -> Any:
    """None until the application has set tracing up. Even spans that go nowhere take time."""
    trace = opentelemetry()
    if not trace or isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        return None
    return trace.get_tracer("listwise")


@contextmanager
def span(name: str, **attributes: object) -> Iterator[Describe]:
    """Open a span if OpenTelemetry is installed. Yields a function that adds attributes."""
    if (tracing := tracer()) is None:
        yield lambda **_: None
        return
    # Recording an exception would export its chain, which may quote a passage.
    with tracing.start_as_current_span(
        name, record_exception=False, set_status_on_exception=False
    ) as current:

        def describe(**facts: object) -> None:
            known = {f"listwise.{key}": fact for key, fact in facts.items() if fact is not None}
            current.set_attributes(known)

        describe(**attributes)
        try:
            yield describe
        except ScorerFailure as failure:
            describe(reason=failure.cause)
            raise
