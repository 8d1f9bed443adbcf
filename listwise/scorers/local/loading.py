"""Loads a model once in each process: at warm-up, or beside the requests that wait for it."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from listwise.errors import ScorerFailure
from listwise.runtime.threads import PerProcess, in_background

if TYPE_CHECKING:
    from listwise.scorers.local.engine import Engine

E = TypeVar("E", bound="Engine")

# A download that failed is not tried again by every request.
_RETRY_SECONDS = 30.0
# Reading a large vocabulary holds the interpreter's lock for over a second. A request that waits
# for it must be gone that long before its deadline.
_STALL_SECONDS = 2.0


class EngineLoader(Generic[E]):
    def __init__(self, build: Callable[[str, Any], E], name: str, settings: object) -> None:
        self._build, self.name, self._settings = build, name, settings
        self._engine: PerProcess[E] = PerProcess()
        self._background: PerProcess[Future[E | Exception]] = PerProcess()
        self._retry_at = 0.0

    @property
    def engine(self) -> E | None:
        return self._engine.value

    def load(self) -> E:
        return self._engine.get(lambda: self._build(self.name, self._settings))

    async def wait(self, seconds: float) -> E:
        """Load in the background. If time runs out, the work goes on for later requests."""
        if self._retry_at and time.monotonic() > self._retry_at:
            self._retry_at = 0.0
            self._background.take()
        loading = self._background.get(lambda: in_background(self._try_to_load))
        if not loading.done():
            await asyncio.wait([asyncio.wrap_future(loading)], timeout=seconds - _STALL_SECONDS)
        need = f"the text is not English, and needs {self.name}"
        if not loading.done():
            detail = f"{need}, which is still loading. Name it as the model to load it at warm-up"
            raise ScorerFailure("model_unavailable", detail)
        if isinstance(loaded := loading.result(), Exception):
            raise ScorerFailure("model_unavailable", f"{need}. {loaded}".rstrip(".")) from loaded
        return loaded

    def close(self) -> None:
        """It does not wait for a download, whose model is let go when it arrives."""
        if loading := self._background.take():
            loading.add_done_callback(lambda _: self._release())
        else:
            self._release()

    def _release(self) -> None:
        if engine := self._engine.take():
            engine.close()

    def _try_to_load(self) -> E | Exception:
        try:
            return self.load()
        except Exception as error:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            return error
