"""Finds the cause of an error response, which can say anything."""

import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from listwise.errors import Cause
from listwise.transport.attempts import CallFailed

SPENT_QUOTA = ", the quota is spent"

_OVERFLOW = re.compile(
    r"exceed_context_size|context_length_exceeded|ContextWindowExceeded|maximum context length"
    r"|(prompt|input) is too long|input token count.{0,40}exceeds"
    r"|context (size|length|window).{0,40}exceeded|(exceed|overflow).{0,40}\bcontext",
    re.I,
)
_CONTEXT_SIZE = re.compile(r'(?:"n_ctx":|context length is|tokens >|tokens allowed \() ?(\d{1,9})')
_PROMPT_SIZE = re.compile(
    r'(?:"n_prompt_tokens":|resulted in|request has|too long:|token count \() ?(\d{1,9})'
)
_NO_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded"
    r"|usage_limit_exceeded|credit balance is too low"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid")  # Gemini says so with a 400


def call_failure(status: int, said: str, headers: Mapping[str, str]) -> CallFailed:
    """Classify an error response. Its words may echo the prompt, so the detail is our own."""
    said = said[:4000]

    def failed(cause: Cause, what: str = "", **more: Any) -> CallFailed:
        return CallFailed(cause, f"HTTP {status}{what}", said, **more)

    if status in (401, 403) or _BAD_KEY.search(said):
        return failed("auth")
    if status == 402 or _NO_QUOTA.search(said):
        return failed("rate_limited", SPENT_QUOTA)
    # OpenAI says so of one prompt that is over a whole minute's tokens.
    if status == 429 and "Request too large" not in said:
        return failed("rate_limited", retryable=True, retry_after=_retry_after(headers))
    if status in (413, 429) or _OVERFLOW.search(said):
        context, prompt = (each.search(said) for each in (_CONTEXT_SIZE, _PROMPT_SIZE))
        return failed(
            "context_overflow",
            context_tokens=int(context[1]) if context else None,
            prompt_tokens=int(prompt[1]) if prompt else None,
        )
    if status == 408:
        return failed("timeout", retryable=True)
    if status == 409 or status >= 500:
        return failed("server_error", retryable=True, retry_after=_retry_after(headers))
    return failed("bad_request")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    )
    for read in readers:
        with suppress(KeyError, ValueError, OverflowError):
            if math.isfinite(seconds := read()):
                return max(0.0, seconds)
    return None
