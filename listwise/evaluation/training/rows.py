"""The lines of an export's files."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from listwise.evaluation.data.case import Case
from listwise.evaluation.data.provenance import Provenance
from listwise.evaluation.training.mining import Chosen, Example
from listwise.files.grades import Grade
from listwise.types.request import Candidate

Row = dict[str, Any]


def _lists(example: Example, distill: bool) -> Iterator[Row]:
    """sentence-transformers takes any other column for an input, so there is none."""
    passages = [*example.positives, *example.negatives]
    row = {"query": example.query, "docs": [each.text for each in passages]}
    if distill:
        yield row | {"scores": [float(each.target) for each in passages]}
    else:
        yield row | {"labels": [max(each.grade or 0, 0) for each in passages]}


def _triplets(example: Example, distill: bool) -> Iterator[Row]:
    for positive in example.positives:
        for negative in example.negatives:
            row = {"query": example.query, "positive": positive.text, "negative": negative.text}
            yield row | ({"score": float(positive.target - negative.target)} if distill else {})


def _flagembedding(example: Example, distill: bool) -> Iterator[Row]:
    """The scores are always there: FlagEmbedding ignores them unless it is told to distill."""
    yield {
        "query": example.query,
        "pos": [each.text for each in example.positives],
        "neg": [each.text for each in example.negatives],
        "pos_scores": [float(each.target) for each in example.positives],
        "neg_scores": [float(each.target) for each in example.negatives],
    }


FORMATS: dict[str, Callable[[Example, bool], Iterator[Row]]] = {
    "sentence-transformers": _lists,
    "triplets": _triplets,
    "flagembedding": _flagembedding,
}


def details(example: Example, part: str) -> Row:
    def described(passages: Sequence[Chosen]) -> list[Row]:
        return [{k: v for k, v in vars(each).items() if k != "text"} for each in passages]

    return {
        "query_id": example.query_id,
        "part": part,
        "teacher": example.teacher,
        "positives": described(example.positives),
        "negatives": described(example.negatives),
    }


def request_line(case: Case, fields: Sequence[str], provenance: Provenance) -> Row:
    """For `listwise eval`. Added grades stay out of it, or they would pass for the data's own."""
    own = case.own_document
    people = provenance.people.get(case.id, {})
    given = {
        doc_id: grade
        for doc_id, grade in case.judgments.items()
        if doc_id not in people and not provenance.model_of(case.id, doc_id)
    }
    return {
        "id": case.id,
        "query": case.asked.query.model_dump(mode="json", exclude_defaults=True),
        "candidates": [_shown(each, fields) for each in case.request.candidates if each.id != own],
        "judgments": given or None,
        "tags": dict(case.tags),
    }


def added_grades(case: Case, provenance: Provenance) -> Iterator[Row]:
    by_model = provenance.by_model.get(case.id, {}).items()
    people = provenance.people.get(case.id, {}).items()
    found: list[tuple[str, int, Any, str]] = [
        *((doc_id, grade, "model", model) for doc_id, (grade, model) in by_model),
        *((doc_id, case.judgments.get(doc_id, 0), "person", name) for doc_id, name in people),
    ]
    for doc_id, grade, by, name in found:
        if doc_id in case.judgments:
            given = Grade.model_construct(
                query_id=case.id, doc_id=doc_id, grade=max(grade, 0), by=by, name=name
            )
            yield given.model_dump(mode="json", exclude_none=True)


def _shown(candidate: Candidate, fields: Sequence[str]) -> Row:
    named = candidate.model_dump(
        mode="json", include={"id", "score", *fields}, exclude_defaults=True
    )
    metadata = {k: v for k, v in candidate.metadata.items() if f"metadata.{k}" in fields}
    return {"text": ""} | named | ({"metadata": metadata} if metadata else {})
