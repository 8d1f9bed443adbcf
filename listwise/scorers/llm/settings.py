"""The checked settings of an `LLM`."""

from pydantic import JsonValue, NonNegativeFloat, NonNegativeInt, PositiveFloat, field_validator

from listwise.scorers.defaults import Defaults
from listwise.scorers.llm.profile import Price
from listwise.text.narrowing import Keep
from listwise.types.request import Name
from listwise.types.values import Count, Value, digest

# Changing these would break the validation of replies, or put a secret in a fixture.
_RESERVED = {
    "model", "messages", "stream", "n", "response_format", "grammar", "max_tokens",
    "max_completion_tokens", "api_key", "api_base", "base_url", "headers", "extra_headers",
    "aws_secret_access_key", "aws_session_token", "azure_ad_token", "vertex_credentials",
}  # fmt: skip


class Retries(Value):
    """How hard to try when a call fails in a way that can pass."""

    attempts: Count = 3
    """For each window, the first included. A re-ask comes on top."""
    backoff: NonNegativeFloat = 0.25
    """The longest first wait, in seconds. Waits are random, and their ceiling doubles."""
    breaker_failures: Count = 5
    """When this many requests in a row meet an outage, calls to the endpoint stop."""
    breaker_cooldown: PositiveFloat = 5.0
    """For this many seconds."""


class LLMSettings(Value):
    model: Name
    context_tokens: Count | None
    tokenizer: str | None
    max_passage_tokens: Count
    keep: Keep | None
    thinking_tokens: NonNegativeInt | None
    max_concurrency: Count | None
    attempt_timeout: PositiveFloat | None
    retries: Retries
    price: Price | None
    options: dict[str, JsonValue]

    @field_validator("options")
    @classmethod
    def _leave_ours_alone(cls, options: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := options.keys() & _RESERVED:
            raise ValueError(f"{min(reserved)} cannot be set here")
        return options

    def that_shape_scores(self, defaults: Defaults) -> dict[str, JsonValue]:
        names = {"context_tokens", "tokenizer", "max_passage_tokens", "thinking_tokens"}
        return self.model_dump(include=names) | {
            "keep": self.keep or defaults.keep,
            "options": digest(self.options) if self.options else None,
        }
