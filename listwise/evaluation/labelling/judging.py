"""Has an LLM grade pairs. Each is a request of its own, so it gets all that a request gets."""

from collections.abc import Iterator, Sequence

from listwise.errors import UsageError, checking
from listwise.evaluation.labelling.pool import Pair
from listwise.evaluation.labelling.task import GradingTask
from listwise.files.grades import Grade
from listwise.reranker import Reranker
from listwise.scorers.keys import kind_in
from listwise.scorers.llm.grader import GRADER_KEYS, Grader
from listwise.scorers.llm.replies import TOP_GRADE
from listwise.settings import Settings
from listwise.types.budget import Spend
from listwise.types.request import Request
from listwise.types.result import Result


def judge_for(task: GradingTask, settings: Settings, dry_run: bool) -> Reranker:
    if kind_in(dict(settings)) != "llm":
        raise UsageError("Grading needs an LLM; name one with --model.")
    keys = {name: given for name, given in settings if name in GRADER_KEYS and given is not None}
    if task.recordings and not (dry_run or settings.record or settings.replay):
        keys["record"] = task.recordings
    with checking("The judge"):
        grader = Grader(**{"prompt": "grade@1"} | keys)
    return Reranker(
        grader, fields=task.fields, filters=task.study.filters, deadline=settings.deadline
    )


def grades_from(judge: Reranker, pairs: Sequence[Pair]) -> Iterator[tuple[Result, Grade | None]]:
    """A pair that failed gets no grade."""
    for pair, result in zip(pairs, judge.rerank_many(map(_request_for, pairs)), strict=True):
        used = result.revisions
        prompt = f"{used.prompt}@{used.prompt_version}"
        scores = [each.model_score for each in result.items if each.model_score is not None]
        yield (
            result,
            pair.graded(round(scores[0] * TOP_GRADE), "model", used.model, prompt)
            if scores
            else None,
        )


def most_spent_on(judge: Reranker, pairs: Sequence[Pair]) -> Spend:
    return sum((judge.plan(_request_for(each)).spend for each in pairs), Spend())


def _request_for(pair: Pair) -> Request:
    asked = pair.case.asked
    return Request(
        id=asked.query_id, query=asked.query, identity=asked.identity, candidates=[pair.document]
    )
