"""The scorer that users see."""

import os
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from listwise.runtime.threads import in_thread
from listwise.scorers.base import (
    Demand,
    Scorer,
    Session,
    VisibleRequest,
    current_session,
    current_window,
)
from listwise.scorers.local import language
from listwise.scorers.local.loading import EngineLoader
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL, CrossEncoderSettings
from listwise.transport.ledger import NO_LIMIT, Ledger
from listwise.types.declaring import settings_from, taking
from listwise.types.result import Revisions
from listwise.types.verdict import Passage, Verdict


class CrossEncoder(Scorer):
    """Scores each passage against the query with a local model. Scores are raw logits.

    With no model named, each request gets an English or a multilingual one, as its text needs.
    The arguments are the fields of `CrossEncoderSettings`.
    """

    max_window = None
    pointwise = True
    settings_type = CrossEncoderSettings

    @taking(CrossEncoderSettings)
    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.settings = settings_from(CrossEncoderSettings, {"model": model, **settings}, self)
        self.main = EngineLoader(self.settings.model or ENGLISH_MODEL, self.settings)
        self.multilingual = EngineLoader(MULTILINGUAL_MODEL, self.settings)

    def __repr__(self) -> str:
        model = f"{self.settings.model!r}, " if self.settings.model else ""
        return f"CrossEncoder({model}precision={self.settings.precision!r})"

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        if not isinstance(session := current_session(self), _Session):
            session = _Session(self, False, VisibleRequest("", ()))
            await session.wait_for_model(NO_LIMIT)
        assert session.engine
        window = current_window.get()
        booking = window.account.booking if window and window.session is session else None
        return await session.engine.score(query, candidates, session.keep, booking)

    def open(self, request: VisibleRequest) -> "_Session":
        may_choose = self.other_models() and request.defaults.multilingual and request.passages
        is_foreign = may_choose and not language.is_english(
            request.query, request.passages, request.language
        )
        return _Session(self, bool(is_foreign), request)

    def other_models(self) -> Sequence[str]:
        is_named = self.settings.model or self.settings.revision  # a revision is of one model
        return [] if is_named else [MULTILINGUAL_MODEL]

    def revisions(self) -> Revisions:
        self.main.load()
        return _Session(self, False, VisibleRequest("", ())).revisions()

    def capacity(self) -> int:
        return 2  # one request keeps every core busy, and a second fills the gaps

    def load(self) -> None:
        self.main.load()
        if self.other_models():
            language.load_detector()

    def close(self) -> None:
        self.main.close()
        self.multilingual.close()


class _Session(Session):
    """Holds the request's model, so that closing the scorer cannot take it away."""

    scorer: CrossEncoder

    def __init__(self, scorer: CrossEncoder, is_foreign: bool, request: VisibleRequest) -> None:
        super().__init__(scorer)
        self._query, self.keep = request.query, scorer.settings.keep or request.defaults.keep
        self._loader = scorer.multilingual if is_foreign else scorer.main
        self.engine = self._loader.engine

    async def wait_for_model(self, seconds: float) -> None:
        if not self.engine:
            is_main, loader = self._loader is self.scorer.main, self._loader
            self.engine = await (in_thread(loader.load) if is_main else loader.wait(seconds))

    async def start(self, passages: Sequence[Passage], window: int, ledger: Ledger) -> None:
        await self.wait_for_model(ledger.seconds_left)

    def demand(self, passages: Sequence[Passage]) -> Demand | None:
        if not self.engine:
            return None
        sizes = [0, *accumulate(self.engine.size_of(self._query, each) for each in passages)]
        return Demand(self.engine.queue, 1, sizes.__getitem__)

    def revisions(self) -> Revisions:
        if not self.engine:
            return Revisions(model=self._loader.name, precision=self.scorer.settings.precision)
        revisions = self.engine.revisions
        return revisions.model_copy(update={"settings": revisions.settings | {"keep": self.keep}})
