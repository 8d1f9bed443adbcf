"""`listwise eval`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from listwise.cli.console import err
from listwise.cli.options import RelevanceLevel, with_flags, with_settings, with_source
from listwise.cli.outputs import Outputs
from listwise.errors import UsageError, checking
from listwise.files.sources import DataSource
from listwise.settings import Settings


@with_settings
@with_flags("outputs", Outputs)
@with_source
def evaluate(
    settings: Settings,
    source: DataSource,
    outputs: Outputs,
    relevance_level: RelevanceLevel = None,
    cutoff: Annotated[int, typer.Option(help="The k of nDCG@k and P@k.")] = 10,
    measure: Annotated[
        list[str] | None, typer.Option(help="A further measure, such as AP; the first decides.")
    ] = None,
    slices: Annotated[
        list[str] | None,
        typer.Option("--slice", help="A tag to slice by. By default, all with few values."),
    ] = None,
    score: Annotated[
        list[Path] | None, typer.Option(help="Score this run instead of reranking. Repeatable.")
    ] = None,
    no_rerank: Annotated[
        bool, typer.Option("--no-rerank", help="Score only the first stage.")
    ] = False,
    order_sensitivity: Annotated[
        bool, typer.Option("--order-sensitivity", help="Also try reversed and shuffled input.")
    ] = False,
    max_cost: Annotated[
        float | None, typer.Option(help="Recommend nothing dearer, in US dollars for a query.")
    ] = None,
    max_latency: Annotated[
        float | None, typer.Option(help="Recommend nothing slower, in seconds at p95.")
    ] = None,
    concurrency: Annotated[
        int | None, typer.Option(help="Queries at once. By default it follows the scorer's limit.")
    ] = None,
) -> None:
    """Measure a reranker against the first stage. With no grades, only show how they differ.

    Exits with 3 if some queries fell back, and 2 for bad input or settings.
    """
    from listwise.cli.reporting import run_and_report, show_estimate, with_transcripts
    from listwise.evaluation import Dataset, Options
    from listwise.evaluation.study import Study

    dataset = Dataset.load(**dict(source))
    with checking("Options"):
        options = Options(
            cutoff=cutoff,
            relevance_level=dataset.relevance_level if relevance_level is None else relevance_level,
            measures=measure or (),
            slices=slices or (),
            order_sensitivity=order_sensitivity,
            max_cost=max_cost,
            max_latency=max_latency,
            concurrency=concurrency,
        )
    existing = {re.sub(r"[^\w.@+-]", "_", path.stem): path for path in score or ()}
    if len(existing) < len(score or ()):
        raise UsageError("Two runs have one file name; rename one, or name both in an experiment.")
    is_named = settings.model or settings.kind
    if (no_rerank or existing) and is_named:
        raise UsageError("A model is named, but only runs would be scored; leave one of them out.")
    only_scores = no_rerank or existing or not (dataset.has_text or dataset.corpus or is_named)
    if only_scores and not (no_rerank or existing) and (source.queries or source.path):
        err.print("There is no corpus to rerank, so only the first stage is scored.")
    with with_transcripts(settings, bool(outputs.html)) as chosen, chosen.build() as reranker:
        study = Study(dataset, existing if only_scores else reranker, options, settings.filters)
        if outputs.dry_run:
            show_estimate(study.estimate())
        else:
            run_and_report(study, outputs)
