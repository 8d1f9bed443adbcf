"""One change to a request, to see whether a ranking turns on it."""

from dataclasses import dataclass
from datetime import datetime

from listwise.errors import UsageError, checking
from listwise.types.request import Candidate, Query, Request


@dataclass(frozen=True)
class Replace:
    """Puts `new` for each `old` in the query, or in the title and text of the `candidate`."""

    old: str
    new: str
    candidate: str | None = None

    def applied_to(self, request: Request) -> Request:
        if self.candidate is None:
            query = self._edited(request.query, ("text", "rewritten"))
            with checking("The changed query"):
                return request.model_copy(update={"query": Query.model_validate(query)})
        candidates, position = list(request.candidates), position_of(self.candidate, request)
        edited = self._edited(candidates[position], ("title", "text"))
        with checking("The changed candidate"):
            candidates[position] = Candidate.model_validate(edited)
        return request.model_copy(update={"candidates": candidates})

    def _edited(self, value: Query | Candidate, names: tuple[str, ...]) -> dict[str, object]:
        texts = {name: text for name in names if (text := getattr(value, name))}
        if not self.old or not any(self.old in text for text in texts.values()):
            raise UsageError(f"{self.old!r} does not occur in {self._where}; case counts.")
        return dict(value) | {name: t.replace(self.old, self.new) for name, t in texts.items()}

    @property
    def _where(self) -> str:
        return "the query" if self.candidate is None else f"the candidate {self.candidate!r}"

    def __str__(self) -> str:
        return f"{self.old!r} replaced by {self.new!r} in {self._where}"


@dataclass(frozen=True)
class AsOf:
    """Asks at another time, which validity periods and freshness depend on."""

    time: datetime | str

    def applied_to(self, request: Request) -> Request:
        with checking("Give a time such as 2026-01-31T00:00Z"):
            query = Query.model_validate(dict(request.query) | {"as_of": self.time})
        return request.model_copy(update={"query": query})

    def __str__(self) -> str:
        return f"the query asked as of {self.time}"


Change = Replace | AsOf


def position_of(candidate_id: str, request: Request) -> int:
    for position, candidate in enumerate(request.candidates):
        if candidate.id == candidate_id:
            return position
    raise UsageError(
        f"{candidate_id!r} is not a candidate of the query {request.query_id!r}. If the ID is "
        "right, the first stage missed it, and no reranker can bring it back."
    )
