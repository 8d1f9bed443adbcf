"""What every loaded model has: threads that requests share, a queue for them, and its pace."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol, TypeVar

from listwise.errors import UsageError
from listwise.runtime.threads import Stop, in_thread
from listwise.scorers.local.workers import Workers
from listwise.transport.admission import Admission, Booking
from listwise.transport.pace import Pace
from listwise.types.result import Revisions
from listwise.types.verdict import Passage

T = TypeVar("T")

CHARS_PER_TOKEN = 4
CHARS_OF_OVERHEAD = 20


class Model(Protocol):
    weights_digest: str
    max_tokens: int
    threads: int
    batch_size: int
    """The most passages, and below about the most text, worth giving it at once."""
    batch_chars: int


class Engine:
    def __init__(self, name: str, model: Model, precision: str, max_tokens: int | None, usual: int):
        self.max_tokens = max_tokens or min(usual, model.max_tokens)
        if self.max_tokens > model.max_tokens:
            raise UsageError(
                f"{name!r} reads at most {model.max_tokens} tokens; "
                "lower max_tokens or leave it out."
            )
        self.threads = model.threads
        self._batch_size, self._batch_chars = model.batch_size, model.batch_chars
        self.workers = Workers(model.threads)
        self.queue = Admission(Pace(proportional=True))
        self.revisions = Revisions(
            model=name,
            weights_digest=model.weights_digest[:32],
            precision=precision,
            tokenizer=name,
            context_tokens=self.max_tokens,
            context_source="user" if max_tokens else "model",
            settings={"max_tokens": self.max_tokens},
        )

    def close(self) -> None:
        self.workers.close()

    async def batches(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        """Longest first and smaller towards the end, so that the threads finish together."""
        if len(passages) > 1000:
            return await in_thread(self._batches, passages)
        return self._batches(passages)

    def _batches(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        waiting = sorted(passages, key=chars_of)
        batches = []
        while waiting:
            size = min(
                self._batch_size,
                self._batch_chars // max(chars_of(waiting[-1]), 1),
                len(waiting) // self.threads,
            )
            batches.append([waiting.pop() for _ in range(max(size, 1))])
        return batches


class Job:
    """One request's work on an engine. It keeps the booking and the engine's pace up to date."""

    def __init__(self, engine: Engine, booking: Booking | None) -> None:
        self._engine, self._booking = engine, booking
        self._timings: list[tuple[int, float]] = []

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        if self._timings:
            sizes, seconds = zip(*self._timings, strict=True)
            self._engine.queue.pace.note(sum(sizes), sum(seconds))

    async def run(
        self, step: Callable[[T, Stop], int], items: Sequence[T], alone: bool = False
    ) -> None:
        """A step returns the size of what it did. One that runs `alone` leaves threads idle."""
        booking, pace = self._booking, self._engine.queue.pace
        threads = 1 if alone else self._engine.threads

        def timed(item: T, stop: Stop) -> None:
            started = time.monotonic()
            if not (size := step(item, stop)):
                return
            self._timings.append(timing := (size, (time.monotonic() - started) / threads))
            if booking:
                booking.share_done = min(1.0, booking.share_done + size / booking.size)
            if not pace.expect(size):  # others are waiting to learn it
                pace.note(*timing)

        await self._engine.workers.run(timed, items, booking.priority if booking else 0.0)


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except Exception as error:  # tokenizers and onnxruntime raise no narrower type
        raise UsageError(
            f"Cannot load {name!r} ({type(error).__name__}: {error}). "
            "Check that its files are whole and belong together, or download them again."
        ) from error


def chars_of(passage: Passage) -> int:
    return sum(map(len, passage.fields.values()))
