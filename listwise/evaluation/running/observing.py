"""Reranks a request, and keeps the whole ranking from before the policies and after them."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from listwise.policies import Context, Decision, Policy
from listwise.reranker import Reranker
from listwise.types.request import Request
from listwise.types.result import Item, Result


@dataclass(frozen=True)
class Observation:
    """A result ends at `top_n`; these lists do not."""

    result: Result
    before_policies: Sequence[Item]
    after_policies: Sequence[Item]


class _Tap(Policy):
    kind: str = "tap"
    receive: Callable[[Sequence[Item]], None]

    def apply(self, items: Sequence[Item], context: Context) -> Decision:
        self.receive(items)
        return Decision(items)


def with_policies(reranker: Reranker, policies: Sequence[Policy]) -> Reranker:
    """A reranker that shares this one's scorers, and so its models and its limits."""
    changed = copy.copy(reranker)
    changed.pipeline = replace(reranker.pipeline, policies=tuple(policies))
    return changed


async def observe(reranker: Reranker, request: Request) -> Observation:
    seen: list[Sequence[Item]] = []
    tap, policies = _Tap(receive=seen.append), reranker.pipeline.policies
    tapped = with_policies(reranker, [tap, *policies, tap] if policies else [tap])
    return Observation(await tapped.arerank_patiently(request), seen[0], seen[-1])
