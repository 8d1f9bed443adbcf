"""The scorer interface. The pipeline knows a scorer by this alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import Field

from listwise.errors import ScorerFailure
from listwise.text.narrowing import Keep
from listwise.transport.admission import Admission
from listwise.transport.ledger import Account, Ledger
from listwise.transport.recording import Recording
from listwise.types.budget import Spend
from listwise.types.result import Revisions
from listwise.types.values import Value
from listwise.types.verdict import Passage, ScoreRange, Verdict


class Defaults(Value):
    """Those that decide what a model is asked. A recording keeps its own, so they can change."""

    keep: Keep = "best_first"
    multilingual: bool = Field(True, description="A shortlist chooses its model by language.")
    keyed_last_try: bool = Field(True, description="After two bad permutations, ask for scores.")
    finds_answer: bool = Field(True, description="Words or thoughts may stand around the answer.")
    settles_shortlist: bool = Field(True, description="Its windows rank all that it picks.")
    repacks_to_think: bool = Field(True, description="A model that must think gets room for it.")


@dataclass(frozen=True)
class VisibleRequest:
    """All that a scorer may know of a request."""

    query: str = field(repr=False)
    passages: Sequence[Passage]
    language: str | None = None
    defaults: Defaults = field(default_factory=Defaults)
    instruction: str | None = field(default=None, repr=False)


class Demand(NamedTuple):
    """What a request asks of a model that others share."""

    queue: Admission
    slots: int
    size_at: Callable[[int], int]
    """The size of one call, at a depth."""


class Scorer(ABC):
    """Judges one window of candidates. A subclass needs only `score`."""

    max_window: int | None = 100
    """How many candidates it can take at once. With None it gets them all, as one window."""
    gives_scores = True
    """If it gives only an order, it is not asked about a single candidate."""
    costs_money = False
    """If so, its depth is limited by default, and as a shortlist it counts against the budget."""
    pointwise = False
    """Whether it reads each passage alone, so that calls on separate batches can be merged."""
    max_call_cost: float | None = None
    """In US dollars. With it, a budget can refuse a request before its first call."""
    reads_instruction = False
    """Whether `score` makes use of `current_instruction()`."""
    recording: Recording | None = None

    @property
    def replaying(self) -> bool:
        return bool(self.recording and self.recording.replaying)

    @abstractmethod
    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        """Judge `candidates`, or raise `ScorerFailure`. Must not block the event loop."""

    @staticmethod
    def current_instruction() -> str | None:
        """Inside `score`: the request's, if it has one and the scorer `reads_instruction`."""
        return window.instruction if (window := current_window.get()) else None

    def open(self, request: VisibleRequest) -> "Session":
        """Begin a request. It may block. Only a scorer that keeps something overrides this."""
        return Session(self)

    def revisions(self) -> Revisions:
        """What the scores depend on. Called after `load`."""
        return Revisions(model=type(self).__name__)

    def other_models(self) -> Sequence[str]:
        """The models that `open` may choose instead of the one that `revisions` names."""
        return ()

    def defaults(self) -> Defaults:
        """Those that its requests run under, in every stage."""
        return Defaults()

    def capacity(self) -> int:
        """How many requests it can work on before they only wait for each other."""
        return 8

    def load(self) -> None:
        """Import, download and probe. It may block and be repeated; no deadline is running."""

    def download(self) -> Sequence[str]:
        """Fetch all that any request could need from the network, and name it."""
        self.load()
        return [self.revisions().model]

    def close(self) -> None:
        """Release what `load` took. A later request loads again."""


class Session:
    """What a scorer keeps for one request."""

    batch_size: int | None = None
    """With no `max_window`: the most in one call. The calls' scores are merged into one order."""
    occasion = ""
    """Under a recording, a name for the stage that it serves."""

    def __init__(self, scorer: Scorer) -> None:
        self.scorer, self.max_window = scorer, scorer.max_window
        if scorer.pointwise and scorer.gives_scores:
            self.batch_size, self.max_window = scorer.max_window, None

    @property
    def reads_instruction(self) -> bool:
        return self.scorer.reads_instruction

    async def wait_for_model(self, seconds: float) -> None:
        """Wait for one that `load` left until it is needed, or raise `ScorerFailure`."""

    async def start(self, passages: Sequence[Passage], window: int, ledger: Ledger) -> None:
        """Get ready to judge these passages, `window` at a time if it can."""

    def revisions(self) -> Revisions:
        return self.scorer.revisions()

    def scale_of(self, declared: ScoreRange, scores: Collection[float]) -> ScoreRange:
        """The scale of a whole stage, where one window's scores may not show it."""
        return declared

    def estimate(self, window_size: int) -> Spend:
        """The most that one call on a window of this size can spend."""
        return Spend(calls=1, cost=self.scorer.max_call_cost)

    def demand(self, passages: Sequence[Passage]) -> Demand | None:
        """None if requests do not wait for each other, as far as we know."""
        return None

    def had_time_for(self, calls_per_round: Sequence[int]) -> bool:
        """False where a recording of format 1 says that these rounds would have been late."""
        return True

    def has_recorded(self, window: Sequence[Passage]) -> bool:
        """Whether an answer from an earlier run is at hand."""
        return False

    def dooms_batch(self, failure: ScorerFailure) -> bool:
        """Whether later requests would only fail in the same way."""
        return False

    def preview(self, window: Sequence[Passage]) -> dict[str, Any] | None:
        """The body that would be sent for this window, if any."""
        return None

    def can_shrink(self, failure: ScorerFailure) -> bool:
        """Whether smaller windows or shorter passages might get past this failure."""
        return False

    async def shrink(self, failure: ScorerFailure) -> None:
        """Make them so. The stage then starts again from its first window."""


class OpenWindow(NamedTuple):
    """The window that the pipeline is having judged."""

    session: Session
    account: Account
    instruction: str | None = None


# Beside `score` and not in it, so that it passes through a subclass's override or a wrapper.
current_window: ContextVar[OpenWindow | None] = ContextVar("listwise_window", default=None)


def current_session(scorer: Scorer) -> Session | None:
    """None when the scorer is called directly, or by another scorer."""
    window = current_window.get()
    return window.session if window and window.session.scorer is scorer else None
