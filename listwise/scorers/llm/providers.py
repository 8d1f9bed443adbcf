"""How providers differ, where litellm's table does not say."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    address: str | None = None
    """Where its model list is asked for, if litellm's table does not know a model."""
    address_variable: str | None = None
    publishes_models: bool = False
    is_local: bool = False
    """It runs one call at a time, with a context that no table can know."""
    switches_any_model: bool = False
    """It takes a thinking switch even for a model that is not listed as reasoning."""
    stops_thinking: bool = False
    """Its switch is sure to work, so that no output room need be kept."""
    states_lowest_effort: bool = False
    """A model that can stop thinking is marked so in litellm's table."""
    takes_schema_bounds: bool = True
    rejects_schema_as: str | None = None
    """All that it may say of a schema that is too complex."""

    def usual_address(self) -> str | None:
        return os.environ.get(self.address_variable or "") or self.address


_OPENAI = Provider(stops_thinking=True, states_lowest_effort=True)
_GOOGLE = Provider(rejects_schema_as="INVALID_ARGUMENT")  # from Gemini 3, "none" is only "minimal"
_OLLAMA = Provider(
    "http://localhost:11434",
    "OLLAMA_API_BASE",
    publishes_models=True,
    is_local=True,
    switches_any_model=True,
    stops_thinking=True,
)
_PROVIDERS = {
    "openai": _OPENAI,
    "azure": _OPENAI,
    "anthropic": Provider(stops_thinking=True, takes_schema_bounds=False),
    "gemini": _GOOGLE,
    "vertex_ai": _GOOGLE,
    "deepseek": Provider(switches_any_model=True, stops_thinking=True),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1", "OPENROUTER_API_BASE", publishes_models=True
    ),
    "groq": Provider(publishes_models=True),
    "together_ai": Provider(publishes_models=True),
    "mistral": Provider(publishes_models=True),
    "hosted_vllm": Provider(publishes_models=True, switches_any_model=True),
    "ollama": _OLLAMA,
    "ollama_chat": _OLLAMA,
    "lm_studio": Provider(publishes_models=True, is_local=True),
    "llamafile": Provider(publishes_models=True, is_local=True),
}


def provider_named(name: str | None) -> Provider:
    return _PROVIDERS.get(name or "", Provider())
