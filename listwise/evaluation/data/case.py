"""One query, with its candidates and grades."""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property

from listwise.errors import UsageError, checking
from listwise.types.request import Candidate, Request

# trec_eval's code allocates a slot for every grade up to the highest.
MAX_GRADE = 10_000


@dataclass(frozen=True)
class Case:
    """One query, with its candidates and grades."""

    request: Request
    judgments: Mapping[str, int]
    tags: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if max(self.judgments.values(), default=0) > MAX_GRADE:
            raise UsageError(f"Query {self.id!r} has a grade over {MAX_GRADE:,}. Is it a score?")

    @property
    def asked(self) -> Request:
        """The request, for those who do not need its candidates."""
        return self.request

    @property
    def id(self) -> str:
        return self.asked.query_id

    @property
    def first_stage(self) -> list[str]:
        return [candidate.id for candidate in self.request.candidates]

    @property
    def own_document(self) -> str | None:
        """The query itself, where it is a document too. As in BEIR, that hit is not scored.

        A document that is judged relevant always counts.
        """
        return self.id if self._is_document() and self.judgments.get(self.id, 0) <= 0 else None

    def positives(self, level: int) -> set[str]:
        return {doc_id for doc_id, grade in self.judgments.items() if grade >= level}

    def candidate(self, doc_id: str) -> Candidate | None:
        return self._by_id.get(doc_id)

    def narrowed(self, candidates: Sequence[Candidate], judgments: Mapping[str, int]) -> "Case":
        request = self.request.model_copy(update={"candidates": candidates})
        return replace(self, request=request, judgments=judgments)

    @cached_property
    def _by_id(self) -> dict[str, Candidate]:
        return {each.id: each for each in self.request.candidates}

    def _is_document(self) -> bool:
        """Outside a collection, IDs are often mere positions, so the text must match too."""
        itself = (self.id, self.request.query.text)
        return itself in ((each.id, each.text) for each in self.request.candidates)


class CollectionCase(Case):
    """Holds a run's IDs and scores, and makes candidates when asked: each takes most of 1 KB."""

    _asked: Request
    _scores: Mapping[str, float]
    _documents: Mapping[str, Candidate]

    def __init__(
        self,
        request: Request,
        judgments: Mapping[str, int],
        tags: Mapping[str, str],
        scores: Mapping[str, float],
        documents: Mapping[str, Candidate],
    ) -> None:
        vars(self).update(
            _asked=request, judgments=judgments, tags=tags, _scores=scores, _documents=documents
        )
        self.__post_init__()

    @property
    def request(self) -> Request:
        candidates = [self.candidate(doc_id) for doc_id in self._scores]
        with checking(f"Query {self.id!r}"):
            return Request(**dict(self._asked) | {"candidates": candidates})

    @property
    def asked(self) -> Request:
        return self._asked

    @property
    def first_stage(self) -> list[str]:
        return list(self._scores)

    def candidate(self, doc_id: str) -> Candidate | None:
        if doc_id not in self._scores:
            return None
        return self._documents[doc_id].model_copy(update={"score": self._scores[doc_id]})

    def narrowed(self, candidates: Sequence[Candidate], judgments: Mapping[str, int]) -> Case:
        scores = self._scores
        if len(candidates) < len(scores):
            scores = {each.id: scores[each.id] for each in candidates}
        return CollectionCase(self._asked, judgments, self.tags, scores, self._documents)

    def _is_document(self) -> bool:
        return True  # BEIR goes by the ID alone


class BlankDocuments(Mapping[str, Candidate]):
    """Stands in for a corpus where there is none."""

    _BLANK = Candidate(id="blank", text="")

    def __init__(self, ids: Set[str]) -> None:
        Candidate(id=max(ids, key=len, default="blank"), text="")  # refuses an ID that is too long
        self._ids = ids

    def __getitem__(self, doc_id: str) -> Candidate:
        if doc_id not in self._ids:
            raise KeyError(doc_id)
        return self._BLANK.model_copy(update={"id": doc_id})

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)
