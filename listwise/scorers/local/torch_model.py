"""Runs other architectures, and any model on a GPU, through sentence-transformers."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open
from tokenizers import Tokenizer

from listwise.errors import UsageError, needs_extra
from listwise.runtime.threads import Stop
from listwise.scorers.local.chat import PASSAGE, QUERY, ChatTemplate
from listwise.scorers.local.checkpoint import TRUNK_SETTINGS, Checkpoint, needs_template
from listwise.scorers.local.onnx.weights import Array
from listwise.scorers.local.pairs import ModelInput

_GPU_BATCH_SIZE = 32
_OLDER_TOKENIZER_FILES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "spm.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "special_tokens_map.json",
    "added_tokens.json",
)


class TorchModel:
    """It is fed tokens, not text, so that passages are cut and reported as for any other model."""

    threads = 1  # torch spreads one run over the cores by itself
    batch_chars = 100_000

    def __init__(self, checkpoint: Checkpoint, device: str) -> None:
        _fetch_tokenizer(checkpoint)
        checkpoint.saved(TRUNK_SETTINGS)  # fetched for sentence-transformers to read
        with needs_extra("sentence-transformers"):
            import torch
            from sentence_transformers import CrossEncoder

        try:
            torch.empty(1, device=device)
        except Exception as error:  # the type depends on the device
            raise UsageError(
                f"torch cannot use device={device!r} here ({type(error).__name__}). "
                "Install a build of torch for that device, or leave device out."
            ) from error
        weights = _fetch_weights(checkpoint)
        self.weights_digest = _digest([*weights, *checkpoint.module_weights()])
        self._loaded = loaded = CrossEncoder(
            str(checkpoint.folder),
            device=device,
            local_files_only=True,
            trust_remote_code=False,
            model_kwargs={"dtype": torch.float32},
        ).eval()
        self._network = loaded.model
        if len(loaded) == 1 and not _has_stored_head(self._network, weights):
            raise checkpoint.no_head()
        self._padding_id = loaded.tokenizer.pad_token_id
        self._pads_left = loaded.tokenizer.padding_side == "left"
        self._takes_types = "token_type_ids" in loaded.tokenizer.model_input_names
        self.tokenizer = Tokenizer.from_str(loaded.tokenizer.backend_tokenizer.to_str())
        self.max_tokens = checkpoint.token_limit(_positions(self._network))
        self.chat = _chat_template(checkpoint, loaded, self.tokenizer)
        # A decoder's classifier finds a text's last token by the padding ID in its config.
        can_pad = self._padding_id is not None and (
            len(loaded) > 1 or self._network.config.pad_token_id == self._padding_id
        )
        can_batch = device != "cpu" and can_pad
        self.batch_size = _GPU_BATCH_SIZE if can_batch else 1

    def outputs(self, pairs: Sequence[ModelInput], stop: Stop) -> list[Array]:
        logits = []
        for start in range(0, len(pairs), self.batch_size):
            stop.check()
            logits += self._run(pairs[start : start + self.batch_size])
        return logits

    def _run(self, pairs: Sequence[ModelInput]) -> list[Array]:
        import torch

        longest = max(len(pair.ids) for pair in pairs)

        def padded(rows: list[Sequence[int]], filler: int) -> object:
            gaps = [[filler] * (longest - len(row)) for row in rows]
            sides = (gaps, rows) if self._pads_left else (rows, gaps)
            filled = [[*left, *right] for left, right in zip(*sides, strict=True)]
            return torch.tensor(filled, device=self._network.device)

        inputs = {
            "input_ids": padded([pair.ids for pair in pairs], self._padding_id),
            "attention_mask": padded([[1] * len(pair.ids) for pair in pairs], 0),
        }
        if self._takes_types:
            inputs["token_type_ids"] = padded([pair.type_ids for pair in pairs], 0)
        if self._loaded[0].transformer_task == "text-generation":
            inputs["logits_to_keep"] = 1
        with torch.inference_mode():
            scores = self._loaded(inputs | {"modality": "message" if self.chat else "text"})[
                "scores"
            ]
            return list(np.array(scores.tolist()).reshape(len(pairs), -1))


def _chat_template(
    checkpoint: Checkpoint, loaded: Any, tokenizer: Tokenizer
) -> ChatTemplate | None:
    if "message" not in loaded[0].modality_config:
        return None

    def render(prompt: str | None) -> list[int]:
        whole = {"text": {"truncation": False}}
        inputs = loaded.preprocess([(QUERY, PASSAGE)], prompt=prompt, processing_kwargs=whole)
        return list(inputs["input_ids"][0].tolist())

    try:
        template = ChatTemplate(tokenizer, render)
    except ValueError as error:  # a template for conversations, which has no place for a document
        raise needs_template(checkpoint) from error
    if not template.places_both_texts:
        raise needs_template(checkpoint)
    return template


def _digest(paths: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


def _has_stored_head(network: Any, weights: list[Path]) -> bool:
    """Where a head is missing, transformers fills it with random numbers."""
    import torch

    stored: set[str] = set()
    for path in weights:
        if path.suffix == ".safetensors":
            stored.update(safe_open(path, framework="pt").keys())  # type: ignore[no-untyped-call]
        else:
            stored.update(torch.load(path, map_location="meta", weights_only=True))
    trunk = f"{network.base_model_prefix}."
    return all(
        name in stored for name, _ in network.named_parameters() if not name.startswith(trunk)
    )


def _positions(network: Any) -> int:
    """Models of RoBERTa's family reserve their first positions, up to the padding token's ID."""
    embeddings = getattr(network.base_model, "embeddings", None)
    reserved = getattr(getattr(embeddings, "position_embeddings", None), "padding_idx", None)
    positions = getattr(network.config, "max_position_embeddings", 512)
    return int(positions if reserved is None else positions - reserved - 1)


def _fetch_weights(checkpoint: Checkpoint) -> list[Path]:
    for whole in ("model.safetensors", "pytorch_model.bin"):
        if path := checkpoint.find(whole):
            return [path]
        if shards := checkpoint.read_json(f"{whole}.index.json").get("weight_map"):
            return [
                path for name in sorted(set(shards.values())) if (path := checkpoint.find(name))
            ]
    raise UsageError(f"{checkpoint.name!r} has no weights; it needs a model.safetensors.")


def _fetch_tokenizer(checkpoint: Checkpoint) -> None:
    checkpoint.find("tokenizer_config.json")
    if checkpoint.find("tokenizer.json"):
        return
    # Given none of these, transformers makes up a tokenizer that knows no words.
    found = [name for name in _OLDER_TOKENIZER_FILES if checkpoint.find(name)]
    if all(name.endswith(("_map.json", "_tokens.json")) for name in found):
        raise UsageError(f"{checkpoint.name!r} has no tokenizer; it needs a tokenizer.json.")
