import asyncio
import json
import random
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest

from listwise import LLM, Budget, Dealt, ReplayMiss, Reranker, Retries, UsageError
from tests.scorers.llm.test_providers import LLAMA_CPP, rejecting
from tests.support.clock import simulated
from tests.support.helpers import llm, passages, run_python
from tests.support.server import after, error, perfect, silence
from tests.support.simulation import Simulated, arriving, batch, reasons, refuse, request
from tests.test_schemas import stored
from tests.transport.test_faults import FAULTS


def timeless(result):
    dumped = result.model_dump(mode="json", exclude={"trace_id"})
    return dumped | {"usage": dumped["usage"] | {"seconds": 0}}


def record_and_replay(server, folder, candidates, llm_settings=None, **settings):
    llm_settings = llm_settings or {}
    with Reranker(llm(server, record=folder, **llm_settings), **settings) as reranker:
        reranker.warm_up()
        recorded = reranker.rerank("q", candidates)
    # No address, and no time to speak of: neither may matter.
    replaying = LLM("stand-in", replay=folder, **llm_settings)
    replayed = Reranker(replaying, **settings | {"deadline": 1e-6}).rerank("q", candidates)
    assert timeless(replayed) == timeless(recorded)
    return recorded


@pytest.mark.parametrize("policy", ["first_stage", "partial"])
@pytest.mark.parametrize("cause", [cause for cause in FAULTS if cause != "scorer_error"])
def test_every_failure_replays_as_itself(server, tmp_path, cause, policy):
    server.script.extend([perfect] * 2)
    server.default = after(0.05, FAULTS[cause][0]) if cause == "model_changed" else FAULTS[cause][0]
    retries = Retries(backoff=0.01, breaker_failures=1 if cause == "circuit_open" else 99)
    result = record_and_replay(
        server,
        tmp_path,
        passages(16, words=250),
        {
            "retries": retries,
            "prompt": "score@1" if cause == "bad_score" else "rank@1",
            "max_concurrency": 2,
        },
        schedule=Dealt(4),
        on_failure=policy,
        deadline=0.5 if cause == "timeout" else 30,
        budget=Budget(max_calls=7) if cause == "over_budget" else None,
    )
    assert result.status != "reranked"
    for path in tmp_path.iterdir():
        jsonschema.validate(json.loads(path.read_text()), stored("fixture"))


def test_a_deadline_that_passes_during_a_wait_or_in_the_queue_replays(server, tmp_path):
    server.default = silence
    result = record_and_replay(
        server, tmp_path, passages(60), {"max_concurrency": 1}, schedule="dealt", deadline=0.4
    )
    assert [call.outcome for call in result.calls] == ["timeout"]


def test_what_the_endpoint_taught_is_replayed_in_any_order(server, tmp_path):
    server.routes, server.default = LLAMA_CPP, rejecting("temperature", "Unknown: temperature")
    recording = Reranker(llm(server, record=tmp_path))
    recorded = [timeless(recording.rerank("q", passages(count, 400))) for count in range(2, 12)]
    assert recorded[-1]["revisions"]["adaptations"] == ["no_temperature"]

    replaying = Reranker(LLM("stand-in", replay=tmp_path))
    with ThreadPoolExecutor(8) as pool:
        replayed = pool.map(
            lambda count: replaying.rerank("q", passages(count, 400)), range(11, 1, -1)
        )
    assert [timeless(each) for each in replayed] == recorded[::-1]


def test_a_depth_that_the_deadline_reduced_is_replayed(server, tmp_path):
    server.default = after(0.2)
    settings = {"budget": Budget(reduce_depth=True), "deadline": 1.2}
    recording = Reranker(llm(server, record=tmp_path), **settings)
    recording.rerank("q", passages(2))
    recorded = recording.rerank("q", passages(100))
    assert recorded.budgets.depth < 100
    replayed = Reranker(LLM("stand-in", replay=tmp_path), **settings).rerank("q", passages(100))
    assert timeless(replayed) == timeless(recorded)


@pytest.mark.parametrize("fault", [error(500), "not a ranking"])
def test_recording_again_asks_only_for_what_has_no_good_answer(server, tmp_path, fault):
    server.script.extend(["not a ranking", perfect])
    server.default = fault
    assert record_and_replay(server, tmp_path, passages(30)).status == "fallback"
    server.default = perfect
    server.calls.clear()
    again = Reranker(llm(server, record=tmp_path)).rerank("q", passages(30))
    replayed = Reranker(LLM("stand-in", replay=tmp_path)).rerank("q", passages(30))
    assert (again.status, again.items) == ("reranked", replayed.items)
    assert len(server.calls) == again.usage.calls == 1
    assert not list(tmp_path.glob("failed-*"))


def test_a_miss_raises_with_the_difference_under_any_policy(server, tmp_path):
    recording = Reranker(llm(server, record=tmp_path))
    recording.rerank("q", ["kept for 30 days", "other"])
    recording.rerank("unrelated", ["x", "y", "z"])
    for policy in ("first_stage", "partial"):
        with pytest.raises(ReplayMiss) as raised:
            Reranker(LLM("stand-in", replay=tmp_path), on_failure=policy).rerank(
                "q", ["kept for 35 days", "other"]
            )
        assert str(raised.value).endswith("-[1] kept for 30 days\n+[1] kept for 35 days")
    with pytest.raises(ReplayMiss, match="it holds 'stand-in'"):
        Reranker(LLM("another", replay=tmp_path)).rerank("q", ["x", "y"])


