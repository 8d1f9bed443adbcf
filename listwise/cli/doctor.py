"""`listwise doctor`."""

import json

import typer
from rich.table import Table
from rich.text import Text

from listwise.cli.console import FELL_BACK, out
from listwise.cli.options import with_settings
from listwise.errors import UsageError
from listwise.scorers.llm import LLM
from listwise.settings import Settings
from listwise.testing.doctor import examine
from listwise.text.safety import for_terminal

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@with_settings
def doctor(settings: Settings) -> None:
    """Check an LLM endpoint in a few calls, and print the settings to use with it.

    Exits with 3 if a check failed.
    """
    with settings.build() as reranker:
        llm = reranker.settings.scorer
        if not isinstance(llm, LLM) or llm.recording:
            raise UsageError("Name the LLM to check with --model, without --record or --replay.")
        found = examine(llm, settings.deadline)
    table = Table(box=None, show_header=False, pad_edge=False)
    for check in found.checks:
        state = Text(check.state, style=_STYLES[check.state])
        table.add_row(state, check.name, Text(for_terminal(check.finding, 800)))
    out.print(table)
    if found.settings:
        given = settings.model_dump(
            include={"model", "base_url", "provider", "api_key_env", "headers_env"}
        )
        out.print("\n# Save as listwise.toml, and pass --settings listwise.toml", style="dim")
        for name, value in (given | found.settings).items():
            if value is not None:
                out.print(f"{name} = {json.dumps(value)}", soft_wrap=True)
    if any(check.state == "failed" for check in found.checks):
        raise typer.Exit(FELL_BACK)
