"""`listwise experiment`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from listwise.cli.options import with_flags
from listwise.cli.outputs import Outputs


@with_flags("outputs", Outputs)
def experiment(
    outputs: Outputs,
    file: Annotated[Path, typer.Argument(help="A TOML file of data and variants.")],
    replay: Annotated[
        bool, typer.Option("--replay", help="Answer from the recordings, with no network.")
    ] = False,
    gate: Annotated[
        bool, typer.Option("--gate", help="Fail on a regression, even if the file has no gate.")
    ] = False,
) -> None:
    """Compare variants on the same queries, and recommend one. Run it again to resume.

    Exits with 1 if the gate failed, 2 for bad input, and without a gate 3 if queries fell back.
    """
    from listwise.cli.reporting import run_and_report, show_estimate
    from listwise.evaluation import Experiment, Gate

    loaded = Experiment.from_file(file)
    if gate and not loaded.options.gate:
        loaded = replace(loaded, options=loaded.options.model_copy(update={"gate": Gate()}))
    if outputs.dry_run:
        show_estimate(loaded.estimate(replay=replay))
        return
    with loaded.study(replay=replay) as study:
        run_and_report(study, outputs)
