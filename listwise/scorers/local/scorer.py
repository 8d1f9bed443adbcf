"""What the scorers that run on this machine have in common."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from listwise.runtime.threads import in_thread
from listwise.scorers.base import (
    Demand,
    Scorer,
    Session,
    VisibleRequest,
    current_session,
    current_window,
)
from listwise.scorers.local.loading import EngineLoader
from listwise.transport.admission import Booking
from listwise.transport.ledger import NO_LIMIT, Ledger
from listwise.types.result import Revisions
from listwise.types.verdict import Passage, Verdict

if TYPE_CHECKING:
    from listwise.scorers.local.engine import Engine

E = TypeVar("E", bound="Engine")

_NO_REQUEST = VisibleRequest("", ())


class LocalScorer(Scorer):
    max_window = None
    pointwise = True
    main: EngineLoader[Any]

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        if not isinstance(session := current_session(self), LocalSession):
            session = self._open(_NO_REQUEST)
            await session.wait_for_model(NO_LIMIT)
        window = current_window.get()
        booking = window.account.booking if window and window.session is session else None
        return await session.score(query, candidates, booking)

    def open(self, request: VisibleRequest) -> Session:
        return self._open(request)

    @abstractmethod
    def _open(self, request: VisibleRequest) -> "LocalSession[Any]": ...

    def revisions(self) -> Revisions:
        self.main.load()
        return self._open(_NO_REQUEST).revisions()

    def capacity(self) -> int:
        return 2  # one request keeps every core busy, and a second fills the gaps

    def load(self) -> None:
        self.main.load()

    def close(self) -> None:
        self.main.close()


class LocalSession(Session, Generic[E]):
    """Holds the request's model, so that closing the scorer cannot take it away."""

    scorer: LocalScorer

    def __init__(
        self, scorer: LocalScorer, loader: EngineLoader[E], precision: str, keep: str
    ) -> None:
        super().__init__(scorer)
        self._loader, self._precision, self._keep = loader, precision, keep
        self.engine = loader.engine

    @abstractmethod
    async def score(
        self, query: str, passages: Sequence[Passage], booking: Booking | None
    ) -> Verdict: ...

    @abstractmethod
    def sizes(self, engine: E, passages: Sequence[Passage]) -> Iterable[int] | None:
        """The work that each further passage adds, if that is known yet."""

    async def wait_for_model(self, seconds: float) -> None:
        if not self.engine:
            is_main, loader = self._loader is self.scorer.main, self._loader
            self.engine = await (in_thread(loader.load) if is_main else loader.wait(seconds))

    async def start(self, passages: Sequence[Passage], window: int, ledger: Ledger) -> None:
        await self.wait_for_model(ledger.seconds_left)

    def demand(self, passages: Sequence[Passage]) -> Demand | None:
        if not self.engine or (sizes := self.sizes(self.engine, passages)) is None:
            return None
        return Demand(self.engine.queue, 1, [0, *accumulate(sizes)].__getitem__)

    def revisions(self) -> Revisions:
        if not self.engine:
            return Revisions(model=self._loader.name, precision=self._precision)
        revisions = self.engine.revisions
        return revisions.model_copy(update={"settings": revisions.settings | {"keep": self._keep}})
