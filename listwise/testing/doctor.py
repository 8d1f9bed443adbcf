"""Checks an LLM endpoint with a few calls about text of our own."""

import asyncio
import math
import statistics
from dataclasses import dataclass, field
from typing import Literal

from listwise.errors import REPLY_CAUSES, ScorerFailure
from listwise.runtime.loops import run_blocking
from listwise.scorers.base import StartOver
from listwise.scorers.llm import LLM
from listwise.scorers.llm.constraints import MAX_GRAMMAR_LABELS
from listwise.scorers.llm.profile import Facts
from listwise.scorers.llm.session import LLMJudge
from listwise.transport.attempts import CallFailed
from listwise.transport.ledger import Deadline, Job, Place
from listwise.types.result import Call
from listwise.types.verdict import Passage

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
class Report:
    checks: list[Check] = field(default_factory=list)
    settings: dict[str, object] = field(default_factory=dict)


@dataclass
class _Trial:
    judge: LLMJudge
    failure: ScorerFailure | None
    found_answer: bool

    @property
    def calls(self) -> list[Call]:
        return self.judge.job.calls


def examine(llm: LLM, deadline: float) -> Report:
    llm.load()
    return run_blocking(_examine(llm, deadline))


async def _examine(llm: LLM, deadline: float) -> Report:
    facts = await llm.facts()
    short = []
    for position in (0, 2, 4):
        short.append(await _try(llm, [*_DECOYS[:position], _ANSWER, *_DECOYS[position:]], deadline))
        if (failure := short[-1].failure) and failure.cause not in REPLY_CAUSES:
            return Report([Check("reachable", "failed", _describe(failure))])
    filler = " ".join(_DECOYS * math.ceil(_LONG_PROMPT_TOKENS / _LONG_PASSAGES / 44))
    long = await _try(llm, [filler] * _LONG_PASSAGES, deadline)

    revisions = short[-1].judge.revisions()
    context, context_tokens = _context(long)
    typical = statistics.median(trial.calls[-1].seconds for trial in short)
    slowest = max([typical, *(call.seconds for call in long.calls)])
    report = Report(
        [
            Check("reachable", "ok", f"{revisions.model_answered or llm.settings.model} answered"),
            Check("server", "ok", _server(facts, revisions.adaptations)),
            context,
            _schema([*short, long]),
            _ranking(short),
            Check("latency", "ok", f"{typical:.2f} s for a short call, {slowest:.2f} s at most"),
        ],
        {
            "context_tokens": context_tokens,
            "max_concurrency": llm.capacity(),
            "deadline": max(10, math.ceil(2 * _SLIDING_CALLS * slowest)),
        },
    )
    if facts.server == "llama.cpp" or report.checks[3].state != "ok":
        report.settings["window"] = MAX_GRAMMAR_LABELS
    return report


async def _try(llm: LLM, texts: list[str], seconds: float) -> _Trial:
    passages = [Passage(str(number), {"text": text}) for number, text in enumerate(texts)]
    job = Job(_QUERY, passages, len(passages), Deadline(seconds))
    judge = await llm.start(job)
    try:
        async with asyncio.timeout(seconds):
            try:
                verdict = await judge.judge(passages[: judge.max_window], Place(1, 1))
            except StartOver as again:
                await again.prepare()
                verdict = await judge.judge(passages[: judge.max_window], Place(2, 1))
    except TimeoutError:
        return _Trial(judge, ScorerFailure("timeout", f"no answer in {seconds:g} s"), False)
    except ScorerFailure as failure:
        return _Trial(judge, failure, False)
    # With equal scores, the first is first only by where it stood.
    best, *others = verdict.order or ()
    stands_out = not verdict.scores or verdict.scores[best] > verdict.scores[others[0]]
    return _Trial(judge, None, stands_out and texts[int(best)] == _ANSWER)


def _describe(failure: ScorerFailure) -> str:
    said = failure.server_said if isinstance(failure, CallFailed) else ""
    return f"{failure} The server said: {said}" if said else str(failure)


def _server(facts: Facts, adaptations: tuple[str, ...]) -> str:
    kind = "OpenAI-compatible" if facts.server == "unknown" else facts.server
    return f"{kind}; it needs {', '.join(adaptations)}" if adaptations else kind


def _context(trial: _Trial) -> tuple[Check, int | None]:
    """What a long prompt showed, and the context to use."""
    revisions, failure = trial.judge.revisions(), trial.failure
    tokens, source = revisions.context_tokens, revisions.context_source
    read = trial.calls[-1].input_tokens if trial.calls else None
    if failure and failure.cause == "prompt_truncated":
        return Check("context", "failed", _describe(failure)), read
    if failure and failure.cause not in REPLY_CAUSES:
        return Check("context", "failed", f"a long prompt failed: {_describe(failure)}"), None
    if source == "repacked":
        believed = trial.judge.settings.context_tokens or trial.judge.facts.context_tokens
        known_to_fit = tokens if tokens != believed else read
        finding = f"a prompt packed for {believed} tokens overflowed; {known_to_fit} fit"
        return Check("context", "warning", finding), known_to_fit
    evidence = f"; a prompt of {read} was read whole" if read else ""
    if source == "assumed":
        finding = f"not reported, so {tokens} is assumed{evidence}. Raise it if you know better"
        return Check("context", "warning", finding), tokens
    return Check("context", "ok", f"{tokens} tokens, from the {source}{evidence}"), tokens


def _schema(trials: list[_Trial]) -> Check:
    outcomes = [c.outcome for t in trials for c in t.calls if c.outcome in ("ok", *REPLY_CAUSES)]
    faults = sorted({outcome for outcome in outcomes if outcome != "ok"})
    finding = f"{outcomes.count('ok')} of {len(outcomes)} replies were valid"
    if faults:
        state: Literal["warning", "failed"] = "warning" if "ok" in outcomes else "failed"
        return Check("schema", state, f"{finding} ({', '.join(faults)})")
    if any("no_response_format" in trial.judge.revisions().adaptations for trial in trials):
        return Check("schema", "warning", f"{finding}, but the server enforces no schema")
    return Check("schema", "ok", finding)


def _ranking(trials: list[_Trial]) -> Check:
    places = zip(("first", "in the middle", "last"), trials, strict=True)
    if missed := [place for place, trial in places if not trial.found_answer]:
        finding = f"missed an obvious answer placed {' and '.join(missed)}; use a stronger model"
        return Check("ranking", "failed", finding)
    return Check("ranking", "ok", "found an obvious answer placed first, in the middle and last")
