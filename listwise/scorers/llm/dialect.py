"""Puts a request in the form that its server accepts, and learns from what the server rejects."""

import re
from collections.abc import Collection
from typing import Any

from pydantic import Field, field_serializer

from listwise.scorers.llm.constraints import grammar, wire_schema
from listwise.scorers.llm.profile import ModelProfile, Server
from listwise.scorers.llm.prompts import ReplyFormat
from listwise.scorers.llm.providers import provider_named
from listwise.transport.attempts import CallFailed
from listwise.types.values import Value

# Parameters of ours that a request can do without, and the words by which servers blame them.
_OPTIONAL = {
    "temperature": re.compile("temperature", re.I),
    "reasoning_effort": re.compile(r"reasoning|(?<!enable_)think", re.I),
    "chat_template_kwargs": re.compile("chat_template|enable_thinking", re.I),
    "prompt_cache_options": re.compile("prompt_cache_options", re.I),
    "grammar": re.compile("grammar", re.I),
}
_NO_SYSTEM_ROLE = re.compile(
    r"system (role|message|prompt)s? (is |are )?not supported|n.t support '?system"
    r"|roles must alternate|only user and assistant roles|developer instruction is not enabled",
    re.I,
)
_OUTPUT_LIMITS = ("max_tokens", "max_completion_tokens")
_NAMES_SCHEMA = re.compile(
    r"response.?format|schema|structured.output|output_(format|config)", re.I
)
# Some servers quote the whole request, which names every parameter and blames none.
_ECHOED_KEY = re.compile(r"""["']\w{1,40}\\*["']: ?(?=[\d{\["'\\])""")
_NOT_SUPPORTED = re.compile(r"unsupported|not (supported|implemented)|does not support", re.I)
_NAMES_BOUNDS = re.compile(r"m(in|ax).?items|m(in|ax)imum|too many states|too complex", re.I)


class ChatRequest(Value):
    """All that decides a reply, in no server's dialect. Recordings are keyed by its JSON."""

    model: str
    server: Server
    options: dict[str, Any]
    reply: ReplyFormat
    count: int
    max_output_tokens: int
    thinking: bool
    """Whether there is room for it."""
    effort: str | None = Field(None, exclude_if=lambda effort: effort is None)
    """Set where the user asked for thinking, and the model can be told."""
    system: str = Field(repr=False)
    user: str = Field(repr=False)

    @field_serializer("system", "user")
    def _in_lines(self, text: str) -> list[str]:
        """So that fixtures can be read and compared."""
        return text.split("\n")


def build_body(
    request: ChatRequest, profile: ModelProfile, provider: str | None, adaptations: Collection[str]
) -> dict[str, Any]:
    messages = [("system", request.system), ("user", request.user)]
    if "no_system_role" in adaptations:
        messages = [("user", f"{request.system}\n\n{request.user}")]
    # OpenAI's reasoning models refuse the older name; Ollama and LM Studio know only that one.
    newer_name = (profile.server == "openai") != ("other_output_limit" in adaptations)
    ours = {
        "messages": [{"role": role, "content": text} for role, text in messages if text],
        _OUTPUT_LIMITS[newer_name]: request.max_output_tokens,
        **_constraint(request, profile, provider, adaptations),
        **_tuning(request, profile),
    }
    body = {name: value for name, value in ours.items() if f"no_{name}" not in adaptations}
    return {name: value for name, value in (body | request.options).items() if value is not None}


def _constraint(
    request: ChatRequest, profile: ModelProfile, provider: str | None, adaptations: Collection[str]
) -> dict[str, Any]:
    # A grammar binds from the first token, so it leaves no place for thinking.
    takes_grammar = profile.server == "llama.cpp" and "no_grammar" not in adaptations
    if takes_grammar and not request.thinking and (rules := grammar(request.reply, request.count)):
        return {"grammar": rules}
    if request.reply == "brackets":
        return {}
    bounded = provider_named(provider).takes_schema_bounds and "no_schema_bounds" not in adaptations
    schema = wire_schema(request.reply, request.count, bounded=bounded)
    described = {"name": request.reply, "strict": True, "schema": schema}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def asks_to_think(options: dict[str, Any]) -> bool:
    """Whether the user's own parameters turn thinking on, in any provider's words."""
    template, switch = options.get("chat_template_kwargs"), options.get("thinking")
    switch = switch or options.get("reasoning")
    return (
        options.get("reasoning_effort") not in (None, "none")
        or (isinstance(template, dict) and template.get("enable_thinking") is True)
        or (
            isinstance(switch, dict)
            and not any(e in ("disabled", "none") or e is False for e in switch.values())
        )
    )


def _tuning(request: ChatRequest, profile: ModelProfile) -> dict[str, Any]:
    tuning: dict[str, Any] = {"temperature": 0 if profile.takes_temperature else None}
    if profile.bills_cache_writes:  # no two of our prompts share a long prefix
        tuning["prompt_cache_options"] = {"mode": "explicit"}
    has_template_switch = profile.server in ("llama.cpp", "vllm")
    is_asked_to_think = request.effort or asks_to_think(request.options)
    if is_asked_to_think and not has_template_switch:
        tuning["temperature"] = None  # OpenAI and Anthropic take one only while thinking is off
    if has_template_switch:
        tuning["chat_template_kwargs"] = {"enable_thinking": bool(is_asked_to_think)}
    elif request.options.keys().isdisjoint(("thinking", "reasoning")):  # the user's own switch
        lowest = "none" if profile.server == "ollama" else profile.reasoning_effort
        tuning["reasoning_effort"] = request.effort or lowest
    return tuning


def adaptation_for(
    failure: CallFailed,
    body: dict[str, Any],
    request: ChatRequest,
    provider: str | None,
    adaptations: Collection[str],
) -> str | None:
    """The adaptation that answers a rejection, if any. The user's own options are never dropped."""
    said = _ECHOED_KEY.sub("", failure.server_said)
    # Some servers reject with a 500. Any other 500 passes by itself, and would seem cured.
    lacks_role = _NO_SYSTEM_ROLE.search(said) and request.system
    is_refusal = lacks_role or (not provider and _NOT_SUPPORTED.search(said))
    if failure.cause != "bad_request" and not (failure.cause == "server_error" and is_refusal):
        return None
    ours = body.keys() - request.options.keys()
    remedies = ["no_system_role"] if lacks_role else []
    remedies += [f"no_{e}" for e, blame in _OPTIONAL.items() if e in ours and blame.search(said)]
    if any(name in said.lower() for name in ours.intersection(_OUTPUT_LIMITS)):
        remedies.append("other_output_limit")
    if "response_format" in ours:
        unexplained = provider_named(provider).rejects_schema_as
        if (unexplained and unexplained in said) or _NAMES_BOUNDS.search(said):
            remedies.append("no_schema_bounds")
        if _NAMES_SCHEMA.search(said):
            remedies.append("no_response_format")
    return next((each for each in remedies if each not in adaptations), None)
