"""Has an LLM grade pairs. Each is a request of its own, so it gets all that a request gets."""

from collections.abc import Iterator, Sequence

from listwise.evaluation.labelling.pool import Pair
from listwise.files.grades import Grade
from listwise.reranker import Reranker
from listwise.scorers.llm.replies import TOP_GRADE
from listwise.types.budget import Spend
from listwise.types.request import Request
from listwise.types.result import Result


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
