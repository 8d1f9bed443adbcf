"""Finds the cause of an error response, which can say anything."""

import json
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


def _any_of(*phrases: str) -> re.Pattern[str]:
    return re.compile("|".join(phrases), re.IGNORECASE)


# What servers say. A provider that litellm knows better is also judged by litellm.
_OVERFLOW = _any_of(
    "exceed_context_size|context_length_exceeded|ContextWindowExceeded|maximum context length",
    r"(prompt|input) (is )?too long|input token count.{0,40}exceeds|input tokens exceed",
    r"context (size|length|window).{0,40}exceed",
    r"(exceed|longer than|greater than).{0,40}(context (size|length|window|limit)|model length)",
    r"context (the )?overflows",  # LM Studio
    r"`inputs`( tokens \+ `max_new_tokens` must be| must have less than)",  # TGI
    "too large to process",  # llama.cpp's reranker
    "has too many tokens",  # Voyage
    r"current length is \d+ while limit is|maximum input length is",
)
_CONTEXT_SIZE = re.compile(
    r'(?:"n_ctx":|n_ctx:|context length (?:is|of only|\()|tokens >|tokens allowed \('
    r"|model length of|must be (?:<|\\u003c)="
    r"|limit is|must have less than|current batch size:) ?(\d{1,9})"
)
_PROMPT_SIZE = re.compile(
    r'(?:"n_prompt_tokens":|resulted in|request has|too long:|token count \(|prompt \(length'
    r"|input \(|Given:|keep the first|n_keep:) ?(\d{1,9})"
)
_NO_QUOTA = _any_of(
    "insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded",
    "usage_limit_exceeded|credit balance is too low",
    "reached your specified (workspace )?API usage limits",  # Anthropic
)
_BAD_KEY = _any_of("API_KEY_INVALID|API key not valid")  # Gemini says so with a 400
_FILTERED = _any_of(
    r'"(content_filter|invalid_prompt|content_policy_violation)"|ResponsibleAIPolicyViolation',
    "requires moderation on|flagged_input",  # OpenRouter, with a 403
)
_OUTPUT_LIMIT = _any_of(
    "max_tokens or model output limit was reached",
    r'"failed_generation": ?"("|max completion tokens reached)',  # Groq
)
_INVALID_REPLY = _any_of("json_validate_failed")  # Groq checks a schema after the fact
_RETRY_DELAY = re.compile(r'"retryDelay": ?"([\d.]+)s"')  # Gemini


def call_failure(status: int, said: str, headers: Mapping[str, str]) -> CallFailed:
    """Classify an error response. Its words may echo the prompt, so the detail is our own."""
    said = said[:4000]

    def failed(cause: Cause, what: str = "", **more: Any) -> CallFailed:
        return CallFailed(cause, f"HTTP {status}{what}", said, status=status, **more)

    if status in (400, 403) and _FILTERED.search(said):
        return failed("refusal", ", from a content filter")
    if status in (401, 403) or _BAD_KEY.search(said):
        return failed("auth")
    if status == 402 or _NO_QUOTA.search(said):
        return failed("rate_limited", SPENT_QUOTA)
    # OpenAI says so of one prompt that is over a whole minute's tokens.
    if status == 429 and "Request too large" not in said:
        return failed("rate_limited", retryable=True, retry_after=_retry_after(headers, said))
    if status == 400 and _OUTPUT_LIMIT.search(said):
        return failed("cut_off", ", the reply ran into the output limit")
    if status == 400 and _INVALID_REPLY.search(said):
        return failed("invalid_json", ", the reply did not fit the schema")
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
        return failed("server_error", retryable=True, retry_after=_retry_after(headers, said))
    return failed("bad_request")


def failure_inside(body: Any) -> CallFailed | None:
    """Gateways may answer 200 before they know that the call will fail."""
    if not (isinstance(body, dict) and body.get("error") and not body.get("choices")):
        return None
    code = body["error"].get("code") if isinstance(body["error"], dict) else None
    status = code if type(code) is int and 400 <= code < 600 else 502
    failure = call_failure(status, json.dumps(body["error"]), {})
    fault: Any = dict(failure.fault) | {"detail": "an error inside a 200 response"}
    return CallFailed(server_said=failure.server_said, **fault)


def _retry_after(headers: Mapping[str, str], said: str) -> float | None:
    readers: tuple[Callable[[], float], ...] = (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(_RETRY_DELAY.findall(said)[0]),
    )
    for read in readers:
        with suppress(LookupError, ValueError, OverflowError):
            if math.isfinite(seconds := read()):
                return max(0.0, seconds)
    return None
