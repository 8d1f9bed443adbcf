"""One try at one window, as plain data. Fixtures store exactly this."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_serializer, field_validator

from listwise.errors import Cause, ScorerFailure
from listwise.scorers.llm.profile import Server
from listwise.scorers.llm.prompts import ReplyFormat
from listwise.types.values import Value, digest


class ChatRequest(Value):
    """All that decides a reply, before it is put in one server's dialect."""

    model: str
    server: Server
    options: dict[str, Any]
    reply: ReplyFormat
    count: int
    max_output_tokens: int
    thinking: bool
    system: str = Field(repr=False)
    user: str = Field(repr=False)

    @property
    def digest(self) -> str:
        return digest(self.model_dump(mode="json"))

    # Stored a line at a time, so that fixtures can be read and compared.
    @field_serializer("system", "user")
    def _split(self, text: str) -> list[str]:
        return text.split("\n")

    @field_validator("system", "user", mode="before")
    @classmethod
    def _join(cls, lines: object) -> object:
        return "\n".join(map(str, lines)) if isinstance(lines, list) else lines


class Reply(Value):
    text: str = Field("", repr=False)
    finish: str | None = None
    refused: bool = False
    model: str | None = None
    input_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int | None = None


class Fault(Value):
    """Why a call failed, and what might be done about it."""

    cause: Cause
    detail: str = ""
    retryable: bool = False
    retry_after: float | None = None
    lesson: str | None = Field(None, description="The adaptation to try next.")
    context_tokens: int | None = Field(None, description="After an overflow: the server's limit.")
    prompt_tokens: int | None = Field(None, description="After an overflow: the server's count.")


class CallFailed(ScorerFailure):
    """`server_said` may echo the prompt, so it is never logged, stored or put in a result."""

    def __init__(self, fault: Fault, server_said: str = "", *, sent: bool = True) -> None:
        super().__init__(fault.cause, fault.detail)
        self.fault = fault
        self.server_said = server_said
        self.sent = sent


class Attempt(BaseModel):
    """Filled in as it happens. With neither a reply nor a fault, it was cancelled."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    key: str = Field(description="A digest of the request and the attempt's number.")
    request: ChatRequest
    adaptations: tuple[str, ...] = ()
    sent: bool = False
    seconds: float = 0.0
    reply: Reply | None = None
    fault: Fault | None = None
