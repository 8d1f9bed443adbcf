"""Prometheus metrics. Most totals are the reranker's own counters, read when they are scraped."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from listwise.errors import CAUSES
from listwise.reranker import Reranker
from listwise.types.result import Result, Status

_BUCKETS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 60)


class Metrics(Collector):
    def __init__(self, reranker: Reranker) -> None:
        self._reranker = reranker
        self._registry = registry = CollectorRegistry()
        registry.register(self)
        self._seconds = Histogram(
            "listwise_request_seconds", "Time to rerank.", buckets=_BUCKETS, registry=registry
        )
        self.in_flight = Gauge("listwise_in_flight", "Requests being served.", registry=registry)
        self.refused = Counter(
            "listwise_refused", "Requests that got no ranking.", ["code"], registry=registry
        )
        tokens = Counter("listwise_tokens", "Tokens of every model.", ["kind"], registry=registry)
        self._input_tokens, self._output_tokens = tokens.labels("input"), tokens.labels("output")
        self._cost = Counter(
            "listwise_cost_dollars", "Cost of the calls whose price is known.", registry=registry
        )

    def observe(self, result: Result) -> None:
        self._seconds.observe(result.usage.seconds)
        made = [call for call in result.every_call if not call.reused]
        self._input_tokens.inc(sum(call.input_tokens or 0 for call in made))
        self._output_tokens.inc(sum(call.output_tokens or 0 for call in made))
        self._cost.inc(sum(call.cost or 0 for call in made))

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        counters = self._reranker.counters
        # Every series is there from the start, so that a rate sees the first failure.
        for name, label, values, description in (
            ("requests", "status", get_args(Status), "Requests."),
            ("reasons", "cause", CAUSES, "Fallbacks and partial results."),
            ("calls", "outcome", ("ok", "cancelled", *CAUSES), "Calls to a scorer."),
            ("reused", "source", ("cache", "recording"), "Calls that were not made again."),
            ("threshold", "evidence", ("sufficient", "insufficient"), "A threshold's verdicts."),
        ):
            family = CounterMetricFamily(f"listwise_{name}", description, labels=[label])
            for value in values:
                family.add_metric([value], getattr(counters, name)[value])
            yield family
