"""Shows an evaluation on the terminal: its progress, its estimate and its report."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import zip_longest
from tempfile import TemporaryDirectory

import typer
from rich import box
from rich.progress import TaskID
from rich.table import Table as RichTable
from rich.text import Text

from listwise.cli.console import FELL_BACK, err, out, progress
from listwise.cli.outputs import Outputs
from listwise.evaluation import Report
from listwise.evaluation.findings import Regression
from listwise.evaluation.report.tables import NOT_KNOWN, Table, dollars, grounds, remarks, tables
from listwise.evaluation.running.passes import OnProgress
from listwise.evaluation.study import Study
from listwise.settings import Settings
from listwise.text.safety import for_terminal, without_controls
from listwise.types.budget import Spend

NOT_MET = 1
_DIFFERENCES_SHOWN, _ROWS_SHOWN = 3, 5

_STYLES = {"better": "green", "worse": "red", "unreliable": "yellow"}


@contextmanager
def progress_bars() -> Iterator[OnProgress]:
    tasks: dict[str, TaskID] = {}
    with progress() as bars:

        def tell(name: str, done: int, total: int) -> None:
            if name not in tasks:
                tasks[name] = bars.add_task(name, total=total)
            bars.update(tasks[name], completed=done)
            if done == total and not err.is_terminal:  # a log gets a line instead of a bar
                err.print(f"{name}: {total} queries done.")

        yield tell


@contextmanager
def with_transcripts(settings: Settings, wanted: bool) -> Iterator[Settings]:
    """A model's exact input is read from a recording, so make one that lasts for this command."""
    if not (wanted and settings.calls_out) or settings.record or settings.replay:
        yield settings
        return
    with TemporaryDirectory(prefix="listwise-") as folder:
        yield settings.overridden(record=folder)


def run_and_report(study: Study, outputs: Outputs) -> None:
    outputs.check(study)
    with progress_bars() as tell:
        report = study.run(tell)
    try:
        outputs.check(study)  # again, since another run may have written there meanwhile
        outputs.write(report)
    finally:  # a full disk should not lose the figures
        if not outputs.prints_json:
            _show(report)
    if report.gate_failures:
        failures = "\n".join(["The gate failed.", *report.gate_failures])
        err.print(failures, style="red", soft_wrap=True)
        raise typer.Exit(NOT_MET)
    if report.gate == "inconclusive":
        doubts = "\n".join(["The gate is inconclusive.", *report.gate_doubts])
        err.print(doubts, style="yellow", soft_wrap=True)
    elif report.gate:
        err.print("The gate passed.", style="green")
    elif any(variant.fallback_rate for variant in report.variants):
        raise typer.Exit(FELL_BACK)


def show_estimate(spending: Mapping[str, Spend]) -> None:
    total = sum(spending.values(), Spend())
    if any(each.input_tokens and each.cost is None for each in spending.values()):
        total = Spend(total.calls, total.input_tokens, total.output_tokens)
    rows = [
        [
            name,
            *(f"{count:,}" for count in (each.calls, each.input_tokens, each.output_tokens)),
            dollars(each.cost) if each.input_tokens else NOT_KNOWN,
        ]
        for name, each in [*spending.items(), ("All together", total)]
    ]
    caption = "The most that it can spend, if nothing is recorded yet and no call is repeated."
    show_table(
        Table("Dry run", caption, ["Variant", "Calls", "Tokens in", "Tokens out", "Cost"], rows)
    )


def show_table(table: Table) -> None:
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, padding=(0, 1, 0, 0))
    for position, heading in enumerate(table.headings):
        drawn.add_column(Text(heading), justify="right" if position else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(for_terminal(cell)) for cell in row))
    out.print(table.title, style="bold")
    out.print(table.caption, style="dim")
    out.print(drawn, "")


def _show(report: Report) -> None:
    _show_advice(report)
    for table in tables(report).values():
        show_table(table)
    for example in report.differences[:_DIFFERENCES_SHOWN]:
        _show_sides(example)
    for remark in remarks(report):
        out.print(for_terminal(remark, 600), style="dim", soft_wrap=True)
    for each in report.comparisons:
        out.print(
            f"{each.variant}: {each.verdict}", style=_STYLES.get(each.finding), soft_wrap=True
        )
    if report.recommendation:  # again, since the top has scrolled away
        out.print(report.recommendation.headline, style="bold")


def _show_advice(report: Report) -> None:
    if advice := report.recommendation:
        out.print(advice.headline, style="bold")
    for ground in grounds(report):
        out.print(for_terminal(ground, 600), soft_wrap=True)
    if advice and advice.settings:
        out.print("\n# Save as listwise.toml, and pass --settings listwise.toml", style="dim")
        out.print(without_controls(advice.settings), soft_wrap=True, end="")
    out.print()


def _show_sides(example: Regression) -> None:
    sides = example.baseline, example.variant
    drawn = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, expand=True)
    for side in sides:
        drawn.add_column(Text(side.variant), ratio=1, overflow="fold")
    for row in zip_longest(*(side.top[:_ROWS_SHOWN] for side in sides)):
        drawn.add_row(*(Text(for_terminal(e.text or e.id, 100) if e else "") for e in row))
    out.print(f"They differ on: {for_terminal(example.query)}", style="bold")
    out.print(drawn, "")