def test_a_damaged_or_newer_fixture_is_named(server, tmp_path):
    Reranker(llm(server, record=tmp_path)).rerank("q", passages(2))
    [path] = tmp_path.glob("call-*")
    for damaged in (path.read_text()[:99], path.read_text().replace('"format": 2', '"format": 3')):
        path.write_text(damaged)
        with pytest.raises(UsageError, match=path.name):
            Reranker(LLM("stand-in", replay=tmp_path)).rerank("q", passages(2))


def test_a_fixture_checked_out_on_windows_replays(server, tmp_path):
    recorded = Reranker(llm(server, record=tmp_path)).rerank("q", passages(2))
    for path in tmp_path.iterdir():
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert timeless(
        Reranker(LLM("stand-in", replay=tmp_path)).rerank("q", passages(2))
    ) == timeless(recorded)


def test_processes_can_record_into_one_folder_at_once(server, tmp_path):
    program = (
        "from listwise import LLM, Reranker; from tests.support.helpers import passages\n"
        f"llm = LLM('stand-in', base_url='{server.url}', record='{tmp_path}')\n"
        "[Reranker(llm).rerank('q', passages(count)) for count in range(2, 60)]"
    )
    with ThreadPoolExecutor() as pool:
        assert [ran.stderr for ran in pool.map(lambda _: run_python("-c", program), range(2))] == [
            "",
            "",
        ]
    replaying = Reranker(LLM("stand-in", replay=tmp_path))
    assert {replaying.rerank("q", passages(count)).status for count in range(2, 60)} == {"reranked"}


def test_what_was_recorded_while_the_server_was_loading_still_replays(server, tmp_path):
    server.routes["/props"] = error(503)
    early = Reranker(llm(server, record=tmp_path)).rerank("early", passages(2))
    server.routes = LLAMA_CPP
    late = Reranker(llm(server, record=tmp_path)).rerank("late", passages(2))
    assert (early.revisions.context_source, late.revisions.context_source) == ("assumed", "server")
    replaying = Reranker(LLM("stand-in", replay=tmp_path))
    for query, recorded in (("early", early), ("late", late)):
        assert timeless(replaying.rerank(query, passages(2))) == timeless(recorded)


def test_a_deadline_that_passes_while_packing_replays_and_does_not_stick(server, tmp_path):
    long = passages(100, words=20_000)
    assert record_and_replay(server, tmp_path, long, deadline=0.002).reason == "timeout"
    assert record_and_replay(server, tmp_path, long).status == "reranked"


def test_a_window_cancelled_just_after_its_last_fault_replays_as_cancelled(server, tmp_path):
    server.default = error(401)
    Reranker(llm(server, record=tmp_path)).rerank("q", passages(2))
    [path] = tmp_path.glob("failed-*")
    # As stored when the request ends between the fault and the news of it.
    path.write_text(path.read_text().replace('"ending": "failed"', '"ending": "cancelled"'))
    result = Reranker(LLM("stand-in", replay=tmp_path)).rerank("q", passages(2))
    assert (result.reason, [call.outcome for call in result.calls]) == ("timeout", ["auth"])


def test_a_race_replays(server, tmp_path):
    server.script.extend([perfect] * 4 + [silence])
    result = record_and_replay(server, tmp_path, passages(100), schedule="dealt", deadline=5)
    assert [call.outcome for call in result.calls].count("cancelled") == 1
    assert (result.status, result.usage.calls) == ("reranked", 7)


@simulated
async def test_whatever_waited_raced_or_was_turned_away_replays(tmp_path):
    chance = random.Random(0)

    async def trouble(body):
        if (draw := chance.random()) < 0.1:
            await refuse("rate_limited" if draw < 0.05 else "server_error")
        await asyncio.sleep(1000 * (draw > 0.95))

    recording = Reranker(Simulated(0.2, trouble, record=tmp_path), deadline=8)
    live, _ = await arriving(recording, 1.5, 60)
    waited = await batch(recording, map(request, range(60, 80)))
    assert {None, "overloaded"} <= reasons(live).keys()
    assert any(each.budgets.depth_reduced_from for each in live)
    replaying = Reranker(Simulated(replay=tmp_path), deadline=8)
    for number, recorded in enumerate([*live, *waited]):
        assert timeless(await replaying.arerank_request(request(number))) == timeless(recorded)


@simulated
async def test_recording_again_keeps_a_lowered_depth_until_there_is_more_time(tmp_path):
    model = Simulated(record=tmp_path)
    await Reranker(model).arerank_request(request(0, 20))
    first = await Reranker(model, deadline=5).arerank_request(request(1))
    later = Simulated(record=tmp_path)
    again = await Reranker(later, deadline=5).arerank_request(request(1))
    assert (first.budgets.depth, again.budgets.depth, later.calls) == (40, 40, 0)
    assert (await Reranker(later).arerank_request(request(1))).budgets.depth == 100
