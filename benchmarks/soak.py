"""5,000 requests, 200 at once, on one reranker, with 30% of calls faulty."""

import argparse
import asyncio
import logging
import sys
import time
from collections import Counter

import psutil
from loopback import model, percentile, shuffled_request

from listwise import LLM, Reranker

REQUESTS, AT_ONCE, CANDIDATES, DEADLINE = 5000, 200, 30, 6.0


def reranker_for(root):
    reranker = Reranker(LLM("m", base_url=f"{root}/v1", max_concurrency=AT_ONCE), deadline=DEADLINE)
    reranker.warm_up()
    return reranker


async def soak(reranker, say=print):
    """Returns how many results were wrong, and how many milliseconds late each time-out was."""
    numbers, process = iter(range(REQUESTS)), psutil.Process()
    wrong, overshoots = Counter(), []

    async def client():
        for number in numbers:
            request, best_first = shuffled_request(number, CANDIDATES, words=30)
            started = time.perf_counter()
            result = await reranker.arerank_request(request)
            if result.reason == "timeout":
                overshoots.append(1000 * (time.perf_counter() - started - DEADLINE))
            got, given = (
                [item.id for item in result.items],
                [c["id"] for c in request["candidates"]],
            )
            wrong["lost, repeated or foreign IDs"] += sorted(got) != sorted(given)
            right = got[:10] == best_first[:10] if result.rerank_applied else got == given
            wrong["wrong orders"] += not right
            if number % 1000 == 999:
                megabytes, sockets = process.memory_info().rss / 1e6, len(process.net_connections())
                say(f"after {number + 1}: {megabytes:.0f} MB, {sockets} sockets")

    started = time.perf_counter()
    await asyncio.gather(*(client() for _ in range(AT_ONCE)))
    counters = reranker.counters
    say(f"{time.perf_counter() - started:.0f} s; requests {dict(counters.requests)}")
    say(f"reasons {dict(counters.reasons)}\ncalls {dict(counters.calls)}\n{dict(wrong)}")
    say(
        f"overshoot of {len(overshoots)} time-outs: p50 {percentile(overshoots, 0.5):.0f} ms, "
        f"p99 {percentile(overshoots, 0.99):.0f} ms, worst {max(overshoots):.0f} ms"
    )
    return wrong.total(), overshoots


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=1.0, help="the model's, in seconds")
    logging.getLogger("listwise").setLevel(logging.ERROR)
    with model(parser.parse_args().latency, fault_rate=0.3) as root:
        with reranker_for(root) as reranker:
            failures, _ = asyncio.run(soak(reranker))
        print(f"sockets after closing: {len(psutil.Process().net_connections())}")
    sys.exit(bool(failures))
