"""Finds the files of a collection in its folder."""

from collections.abc import Sequence
from pathlib import Path

from listwise.errors import UsageError

CORPUS = ("corpus.jsonl", "corpus.tsv", "collection.tsv")
QUERIES = ("queries.jsonl", "queries.tsv", "topics.tsv")


def find(folder: Path, names: Sequence[str]) -> Path | None:
    paths = (folder / f"{name}{packed}" for name in names for packed in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def find_qrels(folder: Path, split: str | None) -> Path:
    names = [f"qrels/{split}.tsv"] if split else ["qrels.txt", "qrels.tsv", "qrels/test.tsv"]
    if found := find(folder, names):
        return found
    splits = ", ".join(sorted(path.stem for path in folder.glob("qrels/*.tsv")))
    remedy = f"Set split to one of: {splits}." if splits else "Name the judgments with --qrels."
    raise UsageError(f"{folder} has no {' or '.join(names)}. {remedy}")


def find_run(folder: Path) -> tuple[Path, list[str]]:
    """The folder's only run, or else its BM25 run, with a note that a choice was made."""
    runs = sorted(p for kind in ("run", "trec", "run.gz") for p in folder.glob(f"*.{kind}"))
    if len(runs) == 1:
        return runs[0], []
    if bm25 := find(folder, ["bm25.run"]):
        return bm25, [f"The first stage is {bm25.name}; the folder holds other runs too."]
    found = f"several runs ({', '.join(path.name for path in runs)})" if runs else "no .run file"
    raise UsageError(f"{folder} holds {found}. Name the first stage's run with --run.")
