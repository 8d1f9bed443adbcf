"""What turns a trunk's states into scores, or into a vector for each token."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from listwise.scorers.local.checkpoint import Checkpoint, Module
from listwise.scorers.local.onnx.graph import Graph
from listwise.scorers.local.onnx.products import Fp32Rows
from listwise.scorers.local.onnx.weights import WEIGHTS, Affine, Tensors

Pooling = Literal["cls", "mean"]

_ACTIVATIONS = ("Identity", "Tanh", "GELU")
_TORCH_EPSILON = 1e-5
_OLDER_POOLINGS = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}


@dataclass(frozen=True)
class Dense:
    linear: Affine
    activation: str = "Identity"
    has_residual: bool = False
    residual_projection: Affine | None = None

    def write(self, graph: Graph, states: str) -> str:
        rows = Fp32Rows(graph, states)
        output = rows.times(self.linear.weight, self.linear.bias)
        if self.activation != "Identity":
            output = graph.gelu(output) if self.activation == "GELU" else graph.op("Tanh", output)
        if self.residual_projection:
            states = rows.times(self.residual_projection.weight)
        return graph.op("Add", output, states) if self.has_residual else output


@dataclass(frozen=True)
class Norm:
    norm: Affine
    epsilon: float

    def write(self, graph: Graph, states: str) -> str:
        return graph.norm(states, self.norm, self.epsilon)


@dataclass(frozen=True)
class Head:
    """Without pooling, its steps apply to every token."""

    pooling: Pooling | None
    steps: Sequence[Dense | Norm]

    def write(self, graph: Graph, states: str) -> str:
        if self.pooling == "mean":  # for "cls", the trunk has kept only the first tokens
            states = graph.means(states)
        for step in self.steps:
            states = step.write(graph, states)
        return states


def read_head(checkpoint: Checkpoint, tensors: Tensors, per_token: bool) -> Head:
    if modules := checkpoint.modules:
        pooling = None if per_token else _pooling(modules[0])
        return Head(pooling, [_step(checkpoint, each) for each in modules[not per_token :]])
    return (
        Head(None, [Dense(tensors.affine("linear"))])
        if per_token
        else _classifier(checkpoint, tensors)
    )


def obstacle_in_modules(checkpoint: Checkpoint, per_token: bool) -> str | None:
    modules = checkpoint.modules
    if modules and not per_token and not _pooling(modules[0]):
        return "it pools neither by the first token nor by the mean of all"
    for module in modules[not per_token :]:
        if module.kind not in ("Dense", "LayerNorm"):
            return f"it has a {module.kind} module"
        if module.kind == "Dense" and _activation(module) not in _ACTIVATIONS:
            return f"it has a {_activation(module)} activation"
        if not checkpoint.find(f"{module.path}/{WEIGHTS}"):
            return f"it has no {module.path}/{WEIGHTS}"
    return None


def _classifier(checkpoint: Checkpoint, tensors: Tensors) -> Head:
    config, family = checkpoint.config, checkpoint.config["model_type"]
    last = "classifier.out_proj" if "roberta" in family else "classifier"
    if f"{last}.weight" not in tensors:
        raise checkpoint.no_head()
    classifier = Dense(tensors.affine(last))
    if family == "modernbert":
        dense = Dense(tensors.affine("head.dense"), "GELU")
        norm = Norm(tensors.affine("head.norm"), float(config.get("norm_eps", _TORCH_EPSILON)))
        return Head(config.get("classifier_pooling", "cls"), [dense, norm, classifier])
    pooler = tensors.affine("bert.pooler.dense" if family == "bert" else "classifier.dense")
    return Head("cls", [Dense(pooler, "Tanh"), classifier])


def _pooling(module: Module) -> Pooling | None:
    config = module.config
    modes = config.get("pooling_mode") or [
        _OLDER_POOLINGS.get(key)
        for key in config
        if key.startswith("pooling_mode_") and config[key]
    ]
    if module.kind != "Pooling" or not config.get("include_prompt", True):
        return None
    return "cls" if modes in ("cls", ["cls"]) else "mean" if modes in ("mean", ["mean"]) else None


def _activation(module: Module) -> str:
    return str(module.config.get("activation_function", "Tanh")).rpartition(".")[2]


def _step(checkpoint: Checkpoint, module: Module) -> Dense | Norm:
    tensors = Tensors((checkpoint.folder / module.path / WEIGHTS).read_bytes())
    if module.kind == "LayerNorm":
        return Norm(tensors.affine("norm"), _TORCH_EPSILON)
    projection = tensors.affine("residual") if "residual.weight" in tensors else None
    has_residual = bool(module.config.get("use_residual"))
    return Dense(tensors.affine("linear"), _activation(module), has_residual, projection)
