"""A loaded cross-encoder, which reads the query and a passage together."""

import functools
import hashlib
from collections.abc import Sequence
from itertools import islice

from listwise.errors import UsageError
from listwise.runtime.threads import Stop
from listwise.scorers.local.checkpoint import Checkpoint, needs_template
from listwise.scorers.local.cores import usable_cores
from listwise.scorers.local.engine import (
    CHARS_OF_OVERHEAD,
    CHARS_PER_TOKEN,
    Engine,
    Job,
    chars_of,
    loading,
)
from listwise.scorers.local.onnx.model import OnnxModel, obstacle_to_onnx
from listwise.scorers.local.onnx.weights import Array
from listwise.scorers.local.pairs import PairTokenizer
from listwise.scorers.local.reading import Reader
from listwise.scorers.local.settings import CrossEncoderSettings, KeepPart
from listwise.scorers.local.torch_model import TorchModel
from listwise.transport.admission import Booking
from listwise.types.result import Cut
from listwise.types.verdict import Passage, Verdict


class PairEngine(Engine):
    def __init__(self, name: str, settings: CrossEncoderSettings) -> None:
        with loading(name):
            checkpoint = Checkpoint(name, settings.revision)
            checkpoint.check_is_cross_encoder()
            self._prompt = checkpoint.saved_prompt()
            self._model = model = _open_model(checkpoint, settings)
            self._tokenizer = PairTokenizer(model.tokenizer)
        self._chat = model.chat if isinstance(model, TorchModel) else None
        if not (self._chat or self._tokenizer.separates_texts):
            raise needs_template(checkpoint)
        super().__init__(name, model, settings.precision, settings.max_tokens, model.max_tokens)
        self.reads_instruction = bool(self._chat and self._chat.takes_instruction)
        if self._prompt:
            self.revisions.settings["saved_prompt"] = self._prompt
        if self._chat:
            self._chat.check_fits(self.max_tokens)
            digest = hashlib.sha256(repr(self._chat.parts(self._prompt)).encode()).hexdigest()
            self.revisions = self.revisions.model_copy(update={"prompt_digest": digest[:32]})

    async def score(
        self,
        query: str,
        passages: Sequence[Passage],
        keep: KeepPart,
        instruction: str | None,
        booking: Booking | None,
    ) -> Verdict:
        scores: dict[str, float] = {}
        cuts: dict[str, Cut] = {}
        query_truncated = False

        @functools.cache
        def reader() -> Reader:
            # Built by a worker, because it tokenises the query.
            nonlocal query_truncated
            if not self._chat:
                return Reader(self._tokenizer, query, self.max_tokens, keep, self._prompt)
            wanted = (self.reads_instruction and instruction) or self._prompt
            tokenizer = self._chat.tokenizer(wanted, self.max_tokens)
            query_truncated |= tokenizer.instruction_truncated
            return Reader(tokenizer, query, self.max_tokens, keep)

        def score_batch(batch: Sequence[Passage], stop: Stop) -> int:
            nonlocal query_truncated
            readings = [reader().read(passage.fields) for passage in batch]
            pairs = [pair for reading in readings for pair in reading.pairs]
            relevances = map(_relevance, self._model.outputs(pairs, stop))
            for passage, reading in zip(batch, readings, strict=True):
                scores[passage.id] = max(islice(relevances, len(reading.pairs)))
                if reading.cut:
                    cuts[passage.id] = reading.cut
                if reading.query_truncated:
                    query_truncated = True
            return sum(self.size_of(query, passage) for passage in batch)

        with Job(self, booking) as job:
            await job.run(score_batch, await self.batches(passages))
        return Verdict(
            scores={passage.id: scores[passage.id] for passage in passages},
            scale="logit",
            cuts={passage.id: cuts[passage.id] for passage in passages if passage.id in cuts},
            query_truncated=query_truncated,
        )

    def size_of(self, query: str, passage: Passage) -> int:
        """Characters that the model reads, roughly. Its time grows with them."""
        most = CHARS_PER_TOKEN * self.max_tokens
        return min(len(query) + chars_of(passage), most) + CHARS_OF_OVERHEAD


def _open_model(checkpoint: Checkpoint, settings: CrossEncoderSettings) -> OnnxModel | TorchModel:
    has_template = bool(checkpoint.chat_template())
    if settings.on_cpu:
        obstacle = "it has a chat template" if has_template else obstacle_to_onnx(checkpoint)
        if obstacle is None:
            return OnnxModel(checkpoint, settings.precision, settings.threads or usable_cores())
        if settings.precision == "int8":
            raise UsageError(f"{checkpoint.name!r} cannot run in int8, as {obstacle}; use fp32.")
    return TorchModel(checkpoint, settings.device or "cpu")


def _relevance(logits: Array) -> float:
    """The one logit, or the log-odds of the second label of two."""
    return float(logits[0]) if len(logits) == 1 else float(logits[1]) - float(logits[0])
