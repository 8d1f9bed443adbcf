"""The late-interaction scorer that users see."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from listwise.errors import UsageError
from listwise.runtime.threads import in_thread
from listwise.scorers.base import VisibleRequest
from listwise.scorers.local.loading import EngineLoader
from listwise.scorers.local.scorer import LocalScorer, LocalSession
from listwise.scorers.local.settings import LateInteractionSettings
from listwise.transport.admission import Booking
from listwise.transport.ledger import Ledger
from listwise.types.declaring import settings_from, taking
from listwise.types.verdict import Passage, Verdict

if TYPE_CHECKING:
    from listwise.scorers.local.late.engine import LateEngine


class LateInteraction(LocalScorer):
    """Scores with a local ColBERT model, which reads each passage once and reuses its vectors.

    A score sums, over the query's vectors, the best dot product with any of the passage's.
    The arguments are the fields of `LateInteractionSettings`.
    """

    settings_type = LateInteractionSettings
    main: "EngineLoader[LateEngine]"

    @taking(LateInteractionSettings)
    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.settings = settings_from(LateInteractionSettings, {"model": model, **settings}, self)
        self.main = EngineLoader(_load, self.settings.model, self.settings)

    def __repr__(self) -> str:
        return f"LateInteraction({self.settings.model!r}, precision={self.settings.precision!r})"

    async def index(self, passages: Sequence[Passage]) -> int:
        """Store the vectors of these passages ahead of time. Returns how many were new."""
        if not self.settings.vectors:
            raise UsageError("Name a folder as `vectors`, to have somewhere to store them.")
        engine = self.main.engine or await in_thread(self.main.load)
        return await engine.index(passages)

    def _open(self, request: VisibleRequest) -> "_Session":
        return _Session(self, self.main, self.settings.precision, self.settings.keep)


class _Session(LocalSession["LateEngine"]):
    _unseen: set[str] | None = None

    async def start(self, passages: Sequence[Passage], window: int, ledger: Ledger) -> None:
        """A passage without vectors is a thousand times the work, so admission needs to know."""
        await super().start(passages, window, ledger)
        assert self.engine
        self._unseen = {each.id for each in await in_thread(self.engine.unseen, passages)}

    async def score(
        self, query: str, passages: Sequence[Passage], booking: Booking | None
    ) -> Verdict:
        assert self.engine
        return await self.engine.score(query, passages, booking)

    def sizes(self, engine: "LateEngine", passages: Sequence[Passage]) -> Iterable[int] | None:
        if self._unseen is None or not passages:
            return None
        first, *rest = (engine.size_of(each, each.id in self._unseen) for each in passages)
        return [engine.query_size + first, *rest]


def _load(name: str, settings: LateInteractionSettings) -> "LateEngine":
    from listwise.scorers.local.late.engine import LateEngine

    return LateEngine(name, settings)
