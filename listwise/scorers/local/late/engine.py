"""A loaded ColBERT model, with the vectors that it has made."""

import math
import sqlite3
from collections.abc import Sequence

from listwise.errors import UsageError
from listwise.runtime.threads import Stop, in_thread
from listwise.scorers.local.checkpoint import Checkpoint
from listwise.scorers.local.cores import usable_cores
from listwise.scorers.local.engine import (
    CHARS_OF_OVERHEAD,
    CHARS_PER_TOKEN,
    Engine,
    Job,
    chars_of,
    loading,
)
from listwise.scorers.local.late.encoder import CHUNKING, Encoder
from listwise.scorers.local.late.recipe import read_recipe
from listwise.scorers.local.late.store import VectorFile, VectorStore
from listwise.scorers.local.late.vectors import PassageVectors
from listwise.scorers.local.onnx.model import OnnxModel, obstacle_to_onnx
from listwise.scorers.local.onnx.weights import Array
from listwise.scorers.local.settings import LateInteractionSettings
from listwise.transport.admission import Booking
from listwise.types.result import Cut
from listwise.types.verdict import Passage, Verdict

_LOOKUPS_AT_ONCE = 50
# About how many times faster it is to score a passage's vectors than to make them.
_REUSE_GAIN = 1000


class LateEngine(Engine):
    def __init__(self, name: str, settings: LateInteractionSettings) -> None:
        self._store = VectorStore(settings.vectors)
        self._file = VectorFile(settings.vectors) if settings.vectors else None
        with loading(name):
            checkpoint = Checkpoint(name, settings.revision)
            recipe = read_recipe(checkpoint)
            if obstacle := obstacle_to_onnx(checkpoint, per_token=True):
                raise UsageError(f"{name!r} cannot be used for late interaction, as {obstacle}.")
            threads = settings.threads or usable_cores()
            model = OnnxModel(checkpoint, settings.precision, threads, per_token=True)
            super().__init__(
                name, model, settings.precision, settings.max_tokens, recipe.passage_tokens
            )
            self._encoder = Encoder(checkpoint, recipe, model, settings, self.max_tokens)
        chunks = CHUNKING.most if settings.keep == "best_chunk" else 1
        self._most_chars = CHARS_PER_TOKEN * self.max_tokens * chunks
        # One thread reads the query, while the others wait.
        self.query_size = CHARS_PER_TOKEN * recipe.query_tokens * threads

    async def score(
        self, query: str, passages: Sequence[Passage], booking: Booking | None
    ) -> Verdict:
        scores: dict[str, float] = {}
        cuts: dict[str, Cut | None] = {}
        unseen: list[Passage] = []
        asked: list[tuple[Array, bool]] = []

        def read_query(query: str, stop: Stop) -> int:
            asked.append(self._encoder.query(query, stop))
            return self.query_size

        def judge(passage: Passage, vectors: PassageVectors, is_unseen: bool) -> int:
            scores[passage.id], cuts[passage.id] = vectors.score(asked[0][0]), vectors.cut
            return self.size_of(passage, is_unseen)

        def score_stored(batch: Sequence[Passage], stop: Stop) -> int:
            keys = [self._encoder.key(passage) for passage in batch]
            found, size = self._store.read(keys), 0
            for passage, key in zip(batch, keys, strict=True):
                stop.check()
                if key in found:
                    size += judge(passage, found[key], False)
                else:
                    unseen.append(passage)
            return size

        def score_unseen(batch: Sequence[Passage], stop: Stop) -> int:
            # A request beside this one may have made them meanwhile.
            keys = [self._encoder.key(passage) for passage in batch]
            found = self._store.read(keys)
            missing = {k: each for k, each in zip(keys, batch, strict=True) if k not in found}
            if missing:
                found |= (made := self._encode(missing, stop))
                self._store.write(made)
            return sum(
                judge(each, found[k], k in missing) for k, each in zip(keys, batch, strict=True)
            )

        with Job(self, booking) as job:
            await job.run(read_query, [query], alone=True)
            starts = range(0, len(passages), _LOOKUPS_AT_ONCE)
            await job.run(score_stored, [passages[at : at + _LOOKUPS_AT_ONCE] for at in starts])
            await job.run(score_unseen, await self.batches(unseen))
        return Verdict(
            scores={passage.id: scores[passage.id] for passage in passages},
            scale="maxsim",
            cuts={passage.id: cut for passage in passages if (cut := cuts[passage.id])},
            query_truncated=asked[0][1],
        )

    async def index(self, passages: Sequence[Passage]) -> int:
        """Unlike a request, it fails if the vectors cannot be stored. It gives way to requests."""
        file = self._file
        assert file

        def find_new() -> list[Passage]:
            keyed = self._keyed(passages)
            return [keyed[key] for key in keyed.keys() - file.known(list(keyed))]

        def store(batch: Sequence[Passage], stop: Stop) -> None:
            file.write(self._encode(self._keyed(batch), stop))

        try:
            new = await in_thread(find_new)
            await self.workers.run(store, await self.batches(new), priority=math.inf)
        except (sqlite3.Error, OSError) as error:
            raise UsageError(
                f"Cannot write to {file.path} ({error}). The vectors that it has are kept."
            ) from error
        return len(new)

    def unseen(self, passages: Sequence[Passage]) -> list[Passage]:
        keys = [self._encoder.key(passage) for passage in passages]
        known = self._store.known(keys)
        return [passage for passage, key in zip(passages, keys, strict=True) if key not in known]

    def size_of(self, passage: Passage, is_unseen: bool) -> int:
        """Its work, as the characters that the model could read in that time."""
        chars = min(chars_of(passage), self._most_chars) + CHARS_OF_OVERHEAD
        return chars if is_unseen else math.ceil(chars / _REUSE_GAIN)

    def _keyed(self, passages: Sequence[Passage]) -> dict[bytes, Passage]:
        return {self._encoder.key(passage): passage for passage in passages}

    def _encode(self, keyed: dict[bytes, Passage], stop: Stop) -> dict[bytes, PassageVectors]:
        return dict(zip(keyed, self._encoder.passages(list(keyed.values()), stop), strict=True))
