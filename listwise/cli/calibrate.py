"""`listwise calibrate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from listwise.cli.clobbering import check_writable
from listwise.cli.console import err, out
from listwise.cli.options import RelevanceLevel, with_settings, with_source
from listwise.cli.outputs import Overwrite
from listwise.errors import UsageError
from listwise.files.sources import DataSource
from listwise.policies import Threshold
from listwise.settings import Settings
from listwise.storage import files_read

if TYPE_CHECKING:
    from listwise.evaluation import Calibration, Dataset

_FEW_QUERIES = 30


@with_settings
@with_source
def calibrate(
    settings: Settings,
    source: DataSource,
    precision: Annotated[
        float | None,
        typer.Option(help="The share of kept passages that should be relevant. By default 0.8."),
    ] = None,
    answerable: Annotated[
        float | None,
        typer.Option(help="Or the share of answerable queries that should keep an answer."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Save the threshold as JSON.")
    ] = None,
    held_out: Annotated[float, typer.Option(help="The share of queries kept for testing.")] = 0.5,
    seed: Annotated[int, typer.Option(help="Decides the split.")] = 0,
    skip_unjudged: Annotated[
        bool, typer.Option("--skip-unjudged", help="Do not count unjudged passages as wrong.")
    ] = False,
    relevance_level: RelevanceLevel = None,
    overwrite: Overwrite = False,
) -> None:
    """Find the score threshold that meets a target, and try it on held-out queries.

    Exits with 1, and saves nothing, if no threshold reaches the target.
    """
    from listwise import evaluation
    from listwise.cli.reporting import NOT_MET, progress_bars, show_table
    from listwise.evaluation.calibration import MIN_KEPT
    from listwise.evaluation.report.tables import percent

    dataset = evaluation.Dataset.load(**dict(source))
    with settings.build() as reranker, progress_bars() as tell:
        if output:
            inputs = files_read()
            # The calibration that the settings name is set aside, and is there to be replaced.
            check_writable([output], () if _is_calibration(output) else inputs, overwrite)
        found = evaluation.calibrate(
            dataset,
            reranker,
            0.8 if precision is None and answerable is None else precision,
            answerable=answerable,
            held_out=held_out,
            relevance_level=relevance_level,
            skip_unjudged=skip_unjudged,
            seed=seed,
            progress=tell,
        )
    show_table(found.table())
    for remark in [*dataset.notes, *_cautions(found), *_origin_of_grades(dataset)]:
        out.print(remark, soft_wrap=True)
    if found.threshold is None:
        err.print(
            f"A precision of {found.target:.1%} cannot be reached: with {MIN_KEPT} passages or "
            f"more kept, the best is {percent(found.tuning.precision)}. Lower the target, or use a "
            "better model. Nothing was saved.",
            style="red",
            soft_wrap=True,
        )
        raise typer.Exit(NOT_MET)
    if output:
        check_writable([output], (), overwrite)  # another run may have written there meanwhile
        found.threshold.save(output)
        out.print(f"Saved {output}.", soft_wrap=True)


def _is_calibration(path: Path) -> bool:
    try:
        return path.is_file() and bool(Threshold.load(path))
    except UsageError:
        return False


def _origin_of_grades(dataset: "Dataset") -> list[str]:
    graders = [dataset.provenance.model_of(c.id, d) for c in dataset.cases for d in c.judgments]
    share = sum(map(bool, graders)) / len(graders)
    return [f"{share:.0%} of the grades are model-labelled."] if share else []


def _cautions(found: "Calibration") -> list[str]:
    held = found.held_out
    applies = {
        f"Queries left out for falling back: {found.fallbacks}.": found.fallbacks,
        f"Queries left out because their language needed the other model: {found.other_model}. "
        "The threshold will not be applied to such queries.": found.other_model,
        f"On the held-out queries it falls short of the target, {found.target:.1%}.": (
            found.threshold and not found.held_out_meets_target
        ),
        f"With {held.queries} held-out queries these figures are rough; judge more.": (
            held.queries < _FEW_QUERIES
        ),
    }
    return [caution for caution, due in applies.items() if due]
