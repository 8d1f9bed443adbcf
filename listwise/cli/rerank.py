"""`listwise rerank`."""

import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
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
from listwise.reranker import Reranker
from listwise.runtime.batch import polled
from listwise.settings import Settings
from listwise.storage import files_read
from listwise.types.result import Result

PlacedRequests = Iterator[tuple[str, RequestLine]]


@with_settings
def rerank(
    settings: Settings,
    file: Annotated[str, typer.Argument(help="Requests as JSON Lines; - is standard input.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write JSON Lines to this file.")
    ] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the output file.")] = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the output file.")
    ] = False,
    concurrency: Annotated[
        int | None, typer.Option(help="Queries at once. By default what the scorer can bear.")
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
        done = shortfalls = 0
        if sink and sink.holds_work:
            _refuse_to_clobber(sink.path, allowed=resume or overwrite)
            if resume:
                done, shortfalls = _skip_finished(sink, requests, key_of)

        shows_tables = sink is None and out.is_terminal
        bar = stack.enter_context(progress())
        task = bar.add_task("Reranking", total=None, completed=done)
        for request, result in _rerank_all(reranker, requests, concurrency):
            if sink:
                sink.write(result.model_copy(update={"resume_key": key_of(request)}))
            elif shows_tables:
                bar.stop()  # or it would be drawn through the table
                out.print(before_and_after(request, result))
                bar.start()
            else:
                sys.stdout.write(result_line(result))
                sys.stdout.flush()
            done, shortfalls = done + 1, shortfalls + (result.status != "reranked")
            bar.advance(task)
        if sink:
            sink.trim()
    if not shows_tables:
        err.print(f"{done - shortfalls} of {done} reranked.")
    if shortfalls:
        raise typer.Exit(FELL_BACK)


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
    sink: ResultFile, requests: PlacedRequests, key_of: Callable[[RequestLine], str]
) -> tuple[int, int]:
    """Pass over the requests that the file answers. Returns how many, and how many fell back."""
    done = shortfalls = 0
    for place, result in sink.finished():
        _, request = next(requests, ("", None))
        if request is None or result.resume_key != key_of(request):
            raise UsageError(
                f"{place} was made from other input or settings, so this run cannot continue it."
            )
        done, shortfalls = done + 1, shortfalls + (result.status != "reranked")
    return done, shortfalls


def _rerank_all(
    reranker: Reranker, requests: PlacedRequests, concurrency: int | None
) -> Iterator[tuple[RequestLine, Result]]:
    """Pair requests with their results, and say which line a caller's mistake is on."""
    first = next(requests, None)  # an unreadable file should not wait for a model to load
    if first is None:
        return
    in_flight = deque([first])

    def feed() -> Iterator[RequestLine | None]:
        yield first[1]
        for each in polled(requests):  # a pipe's writer may be waiting for our answer
            if each:
                in_flight.append(each)
            yield each[1] if each else None

    results = reranker.rerank_many(feed(), concurrency=concurrency)
    try:
        with closing(results):
            for result in results:
                yield in_flight.popleft()[1], result
    except UsageError as error:
        if not in_flight:  # the reader's own, which already names its line
            raise
        raise UsageError(f"{in_flight[0][0]}: {error}") from None
