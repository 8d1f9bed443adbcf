"""What a transport carries: a question, and the attempts at it. Fixtures store the attempts."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from listwise.errors import Cause, ScorerFailure
from listwise.types.budget import Spend
from listwise.types.result import CallOutcome
from listwise.types.values import Value, digest

T = TypeVar("T")


class Reply(Value):
    """What a model answered, and what the server says that it used."""

    text: str = Field("", repr=False)
    is_thought: bool = Field(False, description="The text stood in the place for reasoning.")
    finish: str | None = None
    refused: bool = False
    model: str | None = None
    input_tokens: int | None = None
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int | None = None


def token_count(stated: object) -> int | None:
    """litellm turns missing usage into zeros, so zero means unknown."""
    return stated if type(stated) is int and 0 < stated < 10**9 else None


class Fault(Value):
    """Why a call failed, and what might be done about it."""

    cause: Cause
    detail: str = ""
    status: int | None = Field(None, description="The HTTP response's.")
    retryable: bool = False
    retry_after: float | None = None
    waited_out: bool = Field(False, description="A batch waited, and did not count it as a try.")
    adaptation: str | None = Field(
        None,
        description="The change to try next. Format 1 calls it lesson.",
        validation_alias=AliasChoices("adaptation", "lesson"),
    )
    context_tokens: int | None = Field(None, description="After an overflow: the server's limit.")
    prompt_tokens: int | None = Field(None, description="After an overflow: the server's count.")

    @property
    def may_be_billed(self) -> bool:
        never_connected = self.detail.startswith(("ClientConnector", "ConnectError"))
        was_generated = self.cause in ("cut_off", "invalid_json")
        return was_generated or (self.cause in ("timeout", "connection") and not never_connected)


class CallFailed(ScorerFailure):
    """`server_said` may echo the prompt, so it is never logged, stored or put in a result."""

    def __init__(self, cause: Cause, detail: str = "", server_said: str = "", **more: Any) -> None:
        super().__init__(cause, detail)
        self.fault = Fault(cause=cause, detail=detail, **more)
        self.server_said = server_said
        self.sent = True

    def revise(self, **changes: Any) -> None:
        self.fault = self.fault.model_copy(update=changes)


class Interrupted(Exception):
    """A question got no answer because its request was over, through no fault of its own."""


class Attempt(BaseModel):
    """Filled in as it happens. With neither a reply nor a fault, it was cancelled."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    key: str = Field(description="A digest of the request and the attempt's number.")
    request: dict[str, Any] = Field(repr=False)
    adaptations: tuple[str, ...] = ()
    sent: bool = False
    seconds: float = 0.0
    reply: Reply | None = None
    fault: Fault | None = None
    rivals: list["Attempt"] = Field([], description="Tries that raced this one, and lost.")

    @property
    def outcome(self) -> CallOutcome:
        return self.fault.cause if self.fault else "ok" if self.reply else "cancelled"


class Question(ABC, Generic[T]):
    """One thing to ask a remote model. Only `request` and `read` are required."""

    request: dict[str, Any]
    """JSON of all that decides the reply. A recording finds its answer by this."""

    most_spent = Spend(calls=1)

    @cached_property
    def digest(self) -> str:
        return digest(self.request)

    @abstractmethod
    def read(self, reply: Reply) -> T:
        """The answer, or a `ScorerFailure`."""

    def body(self, adaptations: Collection[str]) -> dict[str, Any]:
        """What is sent to a server that needs these changes."""
        return self.request

    def observe(self, reply: Reply) -> None:
        """Learn from a reply that has just arrived, and is not replayed. It may raise."""

    def cost(self, reply: Reply) -> float | None:
        """In US dollars, if the price is known."""
        return None

    def adaptation_for(self, failure: CallFailed, tried: Collection[str]) -> str | None:
        """A further change to the body that might get past this rejection."""
        return None

    def again(self, failure: ScorerFailure, reply: Reply) -> "Question[T] | None":
        """What to ask after a reply that was not valid, if anything."""
        return None
