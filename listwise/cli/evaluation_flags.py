"""The flags that the evaluating commands share.

Those commands import `listwise.evaluation` only when they run, so that the others start quickly.
"""

from pathlib import Path
from typing import Annotated, Any

import typer


def _data(text: str, *flags: str) -> Any:
    return typer.Option(*flags, help=text, rich_help_panel="Data")


Data = Annotated[
    Path | None, typer.Argument(help="Requests with judgments inline, or a collection's folder.")
]
RunFile = Annotated[Path | None, _data("The first stage's TREC run.")]
QrelsFile = Annotated[Path | None, _data("Judgments, in TREC's or BEIR's format.")]
QueriesFile = Annotated[Path | None, _data("Queries, as TSV or JSON Lines.")]
CorpusFile = Annotated[Path | None, _data("Documents, as JSON Lines or TSV.")]
Split = Annotated[str | None, _data("Which of a BEIR folder's qrels. By default test.")]
Limit = Annotated[int | None, _data("Use only the first so many queries.")]
Tenant = Annotated[str | None, _data("The asker's tenant, for queries with no identity.")]
Groups = Annotated[list[str] | None, _data("One of the asker's groups. Repeatable.", "--group")]
RelevanceLevel = Annotated[int, _data("The lowest grade that counts as a positive.")]


def _output(flag: str, text: str) -> Any:
    return typer.Option(flag, help=text, rich_help_panel="Output")


JsonFile = Annotated[Path | None, _output("--json", "Write every figure; - prints it instead.")]
HtmlFile = Annotated[Path | None, _output("--html", "Write a page. It quotes passages.")]
RunsFolder = Annotated[Path | None, _output("--runs", "Write a TREC run for each variant here.")]
Overwrite = Annotated[bool, _output("--overwrite", "Replace output files that exist.")]
DryRun = Annotated[bool, _output("--dry-run", "Only count calls, tokens and cost.")]


def identity_of(tenant: str | None, groups: list[str] | None) -> dict[str, Any] | None:
    return {"tenant": tenant, "groups": groups or []} if tenant or groups else None
