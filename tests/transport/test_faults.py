"""Every cause, under every policy, sync and async, over real sockets."""

import asyncio
import json
import time
from email.utils import formatdate

import pytest

from listwise import Budget, Reranker, RerankFailed, Retries, Sliding
from listwise.errors import CAUSES
from tests.support.helpers import (
    Answering,
    best_last,
    call,
    eventually,
    ids,
    llm,
    passages,
    through,
)
from tests.support.server import (
    Server,
    after,
    answer,
    error,
    hang_up,
    perfect,
    raw,
    silence,
    trickle,
)

# For each cause: what the server does after one good window, and how many more requests it sees.
FAULTS = {
    "empty_reply": ("", 2),
    "invalid_json": ("The best is passage 2.", 2),
    "schema": ('{"order": [1]}', 2),
    "unknown_id": ('{"ranking": [1, 2, 3, 0]}', 3),
    "duplicate_id": ('{"ranking": [1, 2, 3, 3]}', 3),
    "omitted_id": ('{"ranking": [1, 2, 3]}', 3),
    "bad_score": (json.dumps({"scores": dict.fromkeys("1234", 7)}), 2),
    "cut_off": (answer('{"ranking": [1,', finish="length"), 2),
    "refusal": (answer(None, refusal="I cannot."), 2),
    "timeout": (silence, 1),
    "rate_limited": (error(429), 3),
    "server_error": (error(503), 3),
    "connection": (hang_up, 3),
    "auth": (error(401), 1),
    "bad_request": (error(404, "No such model."), 1),
    "context_overflow": (error(400, code="context_length_exceeded"), None),
    "prompt_truncated": (answer(prompt_tokens=400), 1),
    "model_changed": (answer(model="another"), 1),
    "circuit_open": (error(503), None),
    "over_budget": (error(503), 1),
    "scorer_error": (None, None),
}


def test_the_matrix_covers_every_cause():
    assert (*FAULTS, "model_unavailable", "overloaded") == CAUSES  # no one call can cause these


def faulty_reranker(cause, server, policy):
    def crash_later(window):
        return best_last(window) if "d0" not in window else 1 / 0

    server.default = FAULTS[cause][0]
    breaker = Retries(backoff=0.002, breaker_failures=1 if cause == "circuit_open" else 8)
    scorer = llm(server, retries=breaker, prompt="score@1" if cause == "bad_score" else "rank@1")
    reranker = Reranker(
        Answering(crash_later) if cause == "scorer_error" else scorer,
        schedule=Sliding(4, 2),
        on_failure=policy,
        deadline=0.6 if cause == "timeout" else 30,
        budget=Budget(max_calls=2) if cause == "over_budget" else None,
    )
    if cause == "circuit_open":
        Reranker(scorer).rerank("an earlier request", passages(2))
        server.calls.clear()
    server.script.append(perfect)
    reranker.warm_up()
    return reranker


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("policy", ["first_stage", "partial", "empty", "raise"])
@pytest.mark.parametrize("cause", FAULTS)
def test_fault_matrix(server, cause, policy, mode):
    with faulty_reranker(cause, server, policy) as reranker:
        try:
            result = call(mode, reranker, "q", passages(6, words=250))
            assert policy != "raise"
        except RerankFailed as failed:
            assert (policy, failed.cause) == ("raise", cause)
            result = failed.result

    assert result.reason == cause
    # These two leave no good window: one starts the walk again, and one lets none through.
    if policy == "partial" and cause not in ("context_overflow", "circuit_open"):
        assert (result.status, ids(result)) == ("partial", ["d0", "d1", "d5", "d4", "d3", "d2"])
    else:
        assert (result.status, result.rerank_applied) == ("fallback", False)
        assert ids(result) == ([] if policy == "empty" else [f"d{n}" for n in range(6)])
    if (more := FAULTS[cause][1]) is not None:
        assert len(server.calls) == result.usage.calls == 1 + more
    assert len(server.calls) <= (0 if cause == "circuit_open" else 4)
    assert reranker.counters.reasons == {cause: 1}


