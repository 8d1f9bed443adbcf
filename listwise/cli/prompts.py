"""`listwise prompts`."""

import difflib
import json
from typing import Annotated, Any

import typer
from rich.table import Table

from listwise.cli.console import err, out
from listwise.cli.options import with_settings
from listwise.errors import UsageError
from listwise.files.requests import read_requests
from listwise.scorers.llm import LLM
from listwise.scorers.llm.prompts import built_in_prompts, load_prompt, prompt_path
from listwise.settings import Settings
from listwise.storage import read_text
from listwise.text.safety import without_controls

app = typer.Typer(help="List, show, compare and render prompts.")

Reference = Annotated[str, typer.Argument(help="NAME@VERSION, or a file.")]


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_prompts()


@app.command("list")
def list_prompts() -> None:
    """List the built-in prompts."""
    table = Table("Prompt", "Digest", "Description", box=None, pad_edge=False)
    for prompt in map(load_prompt, built_in_prompts()):
        table.add_row(str(prompt), prompt.digest[:12], prompt.description)
    out.print(table)


@app.command()
def show(prompt: Reference) -> None:
    """Print a prompt's file. Save it and edit it to make your own."""
    typer.echo(_source(prompt), nl=False)


@app.command()
def diff(old: Reference, new: Reference) -> None:
    """Show how two prompts differ."""
    before, after = _source(old).split("\n"), _source(new).split("\n")
    for line in difflib.unified_diff(before, after, old, new, lineterm=""):
        out.print(line, style={"+": "green", "-": "red"}.get(line[0]), soft_wrap=True)


@app.command()
@with_settings
def render(
    settings: Settings,
    file: Annotated[str, typer.Argument(help="Requests; the first one is rendered.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the whole request body.")] = False,
) -> None:
    """Print exactly what a model would be sent in a request's first call."""
    if settings.shortlist:
        raise UsageError("What a shortlist picks is not known beforehand; render without one.")
    _, request = next(read_requests(file), ("", None))
    reranker = settings.overridden(model=settings.model or "-").build()
    if not settings.model and isinstance(llm := reranker.settings.scorer, LLM):
        err.print("No --model was named, so a small context is assumed.")
        unknown: Any = {
            "provider": "openai",
            "base_url": None,
            "api_key": "-",
            "api_key_env": None,
            "headers_env": None,
        }
        reranker = reranker.with_settings(scorer=LLM(**dict(llm.settings) | unknown))
    body = request and reranker.plan(request).first_request
    if not body:
        raise UsageError(f"The first request in {file} would make no call.")
    if as_json or "messages" not in body:
        typer.echo(json.dumps(body, indent=2))
        return
    for message in body["messages"]:
        typer.echo(f"--- {message['role']}\n{without_controls(message['content'])}")


def _source(reference: str) -> str:
    load_prompt(reference)
    return without_controls(read_text(prompt_path(reference)))
