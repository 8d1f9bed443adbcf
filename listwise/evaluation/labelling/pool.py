"""Chooses the pairs of a query and a passage that are worth grading."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from listwise.evaluation.data.case import Case
from listwise.evaluation.statistics.judges import poor_judges
from listwise.evaluation.study import Study
from listwise.files.grades import Grade, texts_digest
from listwise.types.request import Candidate
from listwise.types.values import digest


@dataclass(frozen=True)
class Pair:
    case: Case
    document: Candidate

    @property
    def key(self) -> str:
        """It begins with a letter, so that no spreadsheet takes it for a number or a date."""
        return f"p{digest([self.case.id, self.document.id, self._texts])[:16]}"

    @property
    def _texts(self) -> str:
        return texts_digest(self.case.asked.query, self.document)

    def graded(
        self, grade: int, by: Literal["person", "model"], name: str, prompt: str | None = None
    ) -> Grade:
        ids = {"query_id": self.case.id, "doc_id": self.document.id}
        return Grade(**ids, grade=grade, by=by, name=name, prompt=prompt, texts=self._texts)


def ungraded_pairs(
    study: Study, rankings: Mapping[str, Sequence[Sequence[str]]], judge: str | None
) -> list[Pair]:
    """The top of every ranking. First come those whose grade would move the variants most apart.

    `judge` is the model that will grade them, or None for people.
    """
    settled = _settled(study, judge)
    found: list[tuple[float, float, str, Pair]] = []
    for position, case in enumerate(study.cases):
        tops = [each[position][: study.options.cutoff] for each in rankings.values()]
        for doc_id in {each for top in tops for each in top} - settled[case.id]:
            if document := study.visible.document(case, doc_id):
                # What the place counts for in nDCG.
                weights = [1 / math.log2(e.index(doc_id) + 2) if doc_id in e else 0 for e in tops]
                pair = Pair(case, document)
                found.append((min(weights) - max(weights), -max(weights), pair.key, pair))
    return [each[-1] for each in sorted(found, key=lambda each: each[:-1])]


def _settled(study: Study, judge: str | None) -> dict[str, set[str]]:
    """The documents that need no grade. A poor judge's grade leaves the pair open to others."""
    provenance = study.dataset.provenance
    poor = poor_judges(study.cases, provenance) - {judge}
    return {
        case.id: {d for d in case.judgments if provenance.model_of(case.id, d) not in poor}
        for case in study.cases
    }


def pairs_to_check(study: Study, judge: str | None, count: int) -> list[Pair]:
    """A fair sample of those that the other kind of grader has graded, and this one has not."""
    provenance = study.dataset.provenance

    def lacks_grade(case: Case, doc_id: str) -> bool:
        is_models = provenance.model_of(case.id, doc_id) is not None
        if judge is None:
            return is_models
        return not is_models and (doc_id, judge) not in provenance.opinions.get(case.id, ())

    pairs = (
        Pair(case, document)
        for case in (study.cases if count else ())
        for doc_id in case.judgments
        if lacks_grade(case, doc_id) and (document := study.visible.document(case, doc_id))
    )
    return sorted(pairs, key=lambda each: each.key)[:count]


def every_pair(study: Study) -> Iterator[Pair]:
    """Whatever could have been pooled. No variant has to run for this."""
    given = study.given_rankings()
    for position, case in enumerate(study.cases):
        ranked = (doc_id for each in given.values() for doc_id in each[position])
        for doc_id in dict.fromkeys([*ranked, *case.judgments]):
            if document := study.visible.document(case, doc_id):
                yield Pair(case, document)


def most_pairs(study: Study, judge: str | None) -> list[Pair]:
    """As many as could be pooled, and as long, without running any variant."""
    known, settled = ungraded_pairs(study, study.given_rankings(), judge), _settled(study, judge)
    taken = {(each.case.id, each.document.id) for each in known}
    for case in study.cases:
        others = [
            c
            for c in case.request.candidates
            if c.id not in settled[case.id] and (case.id, c.id) not in taken
        ]
        others.sort(key=lambda each: -len(each.text))
        known += (
            Pair(case, each) for each in others[: study.options.cutoff * len(study.rerankers)]
        )
    return known
