"""`listwise doctor`."""

import typer
from rich.table import Table
from rich.text import Text

from listwise.cli.console import FELL_BACK, out
from listwise.cli.options import with_settings
from listwise.errors import UsageError
from listwise.settings import Settings
from listwise.storage import toml_text
from listwise.testing.doctor import Diagnosis, examine
from listwise.text.safety import for_terminal

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@with_settings
def doctor(settings: Settings) -> None:
    """Check each scorer in a few calls. For an LLM, print the settings to use with it.

    Exits with 3 if a check failed.
    """
    if settings.record or settings.replay:
        raise UsageError("A check must reach the model, so leave out --record and --replay.")
    with settings.build() as reranker:
        scorers = [reranker.settings.scorer, *reranker.settings.scorers]
        found = {scorer: examine(scorer, settings.deadline) for scorer in dict.fromkeys(scorers)}
        for scorer, diagnosis in found.items():
            if len(found) > 1:
                out.print(for_terminal(scorer.revisions().model), style="bold")
            out.print(_table_of(diagnosis))
    if advised := found[scorers[0]].settings:
        given = settings.model_dump(
            include={"model", "base_url", "provider", "api_key_env", "headers_env"}
        )
        out.print("\n# Save as listwise.toml, and pass --settings listwise.toml", style="dim")
        out.print(toml_text(given | advised), soft_wrap=True, end="")
    if any(check.state == "failed" for each in found.values() for check in each.checks):
        raise typer.Exit(FELL_BACK)


def _table_of(diagnosis: Diagnosis) -> Table:
    table = Table(box=None, show_header=False, pad_edge=False)
    for check in diagnosis.checks:
        state = Text(check.state, style=_STYLES[check.state])
        table.add_row(state, check.name, Text(for_terminal(check.finding, 800)))
    return table
