"""Writes the default cross-encoder as a GGUF file, so that a real llama-server can rerank with it.

python -m tests.support.gguf_reranker FILE
"""

import json
import re
import sys
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from listwise.scorers.local.settings import ENGLISH_MODEL

NAMES = {
    "bert.embeddings.word_embeddings": "token_embd",
    "bert.embeddings.position_embeddings": "position_embd",
    "bert.embeddings.token_type_embeddings": "token_types",
    "bert.embeddings.LayerNorm": "token_embd_norm",
    "attention.self.query": "attn_q",
    "attention.self.key": "attn_k",
    "attention.self.value": "attn_v",
    "attention.output.dense": "attn_output",
    "attention.output.LayerNorm": "attn_output_norm",
    "intermediate.dense": "ffn_up",
    "output.dense": "ffn_down",
    "output.LayerNorm": "layer_output_norm",
    "bert.pooler.dense": "cls",
    "classifier": "cls.output",
}


def as_piece(token):
    """llama.cpp marks the start of a word, where WordPiece marks its continuation."""
    return (
        token
        if re.fullmatch(r"\[.+\]", token)
        else token[2:]
        if token[:2] == "##"
        else f"\u2581{token}"
    )


def write(path):
    config, tokenizer = (
        json.loads(Path(hf_hub_download(ENGLISH_MODEL, name)).read_bytes())
        for name in ("config.json", "tokenizer.json")
    )
    vocabulary, out = tokenizer["model"]["vocab"], gguf.GGUFWriter(path, "bert")
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_head_count(config["num_attention_heads"])
    out.add_layer_norm_eps(config["layer_norm_eps"])
    out.add_causal_attention(False)
    out.add_tokenizer_model("bert")
    out.add_token_type_count(2)
    out.add_token_list([as_piece(each) for each in sorted(vocabulary, key=vocabulary.get)])
    out.add_add_eos_token(True)
    out.add_eos_token_id(vocabulary["[SEP]"])
    out.add_add_sep_token(False)
    for name, tensor in load_file(hf_hub_download(ENGLISH_MODEL, "model.safetensors")).items():
        layer, part, kind = re.fullmatch(
            r"(?:bert.encoder.layer.(\d+).)?(.+)\.(\w+)", name
        ).groups()
        if part in NAMES:
            out.add_tensor(f"{f'blk.{layer}.' if layer else ''}{NAMES[part]}.{kind}", tensor)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    write(sys.argv[1])
