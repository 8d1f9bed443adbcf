"""The tests' stand-in model, in a process of its own so that it does not share our interpreter."""

import asyncio
import multiprocessing
import random
import sys
from contextlib import contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.support import server as stand_in
from tests.support.serving import serving

__all__ = ["answer_to", "model", "percentile", "serving", "shuffled_request", "stand_in"]

FAULTS = {
    "silence": stand_in.silence,
    "trickle": stand_in.trickle,
    "late retry-after": stand_in.error(429, headers={"retry-after": "90"}),
    "hang-up": stand_in.hang_up,
    "500": stand_in.error(500),
    "429": stand_in.error(429),
    "html": stand_in.raw("<html>Bad gateway</html>", content_type="text/html"),
    "prose": stand_in.answer("I am overloaded; try again in 3 seconds."),
    "repeat": stand_in.answer('{"ranking": [1, 1]}'),
    "cut off": stand_in.answer('{"ranking": [1', finish="length"),
}
_WORDS = "the a of river engine market winter signal garden copper theory vote salt lens".split()  # noqa: SIM905


@contextmanager
def model(latency=0.0, fault_rate=0.0, faults=tuple(FAULTS)):
    """Yields the root URL of a perfect judge that answers after `latency` seconds."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, latency, fault_rate, faults))
    process.start()
    try:
        yield ours.recv()
    finally:
        ours.send("stop")
        process.join()


def _serve(pipe, latency, fault_rate, faults):
    chance = random.Random(0)

    async def behaviour(call):
        await asyncio.sleep(latency)
        if chance.random() < fault_rate:
            return await FAULTS[chance.choice(faults)](call)
        return answer_to(call)

    with stand_in.Server(behaviour, keep_calls=False) as server:
        pipe.send(server.root)
        pipe.recv()


def answer_to(call):
    if len(call.body.get("messages", ())) > 2:  # RankGPT sends each passage as a message
        shown = "\n".join(each["content"] for each in call.body["messages"])
        call.body = {"messages": [{"content": shown + "\n[] > []"}]}
    return call.perfect_answer()


def shuffled_request(number, count, words=0):
    """A request with IDs and a right answer of its own, and that answer."""
    chance = random.Random(number)
    candidates = [
        {
            "id": f"{number}-{value}",
            "text": " ".join([f"value={value}", *chance.choices(_WORDS, k=words)]),
        }
        for value in reversed(range(count))
    ]
    best_first = [each["id"] for each in candidates]
    chance.shuffle(candidates)
    return {"id": number, "query": f"query {number}", "candidates": candidates}, best_first


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(share * len(values)))]
