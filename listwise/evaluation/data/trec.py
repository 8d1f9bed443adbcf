"""Run files, read and written so that trec_eval and we agree on the order."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from listwise.errors import UsageError
from listwise.files.relevance import Run, read_run
from listwise.storage import FilePath, write_atomically


def read_as_trec_eval(path: FilePath) -> tuple[Run, list[str]]:
    """A run in trec_eval's order, and a note if that is not the order of its rank column."""
    run, moved = read_run(path), 0
    if not run:
        raise UsageError(f"{path} holds no rows.")
    for query_id, by_rank in run.items():
        run[query_id] = _in_trec_order(by_rank)
        moved += list(run[query_id])[:10] != list(by_rank)[:10]
    note = (
        f"{Path(path).name} has tied scores in the top ten of {moved} of its queries. As in "
        "trec_eval, ties are ordered by document ID, not by the rank column."
    )
    return run, [note] if moved else []


def _in_trec_order(scores: dict[str, float]) -> dict[str, float]:
    # trec_eval compares scores in single precision, and then IDs, both from the highest down.
    keys = sorted(zip(array("f", scores.values()), scores, strict=True), reverse=True)
    return {doc_id: scores[doc_id] for _, doc_id in keys}


def check_ids(ids: Iterable[str]) -> None:
    for each in ids:
        if " " in each or not each.isprintable():
            raise UsageError(
                f"The ID {each[:80]!r} holds a space or a control character, which a TREC run "
                "cannot. Change the ID, or do without run files."
            )


def write_run(rankings: Mapping[str, Sequence[str]], path: FilePath, name: str) -> None:
    """Scores count down in whole numbers: trec_eval ignores ranks, and would reorder a tie."""
    check_ids([name, *rankings, *(doc_id for ranking in rankings.values() for doc_id in ranking)])
    rows = (
        f"{query_id} Q0 {doc_id} {rank} {len(ranking) - rank + 1} {name}\n"
        for query_id, ranking in rankings.items()
        for rank, doc_id in enumerate(ranking, 1)
    )
    write_atomically(Path(path), "".join(rows))
