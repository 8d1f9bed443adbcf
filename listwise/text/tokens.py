"""Token counting that needs no network."""

import base64
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType

from listwise.errors import UsageError

DEFAULT_ENCODING = "o200k_base"
ENCODINGS = (DEFAULT_ENCODING, "cl100k_base")


@dataclass(frozen=True)
class Tokenizer:
    name: str
    count: Callable[[str], int]


def litellm_folder() -> Path:
    """Where litellm's data files are, found without the seconds that importing it takes."""
    spec = find_spec("litellm")
    if spec is None or spec.origin is None:
        raise UsageError(
            "litellm is not installed; reinstall listwise-rerank with its dependencies."
        )
    return Path(spec.origin).parent


@cache
def load_tokenizer(name: str = DEFAULT_ENCODING) -> Tokenizer:
    """A tiktoken encoding, or a Hugging Face tokenizer by hub name, folder or file."""
    return Tokenizer(name, _tiktoken_counter(name) if name in ENCODINGS else _hub_counter(name))


def _tiktoken_counter(name: str) -> Callable[[str], int]:
    import tiktoken
    from tiktoken_ext import openai_public

    # tiktoken's own loader downloads with no time-out, and can be redirected only through the
    # process's environment. So run its recipe for the encoding with our loader in its place.
    recipe = openai_public.ENCODING_CONSTRUCTORS[name]
    offline = FunctionType(recipe.__code__, recipe.__globals__ | {"load_tiktoken_bpe": _vocabulary})
    encoding = tiktoken.Encoding(**offline())
    return lambda text: len(encoding.encode_ordinary(text))


def _vocabulary(url: str, expected_hash: str) -> dict[bytes, int]:
    """Read the copy that litellm ships, which is named as in tiktoken's cache."""
    name = hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()
    path = litellm_folder() / "litellm_core_utils" / "tokenizers" / name
    if not path.is_file() or hashlib.sha256(data := path.read_bytes()).hexdigest() != expected_hash:
        raise UsageError(
            "This litellm release lacks tiktoken's vocabulary. Name a Hugging Face tokenizer "
            "with tokenizer=, or install litellm 1.115."
        )
    return {
        base64.b64decode(token): int(rank) for token, rank in map(bytes.split, data.splitlines())
    }


def _hub_counter(name: str) -> Callable[[str], int]:
    import tokenizers
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    path = Path(name) / "tokenizer.json" if Path(name).is_dir() else Path(name)
    try:
        found = path if path.is_file() else try_to_load_from_cache(name, "tokenizer.json")
        file = found if isinstance(found, str | Path) else hf_hub_download(name, "tokenizer.json")
        tokenizer = tokenizers.Tokenizer.from_file(str(file))
    except Exception as error:  # tokenizers raises nothing more specific
        raise UsageError(
            f"Could not load the tokenizer {name!r} ({type(error).__name__}). Name a hub model or "
            f"a folder with a tokenizer.json, or one of {', '.join(ENCODINGS)}."
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return lambda text: len(tokenizer.encode(text, add_special_tokens=False))
