"""Picks each query's positives and hard negatives, and counts what it leaves out."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from listwise.evaluation.data.case import Case
from listwise.evaluation.data.dataset import Dataset
from listwise.evaluation.data.visibility import Visible
from listwise.evaluation.training.likeness import (
    Originals,
    fingerprints,
    group_repeats,
    joined,
)
from listwise.evaluation.training.options import ExportOptions
from listwise.evaluation.training.teacher import Opinion
from listwise.reranker import RerankerSettings
from listwise.text.fields import View
from listwise.types.request import Request
from listwise.types.verdict import Passage


@dataclass(frozen=True)
class Chosen:
    id: str
    text: str
    grade: int | None
    graded_by_model: str | None
    teacher_rank: int
    teacher_score: float | None

    @property
    def target(self) -> float:
        """For distillation. Trainers take a softmax, which turns -log(rank) into 1/rank."""
        return math.log(1 / self.teacher_rank) if self.teacher_score is None else self.teacher_score


@dataclass(frozen=True)
class Example:
    query_id: str
    query: str
    teacher: str
    positives: Sequence[Chosen]
    negatives: Sequence[Chosen]


@dataclass(frozen=True)
class Mined:
    examples: Sequence[Example]
    queries_left_out: Counter[str]
    passages_left_out: Counter[str]


@dataclass(frozen=True)
class _Known:
    """Some positives, with all that they can be known by."""

    marks: set[Hashable]
    """Their IDs and fingerprints."""
    originals: Originals

    def include(self, passage: Passage, marks: set[bytes], is_graded: bool) -> bool:
        is_same = not self.marks.isdisjoint({passage.id, *marks})
        # One that is graded may differ in just the word that matters.
        return is_same or self.originals.are_copied_by(passage, only_whole=is_graded)


class Miner:
    """`requests` are for the teacher, and `mine` takes its opinions of them."""

    def __init__(
        self, dataset: Dataset, settings: RerankerSettings, options: ExportOptions
    ) -> None:
        self._options, self._depth = options, settings.max_depth
        self._provenance, self._view = dataset.provenance, View(settings.fields)
        self._visible = Visible(dataset, settings.filters)
        self.cases = self._visible.cases
        self.repeats = group_repeats([case.asked.query for case in self.cases])
        # From before the filters: a copy of a hidden positive is no negative either.
        self._positives = {c.id: c.positives(options.relevance_level) for c in dataset.cases}
        self._unasked = Counter({"filtered": self._visible.filtered.total()})
        self.requests = {case.id: asked for case in self.cases if (asked := self._request(case))}

    def subjects(self, case: Case) -> set[bytes]:
        """What a query is about: its positives, or with no grades its first candidate.

        They go by text, since in a file of requests an ID is often a mere position.
        """
        about = self._positives[case.id] if case.judgments else case.first_stage[:1]
        return {
            mark for each in self._passages(case, about).values() for mark in fingerprints(each)
        }

    def mine(self, opinions: Mapping[str, Opinion]) -> Mined:
        found, left_out = {}, self._unasked.copy()
        for members in self.repeats.members():
            cases = [self.cases[position] for position in members]
            of_group = self._known((c, self._positives_of(c, opinions.get(c.id))) for c in cases)
            for case in (each for each in cases if each.id in opinions):
                found[case.id] = self._example(case, opinions[case.id], of_group, left_out)
        examples = [e for case in self.cases if (e := found.get(case.id)) and e.negatives]
        queries = Counter(
            no_positive=len(self.cases) - len(self.requests), no_negative=len(found) - len(examples)
        )
        return Mined(examples, queries, left_out)

    def _request(self, case: Case) -> Request | None:
        """The head of the list, and after it the positives that the first stage missed."""
        positives = case.positives(self._options.relevance_level)
        own = case.own_document
        ids = dict.fromkeys([*case.first_stage[: self._depth], *sorted(positives)])
        passages = self._passages(case, ids)
        pool = [d for d, each in passages.items() if d != own and joined(each).strip()]
        self._unasked["own_document"] += own in ids
        self._unasked["no_text"] += len(ids) - len(pool) - (own in ids)
        if positives.isdisjoint(pool) and not (pool and self._is_left_to_teacher(case)):
            return None
        candidates = [self._visible.document(case, each) for each in pool]
        # A logged request's limits were for serving it, and the teacher is slower.
        unlimited = {"top_n": None, "deadline": None}
        return case.asked.model_copy(update={"candidates": candidates, **unlimited})

    def _is_left_to_teacher(self, case: Case) -> bool:
        return self._options.distill and not (case.judgments or self._positives[case.id])

    def _positives_of(self, case: Case, opinion: Opinion | None) -> set[str]:
        if opinion and self._is_left_to_teacher(case):
            return {opinion.order[0]}
        return self._positives[case.id]

    def _example(
        self, case: Case, opinion: Opinion, of_group: _Known, left_out: Counter[str]
    ) -> Example:
        positive_ids, passages = (
            self._positives_of(case, opinion),
            self._passages(case, opinion.order),
        )
        positives = [each for each in opinion.order if each in positive_ids]
        own = self._known([(case, positive_ids)])
        seen: set[bytes] = set()
        others = []
        for doc_id in (each for each in opinion.order if each not in positive_ids):
            passage, is_graded = passages[doc_id], doc_id in case.judgments
            marks = fingerprints(passage)
            if own.include(passage, marks, is_graded):
                left_out["copy_of_positive"] += 1
            elif of_group.include(passage, marks, is_graded):
                left_out["positive_of_repeat"] += 1
            elif marks & seen:
                left_out["duplicate"] += 1
            else:
                others.append(doc_id)
            seen |= marks
        close = opinion.close_to(positives, others, self._options.margin) - case.judgments.keys()
        safe = set(others) - close
        negatives = [each for each in case.first_stage if each in safe][: self._options.negatives]
        left_out["close_to_positive"] += len(close)
        left_out["not_needed"] += len(safe) - len(negatives)

        def chosen(doc_id: str) -> Chosen:
            return Chosen(
                id=doc_id,
                text=joined(passages[doc_id]),
                grade=case.judgments.get(doc_id),
                graded_by_model=self._provenance.model_of(case.id, doc_id),
                teacher_rank=opinion.order.index(doc_id) + 1,
                teacher_score=opinion.scores.get(doc_id),
            )

        query = self._view.query(case.asked.query)
        return Example(
            case.id, query, opinion.model, [*map(chosen, positives)], [*map(chosen, negatives)]
        )

    def _passages(self, case: Case, ids: Iterable[str]) -> dict[str, Passage]:
        documents = (self._visible.document(case, each) for each in ids)
        return {each.id: self._view.passage(each) for each in documents if each}

    def _known(self, positives: Iterable[tuple[Case, set[str]]]) -> _Known:
        marks: set[Hashable] = set()
        texts: list[Passage] = []
        for case, ids in positives:
            marks |= ids
            texts += self._passages(case, ids).values()
        return _Known(marks.union(*map(fingerprints, texts)), Originals(texts))
