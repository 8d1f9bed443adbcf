"""Queries with their first-stage candidates and any grades, from any of the supported layouts."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from listwise.errors import UsageError, checking
from listwise.evaluation.data.case import BlankDocuments, Case, CollectionCase
from listwise.evaluation.data.provenance import AddedGrades, Provenance
from listwise.evaluation.data.trec import read_as_trec_eval
from listwise.files import read_corpus, read_qrels, read_queries, read_requests
from listwise.files.sources import DataSource
from listwise.files.texts import Topic
from listwise.storage import FilePath, name_of
from listwise.types.request import Candidate, Query, Request

_LAPSED = "Grades left out because the query or the passage has changed since"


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
    provenance: Provenance = field(default_factory=Provenance, repr=False)
    relevance_level: int = 1
    """The lowest grade of a positive, unless one is given. On the scale of `label`, it is 2."""

    def __post_init__(self) -> None:
        if not self.cases:
            raise UsageError(f"{self.name} holds no query.")
        if len({case.id for case in self.cases}) < len(self.cases):
            raise UsageError(f"Two queries of {self.name} have one ID; give each its own.")

    @property
    def has_grades(self) -> bool:
        return any(case.judgments for case in self.cases)

    @classmethod
    def load(cls, path: FilePath | None = None, *, every_query: bool = False, **named: Any) -> Self:
        """Read a file of requests, a collection's folder, or its files one by one.

        If some queries have grades, the others are left out, unless `every_query` is set. The other
        arguments are the fields of `DataSource`.
        """
        with checking("Dataset"):
            source = DataSource(path=path, **named)
        if source.path is None:
            return cls._from_collection(source, [], every_query)
        if source.path.is_dir():
            return cls._from_collection(*source.found_in(source.path), every_query)
        if source.run or source.qrels or source.queries or source.corpus or source.split:
            raise UsageError(
                f"{path} is not a folder, and a file of requests takes no run, qrels, "
                "queries, corpus or split."
            )
        return cls._from_requests(path or "", source, every_query)

    @classmethod
    def _from_requests(cls, path: FilePath, source: DataSource, every_query: bool) -> Self:
        added, lines = AddedGrades(source), read_requests(path)
        read = list(lines) if added.query_ids() else lines
        added.fit_to(line.judgments for _, line in read)
        cases: dict[str, Case] = {}
        ungraded: dict[str, Case] = {}
        left_out = repeats = 0
        for place, line in read:
            query_id, documents = line.query_id, {each.id: each for each in line.candidates}
            if query_id in cases or query_id in ungraded:
                if not (line.judgments is None or query_id in ungraded):
                    raise UsageError(f"{place}: the query {query_id!r} appears again; set an id.")
                if line.judgments is None:  # as in any log
                    repeats += 1
                    continue
            judgments = added.laid_over(line.judgments, query_id, line.query, documents.get)
            request = line.model_copy(update={"identity": line.identity or source.identity})
            case = Case(request, judgments or {}, {k: str(tag) for k, tag in line.tags.items()})
            if judgments is not None or every_query:
                cases[query_id] = case
            else:
                left_out += 1
                if not cases and len(ungraded) != source.limit:
                    ungraded[query_id] = case
            if len(cases) == source.limit:
                break
        counts = {
            "Queries left out for having no judgments": left_out if cases else 0,
            "Lines left out for repeating an earlier query": repeats,
            _LAPSED: added.lapsed,
        }
        chosen, name = list((cases or ungraded).values()), Path(name_of(path)).name
        return cls(
            chosen,
            name,
            tuple(_counted(counts)),
            provenance=added.provenance,
            relevance_level=added.relevance_level,
        )

    @classmethod
    def _from_collection(cls, source: DataSource, notes: list[str], every_query: bool) -> Self:
        run, qrels, queries, corpus = source.run, source.qrels, source.queries, source.corpus
        if not run:
            raise UsageError("Name a file of requests, a collection's folder, or a run with --run.")
        added, (found, ties) = AddedGrades(source), read_as_trec_eval(run)
        given = read_qrels(qrels) if qrels else {}
        added.fit_to(given.values())
        graded = dict.fromkeys([*given, *added.query_ids()]).keys()
        wanted = {**dict.fromkeys(graded), **found}.keys() if every_query or not graded else graded
        topics = read_queries(queries) if queries else {q: Topic(Query(text=q), {}) for q in wanted}
        for path, ids in ((run, found), (queries, topics)):
            if (graded if qrels else wanted).isdisjoint(ids):
                against = qrels or source.grades or source.model_qrels or run
                raise UsageError(f"{path} and {against} have no query ID in common.")
        chosen = [query_id for query_id in topics if query_id in wanted][: source.limit]
        retrieved = {doc_id for query_id in chosen for doc_id in found.get(query_id, ())}
        judged = {d for q in chosen for d in (*given.get(q, ()), *added.documents_of(q))}
        with checking(str(run)):
            documents = (
                read_corpus(corpus, retrieved | judged) if corpus else BlankDocuments(retrieved)
            )
        if corpus and (missing := retrieved.difference(documents)):
            raise UsageError(
                f"{corpus} lacks {len(missing):,} of the documents in {run}, such as "
                f"{min(missing)!r}."
            )
        texts = documents if corpus and queries else {}

        def case(query_id: str) -> Case:
            query, tags = topics[query_id]
            asked = Request(id=query_id, query=query, candidates=[], identity=source.identity)
            known = query if queries else None
            grades = added.laid_over(given.get(query_id), query_id, known, texts.get) or {}
            return CollectionCase(asked, grades, tags, found.get(query_id, {}), documents)

        cases = [case(query_id) for query_id in chosen]
        counts = {
            "Queries of the run left out for having no judgments": len(found.keys() - wanted),
            "Judged queries left out for not being in the queries' file": len(
                graded - topics.keys()
            ),
            "Judged queries that the run lacks, which score 0": len(set(chosen) - found.keys()),
            _LAPSED: added.lapsed,
        }
        if graded and retrieved.isdisjoint(judged):
            notes = [*notes, "No retrieved document is judged. Do both files use the same IDs?"]
        return cls(
            cases=cases,
            name=source.path.resolve().name if source.path else run.name,
            notes=(*notes, *ties, *_counted(counts)),
            has_text=bool(corpus and queries),
            corpus=corpus,
            documents=documents,
            provenance=added.provenance,
            relevance_level=added.relevance_level,
        )


def _counted(counts: Mapping[str, int]) -> list[str]:
    return [f"{what}: {count:,}." for what, count in counts.items() if count]
