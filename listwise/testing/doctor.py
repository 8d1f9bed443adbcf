"""Checks a scorer with a few calls about text of our own."""

import asyncio
import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from listwise.errors import REPLY_CAUSES, ScorerFailure
from listwise.reranker import Reranker, Trace
from listwise.scorers.base import Scorer
from listwise.scorers.llm import LLM
from listwise.scorers.llm.constraints import MAX_GRAMMAR_LABELS
from listwise.scorers.llm.profile import ModelProfile
from listwise.scorers.rerank_api import RerankAPI
from listwise.scorers.rerank_api.profile import ServiceProfile
from listwise.transport.attempts import CallFailed

_QUERY = "At what temperature does water boil at sea level?"
_ANSWER = "At sea level, water boils at 100 degrees Celsius."
_DECOYS = (
    "The violin has four strings, tuned in fifths.",
    "Penguins live almost only in the southern hemisphere.",
    "A game of chess begins with sixteen pieces a side.",
    "Sourdough bread rises without packaged yeast.",
)
# A full window of ordinary passages. It is enough to expose the contexts that servers default to.
_LONG_PROMPT_TOKENS = 6000
_LONG_PASSAGES = 10
_SLIDING_CALLS = 9


@dataclass(frozen=True)
class Check:
    name: str
    state: Literal["ok", "warning", "failed"]
    finding: str


@dataclass
class Diagnosis:
    checks: list[Check]
    settings: dict[str, object] = field(default_factory=dict)


def examine(scorer: Scorer, deadline: float) -> Diagnosis:
    reranker = Reranker(scorer, deadline=deadline)

    def attempt(texts: list[str]) -> Trace:
        return asyncio.run(reranker.atrace({"query": _QUERY, "candidates": texts}))

    short = []
    for position in (0, 2, 4):
        short.append(attempt([*_DECOYS[:position], _ANSWER, *_DECOYS[position:]]))
        if (failure := short[-1].failure) and failure.cause not in REPLY_CAUSES:
            return Diagnosis([Check("reachable", "failed", _describe(failure))])
    filler = " ".join(_DECOYS * math.ceil(_LONG_PROMPT_TOKENS / _LONG_PASSAGES / 44))
    long = attempt([filler] * _LONG_PASSAGES)

    revisions = short[-1].result.revisions
    typical = statistics.median(trial.result.calls[-1].seconds for trial in short)
    slowest = max([typical, *(call.seconds for call in long.result.calls)])
    found = (
        _of_llm(scorer, short, long, slowest)
        if isinstance(scorer, LLM)
        else _of_any(scorer, short, long)
    )
    found.checks = [
        Check("reachable", "ok", f"{revisions.model_answered or revisions.model} answered"),
        *found.checks,
        _ranking(short),
        Check("latency", "ok", f"{typical:.2f} s for a short call, {slowest:.2f} s at most"),
    ]
    return found


def _of_llm(llm: LLM, short: list[Trace], long: Trace, slowest: float) -> Diagnosis:
    profile, adaptations = llm.connection().profile, short[-1].result.revisions.adaptations
    assert isinstance(profile, ModelProfile)
    context, context_tokens = _context(long, llm.settings.context_tokens or profile.context_tokens)
    server = "OpenAI-compatible" if profile.server == "unknown" else profile.server
    needs = f"; it needs {', '.join(adaptations)}" if adaptations else ""
    found = Diagnosis(
        [Check("server", "ok", server + needs), context, schema := _schema([*short, long])],
        {
            "context_tokens": context_tokens,
            "max_concurrency": llm.capacity(),
            "deadline": max(10, math.ceil(2 * _SLIDING_CALLS * slowest)),
        },
    )
    if profile.server == "llama.cpp" or schema.state != "ok":
        found.settings["window"] = MAX_GRAMMAR_LABELS
    return found


def _of_any(scorer: Scorer, short: list[Trace], long: Trace) -> Diagnosis:
    checks = [_schema([*short, long])]
    if isinstance(scorer, RerankAPI) and isinstance(
        profile := scorer.connection().profile, ServiceProfile
    ):
        checks.insert(0, Check("server", "ok", profile.server or "Cohere-compatible"))
    if long.failure:
        checks.append(
            Check("context", "failed", f"long passages failed: {_describe(long.failure)}")
        )
    elif long.result.revisions.context_source == "repacked":
        finding = "long passages overflowed at first; set context_tokens or tokenizer"
        checks.append(Check("context", "warning", finding))
    else:
        cuts = [item.cut.tokens_after for item in long.result.items if item.cut]
        fate = f"cut to {max(cuts)} tokens" if cuts else "read whole"
        checks.append(Check("context", "ok", f"passages of about 600 tokens were {fate}"))
    return Diagnosis(checks)


def _describe(failure: ScorerFailure) -> str:
    said = failure.server_said if isinstance(failure, CallFailed) else ""
    return f"{failure} The server said: {said}" if said else str(failure)


def _context(trial: Trace, believed: int) -> tuple[Check, int | None]:
    """What a long prompt showed, and the context to use."""
    revisions, calls, failure = trial.result.revisions, trial.result.calls, trial.failure
    tokens, source = revisions.context_tokens, revisions.context_source
    read = calls[-1].input_tokens if calls else None
    if failure and failure.cause == "prompt_truncated":
        return Check("context", "failed", _describe(failure)), read
    if failure and failure.cause not in REPLY_CAUSES:
        return Check("context", "failed", f"a long prompt failed: {_describe(failure)}"), None
    if source == "repacked":
        known_to_fit = tokens if tokens != believed else read
        finding = f"a prompt packed for {believed} tokens overflowed; {known_to_fit} fit"
        return Check("context", "warning", finding), known_to_fit
    evidence = f"; a prompt of {read} was read whole" if read else ""
    if source == "assumed":
        finding = f"not reported, so {tokens} is assumed{evidence}. Raise it if you know better"
        return Check("context", "warning", finding), tokens
    return Check("context", "ok", f"{tokens} tokens, from the {source}{evidence}"), tokens


def _schema(trials: list[Trace]) -> Check:
    calls = (call for trial in trials for call in trial.result.calls)
    outcomes = [call.outcome for call in calls if call.outcome in ("ok", *REPLY_CAUSES)]
    faults = sorted({outcome for outcome in outcomes if outcome != "ok"})
    finding = f"{outcomes.count('ok')} of {len(outcomes)} replies were valid"
    if faults:
        state: Literal["warning", "failed"] = "warning" if "ok" in outcomes else "failed"
        return Check("schema", state, f"{finding} ({', '.join(faults)})")
    if any("no_response_format" in trial.result.revisions.adaptations for trial in trials):
        return Check("schema", "warning", f"{finding}, but the server enforces no schema")
    return Check("schema", "ok", finding)


def _ranking(trials: list[Trace]) -> Check:
    def found_answer(trial: Trace) -> bool:
        best, second, *_ = trial.result.items
        # With equal scores, the first is first only by where it stood.
        return not trial.failure and best.score > second.score and best.candidate.text == _ANSWER

    places = zip(("first", "in the middle", "last"), trials, strict=True)
    if missed := [place for place, trial in places if not found_answer(trial)]:
        finding = f"missed an obvious answer placed {' and '.join(missed)}; use a stronger model"
        return Check("ranking", "failed", finding)
    return Check("ranking", "ok", "found an obvious answer placed first, in the middle and last")
