"""A loaded cross-encoder: its model, its tokenizer and the threads that run them."""

import functools
import time
from collections.abc import Sequence
from itertools import islice

from listwise.errors import UsageError
from listwise.runtime.threads import Stop, in_thread
from listwise.scorers.local.checkpoint import Checkpoint, needs_template, saved_prompt
from listwise.scorers.local.cores import usable_cores
from listwise.scorers.local.onnx_model import OnnxModel, obstacle_to_onnx
from listwise.scorers.local.pairs import PairTokenizer
from listwise.scorers.local.reading import Reader
from listwise.scorers.local.settings import CrossEncoderSettings, KeepPart
from listwise.scorers.local.torch_model import TorchModel
from listwise.scorers.local.workers import Workers
from listwise.transport.admission import Admission, Booking
from listwise.transport.pace import Pace
from listwise.types.result import Cut, Revisions
from listwise.types.verdict import Passage, Verdict

_CHARS_OF_OVERHEAD = 20


class Engine:
    def __init__(self, name: str, settings: CrossEncoderSettings) -> None:
        try:
            checkpoint = Checkpoint(name, settings.revision)
            checkpoint.check_is_cross_encoder()
            self._prompt = saved_prompt(checkpoint)
            self._model = _open_model(checkpoint, settings)
            self._tokenizer = PairTokenizer(self._model.tokenizer)
        except UsageError:
            raise
        except Exception as error:  # tokenizers and onnxruntime raise no narrower type
            raise UsageError(
                f"Cannot load {name!r} ({type(error).__name__}: {error}). "
                "Check that its files are whole and belong together, or download them again."
            ) from error
        if not self._tokenizer.separates_texts:
            raise needs_template(checkpoint)
        self._max_tokens = settings.max_tokens or self._model.max_tokens
        if self._max_tokens > self._model.max_tokens:
            raise UsageError(
                f"{name!r} reads at most {self._model.max_tokens} tokens; "
                "lower max_tokens or leave it out."
            )
        self._workers = Workers(self._model.threads)
        self.queue = Admission(Pace(proportional=True))
        self.revisions = Revisions(
            model=name,
            weights_digest=self._model.weights_digest[:32],
            precision=settings.precision,
            tokenizer=name,
            context_tokens=self._max_tokens,
            context_source="user" if settings.max_tokens else "model",
            settings={"max_tokens": self._max_tokens}
            | ({"saved_prompt": self._prompt} if self._prompt else {}),
        )

    async def score(
        self, query: str, passages: Sequence[Passage], keep: KeepPart, booking: Booking | None
    ) -> Verdict:
        scores: dict[str, float] = {}
        cuts: dict[str, Cut] = {}
        query_truncated = False
        timings: list[tuple[int, float]] = []

        @functools.cache
        def reader() -> Reader:
            # Built by a worker, because it tokenises the query.
            return Reader(self._tokenizer, query, self._max_tokens, keep, self._prompt)

        def score_batch(batch: Sequence[Passage], stop: Stop) -> None:
            nonlocal query_truncated
            started = time.monotonic()
            readings = [reader().read(passage.fields) for passage in batch]
            pairs = [pair for reading in readings for pair in reading.pairs]
            relevances = map(_relevance, self._model.logits(pairs, stop))
            for passage, reading in zip(batch, readings, strict=True):
                scores[passage.id] = max(islice(relevances, len(reading.pairs)))
                if reading.cut:
                    cuts[passage.id] = reading.cut
                if reading.query_truncated:
                    query_truncated = True
            size = sum(self.size_of(query, passage) for passage in batch)
            timings.append((size, (time.monotonic() - started) / self._model.threads))
            if booking:
                booking.share_done += size / booking.size
            if not self.queue.pace.expect(size):  # others are waiting to learn it
                self.queue.pace.note(*timings[-1])

        batches = (
            await in_thread(self._batches, passages)
            if len(passages) > 1000
            else self._batches(passages)
        )
        try:
            await self._workers.run(score_batch, batches, booking.priority if booking else 0.0)
        finally:
            if timings:
                sizes, seconds = zip(*timings, strict=True)
                self.queue.pace.note(sum(sizes), sum(seconds))
        return Verdict(
            scores={passage.id: scores[passage.id] for passage in passages},
            scale="logit",
            cuts={passage.id: cuts[passage.id] for passage in passages if passage.id in cuts},
            query_truncated=query_truncated,
        )

    def size_of(self, query: str, passage: Passage) -> int:
        """Characters that the model reads, roughly. Its time grows with them."""
        return min(len(query) + _chars(passage), 4 * self._max_tokens) + _CHARS_OF_OVERHEAD

    def close(self) -> None:
        self._workers.close()

    def _batches(self, passages: Sequence[Passage]) -> list[list[Passage]]:
        """Longest first and smaller towards the end, so that the threads finish together."""
        model = self._model
        waiting = sorted(passages, key=_chars)
        batches = []
        while waiting:
            size = min(
                model.batch_size,
                model.batch_chars // max(_chars(waiting[-1]), 1),
                len(waiting) // model.threads,
            )
            batches.append([waiting.pop() for _ in range(max(size, 1))])
        return batches


def _open_model(checkpoint: Checkpoint, settings: CrossEncoderSettings) -> OnnxModel | TorchModel:
    if settings.on_cpu:
        obstacle = obstacle_to_onnx(checkpoint)
        if obstacle is None:
            return OnnxModel(checkpoint, settings.precision, settings.threads or usable_cores())
        if settings.precision == "int8":
            raise UsageError(f"{checkpoint.name!r} cannot run in int8, as {obstacle}; use fp32.")
    return TorchModel(checkpoint, settings.device or "cpu")


def _chars(passage: Passage) -> int:
    return sum(map(len, passage.fields.values()))


def _relevance(logits: Sequence[float]) -> float:
    """The one logit, or the log-odds of the second label of two."""
    return logits[0] if len(logits) == 1 else logits[1] - logits[0]
