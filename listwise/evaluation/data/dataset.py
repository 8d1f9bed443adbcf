"""Judged queries with their first-stage candidates, from any of the supported layouts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from listwise.errors import UsageError, checking
from listwise.evaluation.data.case import BlankDocuments, Case, CollectionCase
from listwise.evaluation.data.trec import read_as_trec_eval
from listwise.files import read_corpus, read_qrels, read_queries, read_requests
from listwise.files.sources import DataSource
from listwise.files.texts import Topic
from listwise.storage import FilePath, name_of
from listwise.types.request import Candidate, Identity, Query, Request


@dataclass(frozen=True)
class Dataset:
    """What rerankers are measured on. `load` reads one; in code, pass `Case`s."""

    cases: Collection[Case]
    name: str = "dataset"
    notes: tuple[str, ...] = ()
    """What the reader left out or chose."""
    has_text: bool = True
    """Without a corpus and queries, only runs can be scored."""
    corpus: Path | None = None
    documents: Mapping[str, Candidate] = field(default_factory=dict, repr=False)
    """The part of the corpus that is retrieved or judged."""

    def __post_init__(self) -> None:
        if not self.cases:
            raise UsageError(f"{self.name} holds no query with judgments.")
        if len({case.id for case in self.cases}) < len(self.cases):
            raise UsageError(f"Two queries of {self.name} have one ID; give each its own.")

    @classmethod
    def load(cls, path: FilePath | None = None, **named: Any) -> Self:
        """Read JSON Lines with judgments inline, a collection's folder, or its files one by one.

        The other arguments are the fields of `DataSource`.
        """
        with checking("Dataset"):
            source = DataSource(path=path, **named)
        if source.path is None:
            return cls._from_collection(source, [])
        if source.path.is_dir():
            return cls._from_collection(*source.found_in(source.path))
        if source.run or source.qrels or source.queries or source.corpus or source.split:
            raise UsageError(
                f"{path} is not a folder, and a file of requests takes no run, qrels, "
                "queries, corpus or split."
            )
        return cls._from_requests(path or "", source.identity, source.limit)

    @classmethod
    def _from_requests(cls, path: FilePath, asker: Identity | None, limit: int | None) -> Self:
        cases: dict[str, Case] = {}
        unjudged = 0
        for place, line in read_requests(path):
            if line.judgments is None:
                unjudged += 1
                continue
            if line.query_id in cases:
                raise UsageError(f"{place}: the query {line.query_id!r} appears again; set an id.")
            request = line.model_copy(update={"identity": line.identity or asker})
            tags = {name: str(value) for name, value in line.tags.items()}
            cases[line.query_id] = Case(request, line.judgments, tags)
            if len(cases) == limit:
                break
        if not cases:
            raise UsageError(f'{name_of(path)}: no line has "judgments", as {{"ID": grade}}.')
        notes = _counted({"Queries left out for having no judgments": unjudged})
        return cls(list(cases.values()), Path(name_of(path)).name, tuple(notes))

    @classmethod
    def _from_collection(cls, source: DataSource, notes: list[str]) -> Self:
        run, qrels, queries, corpus = source.run, source.qrels, source.queries, source.corpus
        if not (run and qrels):
            raise UsageError("Name a judged file or a collection's folder, or --qrels and --run.")
        grades, (found, ties) = read_qrels(qrels), read_as_trec_eval(run)
        topics = read_queries(queries) if queries else {q: Topic(Query(text=q), {}) for q in grades}
        for path, ids in ((run, found), (queries, topics)):
            if grades.keys().isdisjoint(ids):
                raise UsageError(f"{path} and {qrels} have no query ID in common.")
        chosen = [query_id for query_id in topics if query_id in grades][: source.limit]
        retrieved = {doc_id for query_id in chosen for doc_id in found.get(query_id, ())}
        judged = {doc_id for query_id in chosen for doc_id in grades[query_id]}
        with checking(str(run)):
            documents = (
                read_corpus(corpus, retrieved | judged) if corpus else BlankDocuments(retrieved)
            )
        if corpus and (missing := retrieved.difference(documents)):
            raise UsageError(
                f"{corpus} lacks {len(missing):,} of the documents in {run}, such as "
                f"{min(missing)!r}."
            )

        def case(query_id: str) -> Case:
            query, tags = topics[query_id]
            asked = Request(id=query_id, query=query, candidates=[], identity=source.identity)
            return CollectionCase(asked, grades[query_id], tags, found.get(query_id, {}), documents)

        counts = {
            "Queries of the run left out for having no judgments": len(found.keys() - grades),
            "Judged queries left out for not being in the queries' file": len(
                grades.keys() - topics
            ),
            "Judged queries that the run lacks, which score 0": len(set(chosen) - found.keys()),
        }
        if retrieved.isdisjoint(judged):
            notes = [*notes, "No retrieved document is judged. Do both files use the same IDs?"]
        return cls(
            cases=[case(query_id) for query_id in chosen],
            name=source.path.resolve().name if source.path else run.name,
            notes=(*notes, *ties, *_counted(counts)),
            has_text=bool(corpus and queries),
            corpus=corpus,
            documents=documents,
        )


def _counted(counts: Mapping[str, int]) -> list[str]:
    return [f"{what}: {count:,}." for what, count in counts.items() if count]
