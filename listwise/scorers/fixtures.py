"""What a recording keeps besides its calls, so that a replay asks the same questions."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field, model_validator

from listwise.errors import Cause, ReplayMiss
from listwise.scorers.base import Defaults
from listwise.transport.recording import Fixture, Recording
from listwise.transport.supervision import supervision
from listwise.types.values import digest
from listwise.types.verdict import Passage

_FORMAT_1_DEFAULTS = Defaults(
    keep="head",
    multilingual=False,
    keyed_last_try=False,
    finds_answer=False,
    settles_shortlist=False,
    repacks_to_think=False,
)


class _WithProfile(Fixture):
    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, stored: Any) -> Any:
        if not (isinstance(stored, dict) and stored.get("format") == 1):
            return stored
        renamed = {"profile" if key == "facts" else key: each for key, each in stored.items()}
        return (
            renamed | {"defaults": _FORMAT_1_DEFAULTS}
            if "defaults" in cls.model_fields
            else renamed
        )


class EndpointFixture(_WithProfile):
    """What was known about the model when its questions were put together."""

    kind: Literal["endpoint"] = "endpoint"
    model: str
    profile: dict[str, Any]
    defaults: Defaults


class RequestFixture(_WithProfile):
    """What one request depended on besides its calls. Most have nothing to note, and no file."""

    kind: Literal["request"] = "request"
    profile: dict[str, Any] | None = Field(None, description="Assumed, as the server was down.")
    turns: int | None = Field(None, description="Format 1: how many calls in a row would fit.")
    timed_out: bool = Field(False, description="Format 1: time ran out before the first call.")


class LearnedFixture(Fixture):
    """What a request knew of its model from earlier ones. Most knew nothing, and have no file."""

    kind: Literal["learned"] = "learned"
    learned: dict[str, Any]


class StageFixture(Fixture):
    """What the clock decided in one stage of a request. Most have nothing to note, and no file."""

    kind: Literal["stage"] = "stage"
    depth: int | None = Field(None, description="Lowered, since the model was too slow.")
    deadline: float | None = Field(None, description="The one that lowered it.")
    cause: Cause | None = Field(None, description="Why it ended, where no recorded call says.")
    detail: str = ""
    was_started: bool = Field(False, description="Whether it had got as far as a plan.")


def openings_of(passages: Iterable[Passage]) -> list[tuple[str, int, str]]:
    """Enough to tell requests apart, however long their texts."""
    return [(each.id, len(each.text), each.text[:200]) for each in passages]


def read_endpoint(recording: Recording, model: str) -> EndpointFixture | None:
    stored = recording.read_cached(EndpointFixture, f"endpoint-{digest(model)}")
    if stored is None and recording.replaying:
        others = sorted(repr(e.model) for e in recording.read_all(EndpointFixture, "endpoint"))
        held = ", ".join(others) or "nothing"
        hint = " Run pytest with --listwise-record." if supervision() else ""
        raise ReplayMiss(
            f"{recording.folder} has no recording of {model!r}; it holds {held}.{hint}"
        )
    return stored
