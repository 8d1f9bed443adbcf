"""`listwise rerank`."""

import pickle
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Annotated

import typer

from listwise.cli.clobbering import check_not_input
from listwise.cli.console import FELL_BACK, err, out, progress
from listwise.cli.options import with_settings
from listwise.cli.resuming import resume_keys
from listwise.cli.table import before_and_after
from listwise.errors import UsageError
from listwise.files.requests import RequestLine, json_records, read_requests
from listwise.files.results import ResultFile, result_line
from listwise.files.retries import RetryJournal, worth_of
from listwise.reranker import Reranker
from listwise.runtime.batch import polled
from listwise.settings import Settings
from listwise.storage import files_read
from listwise.types.result import Result

_Work = tuple[str, RequestLine, int | None]
"""A request's place, the request, and its earlier result's worth if this is another try."""


@with_settings
def rerank(
    settings: Settings,
    file: Annotated[str, typer.Argument(help="Requests as JSON Lines; - is standard input.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write JSON Lines to this file.")
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the output file, and retry its fallbacks.")
    ] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the output file.")
    ] = False,
    concurrency: Annotated[
        int | None, typer.Option(help="Queries at once. By default it follows the scorer's limit.")
    ] = None,
) -> None:
    """Rerank each line of {"id", "query", "candidates"}.

    Exits with 0 if all were reranked, 3 if some fell back, and 2 for bad input or settings.
    """
    output = None if output == Path("-") else output
    if (resume or overwrite) and (output is None or resume == overwrite):
        raise UsageError("Give --resume or --overwrite, not both, and name the file with -o.")
    requests = read_requests(file)
    with ExitStack() as stack:
        reranker = stack.enter_context(settings.build())
        if output:
            check_not_input(output, [file, *files_read()])
        sink = stack.enter_context(closing(ResultFile(output))) if output else None
        key_of = resume_keys(settings, reranker)
        statuses: Counter[str] = Counter()
        journal, to_retry = sink and RetryJournal(sink), _Spool()
        stack.callback(to_retry.close)
        if sink and sink.holds_work:
            _refuse_to_clobber(sink.path, allowed=resume or overwrite)
        if sink and journal and resume and sink.holds_work:
            journal.read_earlier()
            statuses = _skip_finished(sink, journal, requests, key_of, to_retry)
            stack.callback(journal.merge)  # after a stop or Ctrl-C too
        elif journal:
            journal.discard()

        shows_tables = sink is None and out.is_terminal
        bar = stack.enter_context(progress())
        task = bar.add_task("Reranking", total=None, completed=statuses.total())
        hurried = 0
        # New lines go first, or a few bad queries to retry could look like an outage.
        work = chain(((place, request, None) for place, request in requests), to_retry)
        for (_, request, earlier), result in _rerank_all(reranker, work, concurrency):
            if sink:
                result = result.model_copy(update={"resume_key": key_of(request)})
            if journal and earlier is not None:
                journal.offer(result, earlier)
            elif sink:
                sink.write(result)
            elif shows_tables:
                bar.stop()  # or it would be drawn through the table
                out.print(before_and_after(request, result))
                bar.start()
            else:
                sys.stdout.write(result_line(result))
                sys.stdout.flush()
            statuses[result.status] += 1
            hurried += bool(result.budgets.depth_reduced_from)
            bar.advance(task)
        if sink:
            sink.trim()
    if not shows_tables:
        shallow = f" {hurried} had their depth lowered." if hurried else ""
        err.print(f"{statuses['reranked']} of {statuses.total()} reranked.{shallow}")
    if statuses["reranked"] < statuses.total():
        raise typer.Exit(FELL_BACK)


class _Spool:
    """Keeps work on disk until its turn, so that memory stays flat."""

    def __init__(self) -> None:
        self._file, self._count = SpooledTemporaryFile(10_000_000), 0  # noqa: SIM115
        self.close = self._file.close

    def add(self, work: _Work) -> None:
        pickle.dump(work, self._file)
        self._count += 1

    def __iter__(self) -> Iterator[_Work]:
        self._file.seek(0)
        return (pickle.load(self._file) for _ in range(self._count))


def _refuse_to_clobber(output: Path, *, allowed: bool) -> None:
    # A pipe does not say which file it comes from, as in `cat F | listwise rerank - -o F`.
    if _holds_requests(output):
        raise UsageError(f"{output} holds requests; write the results somewhere else.")
    if not allowed:
        raise UsageError(f"{output} is not empty. Continue it with --resume, or pass --overwrite.")


def _holds_requests(path: Path) -> bool:
    try:
        _, first = next(json_records(path), ("", None))
    except UsageError:
        return False
    return isinstance(first, dict) and "candidates" in first


def _skip_finished(
    sink: ResultFile,
    journal: RetryJournal,
    requests: Iterator[tuple[str, RequestLine]],
    key_of: Callable[[RequestLine], str],
    to_retry: _Spool,
) -> Counter[str]:
    """Pass over the requests that the file answers, and set aside those that fell short."""
    statuses: Counter[str] = Counter()
    for place, result, _ in sink.finished():
        source, request = next(requests, ("", None))
        if request is None or result.resume_key != key_of(request):
            raise UsageError(
                f"{place} was made from other input or settings, so this run cannot continue it."
            )
        if result.status == "reranked" or journal.has_reranked(result.resume_key):
            statuses["reranked"] += 1
        else:
            to_retry.add((source, request, worth_of(result)))
    return statuses


def _rerank_all(
    reranker: Reranker, work: Iterator[_Work], concurrency: int | None
) -> Iterator[tuple[_Work, Result]]:
    """Pair requests with their results, and say which line a caller's mistake is on."""
    first = next(work, None)  # an unreadable file should not wait for a model to load
    if first is None:
        return
    in_flight = deque([first])

    def feed() -> Iterator[RequestLine | None]:
        yield first[1]
        for each in polled(work):  # a pipe's writer may be waiting for our answer
            if each:
                in_flight.append(each)
            yield each[1] if each else None

    results = reranker.rerank_many(feed(), concurrency=concurrency)
    try:
        with closing(results):
            for result in results:
                yield in_flight.popleft(), result
    except UsageError as error:
        if not in_flight:  # the reader's own, which already names its line
            raise
        raise UsageError(f"{in_flight[0][0]}: {error}") from None
