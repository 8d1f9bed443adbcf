"""Reads a chat completion, which can be anything, into a `Reply`."""

from typing import Any

from listwise.scorers.llm.replies import MAX_REPLY_CHARS
from listwise.text.safety import for_terminal
from listwise.transport.attempts import CallFailed, Reply, token_count
from listwise.transport.rejections import failure_inside

_FINISHES = {
    "stop": ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "tool_calls",
             "tool_use"),
    "length": ("length", "max_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": ("content_filter", "refusal", "safety", "recitation"),
}  # fmt: skip
_FINISH_NAMED = {native: finish for finish, natives in _FINISHES.items() for native in natives}


def read_completion(body: Any) -> Reply:
    """Read the body of a 200."""
    if failure := failure_inside(body):
        raise failure
    try:
        return _read_choice(body)
    except (LookupError, TypeError, AttributeError, ValueError):
        detail = "the response is not a chat completion"
        raise CallFailed("server_error", detail, retryable=True) from None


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
    if (
        is_thought := not text.strip() and finish == "stop"
    ):  # some servers put the answer with the thinking
        text = message.get("reasoning_content") or message.get("reasoning") or ""

    usage = body.get("usage") or {}
    details = usage.get("prompt_tokens_details") or {}
    written = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
    return Reply(
        text=text[: MAX_REPLY_CHARS + 1].encode(errors="replace").decode(),
        is_thought=is_thought,
        finish=finish,
        refused=bool(message.get("refusal")) or finish == "content_filter",
        model=for_terminal(body["model"]) if isinstance(body.get("model"), str) else None,
        input_tokens=token_count(usage.get("prompt_tokens")),
        cached_tokens=token_count(details.get("cached_tokens")) or 0,
        cache_write_tokens=token_count(written) or 0,
        output_tokens=token_count(usage.get("completion_tokens")),
    )
