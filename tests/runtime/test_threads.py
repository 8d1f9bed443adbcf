"""One reranker, wherever Python programs run."""

import asyncio
import gc
import multiprocessing
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from listwise import Reranker, Scorer, UsageError
from listwise.policies import MMR, Filters
from listwise.testing import ScriptedScorer
from tests.support.helpers import Answering, best_last, call, eventually, ids, llm, passages
from tests.support.server import after, silence


def test_sixteen_threads_share_one_object_and_one_concurrency_limit(server):
    server.default = after(0.02)
    reranker = Reranker(llm(server, max_concurrency=3))

    def best(count):
        if count % 2:
            return ids(reranker.rerank("q", passages(count)))[0]
        return ids(asyncio.run(reranker.arerank("q", passages(count))))[0]

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(best, range(2, 50))) == [f"d{count - 1}" for count in range(2, 50)]
    assert server.most_in_flight == 3
    assert reranker.counters.requests == {"reranked": 48}


def test_two_event_loops_in_turn_reuse_one_connection(server):
    reranker = Reranker(llm(server))
    for _ in range(2):
        assert ids(asyncio.run(reranker.arerank("q", passages(2)))) == ["d1", "d0"]
    assert server.open_connections == 1


async def test_the_blocking_call_works_inside_a_running_loop(server):
    assert ids(Reranker(llm(server)).rerank("q", passages(2))) == ["d1", "d0"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_parent_and_child_both_work_after_a_fork(server):
    reranker = Reranker(llm(server))
    reranker.rerank("q", passages(2))
    context = multiprocessing.get_context("fork")
    answers = context.Queue()

    def child():
        answers.put(ids(reranker.rerank("q", passages(3))))
        reranker.close()

    process = context.Process(target=child)
    process.start()
    assert answers.get(timeout=60) == ["d2", "d1", "d0"]
    process.join()
    assert [call.outcome for call in reranker.rerank("q", passages(2)).calls] == ["ok"]


def test_a_used_object_pickles_to_another_process(server):
    reranker = Reranker(llm(server))
    reranker.rerank("q", passages(2))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(reranker.rerank, "q", passages(3)).result()
    assert result.items[0].candidate.text == "value=2"


def test_closing_or_dropping_releases_connections(server):
    with Reranker(llm(server)) as reranker:
        reranker.rerank("q", passages(2))
    assert eventually(lambda: server.open_connections == 0)
    assert reranker.rerank("q", passages(2)).status == "reranked"
    del reranker
    assert eventually(lambda: gc.collect() >= 0 and server.open_connections == 0)


def test_ctrl_c_stops_the_call_while_the_program_goes_on(server):
    server.default = silence
    program = (
        # A job in a shell's background inherits an ignored SIGINT.
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from listwise import LLM, Reranker\n"
        f"try: Reranker(LLM('m', base_url='{server.url}')).rerank('q', ['a', 'b'])\n"
        "except KeyboardInterrupt: input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as process:
        assert eventually(lambda: server.in_flight == 1, 60)
        process.send_signal(signal.SIGINT)
        assert eventually(lambda: server.in_flight == 0)
        assert process.poll() is None
        process.communicate(b"\n")


def test_queueing_counts_against_the_deadline(server):
    server.default = silence
    reranker = Reranker(llm(server, max_concurrency=1))
    with ThreadPoolExecutor() as pool:
        pool.submit(reranker.rerank, "q", passages(2), deadline=1)
        assert eventually(lambda: server.in_flight == 1, 30)
        queued = reranker.rerank("q", passages(2), deadline=0.1)
    assert (queued.reason, queued.calls, len(server.calls)) == ("timeout", (), 1)


def test_loading_happens_before_the_clock_starts():
    scorer = Answering(best_last)
    scorer.load = lambda: time.sleep(0.6)
    assert Reranker(scorer, deadline=0.5).rerank("q", passages(2)).status == "reranked"


async def test_a_scorer_that_ignores_cancellation_cannot_hold_the_answer():
    released = asyncio.Event()

    class Stubborn(Scorer):
        async def score(self, query, candidates):
            while not released.is_set():
                try:
                    await released.wait()
                except asyncio.CancelledError:
                    continue

    result = await Reranker(Stubborn(), deadline=0.05).arerank("q", passages(2))
    released.set()
    assert result.reason == "timeout"


def test_a_blocking_call_from_a_scorer_is_refused_instead_of_hanging():
    inner = Reranker(Answering(best_last))
    with pytest.raises(UsageError, match="deadlock"):
        Reranker(Answering(lambda _: inner.rerank("q", []))).rerank("q", passages(2))


def test_closing_lets_a_request_in_flight_finish(server):
    server.default = after(0.1)
    reranker = Reranker(llm(server, max_concurrency=1), schedule="dealt")
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(reranker.rerank, "q", passages(100))
        assert eventually(lambda: server.in_flight == 1, 30)
        reranker.close()
        assert pending.result().status == "reranked"


def test_two_scorers_of_one_endpoint_share_its_concurrency_limit(server):
    server.default = after(0.05)
    rerankers = [Reranker(llm(server, max_concurrency=2), schedule="dealt") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda each: each.rerank("q", passages(60)), rerankers))
    assert ({each.status for each in results}, server.most_in_flight) == ({"reranked"}, 2)


@pytest.mark.parametrize("mode", ["sync", "async", "batch"])
@pytest.mark.parametrize("part", ["similarity", "predicate"])
def test_users_code_does_not_hold_up_another_reranker(server, mode, part):
    entered, released = threading.Event(), threading.Event()

    def slow(*_):
        entered.set()
        return released.wait(30)

    settings = {"filters": Filters(predicates={"slow": slow})}
    if part == "similarity":
        settings = {"policies": [MMR(similarity=slow)]}
    held = Reranker(llm(server), **settings)

    def run():
        if mode == "batch":
            return next(held.rerank_many([{"query": "q", "candidates": passages(2)}]))
        return call(mode, held, "q", passages(2))

    with ThreadPoolExecutor() as pool:
        pending = pool.submit(run)
        assert entered.wait(30)
        assert Reranker(llm(server)).rerank("q", passages(2)).status == "reranked"
        assert not pending.done()
        released.set()


def test_a_shared_scorer_is_closed_by_its_last_reranker():
    scorer, closed = Answering(best_last), []
    scorer.close = lambda: closed.append(True)
    one, other = Reranker(scorer), Reranker(scorer, top_n=1)
    for each in (one, other):
        each.warm_up()
    one.close()
    assert not closed
    other.close()
    assert closed


async def test_candidates_are_read_on_the_callers_thread():
    rows = sqlite3.connect(":memory:").execute("select 'a' union select 'b'")
    result = await Reranker(ScriptedScorer(["1"])).arerank("q", (text for (text,) in rows))
    assert result.items[0].candidate.text == "b"
