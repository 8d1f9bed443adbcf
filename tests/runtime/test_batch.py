import itertools

from listwise import Reranker
from tests.support.helpers import eventually, llm
from tests.support.server import after, perfect, silence


def endless(taken):
    for number in itertools.count():
        taken.append(number)
        yield {"id": number, "query": "q", "candidates": ["a", "b"]}


def test_input_is_read_only_a_little_ahead_and_concurrency_is_bounded(server):
    server.script.append(after(0.5))
    server.default, taken = after(0.02), []
    results = Reranker(llm(server)).rerank_many(endless(taken), concurrency=3)
    assert next(results).query_id == "0"
    assert len(taken) <= 12
    assert [each.query_id for each in itertools.islice(results, 29)] == [
        str(n) for n in range(1, 30)
    ]
    assert server.most_in_flight == 3


def test_abandoning_the_stream_cancels_its_work(server):
    server.script.append(perfect)
    server.default = silence
    results = Reranker(llm(server)).rerank_many(endless([]), concurrency=1)
    next(results)
    results.close()
    assert eventually(lambda: server.in_flight == 0)
    assert len(server.calls) <= 2
