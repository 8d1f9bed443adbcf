"""The policy abstraction: a deterministic rule that reorders or drops ranked items."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import groupby
from typing import Annotated

from pydantic import AfterValidator

from listwise.text.fields import View, check_field
from listwise.types.request import Query
from listwise.types.result import Item, Revisions, Status
from listwise.types.values import Value

DEFAULT_TOP_N = 10

FieldName = Annotated[str, AfterValidator(check_field)]


@dataclass(frozen=True)
class Context:
    """What a policy may know about the request."""

    query: Query
    as_of: datetime
    top_n: int
    status: Status
    revisions: Revisions
    view: View
    within_depth: frozenset[str]
    """The IDs that were put to the model, whether or not it answered."""
    model_varies: bool
    """Whether the scorer chooses its model for each request."""

    def comparable_runs(self, items: Sequence[Item]) -> list[list[Item]]:
        """Split the list into the runs within which a policy may weigh one item against another.

        Nothing says how an item that the model saw compares with one that it did not. An item
        beyond the depth was never in the contest, and is a run of its own.
        """
        runs = groupby(items, lambda item: item.seen if item.id in self.within_depth else item.id)
        return [list(run) for _, run in runs]


@dataclass(frozen=True)
class Decision:
    """The items to keep, in their new order. `why` explains, by ID, those that the rule acted on.

    Explanations are serialised, so they give figures and ranks and never a field's value.
    """

    order: Sequence[Item]
    why: Mapping[str, str] = field(default_factory=dict)
    insufficient_evidence: bool | None = None


class Policy(Value, ABC):
    """Applied after the model, and during a fallback too."""

    kind: str
    """The name in notes and in settings files."""

    def check(self, revisions: Revisions) -> None:
        """Raise `UsageError` if the policy cannot be used with this scorer."""

    @abstractmethod
    def apply(self, items: Sequence[Item], context: Context) -> Decision: ...
