"""The cross-encoder as a server meets it: start-up, memory, concurrent requests and deadlines.

python benchmarks/cross_encoder_serving.py --data DATA
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable
from pathlib import Path

from collection import Collection

from listwise import CrossEncoder, Request, Reranker

# Prints when it has its result, then its peak memory. Linux only.
FRESH_PROCESS = """
import json, re, sys
from listwise import CrossEncoder, Reranker

encoder = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", precision=sys.argv[1])
reranker = Reranker(encoder, deadline=600, on_failure="raise")
reranker.rerank(*json.load(sys.stdin))
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], flush=True)
"""


def in_fresh_process(precision: str, query: str, texts: list[str]) -> tuple[float, float]:
    """Seconds from the start of a process to its result, and its peak memory in MB."""
    started = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, "-c", FRESH_PROCESS, precision],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        json.dump([query, texts], process.stdin)
        process.stdin.close()
        kibibytes = int(process.stdout.readline())
        return time.perf_counter() - started, kibibytes * 1024 / 1e6


async def timed(work: Awaitable[object]) -> float:
    started = time.perf_counter()
    await work
    return time.perf_counter() - started


async def under_load(
    reranker: Reranker, requests: list[Request], long: list[str]
) -> dict[str, str]:
    in_turn = at_once = 0.0
    for half in (requests[::2], requests[1::2]):
        in_turn += sum([await timed(reranker.arerank_request(request)) for request in half])
        at_once += await timed(asyncio.gather(*map(reranker.arerank_request, half)))

    query, few = requests[0].query, requests[0].candidates[:10]
    alone = [await timed(reranker.arerank(query, few)) for _ in range(5)]
    big = asyncio.create_task(reranker.arerank(query, long))
    await asyncio.sleep(0.2)
    beside = [await timed(reranker.arerank(query, few)) for _ in range(5)]
    stalls = [await timed(asyncio.sleep(0.001)) - 0.001 for _ in range(500)]
    big.cancel()
    late = [await timed(reranker.arerank(query, long, deadline=0.2)) - 0.2 for _ in range(5)]
    return {
        "Throughput of 4 requests at once, against one by one": f"{in_turn / at_once:.2f}x",
        "10 passages, alone": f"{statistics.median(alone):.2f} s",
        "10 passages, beside a request of 1,000 long ones": f"{statistics.median(beside):.2f} s",
        "Longest stall of the event loop meanwhile": f"{max(stalls) * 1000:.0f} ms",
        "Longest overshoot of a deadline, 1,000 passages": f"{max(late) * 1000:.0f} ms",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds dl19/ and scifact/")
    data = parser.parse_args().data

    requests = Collection.load(data / "dl19", limit=8).requests
    query, few = requests[0].query.text, [each.text for each in requests[0].candidates[:10]]
    scifact = Collection.load(data / "scifact", limit=10).requests
    long = [each.text for request in scifact for each in request.candidates]

    columns = []
    for precision in ("fp32", "int8"):
        with Reranker(CrossEncoder(precision=precision)) as reranker:
            reranker.warm_up()
            starts = [in_fresh_process(precision, query, few)[0] for _ in range(5)]
            _, memory = in_fresh_process(precision, query, long)
            columns.append(
                {
                    "Process start to a result, 10 passages": f"{statistics.median(starts):.2f} s",
                    f"Peak memory, {len(long):,} long passages": f"{memory:.0f} MB",
                    **asyncio.run(under_load(reranker, requests, long)),
                }
            )
    print("| | fp32 | int8 |\n|---|---|---|")
    for row in columns[0]:
        print(f"| {row} | {columns[0][row]} | {columns[1][row]} |")


if __name__ == "__main__":
    main()
