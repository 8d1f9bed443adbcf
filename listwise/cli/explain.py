"""`listwise explain`."""

from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table
from rich.text import Text

from listwise.cli.console import FELL_BACK, out
from listwise.cli.options import with_settings, with_source
from listwise.errors import UsageError
from listwise.files import read_requests
from listwise.files.sources import DataSource
from listwise.settings import Settings
from listwise.text.safety import for_terminal, without_controls
from listwise.types.request import Request

if TYPE_CHECKING:
    from listwise.evaluation import Change, Explanation

_CHANGE = "Rerun with one change"


@with_settings
@with_source
def explain(
    settings: Settings,
    source: DataSource,
    candidate: Annotated[str, typer.Argument(help="The candidate's ID.")],
    query: Annotated[
        str | None, typer.Option(help="The query's ID, if several have this candidate.")
    ] = None,
    show_calls: Annotated[
        bool, typer.Option("--show-calls", help="Print an LLM's exact input and reply.")
    ] = False,
    in_query: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="OLD NEW", help="Replace a phrase.", rich_help_panel=_CHANGE),
    ] = None,
    in_passage: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="OLD NEW", help="Replace a phrase.", rich_help_panel=_CHANGE),
    ] = None,
    passage: Annotated[
        str | None,
        typer.Option(help="Whose passage. By default the candidate's.", rich_help_panel=_CHANGE),
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(help="Ask at this time, with its zone.", rich_help_panel=_CHANGE)
    ] = None,
) -> None:
    """Show why one candidate ended where it did, and whether one change would move it.

    Exits with 3 if the request fell back.
    """
    from listwise import evaluation
    from listwise.cli.reporting import with_transcripts
    from listwise.evaluation import AsOf, Replace

    changes: list[Change] = [
        *([Replace(*in_query)] if in_query else []),
        *([Replace(*in_passage, passage or candidate)] if in_passage else []),
        *([AsOf(as_of)] if as_of else []),
    ]
    if len(changes) > 1 or (passage and not in_passage):
        raise UsageError("Make one change: --in-query, --in-passage (with --passage) or --as-of.")
    request = _choose(source, query, candidate)

    # With a change, the recording also keeps the answers of the windows that it leaves alone.
    with (
        with_transcripts(settings, show_calls or bool(changes)) as chosen,
        chosen.build() as reranker,
    ):
        found = evaluation.explain(reranker, request, candidate, *changes)
    _show(f"{candidate}, for: {request.query.text}", found, show_calls)
    if found.rerun:
        _show(f"Again, with {changes[0]}", found.rerun, show_calls)
        before, after = (
            f"rank {e.rank}" if e.rank else "not returned" for e in (found, found.rerun)
        )
        same = before == after
        out.print(f"No change: {before}." if same else f"Before: {before}. After: {after}.")
    if any(each and each.result.status != "reranked" for each in (found, found.rerun)):
        raise typer.Exit(FELL_BACK)


def _choose(source: DataSource, query: str | None, candidate: str) -> Request:
    from listwise.evaluation import Dataset

    def matches(request: Request) -> bool:
        if query is not None:
            return request.query_id == query
        return any(each.id == candidate for each in request.candidates)

    data = source.path or source.run
    if data and data.is_file() and not (source.run or source.split):  # it needs no judgments
        found: list[Request] = [request for _, request in read_requests(data) if matches(request)]
    else:
        cases = Dataset.load(**dict(source)).cases
        found = [case.request for case in cases if matches(case.request)]
    if not found:
        wanted = f"the candidate {candidate!r}" if query is None else f"the ID {query!r}"
        raise UsageError(f"No query in {data} has {wanted}.")
    if len(found) > 1:
        some = ", ".join(repr(each.query_id) for each in found[:5])
        raise UsageError(f"{len(found)} queries match; name one with --query, such as {some}.")
    return found[0].model_copy(update={"identity": found[0].identity or source.identity})


def _show(title: str, explanation: "Explanation", show_calls: bool) -> None:
    table = Table(box=None, show_header=False, pad_edge=False)
    for step in explanation.steps:
        table.add_row(Text(for_terminal(step.stage), "dim"), Text(for_terminal(step.what, 400)))
    out.print(for_terminal(title, 400), style="bold")
    out.print(table, "")
    for each in explanation.exchanges if show_calls else ():
        call = f"round {each.round}, window {each.window}, attempt {each.attempt}"
        for role, text in (("system", each.system), ("user", each.user), ("reply", each.reply)):
            if text:
                typer.echo(f"--- {call}: {role}\n{without_controls(text)}\n")
