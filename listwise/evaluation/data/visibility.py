"""Applies the hard filters to a dataset, once, so that nothing after it can show what they hide."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from listwise.errors import UsageError
from listwise.evaluation.data.case import Case
from listwise.evaluation.data.dataset import Dataset
from listwise.files import read_corpus
from listwise.policies import Filters
from listwise.types.request import Candidate


class Visible:
    """A dataset's cases, less the candidates and judgments that each asker may not see.

    A judged document that is in neither the candidates nor the corpus has no fields to test, so
    it stays, and counts as missed by the first stage.
    """

    def __init__(self, dataset: Dataset, filters: Filters, also: Iterable[str] = ()) -> None:
        self._filters, self._now = filters, datetime.now(UTC)
        self._documents, self._others = dataset.documents, {}
        if dataset.corpus and (unread := {each for each in also if each not in self._documents}):
            self._others = read_corpus(dataset.corpus, unread)
        self._whole = {case.id: case for case in dataset.cases}
        self.filtered: Counter[str] = Counter()
        self.cases = [self._narrowed(case) for case in dataset.cases]

    def document(self, case: Case, doc_id: str) -> Candidate | None:
        own = self._whole[case.id].candidate(doc_id)
        return own or self._documents.get(doc_id) or self._others.get(doc_id)

    def among(self, case: Case, ids: Iterable[str]) -> list[str]:
        documents = {doc_id: self.document(case, doc_id) for doc_id in ids}
        known = [each for each in documents.values() if each]
        passed = {known[position].id for position in self._apply(case, known)[0]}
        return [doc_id for doc_id, each in documents.items() if each is None or doc_id in passed]

    def _narrowed(self, case: Case) -> Case:
        candidates = case.request.candidates
        positions, refused = self._apply(case, candidates)
        self.filtered.update(refused)
        judgments = {each: case.judgments[each] for each in self.among(case, case.judgments)}
        return case.narrowed([candidates[p] for p in positions], judgments)

    def _apply(self, case: Case, known: list[Candidate]) -> tuple[list[int], Mapping[str, int]]:
        request = case.asked
        try:
            return self._filters.apply(known, request.identity, request.query.as_of or self._now)
        except UsageError as error:
            raise UsageError(f"Query {case.id!r}: {error}") from error.__cause__
