"""Where the marks of the page's charts go. The template draws them, and escapes their labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from listwise.evaluation.findings import Comparison, Operation, Report
from listwise.evaluation.statistics.verdicts import differences

WIDTH, HEIGHT = 520, 250
LEFT, RIGHT, TOP, BOTTOM = 46, WIDTH - 18, 14, HEIGHT - 42
_STEPS = (1, 2, 2.5, 5, 10)


class Mark(NamedTuple):
    x: float
    y: float
    label: str
    series: int = 0


@dataclass
class Chart:
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    dots: list[Mark] = field(default_factory=list)
    lines: list[list[Mark]] = field(default_factory=list)
    levels: list[Mark] = field(default_factory=list)
    """Variants with no known cost, drawn right across."""
    bars: list[Mark] = field(default_factory=list)
    bar_width: float = 0.0
    zero: float = BOTTOM


class _Axis:
    """Covers the values, from one round number to another."""

    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        least, most = min(values), max(values)
        rough = (most - least) / 4 or 0.05
        power: float = 10 ** math.floor(math.log10(rough))
        step = next(each * power for each in _STEPS if each * power >= rough * 0.999)
        first = math.floor(least / step + 1e-9)
        last = max(first + 1, math.ceil(most / step - 1e-9))
        self._low, self._start = first * step, start
        self._scale = (end - start) / ((last - first) * step)
        self.ticks = [(self.at(n * step), f"{n * step:,g}") for n in range(first, last + 1)]

    def at(self, value: float) -> float:
        return round(self._start + (value - self._low) * self._scale, 2)


def quality_against_cost(report: Report) -> Chart:
    return _quality_against(report, *_cost_axis(report))


def quality_against_latency(report: Report) -> Chart:
    return _quality_against(report, "Median seconds for a query", lambda each: each.latency_p50)


def _quality_against(report: Report, title: str, cost_of: Callable[[Operation], float]) -> Chart:
    scores = [each.measures[report.measure or ""] for each in report.variants]
    costs = [cost_of(each.operation) if each.operation else None for each in report.variants]
    costs[0] = 0.0  # the first stage
    x = _Axis([each * 1.05 for each in costs if each is not None], LEFT, RIGHT)
    y = _Axis([max(0, min(scores) - 0.02), min(1, max(scores) + 0.02)], BOTTOM, TOP)
    chart = Chart(title, x.ticks if any(costs) else [], y.ticks)
    for number, (each, score, cost) in enumerate(zip(report.variants, scores, costs, strict=True)):
        mark = Mark(x.at(cost or 0), y.at(score), f"{each.name}: {score:.4f}", number)
        (chart.levels if cost is None else chart.dots).append(mark)
    return chart


def _cost_axis(report: Report) -> tuple[str, Callable[[Operation], float]]:
    """Money where every price is known, and otherwise tokens."""
    operations = [each.operation for each in report.variants if each.operation]
    count = report.query_count
    if all(each.cost for each in operations if each.is_paid):
        return "US dollars for 1,000 queries", lambda each: (each.cost or 0) * 1000 / count
    return "Tokens for a query", lambda each: (each.input_tokens + each.output_tokens) / count


def recall_curve(report: Report) -> Chart:
    points, y = report.recall_curve, _Axis([0, 1], BOTTOM, TOP)
    span = math.log(max([2, *(point.depth for point in points)]))
    chart = Chart("Depth", [], y.ticks, lines=[[], []])
    ticks: list[tuple[float, str]] = []
    for point in points:
        x = round(LEFT + (RIGHT - LEFT) * math.log(point.depth) / span, 2)
        if not ticks or x - ticks[-1][0] > 24:
            ticks.append((x, str(point.depth)))
        for series, value in enumerate((point.recall, point.best_ndcg)):
            if value is not None:
                label = f"Depth {point.depth}: {value:.4f}"
                chart.lines[series].append(Mark(x, y.at(value), label, series))
    chart.x_ticks = ticks
    return chart


def per_query(report: Report) -> list[tuple[Comparison, Chart]]:
    """A bar for each query, from the worst loss to the best win, all charts on one scale."""
    baseline = report[report.baseline]
    found = [
        differences(report[c.variant], baseline, report.measure or "") for c in report.comparisons
    ]
    y = _Axis([-0.05, 0.05, *(each for row in found for each in row.values())], BOTTOM, TOP)
    width = (RIGHT - LEFT) / report.query_count
    charts = []
    for comparison, row in zip(report.comparisons, found, strict=True):
        ordered = sorted((change, baseline.queries[each].id) for each, change in row.items())
        bars = [
            Mark(round(LEFT + place * width, 2), y.at(change), f"{query_id}: {change:+.4f}")
            for place, (change, query_id) in enumerate(ordered)
        ]
        title = "Queries, from the worst loss to the best win"
        chart = Chart(title, [], y.ticks, bars=bars, bar_width=round(width * 0.8, 3), zero=y.at(0))
        charts.append((comparison, chart))
    return charts
