"""Our own time on top of a model that answers in 200 ms, beside LlamaIndex's RankGPTRerank."""

import logging
import statistics
import time
import tracemalloc
from collections import defaultdict

import openai
from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM
from llama_index.core.postprocessor.rankGPT_rerank import RankGPTRerank
from llama_index.core.schema import NodeWithScore, TextNode
from loopback import model, shuffled_request

from listwise import LLM, Reranker

LATENCY, REPEATS, WORDS = 0.2, 10, 60


def rank_gpt(url):
    """RankGPTRerank has no windows of its own, so this slides it: 20 at a time, in steps of 10."""
    client = openai.OpenAI(base_url=url, api_key="none")

    class Chat(MockLLM):
        def chat(self, messages, **_):
            sent = [{"role": each.role.value, "content": each.content} for each in messages]
            reply = client.chat.completions.create(model="m", messages=sent).choices[0].message
            return ChatResponse(message=ChatMessage(role="assistant", content=reply.content))

    postprocessor = RankGPTRerank(top_n=20, llm=Chat())

    def rerank(request):
        nodes = [
            NodeWithScore(node=TextNode(id_=c["id"], text=c["text"])) for c in request["candidates"]
        ]
        starts = range(len(nodes) - 20, -1, -10)
        for start in starts:
            window = nodes[start : start + 20]
            nodes[start : start + 20] = postprocessor.postprocess_nodes(
                window, query_str=request["query"]
            )
        return [each.node.id_ for each in nodes], len(starts), len(starts), "no status"

    return rerank


def ours(url, **settings):
    reranker = Reranker(LLM("m", base_url=url, context_tokens=8192), **settings)

    def rerank(request):
        result = reranker.rerank(request["query"], request["candidates"])
        return (
            [item.id for item in result.items],
            result.usage.calls,
            result.usage.rounds,
            result.status,
        )

    return rerank


def latency():
    with model(LATENCY) as root:
        contenders = {
            name: ours(f"{root}/v1", schedule=name) for name in ("sliding", "dealt", "consensus")
        }
        contenders["RankGPTRerank"] = rank_gpt(f"{root}/v1")
        timings, shapes = defaultdict(list), {}
        for number in range(REPEATS + 1):
            request, best_first = shuffled_request(number, 100, WORDS)
            for name, rerank in contenders.items():
                started = time.perf_counter()
                order, *shapes[name], _ = rerank(request)
                timings[name].append(time.perf_counter() - started)
                assert order[0] == best_first[0], name
    medians = {name: statistics.median(seconds[1:]) for name, seconds in timings.items()}
    for name, (calls, rounds) in shapes.items():
        print(
            f"{name:14} {calls} calls, {rounds} rounds, {medians[name]:.3f} s: "
            f"{medians[name] / (rounds * LATENCY):.3f} x rounds x latency, "
            f"{medians['RankGPTRerank'] / medians[name]:.2f} x RankGPTRerank's speed"
        )


def honesty():
    """One reply in ten is an apology that happens to hold a number."""
    for name, make in (("sliding", ours), ("RankGPTRerank", rank_gpt)):
        with model(fault_rate=0.1, faults=["prose"]) as root:
            rerank, outcomes = make(f"{root}/v1"), defaultdict(int)
            for number in range(100):
                request, best_first = shuffled_request(number, 100)
                order, _, _, status = rerank(request)
                outcomes[status, "right" if order[:10] == best_first[:10] else "wrong"] += 1
        print(f"{name:14} top tens of 100 requests: {dict(outcomes)}")


def growth():
    with model() as root:
        rerank, previous = ours(f"{root}/v1", depth=10_000, deadline=600), None
        rerank(shuffled_request(0, 100, WORDS)[0])
        for count in (100, 1000, 10_000):
            request, started = shuffled_request(0, count, WORDS)[0], time.process_time()
            repeats = 10_000 // count
            assert {rerank(request)[-1] for _ in range(repeats)} == {"reranked"}
            seconds = (time.process_time() - started) / repeats
            tracemalloc.start()
            rerank(request)
            megabytes = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            ratios = (
                f" ({seconds / previous[0]:.1f} x, {megabytes / previous[1]:.1f} x)"
                if previous
                else ""
            )
            print(f"{count:6} candidates: {seconds:.3f} s of CPU, peak {megabytes:.1f} MB{ratios}")
            previous = seconds, megabytes


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    latency()
    honesty()
    growth()
