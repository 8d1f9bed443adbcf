"""The passes over the queries that a set of variants needs, and what they would spend."""

import random
from collections.abc import Mapping, Sequence
from typing import Literal

from listwise.evaluation.data.dataset import Case
from listwise.evaluation.options import Options
from listwise.evaluation.running.runner import Pass, blaming
from listwise.evaluation.running.sharing import originals
from listwise.reranker import Reranker
from listwise.types.budget import Spend
from listwise.types.request import Request

Order = Literal["reversed", "shuffled"]
ORDERS: tuple[Order, ...] = ("reversed", "shuffled")


def pass_name(variant: str, order: Order) -> str:
    return f"{variant} ({order})"


def passes_for(
    rerankers: Mapping[str, Reranker], cases: Sequence[Case], options: Options
) -> list[Pass]:
    distinct = {name: rerankers[name] for name in originals(rerankers).values()}
    requests = [case.request for case in cases]
    passes = [Pass(name, reranker, requests) for name, reranker in distinct.items()]
    for name, reranker in distinct.items() if options.order_sensitivity else ():
        for order in ORDERS:
            depth = reranker.pipeline.depth
            changed = [_reordered(each, order, depth, options.seed) for each in requests]
            passes.append(Pass(pass_name(name, order), reranker, changed))
    return passes


def _reordered(request: Request, order: Order, depth: int | None, seed: int) -> Request:
    """Only within the depth, so that the model is shown the same candidates."""
    head = request.candidates[:depth]
    if order == "reversed":
        head.reverse()
    else:
        # By random(), whose sequence Python keeps from version to version, as a replay needs.
        draws = random.Random(f"{seed} {request.query_id}")
        head.sort(key=lambda _: draws.random())
    return request.model_copy(update={"candidates": head + request.candidates[len(head) :]})


def most_spent(work: Pass) -> Spend:
    with blaming(work.name):
        return sum((work.reranker.plan(request).spend for request in work.requests), Spend())
