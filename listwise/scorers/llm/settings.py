"""What a user may choose about an `LLM`."""

from typing import Annotated, Literal

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationInfo,
)

from listwise.scorers.base import Defaults
from listwise.scorers.llm.prompts import built_in_prompts
from listwise.scorers.remote import RemoteSettings, leaving_alone
from listwise.text.narrowing import Keep
from listwise.types.declaring import HubNameOrPath, PathText, beside_file, flag
from listwise.types.values import Count, digest

_OURS = leaving_alone(
    "messages", "stream", "n", "response_format", "grammar", "max_tokens", "max_completion_tokens"
)


def _built_in_or_path(prompt: str, info: ValidationInfo) -> str:
    return prompt if prompt in built_in_prompts() else beside_file(prompt, info)


class LLMSettings(RemoteSettings):
    kind: Literal["llm"] = "llm"
    prompt: Annotated[PathText, AfterValidator(_built_in_or_path)] = flag(
        "rank@1", "NAME@VERSION, or a file. By default rank@1."
    )
    context_tokens: Count | None = flag(None, "The context's size. By default it is looked up.")
    tokenizer: HubNameOrPath | None = flag(None, "The model's tokenizer, to count exactly.")
    max_passage_tokens: Count = Field(1024, description="Longer passages are always cut.")
    keep: Keep | None = Field(None, description="Which part of a long passage stays.")
    thinking_tokens: NonNegativeInt | None = Field(
        None, description="Output room for reasoning. By default thinking is off where it can be."
    )
    price: tuple[NonNegativeFloat, NonNegativeFloat] | None = Field(
        None, description="US dollars for a million input and output tokens."
    )
    options: Annotated[dict[str, JsonValue], AfterValidator(_OURS)] = Field(
        {}, description="Further parameters, sent as they are. None removes one of ours."
    )

    def that_shape_scores(self, defaults: Defaults) -> dict[str, JsonValue]:
        names = {"context_tokens", "tokenizer", "max_passage_tokens", "thinking_tokens"}
        return self.model_dump(include=names) | {
            "keep": self.keep or defaults.keep,
            "options": digest(self.options) if self.options else None,
        }
