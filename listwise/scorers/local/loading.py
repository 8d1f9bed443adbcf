"""Loads a model once in each process: at warm-up, or beside the requests that wait for it."""

import asyncio
import threading
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

from listwise.errors import ScorerFailure
from listwise.runtime.loops import PerProcess
from listwise.scorers.local.settings import Settings
from listwise.transport.ledger import NO_LIMIT

if TYPE_CHECKING:
    from listwise.scorers.local.engine import Engine

# A download that failed is not tried again by every request.
_RETRY_SECONDS = 30.0
# Reading a large vocabulary holds the interpreter's lock for over a second. A request that waits
# for it must be gone that long before its deadline.
_STALL_SECONDS = 2.0


class EngineLoader:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._engine: PerProcess[Engine] = PerProcess()
        self._background: PerProcess[Future[Exception | None]] = PerProcess()
        self._retry_at = 0.0

    @property
    def engine(self) -> "Engine | None":
        return self._engine.value

    def load(self) -> "Engine":
        from listwise.scorers.local.engine import Engine

        return self._engine.get(lambda: Engine(self.settings))

    async def wait(self, seconds: float = NO_LIMIT) -> None:
        """Load in the background. If time runs out, the work goes on for later requests."""
        if self.engine:
            return
        last = self._background.value
        if last and last.done() and (not last.result() or time.monotonic() > self._retry_at):
            self._background.take()
        loading = self._background.get(self._start)
        if not loading.done():
            await asyncio.wait([asyncio.wrap_future(loading)], timeout=seconds - _STALL_SECONDS)
        need = f"the text is not English, and needs {self.settings.model}"
        if not loading.done():
            detail = f"{need}, which is still loading. Name it as the model to load it at warm-up"
            raise ScorerFailure("model_unavailable", detail)
        if error := loading.result():
            raise ScorerFailure("model_unavailable", f"{need}. {error}".rstrip(".")) from error

    def close(self) -> None:
        """It does not wait for a download, whose model is let go when it arrives."""
        if loading := self._background.take():
            loading.add_done_callback(lambda _: self._release())
        else:
            self._release()

    def _release(self) -> None:
        if engine := self._engine.take():
            engine.close()

    def _start(self) -> Future[Exception | None]:
        ended: Future[Exception | None] = Future()
        ended.set_running_or_notify_cancel()

        def load() -> None:
            try:
                self.load()
            except Exception as error:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
                ended.set_result(error)
            else:
                ended.set_result(None)

        threading.Thread(target=load, name="listwise-loader", daemon=True).start()
        return ended
