"""Runs a model on onnxruntime, straight from its safetensors."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer, Lowercase
from tokenizers.normalizers import Sequence as Normalizers

from listwise.runtime.threads import Stop, environment_with, in_background, result_of
from listwise.scorers.local.checkpoint import TRUNK_SETTINGS, Checkpoint
from listwise.scorers.local.onnx.bert import Bert
from listwise.scorers.local.onnx.graph import SLOTS, Graph, Trunk, layout_of
from listwise.scorers.local.onnx.heads import obstacle_in_modules, read_head
from listwise.scorers.local.onnx.modernbert import ModernBert
from listwise.scorers.local.onnx.weights import WEIGHTS, Array, Tensors
from listwise.scorers.local.pairs import ModelInput
from listwise.scorers.local.settings import Precision

_TRUNKS: dict[str, type[Bert | ModernBert]] = {
    "bert": Bert,
    "roberta": Bert,
    "xlm-roberta": Bert,
    "modernbert": ModernBert,
}
_TOKENIZER = "tokenizer.json"
_FATAL_ONLY = 4
# Beyond this, sharing a run saves nothing, and keeps other requests waiting.
_RUN_TOKENS = 512
_FILLER = ModelInput(ids=[0], type_ids=[0])


def obstacle_to_onnx(checkpoint: Checkpoint, per_token: bool = False) -> str | None:
    """Why a model cannot run here, if it cannot."""
    config = checkpoint.config
    if not (trunk := _TRUNKS.get(config.get("model_type"))):
        return "it is not a BERT, RoBERTa, XLM-R or ModernBERT model"
    for setting, value in trunk.usual.items():
        if config.get(setting, value) != value:
            return f"its {setting} is {config[setting]!r}"
    for rotation in (config.get("rope_parameters") or {}).values():
        if isinstance(rotation, dict) and rotation.get("rope_type", "default") != "default":
            return f"its rope_type is {rotation['rope_type']!r}"
    if obstacle := obstacle_in_modules(checkpoint, per_token):
        return obstacle
    for filename in (_TOKENIZER, WEIGHTS):
        if checkpoint.find(filename) is None:
            return f"it has no {filename}"
    return None


class OnnxModel:
    """One single-threaded session, shared by a thread for each core."""

    batch_size = SLOTS
    batch_chars = 4 * _RUN_TOKENS

    def __init__(
        self, checkpoint: Checkpoint, precision: Precision, threads: int, per_token: bool = False
    ) -> None:
        config, content = checkpoint.config, (checkpoint.folder / WEIGHTS).read_bytes()
        hashing = in_background(hashlib.sha256, content)
        self._runtime = _import_onnxruntime()
        self.tokenizer = _read_tokenizer(checkpoint)
        tensors = Tensors(content)
        digest = result_of(hashing)
        del content  # before the session takes a copy of its own
        for path in checkpoint.module_weights():
            digest.update(path.read_bytes())
        self.weights_digest = digest.hexdigest()

        head = read_head(checkpoint, tensors, per_token)
        self._trunk: Trunk = _TRUNKS[config["model_type"]](config, tensors)
        graph = Graph(config["hidden_size"], config["num_attention_heads"], precision, per_token)
        output = head.write(graph, self._trunk.write(graph, firsts_only=head.pooling == "cls"))
        self._session = self._open_session(graph, output)
        self._input_names = [each.name for each in self._session.get_inputs()]
        self._per_token = per_token
        self.threads = threads
        # PyLate saves the length that it last used as the tokenizer's limit.
        positions = self._trunk.positions
        self.max_tokens = positions if per_token else checkpoint.token_limit(positions)

    def outputs(self, pairs: Sequence[ModelInput], stop: Stop) -> list[Array]:
        """For each input, its logits, or a vector for each of its tokens."""
        options = self._runtime.RunOptions()
        options.log_severity_level = _FATAL_ONLY  # a terminated run is no error

        def interrupt() -> None:
            options.terminate = True

        stop.interrupts.add(interrupt)
        try:
            stop.check()
            return [each for pack in _packs(pairs) for each in self._run(pack, options)]
        finally:
            stop.interrupts.discard(interrupt)

    def _run(self, pairs: Sequence[ModelInput], options: Any) -> list[Array]:
        slots = [*pairs, *[_FILLER] * (SLOTS - len(pairs))]
        inputs = layout_of(slots) | self._trunk.inputs(slots)
        (rows,) = self._session.run(
            None, {name: inputs[name] for name in self._input_names}, options
        )
        by_slot = np.split(rows, inputs["lengths"].cumsum()) if self._per_token else list(rows)
        return by_slot[: len(pairs)]

    def _open_session(self, graph: Graph, output: str) -> Any:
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
            graph.serialized(output, "rows", "columns"),
            options,
            providers=["CPUExecutionProvider"],
            enable_fallback=False,
        )


def _read_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(checkpoint.folder / _TOKENIZER))
    lowercase = checkpoint.read_json("tokenizer_config.json").get("do_lower_case")
    if isinstance(tokenizer.normalizer, BertNormalizer) and lowercase is not None:
        # Where the two files disagree, transformers follows this one.
        tokenizer.normalizer.lowercase = lowercase
    if checkpoint.saved(TRUNK_SETTINGS).get("do_lower_case"):
        tokenizer.normalizer = Normalizers([Lowercase(), *filter(None, [tokenizer.normalizer])])
    return tokenizer


def _packs(pairs: Sequence[ModelInput]) -> Iterator[list[ModelInput]]:
    pack: list[ModelInput] = []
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
