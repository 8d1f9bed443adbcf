"""How long after its deadline a request returns, when the scorer would go on much longer."""

import asyncio
import logging
import time

from loopback import model, percentile, shuffled_request

from listwise import LLM, Reranker, Retries

DEADLINE, REPEATS = 0.3, 10
NO_BREAKER = Retries(breaker_failures=10_000)


def report(name, reranker, request):
    reranker.warm_up()
    query, candidates = request["query"], request["candidates"]

    def blocking():
        started = time.perf_counter()
        return reranker.rerank(query, candidates).reason, time.perf_counter() - started

    async def awaited():
        started = time.perf_counter()
        return (await reranker.arerank(query, candidates)).reason, time.perf_counter() - started

    for mode, run in (("sync", blocking), ("async", lambda: asyncio.run(awaited()))):
        reasons, seconds = zip(*(run() for _ in range(REPEATS)), strict=True)
        late = [1000 * (each - DEADLINE) for each in seconds]
        print(
            f"{name:34} {mode:5} {'/'.join(set(map(str, reasons))):13} "
            f"median {percentile(late, 0.5):+6.1f} ms, worst {max(late):+6.1f} ms"
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for fault in ("silence", "trickle", "late retry-after"):
        with model(fault_rate=1, faults=[fault]) as root:
            for route, llm in {
                "openai": LLM("m", base_url=f"{root}/v1", retries=NO_BREAKER),
                "litellm": LLM(
                    "claude-haiku-4-5", provider="anthropic", base_url=root, retries=NO_BREAKER
                ),
            }.items():
                with Reranker(llm, deadline=DEADLINE) as reranker:
                    report(f"{fault}, {route}", reranker, shuffled_request(0, 100, 60)[0])
    with Reranker(deadline=DEADLINE) as reranker:
        report("cross-encoder, 1,000 long passages", reranker, shuffled_request(0, 1000, 400)[0])
