"""Reads what a server sent back, which can be anything, into a `Reply` or a `Fault`."""

import json
import math
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from listwise.errors import Cause
from listwise.scorers.llm.replies import MAX_REPLY_CHARS
from listwise.text.safety import for_terminal
from listwise.transport.attempts import CallFailed, Fault, Reply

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
_SPENT_QUOTA = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_exceeded"
    r"|usage_limit_exceeded|credit balance is too low"
)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid")  # Gemini says so with a 400

_FINISHES = {
    "stop": ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "tool_calls",
             "tool_use"),
    "length": ("length", "max_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": ("content_filter", "refusal", "safety", "recitation"),
}  # fmt: skip
_FINISH_NAMED = {native: finish for finish, natives in _FINISHES.items() for native in natives}


def call_failure(status: int, said: str, headers: Mapping[str, str]) -> CallFailed:
    """Classify an error response. Its words may echo the prompt, so the detail is our own."""
    said = said[:4000]

    def failed(cause: Cause, what: str = "", **more: Any) -> CallFailed:
        return CallFailed(Fault(cause=cause, detail=f"HTTP {status}{what}", **more), said)

    if status in (401, 403) or _BAD_KEY.search(said):
        return failed("auth")
    if status == 402 or _SPENT_QUOTA.search(said):
        return failed("rate_limited", ", the quota is spent")
    if status == 429:
        return failed("rate_limited", retryable=True, retry_after=_retry_after(headers))
    if status == 413 or _OVERFLOW.search(said):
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


def transient(cause: Cause, detail: str) -> CallFailed:
    return CallFailed(Fault(cause=cause, detail=detail, retryable=True))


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


def read_completion(body: Any) -> Reply:
    """Read the body of a 200."""
    if isinstance(body, dict) and body.get("error") and not body.get("choices"):
        code = body["error"].get("code") if isinstance(body["error"], dict) else None
        status = code if type(code) is int and 400 <= code < 600 else 502
        failure = call_failure(status, json.dumps(body["error"]), {})
        fault = failure.fault.model_copy(update={"detail": "an error inside a 200 response"})
        raise CallFailed(fault, failure.server_said)
    try:
        return _read_choice(body)
    except (LookupError, TypeError, AttributeError, ValueError):
        raise transient("server_error", "the response is not a chat completion") from None


def _read_choice(body: Any) -> Reply:
    choice = body["choices"][0]
    message = choice["message"]
    # litellm reports a finish that it does not know as "stop".
    native = (choice.get("provider_specific_fields") or {}).get("native_finish_reason")
    stated = choice.get("finish_reason") or "stop"
    finish = _FINISH_NAMED.get((native if native and stated == "stop" else stated).lower())

    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(part["text"] for part in text if part.get("type") == "text")
    if not text.strip() and message.get("tool_calls"):  # a schema that was sent as a tool
        text = message["tool_calls"][0]["function"]["arguments"]
    if not text.strip() and finish == "stop":  # some servers put the answer with the thinking
        text = message.get("reasoning_content") or message.get("reasoning") or ""

    usage = body.get("usage") or {}
    details = usage.get("prompt_tokens_details") or {}
    written = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
    return Reply(
        text=text[: MAX_REPLY_CHARS + 1].encode(errors="replace").decode(),
        finish=finish,
        refused=bool(message.get("refusal")) or finish == "content_filter",
        model=for_terminal(body["model"]) if isinstance(body.get("model"), str) else None,
        input_tokens=_count(usage.get("prompt_tokens")),
        cached_tokens=_count(details.get("cached_tokens")) or 0,
        cache_write_tokens=_count(written) or 0,
        output_tokens=_count(usage.get("completion_tokens")),
    )


def _count(value: object) -> int | None:
    """litellm turns missing usage into zeros, so zero means unknown."""
    return value if type(value) is int and 0 < value < 10**9 else None
