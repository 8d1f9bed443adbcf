"""What a user may choose about a local model."""

from typing import Literal, Self

from pydantic import Field, model_validator

from listwise.text.narrowing import Keep
from listwise.types.declaring import Folder, HubNameOrPath, flag
from listwise.types.values import Count, Value

Precision = Literal["fp32", "int8"]
KeepPart = Literal[Keep, "best_chunk"]

ENGLISH_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
COLBERT_MODEL = "colbert-ir/colbertv2.0"
MIN_TOKENS = 16


class CrossEncoderSettings(Value):
    kind: Literal["cross_encoder"] = Field("cross_encoder", exclude=True)
    model: HubNameOrPath | None = Field(
        None, description="On the hub, or a folder. By default chosen by language.", pattern=r"\S"
    )
    revision: str | None = Field(None, description="A branch, tag or commit.", min_length=1)
    precision: Precision = "fp32"
    device: str | None = Field(None, description="A torch device.", pattern=r"^[a-z]+(:\d+)?$")
    max_tokens: Count | None = Field(None, description="For query and passage.", ge=MIN_TOKENS)
    keep: KeepPart | None = Field(None, description="What survives of a long passage.")
    threads: Count | None = Field(None, description="By default the usable cores.")

    @property
    def on_cpu(self) -> bool:
        return self.device in (None, "cpu")

    @model_validator(mode="after")
    def _int8_needs_the_cpu(self) -> Self:
        if self.precision == "int8" and not self.on_cpu:
            raise ValueError("precision='int8' runs only on the CPU; drop it or drop device")
        return self


class LateInteractionSettings(Value):
    kind: Literal["late_interaction"] = Field("late_interaction", exclude=True)
    model: HubNameOrPath = Field(
        COLBERT_MODEL, description="On the hub, or a folder.", pattern=r"\S"
    )
    vectors: Folder | None = flag(None, "A folder in which to keep passages' vectors.")
    revision: str | None = Field(None, description="A branch, tag or commit.", min_length=1)
    precision: Precision = "fp32"
    max_tokens: Count | None = Field(None, description="For a passage or a chunk.", ge=MIN_TOKENS)
    keep: Literal["best_chunk", "head", "head_tail"] = Field(
        "best_chunk", description="What survives of a long passage."
    )
    threads: Count | None = Field(None, description="By default the usable cores.")
