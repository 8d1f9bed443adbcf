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
    "on_failure", "record", "replay", "prompt",  # the prompt counts by its digest, not its path
}  # fmt: skip


def resume_keys(settings: Settings, reranker: Reranker) -> Callable[[RequestLine], str]:
    @cache
    def of_run() -> str:
        chosen = settings.model_dump(exclude=_MAY_CHANGE)
        if settings.filters.statuses is None:
            chosen["filters"]["statuses"] = ["active", "published"]
        scorers = reranker.pipeline.scorers
        return digest(
            [chosen, [each.revisions().model_dump(exclude={"settings"}) for each in scorers]]
        )

    return lambda request: digest([of_run(), request.model_dump()])
