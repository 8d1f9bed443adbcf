"""A remote model with no sockets, for long runs on a fake clock. It is a perfect judge."""

import asyncio
import itertools
import json
import random
import time
from collections import Counter

from listwise import Verdict
from listwise.scorers.remote import RemoteScorer, RemoteSession
from listwise.transport.attempts import CallFailed, Question, Reply
from listwise.transport.connection import Client
from tests.support.helpers import passages

_addresses = itertools.count()


class _Ranking(Question):
    def __init__(self, query, ids):
        self.request = {"query": query, "ids": ids}

    def read(self, reply):
        return Verdict(order=json.loads(reply.text))


class _Session(RemoteSession):
    def question(self, window):
        return _Ranking(self.query, [each.id for each in window])


class Simulated(RemoteScorer):
    """A call takes a second, give or take `jitter`. `trouble` may raise, or wait, before it."""

    def __init__(self, jitter=0.0, trouble=None, seconds=1.0, **settings):
        address = {"base_url": f"http://simulated-{next(_addresses)}", "max_concurrency": 8}
        super().__init__("simulated", **address | settings)
        self.jitter, self.trouble, self.seconds = jitter, trouble, seconds
        self.chance, self.calls = random.Random(1), 0

    def connect(self):
        return _Sending(self)

    def open(self, request):
        return _Session(self, request)


class _Sending(Client):
    def __init__(self, model):
        self.model = model

    async def send(self, body):
        model = self.model
        model.calls += 1
        if model.trouble:
            await model.trouble(body)
        await asyncio.sleep(model.seconds * model.chance.lognormvariate(0, model.jitter))
        return Reply(text=json.dumps(sorted(body["ids"], key=lambda each: -int(each[1:]))))


async def refuse(cause, **details):
    await asyncio.sleep(0.02)
    raise CallFailed(cause, **{"retryable": True} | details)


def request(number, count=100, **more):
    return {"query": f"query {number}", "candidates": _PASSAGES[:count], "top_n": 1, **more}


_PASSAGES = passages(100)


async def arriving(reranker, per_second, count, seed=0):
    """Poisson arrivals. Returns the results, and the seconds over which they arrived."""
    chance, started, tasks = random.Random(seed), time.monotonic(), []
    for number in range(count):
        await asyncio.sleep(chance.expovariate(per_second))
        tasks.append(asyncio.create_task(reranker.arerank_request(request(number))))
    seconds = time.monotonic() - started
    return await asyncio.gather(*tasks), seconds


async def batch(reranker, requests, concurrency=None):
    """What `rerank_many` does, which would block this loop."""
    turns = asyncio.Semaphore(concurrency or reranker.capacity())

    async def one(each):
        async with turns:
            return (await reranker.atrace(each, in_batch=True)).result

    return await asyncio.gather(*map(one, requests))


def reasons(results):
    return Counter(each.reason for each in results)


def wasted(results):
    """The share of calls that were made for a request that then fell back."""
    lost = sum(each.usage.calls for each in results if each.reason)
    return lost / sum(each.usage.calls for each in results)
