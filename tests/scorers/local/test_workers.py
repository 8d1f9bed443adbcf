import asyncio
import threading

import pytest

from listwise.scorers.local.workers import Workers

PATIENCE = 10


async def test_a_small_request_takes_turns_with_a_big_one():
    workers, order, gate = Workers(1), [], threading.Event()

    def step(item, stop):
        gate.wait(PATIENCE)
        order.append(item)

    both = asyncio.gather(workers.run(step, ["big"] * 50), workers.run(step, ["small"] * 2))
    await asyncio.sleep(0)
    gate.set()
    await both
    assert order == ["big", "small", "big", "small"] + ["big"] * 48


async def test_one_request_uses_every_thread():
    everyone, threads = threading.Barrier(3, timeout=PATIENCE), set()

    def step(item, stop):
        everyone.wait()
        threads.add(threading.get_ident())

    await Workers(3).run(step, range(9))
    assert len(threads) == 3


async def test_cancelling_interrupts_the_running_step_and_drops_the_rest():
    workers, started = Workers(1), []
    running, interrupted = threading.Event(), threading.Event()

    def step(item, stop):
        started.append(item)
        stop.interrupts.add(interrupted.set)
        running.set()
        interrupted.wait(PATIENCE)

    request = asyncio.create_task(workers.run(step, range(10)))
    await asyncio.to_thread(running.wait, PATIENCE)
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request

    assert interrupted.is_set()
    await workers.run(step, ["next"])
    assert started == [0, "next"]


async def test_an_error_ends_its_own_request_only():
    workers, done = Workers(1), []

    def step(item, stop):
        done.append(1 / item)

    failed, fine = await asyncio.gather(
        workers.run(step, [0, 4, 4]), workers.run(step, [1, 2]), return_exceptions=True
    )
    assert isinstance(failed, ZeroDivisionError)
    assert (fine, done) == (None, [1, 0.5])


async def test_closing_lets_a_request_under_way_finish():
    workers, done, gate = Workers(1), [], threading.Event()

    def step(item, stop):
        gate.wait(PATIENCE)
        done.append(item)

    request = asyncio.create_task(workers.run(step, range(5)))
    await asyncio.sleep(0)
    workers.close()
    gate.set()
    await request
    assert done == [0, 1, 2, 3, 4]
