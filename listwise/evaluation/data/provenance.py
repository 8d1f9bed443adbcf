"""Lays grades from several sources over each other, and remembers which of them a model gave."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from listwise.files.grades import LOWEST_ANSWERING, Grade, read_grades, texts_digest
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

    def model_of(self, query_id: str, doc_id: str) -> str | None:
        """The model whose grade counts for this pair, if a model's does."""
        found = self.by_model.get(query_id, {}).get(doc_id)
        return found.model if found and doc_id not in self.trusted.get(query_id, ()) else None


class AddedGrades:
    """Those of a source's `grades` and `model_qrels`."""

    def __init__(self, source: DataSource) -> None:
        self.provenance, self.lapsed = Provenance(), 0
        self._is_yes_or_no, self.relevance_level = False, 1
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
        self._is_yes_or_no = max(scale, default=0) == 1
        highest = max(
            (e.grade for row in self._added.values() for e in row if not e.texts), default=3
        )
        self._lowest_yes = 1 if highest == 1 else LOWEST_ANSWERING  # a model's qrels may be so too
        self.relevance_level = 1 if scale else self._lowest_yes

    def documents_of(self, query_id: str) -> set[str]:
        return {each.doc_id for each in self._added.get(query_id, ())}

    def query_ids(self) -> list[str]:
        return list(self._added)

    def laid_over(
        self,
        given: Mapping[str, int] | None,
        query_id: str,
        query: Query,
        document: Callable[[str], Candidate | None],
    ) -> Mapping[str, int] | None:
        """The grades that count, or None for a query that nobody has graded."""
        if query_id not in self._added and not (given and self._judged_by):
            return given
        trusted = {} if self._judged_by else dict(given or {})
        by_model = {
            d: ModelGrade(g, self._judged_by or "")
            for d, g in (given or {}).items()
            if d not in trusted
        }
        for each in self._added.get(query_id, ()):
            known = each.texts and document(each.doc_id)
            grade = int(each.grade >= self._lowest_yes) if self._is_yes_or_no else each.grade
            if known and texts_digest(query, known) != each.texts:
                self.lapsed += 1
            elif each.by == "person":
                trusted[each.doc_id] = grade
            else:
                by_model[each.doc_id] = ModelGrade(grade, each.name)
        if by_model:
            self.provenance.trusted[query_id], self.provenance.by_model[query_id] = (
                trusted,
                by_model,
            )
        return {doc_id: each.grade for doc_id, each in by_model.items()} | trusted or given
