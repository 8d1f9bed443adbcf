"""The `listwise` command."""

import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from listwise.cli import (
    calibrate,
    doctor,
    download,
    evaluate,
    experiment,
    explain,
    export,
    fixtures,
    index,
    label,
    prompts,
    rerank,
    serve,
)
from listwise.cli.console import BAD_USAGE, FELL_BACK, complain, err
from listwise.errors import UsageError
from listwise.storage import noting_reads
from listwise.types.result import BatchStopped, RerankFailed

app = typer.Typer(
    help="Rerank a retriever's candidates with an LLM, a rerank service or a local model.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they can show local variables, and so keys and passages
)
app.command()(rerank.rerank)
app.command("eval")(evaluate.evaluate)
app.command()(experiment.experiment)
app.command()(label.label)
app.command()(explain.explain)
app.command()(calibrate.calibrate)
app.command()(index.index)
app.command()(export.export)
app.command()(doctor.doctor)
app.command()(fixtures.fixtures)
app.command()(download.download)
app.command()(serve.serve)
app.add_typer(prompts.app, name="prompts")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"listwise {version('listwise-rerank')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        with noting_reads():
            app(prog_name="listwise")
    except UsageError as error:
        complain(error)
        sys.exit(BAD_USAGE)
    except RerankFailed as error:
        complain(error)
        if isinstance(error, BatchStopped):
            err.print("An output file continues with --resume, and an experiment when run again.")
        sys.exit(FELL_BACK)
    except BrokenPipeError:  # as under `| head`
        _abandon_output()
        sys.exit(1)
    except OSError as error:  # such as a full disk behind standard output
        _abandon_output()
        complain(error)
        sys.exit(BAD_USAGE)


def _abandon_output() -> None:
    """Or Python would complain again, when it flushes at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
