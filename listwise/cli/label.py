"""`listwise label`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from listwise.cli.clobbering import check_writable
from listwise.cli.console import FELL_BACK, err, progress
from listwise.cli.options import with_some_settings, with_source
from listwise.cli.outputs import Overwrite
from listwise.errors import REMEDIES, Cause, UsageError, checking
from listwise.files.grades import GradeWriter, read_grades
from listwise.files.sources import DataSource
from listwise.reranker import Reranker
from listwise.scorers.llm.grader import GRADER_KEYS
from listwise.settings import Settings
from listwise.storage import files_read
from listwise.text.fields import View

if TYPE_CHECKING:
    from listwise.evaluation.labelling.pool import Pair
    from listwise.evaluation.running.outcome import QueryOutcome
    from listwise.evaluation.study import Study


def _people(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="People")


@with_some_settings(
    *GRADER_KEYS,
    model="The LLM that grades, such as openai/NAME.",
    prompt="NAME@VERSION, or a file. By default grade@1.",
    deadline="Seconds for each pair, waits included. By default 60.",
    depth="With plain requests, how many candidates the cross-encoder reranks.",
)
@with_source
def label(
    settings: Settings,
    source: DataSource,
    sheet: Annotated[Path | None, _people("Write a CSV for people to fill in.")] = None,
    from_sheet: Annotated[Path | None, _people("Read a filled-in CSV back.")] = None,
    by: Annotated[str | None, _people("Who filled it in. By default the file's name.")] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Grade this many of each ranking. By default 10.")
    ] = None,
    pairs: Annotated[
        int | None, typer.Option(min=0, help="Grade only this many: those that matter most.")
    ] = None,
    check: Annotated[
        int, typer.Option(min=0, help="Add this many graded pairs, to compare people and a model.")
    ] = 0,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count calls and cost.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Grade the top results that have no grade: with an LLM (--model), or by a sheet for people.

    Give it an experiment file, to grade the top of every variant. With plain requests or a
    collection, it grades the top of the first stage and of the cross-encoder.

    Run it again to resume. It exits with 3 if a pair or a variant failed.
    """
    from listwise.cli.reporting import progress_bars, show_estimate
    from listwise.evaluation.labelling import pool
    from listwise.evaluation.labelling.judging import judge_for, most_spent_on
    from listwise.evaluation.labelling.sheet import write_sheet
    from listwise.evaluation.labelling.task import open_task

    if sum(map(bool, (sheet, from_sheet, settings.model))) != 1:
        raise UsageError("Say who grades, with one of --model, --sheet and --from-sheet.")
    runs_nothing = dry_run or bool(from_sheet)
    with ExitStack() as stack:
        task = stack.enter_context(open_task(source, settings, top, runs_nothing))
        study, grades = task.study, task.grades
        if from_sheet:
            _read_back(from_sheet, by or from_sheet.name, study, grades, dry_run)
            return
        if sheet:
            check_writable([sheet], [*files_read(), grades], overwrite)
        judge = None if sheet else stack.enter_context(judge_for(task, settings, dry_run))
        model = judge.settings.scorer.revisions().model if judge else None
        checks = pool.pairs_to_check(study, model, check)
        if dry_run:
            most = [*checks, *pool.most_pairs(study, model)[:pairs]]
            show_estimate(
                study.estimate() | ({"The judge": most_spent_on(judge, most)} if judge else {})
            )
            err.print(f"At most {len(most):,} pairs would be graded.")
            return
        if judge:
            judge.warm_up()  # a missing key should not wait for the variants
        with progress_bars() as tell:
            outcomes = study.outcomes(tell)
        rankings = {name: [e.ranking for e in each] for name, each in outcomes.items()}
        found = [*pool.ungraded_pairs(study, rankings, model)[:pairs], *checks]
        chosen = list({each.key: each for each in found}.values())
        is_whole = _say_what_fell_back(outcomes)
        if not chosen:
            err.print("No pair is left to grade. --check 50 asks for a second opinion on 50.")
        elif sheet:
            write_sheet(sheet, chosen, View(task.fields))
            err.print(
                f"Wrote {len(chosen):,} pairs to {sheet}. Read it back with --from-sheet.",
                soft_wrap=True,
            )
        elif judge:
            _grade(judge, chosen, grades)
        if not is_whole:
            raise typer.Exit(FELL_BACK)


def _say_what_fell_back(outcomes: Mapping[str, Sequence["QueryOutcome"]]) -> bool:
    """Returns whether nothing did."""
    fallbacks = Counter(
        (name, each.result.reason)
        for name, queries in outcomes.items()
        for each in queries
        if each.result and each.result.status != "reranked" and each.result.reason
    )
    for (name, cause), count in fallbacks.items():
        err.print(
            f"Queries on which {name} fell back, so that its own top results are not graded: "
            f"{count:,}, for {cause}. {REMEDIES[cause]}",
            style="yellow",
        )
    return not fallbacks


def _grade(judge: Reranker, pairs: Sequence["Pair"], path: Path) -> None:
    from listwise.evaluation.labelling.judging import grades_from
    from listwise.evaluation.report.tables import dollars

    failures: Counter[Cause | None] = Counter()
    cost = 0.0
    with GradeWriter(path) as writer, progress() as bar:
        for result, grade in bar.track(
            grades_from(judge, pairs), len(pairs), description="Grading"
        ):
            cost += result.usage.cost or 0
            if grade:
                writer.add(grade)
            else:
                failures[result.reason] += 1
    paid = f", for {dollars(cost)}" if cost else ""
    err.print(
        f"Added {len(pairs) - failures.total():,} model-labelled grades to {path}{paid}.",
        soft_wrap=True,
    )
    for cause, count in failures.most_common():
        why = f"{cause}. {REMEDIES[cause]}" if cause else "the judge's filters hide them."
        err.print(f"Pairs left without a grade: {count:,}, for {why}", style="yellow")
    if failures:
        raise typer.Exit(FELL_BACK)


def _read_back(sheet: Path, name: str, study: "Study", path: Path, dry_run: bool) -> None:
    from listwise.evaluation.labelling.pool import every_pair
    from listwise.evaluation.labelling.sheet import read_sheet

    if not (filled := read_sheet(sheet)):
        raise UsageError(f"{sheet} holds no grade. Fill in the column that it has for them.")
    with checking("--by"):
        found = [
            e.graded(filled[e.key], "person", name) for e in every_pair(study) if e.key in filled
        ]
    if not found:
        raise UsageError(f"{sheet} was made for other queries or passages than these.")
    latest = {
        (e.query_id, e.doc_id): e
        for e in (read_grades(path) if path.exists() else ())
        if e.by == "person"
    }
    new = [each for each in found if latest.get((each.query_id, each.doc_id)) != each]
    if new and not dry_run:
        with GradeWriter(path) as writer:
            for each in new:
                writer.add(each)
    err.print(
        f"{'Would add' if dry_run else 'Added'} {len(new):,} grades to {path}.", soft_wrap=True
    )
    if lost := len(filled) - len(found):
        err.print(
            f"Rows left out because their pair has changed or is gone: {lost:,}.", style="yellow"
        )
        raise typer.Exit(FELL_BACK)
