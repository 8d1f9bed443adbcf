"""Runs BERT, RoBERTa and XLM-R classifiers on onnxruntime, straight from their safetensors."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer

from listwise.runtime.threads import Stop, environment_with, in_background, result_of
from listwise.scorers.local.checkpoint import Checkpoint
from listwise.scorers.local.graph import SLOTS, Graph
from listwise.scorers.local.pairs import Pair
from listwise.scorers.local.settings import Precision
from listwise.scorers.local.weights import Array, read_weights

_WEIGHTS = "model.safetensors"
_TOKENIZER = "tokenizer.json"
_FATAL_ONLY = 4
# Beyond this, sharing a run saves nothing, and keeps other requests waiting.
_RUN_TOKENS = 512
_FILLER = Pair(ids=[0], type_ids=[0])


def obstacle_to_onnx(checkpoint: Checkpoint) -> str | None:
    """Why a model must go through sentence-transformers instead, if it must."""
    config = checkpoint.config
    if config.get("model_type") not in ("bert", "roberta", "xlm-roberta"):
        return "it is not a BERT, RoBERTa or XLM-R model"
    usual = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
    for setting, value in usual.items():
        if config.get(setting, value) != value:
            return f"its {setting} is {config[setting]!r}"
    for filename in (_TOKENIZER, _WEIGHTS):
        if checkpoint.find(filename) is None:
            return f"it has no {filename}"
    return None


class OnnxModel:
    """One single-threaded session, shared by a thread for each core."""

    # The most passages, and about the most text, worth giving to `logits` at once.
    batch_size = SLOTS
    batch_chars = 4 * _RUN_TOKENS

    def __init__(self, checkpoint: Checkpoint, precision: Precision, threads: int) -> None:
        content = (checkpoint.folder / _WEIGHTS).read_bytes()
        hashing = in_background(hashlib.sha256, content)
        self._runtime = _import_onnxruntime()
        self.tokenizer = _read_tokenizer(checkpoint)
        weights = read_weights(checkpoint, content)
        self.weights_digest = result_of(hashing).hexdigest()
        del content  # before the session takes a copy of its own
        self._session = self._open_session(Graph(weights, precision))
        self.threads = threads
        self.max_tokens = checkpoint.token_limit(len(weights.positions))
        self._words = weights.words
        self._positions = weights.positions
        self._token_types = weights.token_types

    def logits(self, pairs: Sequence[Pair], stop: Stop) -> list[list[float]]:
        options = self._runtime.RunOptions()
        options.log_severity_level = _FATAL_ONLY  # a terminated run is no error

        def interrupt() -> None:
            options.terminate = True

        stop.interrupts.add(interrupt)
        try:
            stop.check()
            return [logits for pack in _packs(pairs) for logits in self._run(pack, options)]
        finally:
            stop.interrupts.discard(interrupt)

    def _run(self, pairs: Sequence[Pair], options: Any) -> list[list[float]]:
        slots = [*pairs, *[_FILLER] * (SLOTS - len(pairs))]
        inputs = {
            "embeddings": np.concatenate([self._embed(pair) for pair in slots]),
            "lengths": np.array([len(pair.ids) for pair in slots], dtype=np.int64),
        }
        (logits,) = self._session.run(None, inputs, options)
        return list(logits[: len(pairs)].tolist())

    def _embed(self, pair: Pair) -> Array:
        """Done here, so that the session needs no copy of the largest table."""
        embeddings = self._words.take(pair.ids, axis=0)
        embeddings += self._token_types.take(pair.type_ids, axis=0, mode="clip")
        embeddings += self._positions[: len(pair.ids)]
        return embeddings

    def _open_session(self, graph: Graph) -> Any:
        runtime = self._runtime
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        # It would keep a memory plan for every length of input.
        options.enable_mem_pattern = False
        # The graph is already in its final form, and the fused residual and norm is slower.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        values = [runtime.OrtValue.ortvalue_from_numpy(each) for each in graph.matrices.values()]
        options.add_external_initializers(list(graph.matrices), values)
        return runtime.InferenceSession(
            graph.serialized, options, providers=["CPUExecutionProvider"], enable_fallback=False
        )


def _read_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(checkpoint.folder / _TOKENIZER))
    lowercase = checkpoint.read_json("tokenizer_config.json").get("do_lower_case")
    if isinstance(tokenizer.normalizer, BertNormalizer) and lowercase is not None:
        # Where the two files disagree, transformers follows this one.
        tokenizer.normalizer.lowercase = lowercase
    return tokenizer


def _packs(pairs: Sequence[Pair]) -> Iterator[list[Pair]]:
    pack: list[Pair] = []
    for pair in pairs:
        tokens = sum(len(each.ids) for each in (*pack, pair))
        if pack and (len(pack) == SLOTS or tokens > _RUN_TOKENS):
            yield pack
            pack = []
        pack.append(pair)
    yield pack


def _import_onnxruntime() -> Any:
    """Its official builds report to Microsoft, unless this variable is set as they start."""
    with environment_with({"ORT_DISABLE_TELEMETRY": "1"}):
        import onnxruntime
    return onnxruntime
