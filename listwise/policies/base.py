"""The policy abstraction: a deterministic rule that reorders or drops ranked items."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator

from listwise.fields import View, check_field
from listwise.request import Query
from listwise.result import Item, Revisions, Status
from listwise.values import Value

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
