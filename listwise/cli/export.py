"""`listwise export`."""

import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from listwise.cli.clobbering import check_writable
from listwise.cli.console import FELL_BACK, out
from listwise.cli.options import RelevanceLevel, with_settings, with_source
from listwise.cli.outputs import Overwrite
from listwise.errors import checking
from listwise.files.sources import DataSource
from listwise.settings import Settings
from listwise.storage import files_read
from listwise.text.fields import DEFAULT_FIELDS
from listwise.text.safety import for_terminal

if TYPE_CHECKING:
    from listwise.evaluation.training import Manifest

_REASONS = {
    "no_positive": "Queries with no positive that has text",
    "no_negative": "Queries with no safe negative",
    "teacher_failed": "Queries on which the teacher failed",
    "filtered": "Passages that the hard filters removed",
    "no_text": "Passages with no text",
    "own_document": "Passages that are the query itself",
    "copy_of_positive": "Copies of a positive",
    "positive_of_repeat": "Positives of a repeated or near-identical query",
    "duplicate": "Copies of another candidate",
    "close_to_positive": "Unjudged passages that the teacher puts close to a positive",
    "not_needed": "Safe negatives beyond --negatives",
}


def _split(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="Split")


@with_settings
@with_source
def export(
    settings: Settings,
    source: DataSource,
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write.")],
    row_format: Annotated[
        str, typer.Option("--format", help="sentence-transformers, triplets or flagembedding.")
    ] = "sentence-transformers",
    negatives: Annotated[int, typer.Option(help="The most negatives for one query.")] = 7,
    margin: Annotated[
        float, typer.Option(help="How far below the positives an unjudged negative must be.")
    ] = 0.05,
    distill: Annotated[
        bool, typer.Option("--distill", help="Train on the teacher's scores. Needs no grades.")
    ] = False,
    held_out: Annotated[float, _split("The share of queries kept for testing.")] = 0.2,
    split_by: Annotated[str, _split("topic or time.")] = "topic",
    split_tag: Annotated[str | None, _split("The tag that holds the topic or the time.")] = None,
    seed: Annotated[int, _split("Decides which topics are held out.")] = 0,
    relevance_level: RelevanceLevel = None,
    overwrite: Overwrite = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only count the teacher's calls, tokens and cost.")
    ] = False,
) -> None:
    """Write training data. The model keeps likely answers out of the negatives.

    Exits with 3 if the teacher failed on some queries, which are then left out.
    """
    from listwise.cli.reporting import progress_bars, show_estimate
    from listwise.evaluation import Dataset
    from listwise.evaluation.training import Export, ExportOptions
    from listwise.evaluation.training.folder import FILES

    with checking("Options"):
        options = ExportOptions(
            format=row_format,
            negatives=negatives,
            margin=margin,
            distill=distill,
            held_out=held_out,
            split_by=split_by,
            split_tag=split_tag,
            seed=seed,
            **({} if relevance_level is None else {"relevance_level": relevance_level}),
        )
    dataset = Dataset.load(**dict(source), every_query=distill)
    with settings.build() as teacher:
        planned = Export(dataset, teacher, options)
        if dry_run:
            show_estimate({"teacher": planned.estimate()})
            return
        check_writable([output / name for name in FILES], files_read(), overwrite)
        with progress_bars() as tell:
            manifest = planned.write(output, overwrite=overwrite, progress=tell)
    _show_counts(manifest)
    for remark in [*dataset.notes, *_remarks(manifest, output)]:
        out.print(for_terminal(remark, 600), soft_wrap=True)
    if manifest.teacher_failures:
        raise typer.Exit(FELL_BACK)


def _show_counts(manifest: "Manifest") -> None:
    from listwise.cli.reporting import show_table
    from listwise.evaluation.report.tables import Table

    headings = ["File", "Queries", "Rows", "Positives", "Negatives", "Of them unjudged"]
    rows = [
        [
            name,
            *(
                f"{n:,}"
                for n in (c.queries, c.rows, c.positives, c.negatives, c.unjudged_negatives)
            ),
        ]
        for name, c in (("train.jsonl", manifest.train), ("test.jsonl", manifest.test))
    ]
    caption = f"Split by {manifest.options.split_by}. Teacher: {', '.join(manifest.teachers)}."
    show_table(Table("Written", for_terminal(caption, 600), headings, rows))
    counts = manifest.queries_left_out | manifest.passages_left_out
    if rows := [[text, f"{counts[key]:,}"] for key, text in _REASONS.items() if key in counts]:
        caption = "Each is counted once, under the first reason that applies."
        show_table(Table("Left out", caption, ["What", "Count"], rows))


def _remarks(manifest: "Manifest", folder: Path) -> Iterator[str]:
    from listwise.evaluation.training.folder import HELD_OUT, HELD_OUT_GRADES

    for name, part in (("train.jsonl", manifest.train), ("test.jsonl", manifest.test)):
        for model, count in part.model_labelled.items():
            total = part.positives + part.negatives
            yield f"In {name}, {count:,} of {total:,} passages are model-labelled, by {model}."
        if part.teachers_positives:
            yield (
                f"In {name}, {part.teachers_positives:,} queries have no grades. The teacher's "
                "first passage stands as their positive."
            )
    for cause, count in manifest.teacher_failures.items():
        yield f"Queries left out because the teacher failed with {cause}: {count:,}."
    yield f"Saved in {folder}."
    if manifest.held_out_ids:
        grades = folder / HELD_OUT_GRADES
        words = [folder / HELD_OUT, *(["--grades", grades] if grades.exists() else [])]
        if manifest.options.relevance_level > 1 or grades.exists():  # these change eval's default
            words += ["--relevance-level", manifest.options.relevance_level]
        yield (
            f"Measure a model on the {len(manifest.held_out_ids):,} held-out queries with: "
            f"listwise eval {shlex.join(map(str, words))} --kind cross-encoder --model FOLDER"
        )
        if manifest.fields != DEFAULT_FIELDS:
            yield (
                "So that it reads what it was trained on, add --settings with a file that sets "
                f"fields = {list(manifest.fields)}."
            )
