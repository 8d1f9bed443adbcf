"""How a ColBERT checkpoint wants its texts prepared. Stanford and PyLate save that differently."""

import string
from dataclasses import dataclass

from listwise.errors import UsageError
from listwise.scorers.local.checkpoint import SAVED_SETTINGS, Checkpoint

_STANFORD_SETTINGS = "artifact.metadata"
_QUERY_TOKENS = 32
_PASSAGE_TOKENS = 180


@dataclass(frozen=True)
class Recipe:
    query_marker: str
    passage_marker: str
    query_tokens: int
    passage_tokens: int
    skipped: tuple[str, ...]
    """Tokens of a passage whose vectors are dropped."""
    attends_to_masks: bool
    fills_query: bool = True
    """Whether a short query is filled up with masks."""
    query_prompt: str = ""
    passage_prompt: str = ""


def read_recipe(checkpoint: Checkpoint) -> Recipe:
    """Refuses any other kind of model before its weights are downloaded."""
    if checkpoint.modules and "query_prefix" in checkpoint.read_json(SAVED_SETTINGS):
        return _of_pylate(checkpoint)
    if "HF_ColBERT" in (checkpoint.config.get("architectures") or ()):
        return _of_stanford(checkpoint)
    raise UsageError(
        f"{checkpoint.name!r} is not a ColBERT model as Stanford's ColBERT or PyLate saves one. "
        "Name one that is, or use CrossEncoder for a cross-encoder."
    )


def _of_stanford(checkpoint: Checkpoint) -> Recipe:
    has_settings = checkpoint.may_have(_STANFORD_SETTINGS)
    saved = checkpoint.read_json(_STANFORD_SETTINGS) if has_settings else {}
    return Recipe(
        query_marker=saved.get("query_token_id") or "[unused0]",
        passage_marker=saved.get("doc_token_id") or "[unused1]",
        query_tokens=saved.get("query_maxlen") or _QUERY_TOKENS,
        passage_tokens=saved.get("doc_maxlen") or _PASSAGE_TOKENS,
        skipped=tuple(string.punctuation if saved.get("mask_punctuation", True) else ""),
        attends_to_masks=bool(saved.get("attend_to_mask_tokens")),
    )


def _of_pylate(checkpoint: Checkpoint) -> Recipe:
    saved = checkpoint.read_json(SAVED_SETTINGS)
    prompts, skipped = saved.get("prompts") or {}, saved.get("skiplist_words")
    return Recipe(
        query_marker=saved["query_prefix"] or "",
        passage_marker=saved.get("document_prefix") or "",
        query_tokens=saved.get("query_length") or _QUERY_TOKENS,
        passage_tokens=saved.get("document_length") or _PASSAGE_TOKENS,
        skipped=tuple(string.punctuation if skipped is None else skipped),
        attends_to_masks=bool(saved.get("attend_to_expansion_tokens")),
        fills_query=saved.get("do_query_expansion") is not False,
        query_prompt=prompts.get("query") or "",
        passage_prompt=prompts.get("document") or "",
    )
