"""The key by which `--resume` knows that a stored result answers a request.

Result files hold these keys, so a request and settings that had one must keep it in every release.
It covers what the user chose. A default that changes later is not part of it.
"""

from collections.abc import Callable
from functools import cache

from listwise.files.requests import RequestLine
from listwise.reranker import Reranker
from listwise.settings import Settings
from listwise.types.values import digest

_MAY_CHANGE = {
    "base_url", "api_key_env", "deadline", "attempt_timeout", "retries", "max_concurrency",
    "on_failure", "record", "replay", "backup", "cache", "headers_env", "vectors",
    "prompt",  # the prompt counts by its digest, not its path
}  # fmt: skip
# Format 1 spelt these out, with None where they were not set. Later settings count only when set.
_FORMAT_1_KEYS = (
    "model", "provider", "context_tokens", "tokenizer", "max_passage_tokens", "keep",
    "thinking_tokens", "price", "options", "window", "step", "depth", "shortlist", "top_n",
    "evidence",
)  # fmt: skip


def resume_keys(settings: Settings, reranker: Reranker) -> Callable[[RequestLine], str]:
    @cache
    def of_run() -> str:
        dumped = settings.model_dump(exclude=_MAY_CHANGE)
        chosen = {k: v for k, v in dumped.items() if v is not None or k in _FORMAT_1_KEYS}
        if picker := settings.shortlist_scorer:
            chosen["shortlist_scorer"] = picker.model_dump(exclude=_MAY_CHANGE, exclude_unset=True)
        if "precision" not in settings.cross_encoder.model_fields_set:
            chosen["cross_encoder"]["precision"] = None
        if settings.filters.statuses is None:
            chosen["filters"]["statuses"] = ["active", "published"]
        revisions = (each.revisions() for each in reranker.settings.usual_scorers)
        return digest([chosen, [each.model_dump(exclude={"settings"}) for each in revisions]])

    return lambda request: digest([of_run(), request.model_dump()])
