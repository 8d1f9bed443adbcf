"""Errors, split by whose fault they are.

A caller's mistake is a `UsageError` and raises at once. A model's or a network's fault is a
`ScorerFailure`, which the reranker turns into a result. No message holds a key, a query or a
passage, because messages end up in logs.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

from pydantic import ValidationError

ReplyCause = Literal[
    "empty_reply",
    "invalid_json",
    "schema",
    "unknown_id",
    "duplicate_id",
    "omitted_id",
    "bad_score",
    "cut_off",
    "refusal",
]
CallCause = Literal[
    "timeout",
    "rate_limited",
    "server_error",
    "connection",
    "auth",
    "bad_request",
    "context_overflow",
    "prompt_truncated",
    "model_changed",
    "circuit_open",
    "over_budget",
    "scorer_error",
    "model_unavailable",
    "overloaded",
]
Cause = Literal[ReplyCause, CallCause]

REPLY_CAUSES: tuple[Cause, ...] = get_args(ReplyCause)
CAUSES: tuple[Cause, ...] = get_args(Cause)
# These say that the model was not reached or did not answer, and nothing about how well it ranks.
OUTAGE_CAUSES: tuple[Cause, ...] = (
    "timeout", "rate_limited", "server_error", "connection", "auth", "model_changed",
    "circuit_open", "model_unavailable", "overloaded",
)  # fmt: skip

_SIMPLER_TASK = "Use a smaller window, a stronger model or a server that enforces schemas."
REMEDIES: dict[Cause, str] = {
    "empty_reply": "Run `listwise doctor` to see whether the model answers at all.",
    "invalid_json": _SIMPLER_TASK,
    "schema": _SIMPLER_TASK,
    "unknown_id": _SIMPLER_TASK,
    "duplicate_id": _SIMPLER_TASK,
    "omitted_id": _SIMPLER_TASK,
    "bad_score": "Use a prompt that asks only for an order, or a stronger model.",
    "cut_off": "Raise thinking_tokens, or turn the model's thinking off.",
    "refusal": "Use a model or a safety setting that accepts these passages.",
    "timeout": "Raise deadline, lower depth, or use a shortlist or the dealt schedule.",
    "rate_limited": "Lower max_concurrency, or check the account's limits and billing.",
    "server_error": "Check the server's log or the provider's status page.",
    "connection": "Check that the server is up and that base_url is right.",
    "auth": "Check api_key or api_key_env, and that the key may use this model.",
    "bad_request": "Check the model's name and options; `listwise doctor` shows the reason.",
    "context_overflow": "Set context_tokens to the server's real context, or name its tokenizer.",
    "prompt_truncated": "Set context_tokens to the server's real context, or enlarge that context "
    "(on Ollama, with OLLAMA_CONTEXT_LENGTH).",
    "model_changed": "Name a dated version of the model, not an alias; record into a new folder.",
    "circuit_open": "The endpoint has been failing; calls resume by themselves when it recovers.",
    "over_budget": "Raise the cap, lower depth, or set reduce_depth on the budget.",
    "scorer_error": "Fix the scorer; on_failure='raise' shows its traceback.",
    "model_unavailable": "Let it download once, or name the model to use, as in "
    "CrossEncoder(NAME), which warm_up() then loads.",
    "overloaded": "Raise max_concurrency or deadline, lower depth, or add a backup.",
}


class ListwiseError(Exception):
    """The base of everything that this package raises."""


class UsageError(ListwiseError, ValueError):
    """The caller must change an input or a setting."""


class ReplayMiss(UsageError):
    """A replayed request is not in the recording."""


class MissingExtra(UsageError, ImportError):
    """A feature needs packages that the default install leaves out."""


class ScorerFailure(ListwiseError):
    """A scorer could not judge a window. `detail` is logged, so keep users' text out of it."""

    def __init__(self, cause: Cause, detail: str = "") -> None:
        if cause not in CAUSES:
            raise UsageError(f"Unknown cause {cause!r}; use one of {', '.join(CAUSES)}.")
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        what = f"{self.cause} ({self.detail})" if self.detail else self.cause
        return f"{what}. {REMEDIES[self.cause]}"


@contextmanager
def checking(what: str) -> Iterator[None]:
    """Turn pydantic's complaints about `what` into a one-line `UsageError`."""
    try:
        yield
    except ValidationError as error:
        problems = []
        found = [each for each in error.errors() if each["type"] != "default_factory_not_called"]
        for problem in found[:3]:
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                message = "unknown field"
            elif problem["type"] == "tuple_type":
                message = "must be a list"
            field = ".".join(map(str, problem["loc"]))
            problems.append(f"{field}: {message}" if field else message)
        raise UsageError(f"{what}: {'; '.join(problems)}") from None


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wrap the imports of an optional feature, so that a missing one names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the '{extra}' extra ({error.name} is not installed). "
            f"Run: pip install {_requirements_of(extra)}"
        ) from error


def _requirements_of(extra: str) -> str:
    """By their own names, which works however this package was installed."""
    from importlib.metadata import requires

    declared = (each.partition(";") for each in requires("listwise-rerank") or ())
    return " ".join(
        f'"{name.strip()}"' for name, _, when in declared if extra in re.split("['\"]", when)
    )
