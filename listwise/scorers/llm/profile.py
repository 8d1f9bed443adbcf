"""What we know about a model and its server."""

import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from pydantic import Field, PositiveFloat

from listwise.text.tokens import ENCODINGS, litellm_folder
from listwise.transport.connection import Profile
from listwise.types.values import Value

Server = Literal["openai", "litellm", "llama.cpp", "vllm", "ollama", "lm_studio", "unknown"]

# Ollama's default on small machines, and the least that a chat model is commonly run with.
ASSUMED_CONTEXT_TOKENS = 4096


class Price(Value):
    """US dollars for a million tokens."""

    input: PositiveFloat
    output: PositiveFloat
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
    takes_temperature: bool = True
    bills_cache_writes: bool = False


# Run on the user's own machine, with a context that no table can know and one call at a time.
_LOCAL_PROVIDERS = ("ollama", "ollama_chat", "lm_studio", "llamafile")


@lru_cache(maxsize=64)
def from_table(provider: str | None, model: str) -> ModelProfile:
    """What litellm's table says. With no provider, only a name of OpenAI's is recognised."""
    if provider in _LOCAL_PROVIDERS:
        return ModelProfile(server="litellm", concurrency=1)
    table = json.loads(
        (litellm_folder() / "model_prices_and_context_window_backup.json").read_bytes()
    )
    owner = provider or "openai"
    entry = table.get(f"{owner}/{model}") or table.get(model) or {}
    if not entry.get("litellm_provider", "").startswith(owner):
        entry = {}
    of_openai = owner == "openai" and bool(entry)
    reasons = bool(entry.get("supports_reasoning"))
    effort = None
    if of_openai and reasons:
        effort = "none" if entry.get("supports_none_reasoning_effort") else "low"
    context = entry.get("max_input_tokens")
    return ModelProfile(
        server={None: "unknown", "openai": "openai"}.get(provider, "litellm"),
        context_tokens=context or ASSUMED_CONTEXT_TOKENS,
        context_source="table" if context else "assumed",
        max_output_tokens=entry.get("max_output_tokens"),
        concurrency=16 if provider else 8,
        encoding=_encoding(model) if of_openai else None,
        price=_price(entry) if provider else None,
        thinks=reasons and effort != "none",
        reasoning_effort=effort,
        takes_temperature=entry.get("supports_sampling_params", True) and effort != "low",
        bills_cache_writes=provider == "openai" and "cache_creation_input_token_cost" in entry,
    )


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
