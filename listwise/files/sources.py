"""Says where queries and their grades are, and finds the files of a collection in its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

from listwise.errors import UsageError
from listwise.types.declaring import flag
from listwise.types.request import Identity
from listwise.types.values import Count, Value

_QUERIES = ("queries.jsonl", "queries.tsv", "topics.tsv", "topics.txt")
_QRELS = ("qrels.txt", "qrels.tsv", "qrels/test.tsv", "qrels.json")


class DataSource(Value):
    """A file that is named displaces the folder's own."""

    path: Path | None = None
    """A file of requests, or a collection's folder."""
    run: Path | None = flag(None, "The first stage's run: TREC, MS MARCO or JSON.")
    qrels: Path | None = flag(None, "Judgments, in TREC's or BEIR's format, or as JSON.")
    grades: Path | None = flag(None, "Further grades, as `listwise label` writes them.")
    model_qrels: Path | None = flag(None, "Judgments by a model, in a file named after it.")
    judged_by: str | None = flag(None, "The model that made the data's own judgments, if one did.")
    queries: Path | None = flag(None, "Queries, as TSV, JSON Lines or TREC topics.")
    corpus: Path | None = flag(None, "Documents, as JSON Lines or TSV.")
    split: str | None = flag(None, "Which of a BEIR folder's qrels. By default test.")
    limit: Count | None = flag(None, "Use only the first so many queries.")
    identity: Identity | None = None
    """For the queries that have none."""

    def found_in(self, folder: Path) -> tuple[Self, list[str]]:
        """With the folder's files filled in, and a note if one had to be chosen."""
        qrels = self.qrels or _find_qrels(folder, self.split)
        run, notes = (self.run, []) if self.run else _find_run(folder)
        queries = self.queries or _find(folder, _QUERIES)
        corpus = self.corpus or _find(folder, ["corpus.jsonl", "corpus.tsv", "collection.tsv"])
        files = {"qrels": qrels, "run": run, "queries": queries, "corpus": corpus}
        return self.model_copy(update=files), notes


def _find(folder: Path, names: Sequence[str]) -> Path | None:
    paths = (folder / f"{name}{packed}" for name in names for packed in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def _find_qrels(folder: Path, split: str | None) -> Path | None:
    names = [f"qrels/{split}.tsv"] if split else _QRELS
    if (found := _find(folder, names)) or not (split or any(folder.glob("*qrel*"))):
        return found
    splits = ", ".join(sorted(path.stem for path in folder.glob("qrels/*.tsv")))
    remedy = f"Set split to one of: {splits}." if splits else "Name the judgments with --qrels."
    raise UsageError(f"{folder} has no {' or '.join(names)}. {remedy}")


def _find_run(folder: Path) -> tuple[Path, list[str]]:
    """The folder's only run, or else its BM25 run, with a note that a choice was made."""
    runs = sorted(p for kind in ("run", "trec", "run.gz") for p in folder.glob(f"*.{kind}"))
    if len(runs) == 1:
        return runs[0], []
    if bm25 := _find(folder, ["bm25.run"]):
        return bm25, [f"The first stage is {bm25.name}; the folder holds other runs too."]
    found = f"several runs ({', '.join(path.name for path in runs)})" if runs else "no .run file"
    raise UsageError(f"{folder} holds {found}. Name the first stage's run with --run.")
