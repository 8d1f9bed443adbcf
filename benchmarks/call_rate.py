"""How many calls a second one process can make, when the model takes no time.

python benchmarks/call_rate.py [--before CLONE]
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from loopback import model, shuffled_request

SECONDS, REPEATS = 6, 3


async def calls_per_second(url, candidates, at_once):
    from listwise import LLM, Reranker

    llm = LLM("m", base_url=url, max_concurrency=at_once, context_tokens=8192)
    reranker, calls = Reranker(llm), 0
    requests = [shuffled_request(number, candidates, words=30)[0] for number in range(at_once)]
    await reranker.arerank_request(requests[0])
    started = time.perf_counter()

    async def client(request):
        nonlocal calls
        while time.perf_counter() < started + SECONDS:
            result = await reranker.arerank_request(request)
            assert result.status == "reranked", result.reason
            calls += result.usage.calls

    await asyncio.gather(*map(client, requests))
    return calls / (time.perf_counter() - started)


def compare(before):
    """Rows of text. The two checkouts take turns, each in a process of its own."""
    checkouts = [Path(__file__).parents[1], *filter(None, [before])]
    with model() as root:
        for candidates, at_once in ((100, 8), (30, 200)):
            command = [sys.executable, __file__, "--run", f"{root}/v1", candidates, at_once]
            rates = {each: [] for each in checkouts}
            for each in checkouts * REPEATS:
                environment = os.environ | {"PYTHONPATH": str(each)}
                printed = subprocess.check_output(list(map(str, command)), env=environment)
                rates[each].append(float(printed))
            now, *earlier = map(statistics.median, rates.values())
            ratio = "".join(f", {now / each:.1f} times the earlier {each:.0f}" for each in earlier)
            yield (
                f"Our own cost: {candidates} candidates, {at_once} at once",
                f"{now:.0f} calls a second{ratio}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", type=Path, help="a clone at an earlier commit")
    parser.add_argument("--run", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.run:
        print(asyncio.run(calls_per_second(options.run[0], *map(int, options.run[1:]))))
    else:
        for row in compare(options.before):
            print(*row, sep=": ")
