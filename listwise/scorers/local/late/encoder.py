"""Turns queries and passages into vectors, one for each token."""

import hashlib
import json
from collections.abc import Sequence
from itertools import islice

import numpy as np

from listwise.runtime.threads import Stop
from listwise.scorers.local.checkpoint import Checkpoint
from listwise.scorers.local.late.recipe import Recipe
from listwise.scorers.local.late.vectors import PassageVectors, unit
from listwise.scorers.local.onnx.model import OnnxModel
from listwise.scorers.local.onnx.weights import Array
from listwise.scorers.local.pairs import ModelInput, PairTokenizer
from listwise.scorers.local.reading import Chunking, Reader
from listwise.scorers.local.settings import LateInteractionSettings
from listwise.types.verdict import Passage

CHUNKING = Chunking(most=64, overlap=0.0)
# Raise it with any change to the code that gives a passage other vectors.
_METHOD = 1


class Encoder:
    def __init__(
        self,
        checkpoint: Checkpoint,
        recipe: Recipe,
        model: OnnxModel,
        settings: LateInteractionSettings,
        max_tokens: int,
    ) -> None:
        self._model, self._recipe = model, recipe
        tokenizer = model.tokenizer
        markers = [recipe.query_marker, recipe.passage_marker]
        self._of_queries, of_passages = (
            PairTokenizer.of_one_text(tokenizer, marker, reserved=markers) for marker in markers
        )
        # With no query, what it keeps of a passage serves every query.
        self._reader = Reader(
            of_passages, "", max_tokens, settings.keep, recipe.passage_prompt, CHUNKING
        )
        known = map(tokenizer.token_to_id, recipe.skipped)
        self._skipped = sorted(token for token in known if token is not None)
        self._mask = tokenizer.token_to_id(checkpoint.mask_token()) if recipe.fills_query else 0
        if self._mask is None:
            raise LookupError("its tokenizer has no mask token")
        shaping = [
            [_METHOD, CHUNKING, model.weights_digest, checkpoint.config, tokenizer.to_str()],
            [module.config for module in checkpoint.modules],
            [markers, recipe.passage_prompt, self._skipped],
            [settings.precision, settings.keep, max_tokens],
        ]
        self._fingerprint = hashlib.sha256(json.dumps(shaping, sort_keys=True).encode()).digest()

    def key(self, passage: Passage) -> bytes:
        """A digest of all that the passage's vectors depend on."""
        fields = json.dumps(list(passage.fields.items())).encode()
        return hashlib.sha256(self._fingerprint + fields).digest()

    def query(self, query: str, stop: Stop) -> tuple[Array, bool]:
        """Its unit vectors, and whether it was cut."""
        recipe = self._recipe
        length = min(recipe.query_tokens, self._model.max_tokens)
        reading = Reader(self._of_queries, query.strip(), length, "head", recipe.query_prompt).read(
            {}
        )
        ids = reading.pairs[0].ids
        masks = length - len(ids) if recipe.fills_query else 0
        ids = [*ids, *[self._mask or 0] * masks]
        filled = ModelInput(ids, [0] * len(ids), unattended=0 if recipe.attends_to_masks else masks)
        return unit(self._model.outputs([filled], stop)[0]), reading.query_truncated

    def passages(self, passages: Sequence[Passage], stop: Stop) -> list[PassageVectors]:
        readings = [
            self._reader.read({name: text.strip() for name, text in passage.fields.items()})
            for passage in passages
        ]
        chunks = [chunk for reading in readings for chunk in reading.pairs]
        kept = (
            vectors[~np.isin(chunk.ids, self._skipped)]
            for chunk, vectors in zip(chunks, self._model.outputs(chunks, stop), strict=True)
        )
        return [PassageVectors.of([*islice(kept, len(each.pairs))], each.cut) for each in readings]
