"""200 concurrent clients against `listwise serve`, over a model with 30% of calls faulty."""

import asyncio
import sys
import time
from collections import Counter

import aiohttp
from loopback import model, percentile, serving, shuffled_request

REQUESTS, CLIENTS, DEADLINE = 4000, 200, 6


async def load(url):
    numbers, answers, seconds = iter(range(REQUESTS)), Counter(), []

    async def client(http):
        for number in numbers:
            request, best_first = shuffled_request(number, 20, words=30)
            ids, texts = zip(*(each.values() for each in request["candidates"]), strict=True)
            started = time.perf_counter()
            async with http.post(
                url, json={"query": request["query"], "documents": texts}
            ) as response:
                body = await response.json()
            seconds.append(time.perf_counter() - started)
            got = [ids[each["index"]] for each in body.get("results", ())]
            right = got == (best_first if body.get("status") == "reranked" else list(ids))
            answers[response.status, body.get("status"), "right" if right else "WRONG"] += 1

    started = time.perf_counter()
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=CLIENTS)) as http:
        await asyncio.gather(*(client(http) for _ in range(CLIENTS)))
    print(f"{REQUESTS / (time.perf_counter() - started):.0f} requests a second; {dict(answers)}")
    print(f"latency p50 {percentile(seconds, 0.5):.2f} s, p99 {percentile(seconds, 0.99):.2f} s")
    return all((code, verdict) == (200, "right") for code, _, verdict in answers)


if __name__ == "__main__":
    flags = ["--model", "m", "--max-concurrency", CLIENTS, "--deadline", DEADLINE]
    with model(1.0, fault_rate=0.3) as root, serving(*flags, "--base-url", f"{root}/v1") as process:
        passed = asyncio.run(load(f"{process.url}/v2/rerank"))
    sys.exit(not passed)
