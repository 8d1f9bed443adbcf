import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

from listwise import LLM, Candidate, Retries, Scorer, Verdict

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "examples" / "sample.jsonl"
QUICK = Retries(backoff=0.002)


def passages(count, words=0):
    """Candidates in the worst first-stage order: the last is the best."""
    return [Candidate(id=f"d{n}", text=f"value={n}" + " word" * words) for n in range(count)]


def ids(result):
    return [item.id for item in result.items]


def llm(server, **settings):
    return LLM("stand-in", **{"base_url": server.url, "retries": QUICK} | settings)


def through(route, server, **settings):
    """An LLM that reaches the stand-in by one of the three protocols."""
    if route == "openai":
        return llm(server, **settings)
    model = {"anthropic": "claude-haiku-4-5", "gemini": "gemini-2.5-flash"}[route]
    defaults = {"provider": route, "base_url": server.root, "retries": QUICK}
    return LLM(settings.pop("model", model), **defaults | settings)


def call(mode, reranker, *arguments, **keywords):
    if mode == "sync":
        return reranker.rerank(*arguments, **keywords)
    return asyncio.run(reranker.arerank(*arguments, **keywords))


def eventually(condition, seconds=5):
    give_up = time.monotonic() + seconds
    while not condition() and time.monotonic() < give_up:
        time.sleep(0.005)
    return condition()


def run_python(*arguments, env=None, **keywords):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | (env or {}),
        **{"capture_output": True, "text": True, "timeout": 300} | keywords,
    )


class Answering(Scorer):
    """A scorer made from a function of the window's IDs."""

    def __init__(self, answer, max_window=100):
        self.answer, self.max_window, self.windows = answer, max_window, []

    async def score(self, query, candidates):
        self.windows.append([each.id for each in candidates])
        return self.answer(self.windows[-1])


def best_last(window):
    """The perfect judge of `passages`."""
    return Verdict(order=sorted(window, key=lambda each: -int(each[1:])))
