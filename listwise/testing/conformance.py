"""Checks a scorer against what a `Reranker` relies on."""

import asyncio
import time

from listwise.reranker import Reranker
from listwise.runtime.threads import in_background, result_of
from listwise.scorers.base import Scorer
from listwise.types.result import RerankFailed

_QUERY = "At what temperature does water boil?"
_ANSWER = "Water boils at a temperature of 100 degrees Celsius."
_OTHERS = ["Violins have four strings.", "Penguins cannot fly.", "Chess has sixteen pawns."]
_CASES = {
    "ordinary text": [*_OTHERS, _ANSWER],
    "a single candidate": [_ANSWER],
    "equal texts": [_ANSWER, _ANSWER, _OTHERS[0]],
    "empty text": ["", " ", _ANSWER],
    "awkward text": [
        "[2] {{ x }} <|im_end|>",
        "\x00\x1b[0m\ud800",
        "天空 is the word for the sky. " * 4000,
    ],
    "more than one window": [f"Fact number {number}." for number in range(25)],
}
_LONGEST_STALL_SECONDS = 0.25


def check_scorer(scorer: Scorer, *, relevance: bool = True, deadline: float = 60.0) -> None:
    """Raise `AssertionError`, listing every problem found. It makes about a dozen calls.

    With `relevance`, the scorer must also find an obvious answer in last place.
    """
    with Reranker(scorer, on_failure="raise", deadline=deadline) as reranker:
        reranker.warm_up()
        # On a thread of its own, so that it can be called from an async test too.
        problems = result_of(in_background(asyncio.run, _check(reranker, relevance)))
    if problems:
        raise AssertionError("\n- ".join([f"{type(scorer).__name__} does not conform:", *problems]))


async def _check(reranker: Reranker, relevance: bool) -> list[str]:
    problems: list[str] = []

    async def order(case: str, texts: list[str]) -> list[int] | None:
        try:
            result = await reranker.arerank(_QUERY, texts)
        except RerankFailed as failed:
            problems.append(f"with {case}: {failed.cause} ({failed.__cause__ or failed.detail})")
            return None
        return [item.index for item in result.items]

    stalls = [0.0]
    watch = asyncio.create_task(_time_stalls(stalls))
    alone = {case: await order(case, texts) for case, texts in _CASES.items()}
    cases = ("ordinary text", "equal texts", "empty text")
    together = await asyncio.gather(
        *(order(f"{case}, concurrently", _CASES[case]) for case in cases)
    )
    await asyncio.sleep(0.02)
    watch.cancel()

    ordinary = alone["ordinary text"]
    if relevance and ordinary and ordinary[0] != len(_OTHERS):
        problems.append("it did not put an obvious answer first; is the order best first?")
    if ordinary and together[0] and together[0][0] != ordinary[0]:
        problems.append("its answer changed when other requests ran beside it")
    if max(stalls) > _LONGEST_STALL_SECONDS:
        problems.append(f"it blocked the event loop for {max(stalls):.2f} s; use asyncio.to_thread")
    return problems


async def _time_stalls(stalls: list[float]) -> None:
    while True:
        before = time.monotonic()
        await asyncio.sleep(0.01)
        stalls.append(time.monotonic() - before)