def test_the_reask_names_the_fault_and_can_succeed(server):
    server.script.append('{"ranking": [2, 2, 1]}')
    reranker = Reranker(llm(server))
    result = reranker.rerank("q", passages(3))
    assert (result.status, ids(result)) == ("reranked", ["d2", "d1", "d0"])
    assert "named more than once: 2" in server.calls[1].prompt
    assert [(each.attempt, each.outcome) for each in result.calls] == [
        (1, "duplicate_id"),
        (2, "ok"),
    ]
    assert reranker.counters.calls == {"duplicate_id": 1, "ok": 1}


ROUTES = ["openai", "anthropic", "gemini"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("behaviour", "cause", "requests"),
    [
        (error(500), "server_error", 3),
        (error(529, "Overloaded"), "server_error", 3),
        (error(429), "rate_limited", 3),
        (error(429, type="insufficient_quota"), "rate_limited", 1),
        (error(429, code="project_spend_limit_exceeded"), "rate_limited", 1),
        (error(400, "Your credit balance is too low."), "rate_limited", 1),
        (error(429, "Request too large for gpt-4o on tokens per min"), "context_overflow", 1),
        (error(401), "auth", 1),
        (error(403), "auth", 1),
        (error(400, "API key not valid."), "auth", 1),
        (error(400), "bad_request", 1),
        (error(400, "prompt is too long: 9000 tokens > 8000 maximum"), "context_overflow", 1),
        (hang_up, "connection", 3),
        (raw("<html>Sign in</html>", content_type="text/html"), "server_error", 3),
        (raw('{"choices": [{"mess'), "server_error", 3),
        (raw('{"error": {"message": "upstream died"}}'), "server_error", 3),
        (raw("[" * 5000), "server_error", 3),
    ],
)
def test_only_what_can_succeed_is_retried(server, route, behaviour, cause, requests):
    server.default = behaviour
    result = Reranker(through(route, server)).rerank("q", passages(2))
    assert (result.reason, len(server.calls)) == (cause, requests)


@pytest.mark.parametrize(
    ("route", "finish", "cause"),
    [
        ("openai", "abort", "server_error"),
        ("openai", "content_filter", "refusal"),
        ("anthropic", "refusal", "refusal"),
        ("anthropic", "max_tokens", "cut_off"),
        ("gemini", "SAFETY", "refusal"),
        ("gemini", "MAX_TOKENS", "cut_off"),
        ("gemini", "MALFORMED_RESPONSE", "server_error"),
    ],
)
def test_an_unfinished_reply_is_not_trusted(server, route, finish, cause):
    server.default = answer(finish=finish)
    assert Reranker(through(route, server)).rerank("q", passages(2)).reason == cause


@pytest.mark.parametrize("route", ROUTES)
def test_a_closed_port_is_a_connection_failure(route):
    with Server() as gone:
        pass
    assert Reranker(through(route, gone)).rerank("q", passages(2)).reason == "connection"


@pytest.mark.parametrize("route", ROUTES)
def test_an_endless_body_is_refused_without_a_retry(server, route):
    server.default = raw("{" + " " * 9_000_000)
    result = Reranker(through(route, server)).rerank("q", passages(2))
    assert (result.reason, len(server.calls)) == ("server_error", 1)
    assert "8,000,000 bytes" in result.detail


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("route", ["openai", "anthropic"])
@pytest.mark.parametrize(
    ("behaviour", "cause"),
    [
        (silence, "timeout"),
        (trickle, "timeout"),
        (error(429, headers={"retry-after": "90"}), "rate_limited"),
    ],
)
def test_the_deadline_ends_a_call_that_would_go_on(server, mode, route, behaviour, cause):
    reranker = Reranker(through(route, server))
    reranker.rerank("q", passages(2))
    server.default = behaviour
    result = call(mode, reranker, "q", passages(2), deadline=0.3)
    assert [result.reason, *(each.outcome for each in result.calls)] == [cause, cause]
    assert result.usage.seconds < 5  # the overshoot itself is measured in benchmarks/deadline.py
    assert eventually(lambda: server.in_flight == 0)


def test_a_server_that_will_not_be_probed_is_still_used(server):
    server.routes["/props"] = silence
    result = Reranker(llm(server), deadline=1.5).rerank("q", passages(2))
    assert (result.status, result.revisions.context_source) == ("reranked", "assumed")


