"""What we know about a model and its server."""

import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat

from listwise.scorers.llm.providers import Provider, provider_named
from listwise.scorers.model_table import table_entry
from listwise.text.tokens import ENCODINGS
from listwise.transport.connection import Profile
from listwise.types.values import Value

Server = Literal["openai", "litellm", "llama.cpp", "vllm", "ollama", "lm_studio", "unknown"]

EFFORTS = ("none", "low", "medium", "high")

# Ollama's default on small machines, and the least that a chat model is commonly run with.
ASSUMED_CONTEXT_TOKENS = 4096


class Price(Value):
    """US dollars for a million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: float | None = None
    cache_write: float | None = None
    up_to_tokens: int | None = Field(None, description="Longer prompts are on another tariff.")

    def of(self, inputs: int, outputs: int, cached: int = 0, written: int = 0) -> float | None:
        if self.up_to_tokens and inputs > self.up_to_tokens:
            return None
        return (
            max(0, inputs - cached - written) * self.input
            + cached * (self.cached_input or self.input)
            + written * (self.cache_write or self.input)
            + outputs * self.output
        ) / 1e6


class ModelProfile(Profile):
    server: Server = "unknown"
    context_tokens: int = ASSUMED_CONTEXT_TOKENS
    context_source: Literal["server", "table", "assumed"] = "assumed"
    max_output_tokens: int | None = None
    encoding: str | None = Field(None, description="The model's own tiktoken encoding.")
    price: Price | None = None
    thinks: bool = Field(False, description="It may think inside its output limit.")
    reasoning_effort: str | None = Field(None, description="The least that it accepts.")
    can_start_thinking: bool = Field(False, description="It thinks when it is asked to.")
    asleep_on: Server | None = Field(None, exclude=True, description="Where it is not yet loaded.")
    takes_temperature: bool = True
    bills_cache_writes: bool = False


@lru_cache(maxsize=64)
def from_table(provider: str | None, model: str) -> ModelProfile:
    """What litellm's table says. With no provider, only a name of OpenAI's is recognised."""
    owner = provider or "openai"
    habits = provider_named(owner)
    entry = {} if habits.is_local else table_entry(owner, model)
    of_openai = owner == "openai" and bool(entry)
    reasons = bool(entry.get("supports_reasoning"))
    effort = _lowest_effort(entry, habits) if reasons or habits.switches_any_model else None
    context = entry.get("max_input_tokens")
    return ModelProfile(
        server={None: "unknown", "openai": "openai"}.get(provider, "litellm"),
        context_tokens=context or ASSUMED_CONTEXT_TOKENS,
        context_source="table" if context else "assumed",
        max_output_tokens=entry.get("max_output_tokens"),
        concurrency=1 if habits.is_local else 16 if provider else 8,
        encoding=_encoding(model) if of_openai else None,
        price=_price(entry) if provider else None,
        thinks=reasons and not (effort == "none" and habits.stops_thinking),
        can_start_thinking=effort is not None,
        reasoning_effort=effort,
        takes_temperature=entry.get("supports_sampling_params", True) and effort in (None, "none"),
        bills_cache_writes=provider == "openai" and "cache_creation_input_token_cost" in entry,
    )


def _lowest_effort(entry: dict[str, Any], habits: Provider) -> str:
    if levels := entry.get("reasoning_effort_levels"):
        return str(min(levels, key=lambda each: [*EFFORTS, each].index(each)))
    can_stop = entry.get("supports_none_reasoning_effort", not habits.states_lowest_effort)
    return "none" if can_stop and not entry.get("thinking_always_on") else "low"


def _encoding(model: str) -> str | None:
    from tiktoken import encoding_name_for_model

    with suppress(KeyError):
        if (name := encoding_name_for_model(model)) in ENCODINGS:
            return name
    return None


def _price(entry: dict[str, Any]) -> Price | None:
    def per_million(key: str) -> float | None:
        return entry.get(key, 0) * 1e6 or None  # the table says 0 where it does not know

    inputs, outputs = per_million("input_cost_per_token"), per_million("output_cost_per_token")
    if not inputs or not outputs:
        return None
    tiers = (re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", key) for key in entry)
    return Price(
        input=inputs,
        output=outputs,
        cached_input=per_million("cache_read_input_token_cost"),
        cache_write=per_million("cache_creation_input_token_cost"),
        up_to_tokens=min((int(tier[1]) * 1000 for tier in tiers if tier), default=None),
    )
