"""Follows one candidate through a request."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from listwise.evaluation.changes import Change, position_of
from listwise.evaluation.findings import Exchange
from listwise.evaluation.running.transcript import exchanges
from listwise.reranker import Reranker, Trace
from listwise.runtime.loops import SHARED_LOOP
from listwise.types.request import Request, RequestLike, as_request
from listwise.types.result import Call, Cut, Item, Result


class Step(NamedTuple):
    stage: str
    what: str


@dataclass(frozen=True)
class Explanation:
    candidate_id: str
    rank: int | None
    """None if it was not returned."""
    steps: tuple[Step, ...]
    exchanges: tuple[Exchange, ...]
    """The calls that showed it, word for word, if the scorer records."""
    result: Result
    rerun: "Explanation | None" = None

    def __str__(self) -> str:
        return "\n".join(f"{step.stage}: {step.what}" for step in self.steps)


def explain(
    reranker: Reranker, request: RequestLike, candidate_id: str, change: Change | None = None
) -> Explanation:
    """Rerank, and say why the candidate ended where it did. With a `change`, do both again."""
    checked = as_request(request)
    position = position_of(candidate_id, checked)
    changed = change.applied_to(checked) if change else None
    seen = SHARED_LOOP.run_blocking(reranker.atrace(checked))
    result, candidate = seen.result, checked.candidates[position]
    as_of = checked.query.as_of or datetime.now(UTC)
    if reason := reranker.settings.filters.reason_against(candidate, checked.identity, as_of):
        story = [("Hard filters", f"Removed ({reason}), so no model saw it.")]
    else:
        story = list(_story(seen, checked, position))
    calls = [call for call in result.calls if candidate_id in call.ids]
    return Explanation(
        candidate_id=candidate_id,
        rank=next((item.rank for item in result.items if item.id == candidate_id), None),
        steps=tuple(Step(*each) for each in story),
        exchanges=exchanges(reranker.settings.scorer, calls),
        result=result,
        rerun=explain(reranker, changed, candidate_id) if changed else None,
    )


def _story(seen: Trace, request: Request, position: int) -> Iterator[tuple[str, str]]:
    result, candidate = seen.result, request.candidates[position]
    everything = [*seen.after_policies, *result.dropped]
    item = next((each for each in everything if each.id == candidate.id), None)
    yield "First stage", f"Rank {position + 1} of {len(request.candidates)}{_at(candidate.score)}."
    for hit in candidate.hits:
        yield "Fusion", f"Rank {hit.rank} in {hit.channel}{_at(hit.score)}."
    if item:
        yield from _before_the_model(item, seen)
    if result.query_truncated:
        yield "Cut", "The query was shortened to fit."
    for call in result.calls:
        if candidate.id in call.ids:
            yield _in_call(call, candidate.id)
    if item is None:
        yield "Fallback", f"The request met {result.reason}, and on_failure is empty."
        yield "Result", "Not returned."
        return
    if result.reason:
        order = result.ordered_by.replace("_", " ")
        used = "the order so far" if result.rerank_applied else f"the {order}'s order"
        yield result.status.capitalize(), f"The request met {result.reason}, so {used} stands."
    if item.backup:
        yield "Backup", f"Rank {item.backup.rank}{_at(item.backup.score)}."
    if item.model_rank:
        yield "Model", f"Rank {item.model_rank}{_at(item.model_score)}."
    yield from _after_the_model(item, seen)


def _before_the_model(item: Item, seen: Trace) -> Iterator[tuple[str, str]]:
    result, budgets = seen.result, seen.result.budgets
    in_line = sum(each.index <= item.index for each in seen.before_policies)
    if item.shortlist and result.shortlist:
        if item.shortlist.cut:
            yield "Cut", f"For the shortlist: {_shortened(item.shortlist.cut)}"
        size, place = result.shortlist.size, item.shortlist
        fate = "among" if place.rank <= size else "not among"
        yield "Shortlist", f"Rank {place.rank}{_at(place.score)}, so {fate} the {size} picked."
        if place.rank > size:
            return
        in_line = place.rank
    if in_line > budgets.depth:
        cause = (
            ", to which the budget or the deadline lowered it" if budgets.depth_reduced_from else ""
        )
        yield "Depth", f"Beyond the depth of {budgets.depth}{cause}, so the model never saw it."
    if item.cut:
        yield "Cut", f"For the model: {_shortened(item.cut)}"


def _in_call(call: Call, candidate_id: str) -> tuple[str, str]:
    stage = f"Round {call.round}, window {call.window}"
    if call.attempt > 1:
        stage += f", attempt {call.attempt}"
    shown = f"Shown at {call.ids.index(candidate_id) + 1} of {len(call.ids)}"
    if call.order is None:
        return stage, f"{shown}; the call ended in {call.outcome}."
    place = call.order.index(candidate_id)
    behind = f", just behind {call.order[place - 1]}" if place else ""
    echoes = call.order == call.ids and len(call.ids) > 1
    remark = " The answer repeats the order shown." if echoes else ""
    return stage, f"{shown}, and placed at {place + 1}{behind}.{remark}"


def _after_the_model(item: Item, seen: Trace) -> Iterator[tuple[str, str]]:
    result = seen.result
    before = next(each for each in seen.before_policies if each.id == item.id)
    if result.shortlist and item.model_rank not in (None, before.rank):
        yield "Fusion", f"Rank {before.rank}, with the shortlist's order merged in."
    for note in item.notes:
        to = f"Moved from {note.from_rank} to {note.to_rank}" if note.to_rank else "Dropped"
        yield f"Policy {note.policy}", f"{to}: {note.why}."
    if item.notes and item.notes[-1].to_rank is None:
        yield "Result", "Not returned."
    elif item.rank > len(result.items):
        yield "Result", f"Rank {item.rank}, and not returned: top_n is {result.budgets.top_n}."
    else:
        yield "Result", f"Rank {item.rank} of {len(result.items)}."
        if result.evidence:
            cited = (each for each in result.evidence.citations if each.id == item.id)
            citation = next(cited, None)
            yield "Evidence", f"Cited as [{citation.label}]." if citation else "Over the budget."


def _at(score: float | None) -> str:
    return "" if score is None else f", with the score {score:.4g}"


def _shortened(cut: Cut) -> str:
    return f"{' and '.join(cut.fields)} cut from {cut.tokens_before} to {cut.tokens_after} tokens."
