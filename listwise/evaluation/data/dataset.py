"""Judged queries with their first-stage candidates, from any of the supported layouts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from listwise.errors import UsageError, checking
from listwise.evaluation.data.trec import read_as_trec_eval
from listwise.files import read_corpus, read_qrels, read_queries, read_requests
from listwise.files.collections import Topic
from listwise.files.sources import DataSource
from listwise.storage import FilePath, name_of
from listwise.types.request import Candidate, Identity, Query, Request

# trec_eval's code allocates a slot for every grade up to the highest.
MAX_GRADE = 10_000


@dataclass(frozen=True)
class Case:
    """One judged query."""

    request: Request
    judgments: Mapping[str, int]
    tags: Mapping[str, str] = field(default_factory=dict)
    in_collection: bool = False

    def __post_init__(self) -> None:
        if max(self.judgments.values(), default=0) > MAX_GRADE:
            raise UsageError(f"Query {self.id!r} has a grade over {MAX_GRADE:,}. Is it a score?")

    @property
    def id(self) -> str:
        return self.request.query_id

    @property
    def first_stage(self) -> list[str]:
        return [candidate.id for candidate in self.request.candidates]

    @property
    def own_document(self) -> str | None:
        """The query itself, where it is a document too. As in BEIR, that hit is not scored.

        BEIR goes by the ID alone. Outside a collection, where IDs are often mere positions, the
        text must be the query's as well. A document that is judged relevant always counts.
        """
        itself = (self.id, self.request.query.text)
        is_document = self.in_collection or itself in (
            (c.id, c.text) for c in self.request.candidates
        )
        return self.id if is_document and self.judgments.get(self.id, 0) <= 0 else None

    def positives(self, level: int) -> set[str]:
        return {doc_id for doc_id, grade in self.judgments.items() if grade >= level}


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
        if corpus:
            documents = read_corpus(corpus, retrieved | judged)
        else:
            with checking(str(run)):
                documents = {doc_id: Candidate(id=doc_id, text="") for doc_id in retrieved}
        if missing := retrieved - documents.keys():
            raise UsageError(
                f"{corpus} lacks {len(missing):,} of the documents in {run}, such as "
                f"{min(missing)!r}."
            )

        def case(query_id: str) -> Case:
            scores = found.get(query_id, {})
            candidates = [documents[d].model_copy(update={"score": scores[d]}) for d in scores]
            query, asker = topics[query_id].query, source.identity
            request = Request(id=query_id, query=query, candidates=candidates, identity=asker)
            return Case(request, grades[query_id], topics[query_id].tags, in_collection=True)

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
