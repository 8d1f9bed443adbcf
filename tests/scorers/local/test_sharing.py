"""One object among many requests, threads, loops and processes."""

import asyncio
import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from listwise import CrossEncoder, Reranker
from tests.scorers.local.samples import QUERY, TEXTS, filler, logits, passages

MINUTES_OF_WORK = [filler(80)] * 3000


def worker_threads():
    return {thread for thread in threading.enumerate() if "cross-encoder" in thread.name}


@pytest.mark.parametrize("model", ["minilm", "minilm_int8"])
def test_a_score_does_not_depend_on_its_neighbours(request, model):
    encoder = request.getfixturevalue(model)
    texts = [*TEXTS, *(filler(sentences) for sentences in range(1, 12))]
    alone = [logits(encoder, [text])[0] for text in texts]
    assert logits(encoder, texts) == alone
    assert logits(encoder, texts[::-2]) == alone[::-2]


def test_many_threads_load_once_and_get_the_same_scores(minilm):
    expected = logits(minilm, TEXTS)
    before = worker_threads()
    encoder = CrossEncoder(threads=3)
    with ThreadPoolExecutor(16) as callers:
        results = list(callers.map(lambda _: logits(encoder, TEXTS), range(16)))
    assert results == [expected] * 16
    assert len(worker_threads() - before) == 3


def test_no_candidates(minilm):
    assert logits(minilm, []) == []


async def test_a_small_request_overtakes_a_big_one_and_cancelling_stops_the_work(minilm):
    big = asyncio.create_task(minilm.score(QUERY, passages(MINUTES_OF_WORK)))
    await asyncio.sleep(0.05)
    small = await minilm.score(QUERY, passages(TEXTS))
    assert len(small.scores) == len(TEXTS)
    assert big.cancel()

    await asyncio.sleep(0.2)
    spent = time.process_time()
    await asyncio.sleep(0.3)
    assert time.process_time() - spent < 0.1


def test_the_deadline_ends_in_a_fallback(minilm):
    result = Reranker(minilm).rerank(QUERY, MINUTES_OF_WORK, deadline=0.3)
    assert (result.status, result.reason) == ("fallback", "timeout")


def test_close_ends_the_threads_and_a_later_call_loads_again():
    before = worker_threads()
    encoder = CrossEncoder()
    first = logits(encoder, TEXTS)
    assert worker_threads() - before

    encoder.close()
    encoder.close()
    assert not worker_threads() - before
    assert logits(encoder, TEXTS) == first


def test_a_forgotten_encoder_leaves_no_threads():
    before = worker_threads()
    encoder = CrossEncoder()
    logits(encoder, TEXTS)
    threads = worker_threads() - before

    del encoder
    gc.collect()
    for thread in threads:
        thread.join(10)
    assert threads
    assert not worker_threads() - before


def test_a_pickle_holds_only_the_settings(minilm_int8):
    pickled = pickle.dumps(minilm_int8)
    assert len(pickled) < 2000
    assert logits(pickle.loads(pickled), TEXTS) == logits(minilm_int8, TEXTS)


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_after_a_fork(minilm):
    expected = logits(minilm, TEXTS)
    forking = multiprocessing.get_context("fork")
    results = forking.Queue()
    child = forking.Process(target=lambda: results.put(logits(minilm, TEXTS)), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected
    child.join(10)
    assert logits(minilm, TEXTS) == expected


def test_a_thread_that_outlives_the_main_one_is_served(minilm):
    program = """
import threading
from listwise import Reranker

def later():
    threading.main_thread().join()
    print(reranker.rerank("q", ["a", "b"]).status)

reranker = Reranker()
reranker.warm_up()
threading.Thread(target=later).start()
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert (ended.stdout.strip(), ended.stderr) == (b"reranked", b"")


def test_the_interpreter_exits_cleanly_in_the_middle_of_a_request(minilm):
    program = """
import threading, time
from listwise import CrossEncoder, Reranker

reranker = Reranker(CrossEncoder(), deadline=600)
reranker.warm_up()
threading.Thread(target=reranker.rerank, args=("q", ["word " * 600] * 3000), daemon=True).start()
time.sleep(0.7)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=30)
    assert ended.returncode == 0
