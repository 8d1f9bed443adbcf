"""The scorer that users see."""

import asyncio
import copy
import os
from collections.abc import Sequence

from listwise.errors import checking
from listwise.scorers.base import Judge, Scorer
from listwise.scorers.defaults import Defaults
from listwise.scorers.local import language
from listwise.scorers.local.loading import EngineLoader
from listwise.scorers.local.settings import (
    ENGLISH_MODEL,
    MULTILINGUAL_MODEL,
    KeepPart,
    Precision,
    Settings,
)
from listwise.transport.ledger import Job
from listwise.types.request import Query
from listwise.types.result import Revisions
from listwise.types.verdict import Passage, Verdict


class CrossEncoder(Scorer):
    """Scores each passage against the query with a local model. Scores are raw logits.

    `model` is a name on the Hugging Face hub, or a folder. With none, each request gets an English
    or a multilingual model, as its text needs. `max_tokens` bounds a query and a passage together,
    and `keep` chooses what survives of a passage that is too long. `threads` defaults to the cores
    that this process may use.
    """

    max_window = None

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        *,
        revision: str | None = None,
        precision: Precision = "fp32",
        device: str | None = None,
        max_tokens: int | None = None,
        keep: KeepPart | None = None,
        threads: int | None = None,
    ) -> None:
        self.chooses_model = model is None and revision is None  # a revision is of one model
        model = ENGLISH_MODEL if model is None else model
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
        self._keep = keep or Defaults().keep
        self._loader = EngineLoader(self.settings)
        self._multilingual = EngineLoader(
            self.settings.model_copy(update={"model": MULTILINGUAL_MODEL})
        )

    def __repr__(self) -> str:
        model = "" if self.chooses_model else f"{self.settings.model!r}, "
        return f"CrossEncoder({model}precision={self.settings.precision!r})"

    async def score(self, query: str, candidates: Sequence[Passage]) -> Verdict:
        engine = self._loader.engine or await asyncio.to_thread(self._loader.load)
        return await engine.score(query, candidates, self._keep)

    def revisions(self) -> Revisions:
        if self._is_second_choice and not self._loader.engine:
            return Revisions(model=self.settings.model, precision=self.settings.precision)
        revisions = self._loader.load().revisions
        return revisions.model_copy(update={"settings": revisions.settings | {"keep": self._keep}})

    def load(self) -> None:
        self._loader.load()
        if self.chooses_model:
            language.load_detector()

    def close(self) -> None:
        self._loader.close()
        self._multilingual.close()

    def other_models(self) -> Sequence[str]:
        return [MULTILINGUAL_MODEL] if self.chooses_model else []

    def for_request(self, query: Query, passages: Sequence[Passage], defaults: Defaults) -> Scorer:
        may_choose = self.chooses_model and defaults.multilingual and passages
        is_foreign = may_choose and not language.is_english(query, passages)
        keep = self.settings.keep or defaults.keep
        if not is_foreign and keep == self._keep:
            return self
        chosen = copy.copy(self)
        chosen._keep = keep
        if is_foreign:
            chosen.settings, chosen._loader = self._multilingual.settings, self._multilingual
        return chosen

    async def ready(self) -> None:
        if self._is_second_choice:
            await self._loader.wait()

    async def start(self, job: Job) -> Judge:
        if self._is_second_choice:
            await self._loader.wait(job.deadline.left)
        return await super().start(job)

    @property
    def _is_second_choice(self) -> bool:
        return self._loader is self._multilingual
