"""The cross-encoder that users see."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from listwise.scorers.base import VisibleRequest
from listwise.scorers.local import language
from listwise.scorers.local.loading import EngineLoader
from listwise.scorers.local.scorer import LocalScorer, LocalSession
from listwise.scorers.local.settings import ENGLISH_MODEL, MULTILINGUAL_MODEL, CrossEncoderSettings
from listwise.transport.admission import Booking
from listwise.types.declaring import settings_from, taking
from listwise.types.verdict import Passage, Verdict

if TYPE_CHECKING:
    from listwise.scorers.local.pair_engine import PairEngine


class CrossEncoder(LocalScorer):
    """Scores each passage against the query with a local model. Scores are raw logits.

    With no model named, each request gets an English or a multilingual one, as its text needs.
    The arguments are the fields of `CrossEncoderSettings`.
    """

    settings_type = CrossEncoderSettings

    @taking(CrossEncoderSettings)
    def __init__(self, model: str | os.PathLike[str] | None = None, **settings: Any) -> None:
        self.settings = settings_from(CrossEncoderSettings, {"model": model, **settings}, self)
        self.main = EngineLoader(_load, self.settings.model or ENGLISH_MODEL, self.settings)
        self.multilingual = EngineLoader(_load, MULTILINGUAL_MODEL, self.settings)

    def __repr__(self) -> str:
        model = f"{self.settings.model!r}, " if self.settings.model else ""
        return f"CrossEncoder({model}precision={self.settings.precision!r})"

    def _open(self, request: VisibleRequest) -> "_Session":
        may_choose = self.other_models() and request.defaults.multilingual and request.passages
        is_foreign = may_choose and not language.is_english(
            request.query, request.passages, request.language
        )
        return _Session(self, self.multilingual if is_foreign else self.main, request)

    def other_models(self) -> Sequence[str]:
        is_named = self.settings.model or self.settings.revision  # a revision is of one model
        return [] if is_named else [MULTILINGUAL_MODEL]

    def load(self) -> None:
        super().load()
        if self.other_models():
            language.load_detector()

    def download(self) -> Sequence[str]:
        if self.other_models():
            self.multilingual.load()
        return [*super().download(), *self.other_models()]

    def close(self) -> None:
        super().close()
        self.multilingual.close()


class _Session(LocalSession["PairEngine"]):
    def __init__(
        self, scorer: CrossEncoder, loader: "EngineLoader[PairEngine]", request: VisibleRequest
    ) -> None:
        self._query, self._instruction = request.query, request.instruction
        self.keep = scorer.settings.keep or request.defaults.keep
        super().__init__(scorer, loader, scorer.settings.precision, self.keep)

    @property
    def reads_instruction(self) -> bool:
        return bool(self.engine and self.engine.reads_instruction)

    async def score(
        self, query: str, passages: Sequence[Passage], booking: Booking | None
    ) -> Verdict:
        assert self.engine
        return await self.engine.score(query, passages, self.keep, self._instruction, booking)

    def sizes(self, engine: "PairEngine", passages: Sequence[Passage]) -> Iterable[int]:
        return (engine.size_of(self._query, each) for each in passages)


def _load(name: str, settings: CrossEncoderSettings) -> "PairEngine":
    from listwise.scorers.local.pair_engine import PairEngine

    return PairEngine(name, settings)
