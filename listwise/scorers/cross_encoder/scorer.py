"""The scorer that users see."""

import asyncio
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from listwise.errors import checking
from listwise.result import Revisions
from listwise.runtime import PerProcess
from listwise.scorers.base import Scorer
from listwise.scorers.cross_encoder.settings import KeepPart, Precision, Settings
from listwise.verdict import Passage, Verdict

if TYPE_CHECKING:
    from listwise.scorers.cross_encoder.engine import Engine

DEFAULT_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"


class CrossEncoder(Scorer):
    """Scores each passage against the query with a local model. Scores are raw logits.

    `model` is a name on the Hugging Face hub, or a folder. `max_tokens` bounds a query and a
    passage together, and `keep` chooses what survives of a passage that is too long. `threads`
    defaults to the cores that this process may use.
    """

    max_window = None

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        revision: str | None = None,
        precision: Precision = "fp32",
        device: str | None = None,
        max_tokens: int | None = None,
        keep: KeepPart = "head",
        threads: int | None = None,
    ) -> None:
        with checking("CrossEncoder"):
            self.settings = Settings(
                model=os.fspath(model) if isinstance(model, os.PathLike) else model,
                revision=revision,
                precision=precision,
                device=device,
                max_tokens=max_tokens,
                keep=keep,
                threads=threads,
            )
        self._engine: PerProcess[Engine] = PerProcess()

    def __repr__(self) -> str:
        return f"CrossEncoder({self.settings.model!r}, precision={self.settings.precision!r})"

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        engine = self._engine.value or await asyncio.to_thread(self._loaded)
        return await engine.score(query, candidates)

    def revisions(self) -> Revisions:
        return self._loaded().revisions

    def load(self) -> None:
        self._loaded()

    def close(self) -> None:
        if engine := self._engine.take():
            engine.close()

    def _loaded(self) -> "Engine":
        from listwise.scorers.cross_encoder.engine import Engine

        return self._engine.get(lambda: Engine(self.settings))
