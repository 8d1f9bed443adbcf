"""What a user may choose about a cross-encoder."""

from typing import Literal, Self

from pydantic import Field, model_validator

from listwise.text.narrowing import Keep
from listwise.types.values import Count, Value

Precision = Literal["fp32", "int8"]
KeepPart = Literal[Keep, "best_chunk"]

ENGLISH_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
MIN_TOKENS = 16


class Settings(Value):
    model: str = Field(pattern=r"\S")
    revision: str | None = Field(min_length=1)
    precision: Precision
    device: str | None = Field(pattern=r"^[a-z]+(:\d+)?$")
    max_tokens: Count | None = Field(ge=MIN_TOKENS)
    keep: KeepPart | None
    threads: Count | None

    @property
    def on_cpu(self) -> bool:
        return self.device in (None, "cpu")

    @model_validator(mode="after")
    def _int8_needs_the_cpu(self) -> Self:
        if self.precision == "int8" and not self.on_cpu:
            raise ValueError("precision='int8' runs only on the CPU; drop it or drop device")
        return self
