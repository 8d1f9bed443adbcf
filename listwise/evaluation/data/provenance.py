"""Lays grades from several sources over each other, and remembers which of them a model gave."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from listwise.files.grades import LOWEST_ANSWERING, TOP_GRADE, Grade, read_grades
from listwise.files.relevance import read_qrels
from listwise.files.sources import DataSource
from listwise.types.request import Candidate, Query


class ModelGrade(NamedTuple):
    grade: int
    model: str


@dataclass
class Provenance:
    """By query and document. A model's grade counts only where there is no trusted one."""

    trusted: dict[str, Mapping[str, int]] = field(default_factory=dict)
    """People's, and those that came with the data. Only for queries that a model graded too."""
    by_model: dict[str, dict[str, ModelGrade]] = field(default_factory=dict)
    """Of several models' grades, the latest."""
    opinions: dict[str, dict[tuple[str, str], int]] = field(default_factory=dict)
    """Every model's, by document and model."""
    people: dict[str, dict[str, str]] = field(default_factory=dict)
    """Who gave each grade that a person added."""

    def model_of(self, query_id: str, doc_id: str) -> str | None:
        """The model whose grade counts for this pair, if a model's does."""
        found = self.by_model.get(query_id, {}).get(doc_id)
        return found.model if found and doc_id not in self.trusted.get(query_id, ()) else None


class AddedGrades:
    """Those of a source's `grades` and `model_qrels`."""

    def __init__(self, source: DataSource) -> None:
        self.provenance, self.lapsed = Provenance(), 0
        self._own_top, self._imported_top, self.relevance_level = 0, TOP_GRADE, 1
        self._judged_by = source.judged_by
        self._added: defaultdict[str, list[Grade]] = defaultdict(list)
        if path := source.model_qrels:
            model = path.name.removesuffix(".gz").rpartition(".")[0] or path.name
            for query_id, grades in read_qrels(path).items():
                self._added[query_id] += (
                    Grade.model_construct(
                        query_id=query_id, doc_id=doc_id, grade=grade, by="model", name=model
                    )
                    for doc_id, grade in grades.items()
                )
        for each in read_grades(source.grades) if source.grades else ():
            self._added[each.query_id].append(each)

    def fit_to(self, given: Iterable[Mapping[str, int] | None]) -> None:
        """Look at the data's own grades. Beside yes and no, a 3 must not outweigh a yes."""
        scale = {grade for each in given if each for grade in each.values()} if self._added else {1}
        self._own_top = max(scale, default=0)
        imported = (e.grade for row in self._added.values() for e in row if not e.texts)
        self._imported_top = max(imported, default=TOP_GRADE)  # a model's qrels have their scale
        self.relevance_level = 1 if scale or self._imported_top == 1 else LOWEST_ANSWERING

    def _on_own_scale(self, added: Grade) -> int:
        top = TOP_GRADE if added.texts else self._imported_top
        if self._own_top == 1:
            return int(added.grade >= (1 if top == 1 else LOWEST_ANSWERING))
        return max(0, added.grade - 1) if (self._own_top, top) == (2, TOP_GRADE) else added.grade

    def documents_of(self, query_id: str) -> set[str]:
        return {each.doc_id for each in self._added.get(query_id, ())}

    def query_ids(self) -> list[str]:
        return list(self._added)

    def laid_over(
        self,
        given: Mapping[str, int] | None,
        query_id: str,
        query: Query | None,
        document: Callable[[str], Candidate | None],
    ) -> Mapping[str, int] | None:
        """The grades that count, or None for a query that nobody has graded."""
        if query_id not in self._added and not (given and self._judged_by):
            return given
        trusted = {} if self._judged_by else dict(given or {})
        judge = self._judged_by or ""
        by_model = {d: ModelGrade(g, judge) for d, g in (given or {}).items() if d not in trusted}
        opinions = {(doc_id, judge): each.grade for doc_id, each in by_model.items()}
        for each in self._added.get(query_id, ()):
            grade = self._on_own_scale(each)
            if each.has_lapsed(query, document(each.doc_id)):
                self.lapsed += 1
            elif each.by == "person":
                trusted[each.doc_id] = grade
                self.provenance.people.setdefault(query_id, {})[each.doc_id] = each.name
            else:
                by_model[each.doc_id] = ModelGrade(grade, each.name)
                opinions[each.doc_id, each.name] = grade
        if by_model:
            self.provenance.trusted[query_id] = trusted
            self.provenance.by_model[query_id] = by_model
            self.provenance.opinions[query_id] = opinions
        return {doc_id: each.grade for doc_id, each in by_model.items()} | trusted or given
