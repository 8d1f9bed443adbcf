"""A stand-in model with a real server's troubles, over HTTP, in a process of its own."""

import asyncio
import json
import math
import multiprocessing
import random
import time
from contextlib import contextmanager
from dataclasses import dataclass

from loopback import answer_to, stand_in

from tests.support.limits import Bucket


@dataclass(frozen=True)
class Conditions:
    seconds: float
    """The median call. Times are log-normal, and two in three are within 15% of it."""
    slots: int = 8
    hangs: float = 0.0
    omits: float = 0.0
    """The share of rankings that lack a label. Replies with a key for each are always whole."""
    per_minute: tuple[int, int] | None = None
    """Requests and tokens."""
    hints: bool = True
    outage: tuple[float, float] | None = None
    """From and until, in seconds after the first call."""

    @property
    def calls_per_second(self):
        return self.slots / self.seconds / math.exp(_JITTER**2 / 2)


_JITTER = 0.15


@dataclass
class Model:
    url: str
    counts: dict | None = None
    """Filled in at the end."""


@contextmanager
def troubled(conditions):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, conditions))
    process.start()
    model = Model(ours.recv())
    try:
        yield model
    finally:
        ours.send("stop")
        model.counts = ours.recv()
        process.join()


def _serve(pipe, given):
    chance, slots = random.Random(0), asyncio.Semaphore(given.slots)
    counts = {"calls": 0, "refused": 0, "tokens": 0, "busy": 0.0}
    limits, first_call_at = [Bucket(each, 60) for each in given.per_minute or ()], None

    async def behaviour(call):
        nonlocal first_call_at
        first_call_at = first_call_at or time.monotonic()
        if given.outage and given.outage[0] <= time.monotonic() - first_call_at < given.outage[1]:
            return await stand_in.error(503)(call)
        amounts = list(zip(limits, (1, tokens := len(call.prompt) // 4 + 60), strict=False))
        if wait := max((limit.wait_for(amount) for limit, amount in amounts), default=0):
            counts["refused"] += 1
            headers = {"retry-after": str(math.ceil(wait))} if given.hints else {}
            return await stand_in.error(429, headers=headers)(call)
        for limit, amount in amounts:
            limit.take(amount)
        counts["tokens"] += tokens
        async with slots:
            counts["calls"] += 1
            seconds = given.seconds * chance.lognormvariate(0, _JITTER)
            await asyncio.sleep(600 if chance.random() < given.hangs else seconds)
            counts["busy"] += seconds
        reply = answer_to(call)
        if '"ranking"' in reply and chance.random() < given.omits:
            return json.dumps({"ranking": json.loads(reply)["ranking"][:-1]})
        return reply

    with stand_in.Server(behaviour, keep_calls=False) as server:
        pipe.send(server.url)
        pipe.recv()
    pipe.send(counts)
