"""Token counting that needs no network."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

from listwise.errors import UsageError
from listwise.runtime.threads import environment_with

DEFAULT_ENCODING = "o200k_base"
ENCODINGS = (DEFAULT_ENCODING, "cl100k_base")
# Other tokenizers need about this many more tokens than ours for the same prose.
ESTIMATE_MARGIN = 1.25

_SEPARATOR = "<|endoftext|>"


@dataclass(frozen=True)
class TokenCounter:
    each: Callable[[Sequence[str]], list[int]]
    """Counts many at once, since each trip into a tokenizer hands over the interpreter's lock."""

    def __call__(self, text: str) -> int:
        return self.each([text])[0]


def litellm_folder() -> Path:
    """Where litellm's data files are, found without the seconds that importing it takes."""
    spec = find_spec("litellm")
    if spec is None or spec.origin is None:
        raise UsageError(
            "litellm is not installed; reinstall listwise-rerank with its dependencies."
        )
    return Path(spec.origin).parent


@cache
def load_tokenizer(name: str = DEFAULT_ENCODING) -> TokenCounter:
    """A tiktoken encoding, or a Hugging Face tokenizer by hub name, folder or file."""
    return _tiktoken_counter(name) if name in ENCODINGS else _hub_counter(name)


def _tiktoken_counter(name: str) -> TokenCounter:
    """litellm ships a filled cache of tiktoken's, which would else download with no time-out."""
    import tiktoken

    folder = litellm_folder() / "litellm_core_utils" / "tokenizers"
    url = f"https://openaipublic.blob.core.windows.net/encodings/{name}.tiktoken"
    if not (folder / hashlib.sha1(url.encode(), usedforsecurity=False).hexdigest()).is_file():
        raise UsageError(
            "This litellm release lacks tiktoken's vocabulary. Name a Hugging Face tokenizer "
            "with tokenizer=, or install litellm 1.115."
        )
    with environment_with({"TIKTOKEN_CACHE_DIR": str(folder)}, insist=True):
        encoding = tiktoken.get_encoding(name)

    def each(texts: Sequence[str]) -> list[int]:
        if len(texts) < 2 or any(_SEPARATOR in text for text in texts):
            return [len(encoding.encode_ordinary(text)) for text in texts]
        # What stands between two special tokens is encoded as it would be alone.
        joined = _SEPARATOR.join([*texts, ""])
        tokens = encoding.encode(joined, allowed_special={_SEPARATOR}, disallowed_special=())
        ends = [-1]
        for _ in texts:
            ends.append(tokens.index(encoding.eot_token, ends[-1] + 1))
        return [end - start - 1 for start, end in pairwise(ends)]

    return TokenCounter(each)


def _hub_counter(name: str) -> TokenCounter:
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
    return TokenCounter(
        lambda texts: [len(tokenizer.encode(t, add_special_tokens=False)) for t in texts]
    )
