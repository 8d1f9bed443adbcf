"""Soft preferences. They reorder what the filters let through, and never add to it."""

from abc import abstractmethod
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta
from numbers import Real
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from listwise.errors import UsageError
from listwise.policies.base import Context, Decision, FieldName, Policy
from listwise.text.fields import read_field
from listwise.types.result import Item

Share = Annotated[float, Field(ge=0, le=1)]


class _Preference(Policy):
    """Orders by `(1 - weight) * score + weight * preference`. A missing field counts as 0."""

    field: FieldName
    weight: Share = 0.2

    @abstractmethod
    def preference(self, value: object, as_of: datetime) -> float:
        """From 0 to 1. Raises `ValueError`, saying what is needed, for a value that will not do."""

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        blends, why = {}, {}
        for item in items:
            can_move = item.id in context.within_depth
            value = read_field(item.candidate, self.field) if can_move else None
            try:
                liking = 0.0 if value is None else self.preference(value, context.as_of)
            except ValueError as need:
                raise UsageError(f"Candidate {item.index}: {self.field} must be {need}.") from None
            blends[item.id] = (1 - self.weight) * item.score + self.weight * liking
            why[item.id] = f"relevance {item.score:.2f}, and {self.kind} {liking:.2f}"
        runs = context.comparable_runs(items)
        return Decision([i for run in runs for i in sorted(run, key=lambda i: -blends[i.id])], why)


class Freshness(_Preference):
    """Prefers what was recent at the as-of time. A later date earns nothing."""

    kind: Literal["freshness"] = "freshness"
    field: FieldName = "metadata.updated_at"
    half_life_days: PositiveFloat = 180

    def preference(self, value: object, as_of: datetime) -> float:
        days = (as_of - _moment(value)) / timedelta(days=1)
        # A day's grace, since a bare date has no zone and clocks differ.
        return 0.0 if days < -1 else float(0.5 ** (max(0, days) / self.half_life_days))


def _moment(value: object) -> datetime:
    need = ValueError("a date, or a time with a zone, such as 2026-03-01T09:00Z")
    if isinstance(value, str):
        try:
            value = (datetime if len(value) > len("YYYY-MM-DD") else date).fromisoformat(value)
        except ValueError:
            raise need from None
    if type(value) is date:
        return datetime.combine(value, time(), UTC)
    if not isinstance(value, datetime) or value.tzinfo is None:
        raise need
    return value


class Authority(_Preference):
    """Prefers by a field that holds a number from 0 to 1, or a label listed in `levels`."""

    kind: Literal["authority"] = "authority"
    field: FieldName = "metadata.authority"
    levels: dict[str, Share] = {}

    def preference(self, value: object, as_of: datetime) -> float:
        if self.levels:
            return self.levels.get(str(value), 0.0)
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise ValueError("a number from 0 to 1, unless levels are given")
        return float(value)
