"""Load, slow calls, rate limits and outages, over real HTTP to a stand-in. It takes half an hour.

python benchmarks/traffic.py --before CLONE --plot docs/images/load.png
"""

import argparse
import asyncio
import logging
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import aiohttp
import call_rate
import overload
import soak
from loopback import model, percentile, serving, shuffled_request
from troubled_model import Conditions, troubled

from listwise import LLM, Reranker, Shortlist
from listwise.testing import ScriptedScorer
from tests.support.limits import Bucket

LOADS = (0.35, 0.7, 1.2, 2, 5)


def requests(count, candidates=100):
    return (shuffled_request(number, candidates, 8)[0] for number in range(count))


def load(options):
    curves = {}
    for name, contender in overload.CONTENDERS.items():
        seconds = 45 if contender is overload.ours else 25
        curves[name] = {each: overload.under_load(contender, each, seconds) for each in LOADS}
        for each, found in curves[name].items():
            yield f"{name}, `dealt`, {each:g} times capacity", found
    if options.plot:
        overload.plot(curves, options.plot)


def other_loads(options):
    for each in (0.7, 2):
        at = f"{each:g} times capacity"
        yield f"`sliding`, {at}", overload.under_load(overload.ours, each, 60, "sliding")
        yield (
            f"`listwise serve`, `sliding`, {at}",
            overload.under_load(overload.our_server, each, 60, "sliding"),
        )
        yield f"The cross-encoder, {at}", overload.cross_encoder_under_load(each, 40)
    yield "A burst of 40, with time for 8", overload.burst()


def hangs(options, count=400, lanes=4):
    """Each lane sends one request at a time to an endpoint of its own, which has slots to spare."""

    async def run(url, deadline):
        async def lane(name):
            reranker = Reranker(LLM(name, base_url=url), schedule="dealt", deadline=deadline)
            return [(await reranker.arerank_request(e)).status for e in requests(count // lanes)]

        ended = await asyncio.gather(*(lane(f"m{number}") for number in range(lanes)))
        return Counter(status for each in ended for status in each)

    for share, call_times in ((0.05, 5), (0.05, 10), (0, 10)):
        with troubled(given := Conditions(0.25, slots=100, hangs=share)) as server:
            ended = asyncio.run(run(server.url, call_times * given.seconds))
        extra = server.counts["calls"] / (6 * count) - 1
        condition = f"{share:.0%} of calls hang, a deadline of {call_times} call times"
        yield condition, f"{ended['fallback'] / count:.1%} fell back, {extra:.1%} more calls"


def batch(given, count, candidates=100, **settings):
    with troubled(given) as server:
        llm = LLM("m", base_url=server.url, max_concurrency=given.slots)
        results = Reranker(llm, **settings).rerank_many(requests(count, candidates))
        started = time.monotonic()
        lost = sum(each.status != "reranked" for each in results)
        seconds = time.monotonic() - started
    return f"{lost} of {count} fell back", seconds, server.counts


def batches(options):
    fast = {"schedule": "dealt", "deadline": 5}
    limited = Conditions(0.5, slots=16, per_minute=(500, 200_000))
    for hints in (True, False):
        lost, seconds, counts = batch(replace(limited, hints=hints), 200, **fast)
        used = zip(limited.per_minute, (counts["calls"], counts["tokens"]), strict=True)
        least = max(Bucket(limit, 60).least_seconds(total) for limit, total in used)
        yield (
            f"A batch under a rate limit, {'with' if hints else 'without'} `Retry-After`",
            f"{lost}, in {seconds / least:.2f} times the least time, with {counts['refused']} 429s",
        )
    shortlist = {"shortlist": Shortlist(20, ScriptedScorer(max_window=None))}
    for name, count, settings in (
        ("`dealt`, `deadline=5`", 40, fast),
        ("a shortlist", 200, shortlist),
    ):
        lost, seconds, counts = batch(Conditions(1.0), count, **settings)
        yield f"A batch with {name}", f"{lost}; {counts['busy'] / seconds:.1f} of 8 slots busy"
    yield "A 12 s outage in a batch", batch(Conditions(0.5, outage=(2, 14)), 100, 10)[0]
    for share in (0.1, 0.3):
        lost = batch(Conditions(0.01, omits=share), 200)[0]
        yield f"{share:.0%} of replies omit a label, `sliding`", lost


def own_cost(options):
    yield from call_rate.compare(options.before)
    with model(1.0, fault_rate=0.3) as root, soak.reranker_for(root) as reranker:
        wrong, late = asyncio.run(soak.soak(reranker, say=lambda _: None))
    yield (
        "The soak",
        f"{wrong} wrong; at p99, time-outs were {percentile(late, 0.99):+.0f} ms from the deadline",
    )
    with serving("--deadline", 10) as process:
        worst = asyncio.run(slowest_health_check(process.url))
    yield "`/health`, beside a request of 100,000 documents", f"{worst:.2f} s at worst"


async def slowest_health_check(url):
    body = {"query": "q", "documents": [f"Document number {n}." for n in range(100_000)]}
    async with aiohttp.ClientSession(url) as http:
        large, worst = asyncio.create_task(http.post("/v2/rerank", json=body)), 0.0
        while not (await asyncio.wait([large], timeout=0.05))[0]:
            started = time.monotonic()
            (await http.get("/health")).release()
            worst = max(worst, time.monotonic() - started)
        large.result().raise_for_status()
    return worst


PARTS = {each.__name__: each for each in (load, other_loads, hangs, batches, own_cost)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", type=Path, help="a clone at an earlier commit")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    print("| Condition | Found |\n|---|---|")
    for part in options.only:
        for condition, found in PARTS[part](options):
            print(f"| {condition} | {found} |", flush=True)
