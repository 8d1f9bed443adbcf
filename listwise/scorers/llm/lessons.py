"""What one request finds out about a model, kept so that the next need not fail in the same way."""

import time
from dataclasses import replace
from typing import Any

from pydantic import Field

from listwise.scorers.llm.packing import TokenBudget
from listwise.scorers.llm.truncation import CountHistory
from listwise.types.values import Value

# A server may come back with a larger context, and an overflow may have been a passing one.
_LIFETIME_SECONDS = 600


class Lessons(Value):
    context_tokens: int | None = Field(None, description="As the server stated it in an overflow.")
    max_prompt: float | None = Field(None, description="What fitted, where it stated nothing.")
    thinks: bool = Field(False, description="It ran out of output room while thinking.")

    def limit(self, budget: TokenBudget) -> TokenBudget:
        context = min(budget.context, self.context_tokens or budget.context)
        return replace(budget, context=context, max_prompt=self.max_prompt or budget.max_prompt)


class Experience:
    """One `LLM`'s, in one process. Any thread may use it."""

    def __init__(self) -> None:
        self.counts = CountHistory()
        self._learnt: dict[str, tuple[Any, float]] = {}

    def learn(self, **lessons: Any) -> None:
        until = time.monotonic() + _LIFETIME_SECONDS
        self._learnt = self._learnt | {name: (each, until) for name, each in lessons.items()}

    @property
    def lessons(self) -> Lessons:
        now = time.monotonic()
        return Lessons(**{k: each for k, (each, until) in self._learnt.items() if until > now})
