"""Caps on what one request may spend."""

from dataclasses import dataclass

from pydantic import PositiveFloat, PositiveInt

from listwise.types.values import Value


@dataclass(frozen=True)
class Spend:
    """Calls, tokens and US dollars, planned or spent. `cost` is None at an unknown price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: "Spend") -> "Spend":
        costs = [each.cost for each in (self, other) if each.cost is not None]
        return Spend(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            sum(costs) if costs else None,
        )


class Budget(Value):
    """Optional caps for each request. Retries and re-asks count.

    A plan that does not fit ends as `over_budget` before any call is made. With `reduce_depth`,
    the request reranks as many leading candidates as the caps cover instead.
    """

    max_calls: PositiveInt | None = None
    max_tokens: PositiveInt | None = None
    max_cost: PositiveFloat | None = None
    reduce_depth: bool = False

    @property
    def has_caps(self) -> bool:
        return bool(self.max_calls or self.max_tokens or self.max_cost)

    def exceeded_by(self, spend: Spend) -> str | None:
        """Name the first cap that `spend` breaks, if any."""
        for name, cap, amount in (
            ("max_calls", self.max_calls, spend.calls),
            ("max_tokens", self.max_tokens, spend.input_tokens + spend.output_tokens),
            ("max_cost", self.max_cost, spend.cost or 0),
        ):
            if cap is not None and amount > cap:
                return f"{name} is {cap:g}, and up to {amount:g} would be needed"
        return None
