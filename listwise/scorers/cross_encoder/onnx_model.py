"""Runs BERT, RoBERTa and XLM-R classifiers on onnxruntime, straight from their safetensors."""

import os
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from listwise.scorers.cross_encoder.checkpoint import Checkpoint, digest_files
from listwise.scorers.cross_encoder.graph import Graph
from listwise.scorers.cross_encoder.pairs import Pair
from listwise.scorers.cross_encoder.settings import Precision
from listwise.scorers.cross_encoder.weights import read_weights
from listwise.scorers.cross_encoder.workers import Stop

_WEIGHTS = "model.safetensors"
_TOKENIZER = "tokenizer.json"
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_FATAL_ONLY = 4

_import_lock = threading.Lock()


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

    batch_size = 1

    def __init__(self, checkpoint: Checkpoint, precision: Precision, threads: int) -> None:
        self._runtime = _import_onnxruntime()
        weights = read_weights(checkpoint, checkpoint.folder / _WEIGHTS)
        self.threads = threads
        self.tokenizer = Tokenizer.from_file(str(checkpoint.folder / _TOKENIZER))
        self.weights_digest = digest_files([checkpoint.folder / _WEIGHTS])
        self.max_tokens = checkpoint.token_limit(len(weights.positions))
        self._words = weights.words
        self._positions = weights.positions
        self._token_types = weights.token_types
        self._session = self._open_session(Graph(weights, precision))

    def logits(self, pairs: Sequence[Pair], stop: Stop) -> list[list[float]]:
        options = self._runtime.RunOptions()
        options.log_severity_level = _FATAL_ONLY  # a terminated run is no error

        def interrupt() -> None:
            options.terminate = True

        stop.interrupts.add(interrupt)
        try:
            stop.check()
            return [self._run(pair, options) for pair in pairs]
        finally:
            stop.interrupts.discard(interrupt)

    def _run(self, pair: Pair, options: Any) -> list[float]:
        embeddings = self._words.take(pair.ids, axis=0)
        embeddings += self._token_types.take(pair.type_ids, axis=0, mode="clip")
        embeddings += self._positions[: len(pair.ids)]
        (logits,) = self._session.run(None, {"embeddings": embeddings[np.newaxis]}, options)
        return list(logits.ravel().tolist())

    def _open_session(self, graph: Graph) -> Any:
        options = self._runtime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _FATAL_ONLY
        options.enable_mem_pattern = False
        values = [self._runtime.OrtValue.ortvalue_from_numpy(t) for t in graph.tensors.values()]
        options.add_external_initializers(list(graph.tensors), values)
        return self._runtime.InferenceSession(
            graph.serialized(), options, providers=["CPUExecutionProvider"]
        )


def _import_onnxruntime() -> Any:
    """Its official builds report to Microsoft, unless this variable is set as they start."""
    with _import_lock:
        is_users_choice = _NO_TELEMETRY in os.environ
        os.environ.setdefault(_NO_TELEMETRY, "1")
        try:
            import onnxruntime
        finally:
            if not is_users_choice:
                del os.environ[_NO_TELEMETRY]
    return onnxruntime
