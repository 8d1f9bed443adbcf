"""The share of requests that are reranked as arrivals grow, for us and for two other ways."""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
from loopback import serving, shuffled_request
from troubled_model import Conditions, troubled

from listwise import LLM, Reranker

MODEL = Conditions(seconds=0.5)
SHAPES = {"dealt": (6, 5), "sliding": (9, 18)}  # calls, and the deadline in call times


@dataclass
class Found:
    outcomes: Counter
    possible: float
    """How many requests the model could have finished while they were arriving."""
    calls_wasted: float | None = None

    @property
    def share(self):
        return self.outcomes["reranked"] / self.outcomes.total()

    def __str__(self):
        wasted = "" if self.calls_wasted is None else f", {self.calls_wasted:.0%} of calls wasted"
        turned_away = self.outcomes["overloaded"] / self.outcomes.total()
        of_possible = self.outcomes["reranked"] / min(self.possible, self.outcomes.total())
        return (
            f"{self.share:.0%} reranked ({of_possible:.0%} of what capacity allows), "
            f"{turned_away:.1%} turned away{wasted}"
        )


async def arrivals(rerank, per_second, seconds, words=10):
    """Poisson arrivals, with the same gaps for every contender. Returns the outcomes."""
    requests = [shuffled_request(number, 100, words)[0] for number in range(64)]
    times = sorted(random.Random(n).uniform(0, seconds) for n in range(round(per_second * seconds)))
    started, tasks = time.monotonic(), []
    for number, due in enumerate(times):
        await asyncio.sleep(started + due - time.monotonic())
        tasks.append(asyncio.create_task(rerank(requests[number % len(requests)])))
    return Counter(await asyncio.gather(*tasks))


def outcomes_of(reranker):
    async def rerank(request):
        result = await reranker.arerank_request(request)
        return result.reason or ("shallow" if result.budgets.depth_reduced_from else "reranked")

    reranker.warm_up()
    return rerank


@asynccontextmanager
async def ours(url, schedule, deadline):
    yield outcomes_of(Reranker(LLM("m", base_url=url), schedule=schedule, deadline=deadline))


@asynccontextmanager
async def our_server(url, schedule, deadline):
    flags = ["--model", "m", "--base-url", url, "--schedule", schedule, "--deadline", deadline]
    with serving(*flags) as process:
        async with aiohttp.ClientSession(process.url) as http:

            async def rerank(request):
                texts = [each["text"] for each in request["candidates"]]
                body = {"query": request["query"], "documents": texts}
                async with http.post("/v2/rerank", json=body) as response:
                    return (await response.json())["reason"] or "reranked"

            yield rerank


def dealt_within(deadline, order):
    """The windows of our dealt schedule, for contenders that have none of their own."""

    async def rerank(request):
        query, texts = request["query"], [each["text"] for each in request["candidates"]]
        try:
            async with asyncio.timeout(deadline):
                hands = await asyncio.gather(*(order(query, texts[n::5]) for n in range(5)))
                await order(query, [text for hand in hands for text in hand[:4]])
        except TimeoutError:
            return "timeout"
        return "reranked"

    return rerank


@asynccontextmanager
async def chat_with(url):
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

        async def chat(messages):
            async with http.post(f"{url}/chat/completions", json={"messages": messages}) as reply:
                return (await reply.json())["choices"][0]["message"]["content"]

        yield chat


@asynccontextmanager
async def plain_semaphore(url, schedule, deadline):
    slots = asyncio.Semaphore(MODEL.slots)
    async with chat_with(url) as chat:

        async def order(query, texts):
            shown = "\n".join([query, *(f"[{n}] {text}" for n, text in enumerate(texts, 1))])
            async with slots:
                reply = await chat([{"role": "user", "content": shown}])
            return [texts[label - 1] for label in json.loads(reply)["ranking"]]

        yield dealt_within(deadline, order)


@asynccontextmanager
async def rank_gpt(url, schedule, deadline):
    from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
    from llama_index.core.postprocessor.rankGPT_rerank import RankGPTRerank
    from llama_index.core.schema import NodeWithScore, TextNode

    async with chat_with(url) as chat:

        class Chat(MockLLM):
            async def achat(self, messages, **_):
                sent = [{"role": each.role.value, "content": each.content} for each in messages]
                return ChatResponse(message=ChatMessage(role="assistant", content=await chat(sent)))

        postprocessor = RankGPTRerank(top_n=20, llm=Chat())

        async def order(query, texts):
            nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
            return [e.text for e in await postprocessor.apostprocess_nodes(nodes, query_str=query)]

        yield dealt_within(deadline, order)


CONTENDERS = {"listwise": ours, "A plain semaphore": plain_semaphore, "RankGPTRerank": rank_gpt}


def under_load(contender, load, seconds, schedule="dealt"):
    calls, call_times = SHAPES[schedule]
    capacity = MODEL.calls_per_second / calls

    async def run(url):
        async with contender(url, schedule, call_times * MODEL.seconds) as rerank:
            return await arrivals(rerank, load * capacity, seconds)

    with troubled(MODEL) as model:
        outcomes = asyncio.run(run(model.url))
    useful = min(model.counts["calls"], calls * outcomes["reranked"])
    return Found(outcomes, capacity * seconds, 1 - useful / model.counts["calls"])


def cross_encoder_under_load(load, seconds):
    """The deadline is ten times what one request takes."""
    with Reranker() as reranker:
        requests = [shuffled_request(number, 100, 0)[0] for number in range(21)]
        next(results := reranker.rerank_many(requests))
        started = time.monotonic()
        capacity = len(list(results)) / (time.monotonic() - started)
        rerank = outcomes_of(reranker.with_settings(deadline=10 / capacity))
        return Found(asyncio.run(arrivals(rerank, load * capacity, seconds, 0)), capacity * seconds)


def burst(count=40):
    """All at once on a reranker that has made no call yet, with time for 8."""

    async def run(url):
        async with ours(url, "sliding", 12 * MODEL.seconds) as rerank:
            requests = [shuffled_request(number, 100, 10)[0] for number in range(count)]
            return Counter(await asyncio.gather(*map(rerank, requests)))

    with troubled(MODEL) as model:
        outcomes = asyncio.run(run(model.url))
    return f"{outcomes['reranked']} finished, {outcomes['overloaded']} turned away"


def plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    loads = sorted({1, *curves["listwise"]})
    axes.plot(loads, [100 * min(1, 1 / e) for e in loads], "k:", label="What capacity allows")
    for (name, found), marker in zip(curves.items(), "os^", strict=True):
        axes.plot(list(found), [100 * e.share for e in found.values()], marker=marker, label=name)
    axes.set(xlabel="Offered load, as a multiple of capacity", ylabel="Requests reranked (%)")
    axes.set_title("A stand-in model over HTTP, with a deadline of five call times", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)