@pytest.mark.parametrize("route", ["openai", "anthropic"])
@pytest.mark.parametrize("header", ["retry-after-ms", "retry-after"])
def test_retry_after_is_obeyed(server, route, header):
    server.script.append(error(429, headers={header: "250" if header.endswith("ms") else "0.25"}))
    result = Reranker(through(route, server)).rerank("q", passages(2))
    assert result.status == "reranked"
    assert result.usage.seconds >= 0.25


def test_retry_after_may_be_a_date(server):
    server.default = error(503, headers={"retry-after": formatdate(time.time() + 600, usegmt=True)})
    assert Reranker(llm(server)).rerank("q", passages(2)).usage.calls == 1


def test_a_hung_attempt_is_retried_within_the_deadline(server):
    server.script.append(silence)
    result = Reranker(llm(server, attempt_timeout=0.4)).rerank("q", passages(2))
    assert [each.outcome for each in result.calls] == ["timeout", "ok"]


async def test_cancelling_leaves_nothing_running(server):
    server.default = silence
    before = asyncio.all_tasks()
    task = asyncio.create_task(Reranker(llm(server)).arerank("q", passages(2)))
    assert await asyncio.to_thread(eventually, lambda: server.in_flight == 1, 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert asyncio.all_tasks() == before
    assert eventually(lambda: server.in_flight == 0)
    assert len(server.calls) == 1


def test_the_breaker_fails_fast_for_the_whole_endpoint_and_recovers(server):
    retries = Retries(attempts=1, breaker_failures=3, breaker_cooldown=0.7)
    one, other = (Reranker(llm(server, retries=retries)) for _ in range(2))
    other.warm_up()
    server.default = error(500)
    reasons = [each.rerank("q", passages(2)).reason for each in (one, one, one, one, other)]
    assert reasons == ["server_error"] * 3 + ["circuit_open"] * 2
    assert len(server.calls) == 3

    time.sleep(0.7)
    assert [one.rerank("q", passages(2)).reason for _ in range(2)] == [
        "server_error",
        "circuit_open",
    ]
    server.default = perfect
    time.sleep(0.7)
    assert other.rerank("q", passages(2)).status == "reranked"


def test_silence_opens_the_breaker_but_an_impatient_caller_does_not(server):
    reranker = Reranker(llm(server, retries=Retries(breaker_failures=1)))
    server.script.extend([silence, after(0.2)])
    server.default = silence
    reasons = [reranker.rerank("q", passages(2), deadline=s).reason for s in (1.2, 9, 0.1, 2, 2)]
    assert reasons == ["timeout", None, "timeout", "timeout", "circuit_open"]


def test_neither_one_blip_nor_one_poisoned_request_opens_the_breaker(server):
    reranker = Reranker(llm(server), on_failure="partial")
    server.script.extend([after(0.3, error(503))] * 8)
    requests = [{"query": "q", "candidates": passages(2)}] * 8
    assert {each.status for each in reranker.rerank_many(requests)} == {"reranked"}
    server.script.extend([error(500)] * 27)
    assert reranker.rerank("q", passages(100)).usage.calls == 27
    assert reranker.rerank("q", passages(2)).status == "reranked"


def test_a_batch_waits_out_an_open_breaker(server):
    retries = Retries(attempts=1, backoff=0.002, breaker_failures=1, breaker_cooldown=0.3)
    server.script.extend([perfect, *[error(503)] * 3])
    requests = [{"query": "q", "candidates": passages(2)}] * 30
    results = Reranker(llm(server, retries=retries)).rerank_many(requests, concurrency=1)
    assert [each.reason for each in results] == [None] * 30


@pytest.mark.parametrize("prompt", ["rank@1", "brackets@1"])
def test_after_two_bad_permutations_every_label_is_asked_for_as_a_key(server, prompt):
    omits = '{"ranking": [3, 1]}' if prompt == "rank@1" else "[3] > [1]"
    server.script.extend([omits] * 2)
    result = Reranker(llm(server, prompt=prompt)).rerank("q", passages(3))
    assert [each.outcome for each in result.calls] == ["omitted_id", "omitted_id", "ok"]
    assert (ids(result), result.items[0].model_score) == (["d2", "d1", "d0"], None)
    schema = server.calls[2].body["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["scores"]["required"] == ["1", "2", "3"]
