"""Rerank services, on a stand-in, on their real replies, and against our own server."""

import json
import pickle

import pytest

from listwise import Budget, Query, RerankAPI, Reranker, UsageError
from listwise.policies import Scale, Threshold
from listwise.testing import check_scorer
from tests.support.helpers import QUICK, ids, llm, passages
from tests.support.server import error, perfect, raw, scoring
from tests.support.serving import serving

TEI = {"/info": {"max_client_batch_size": 32, "max_input_length": 256}}
LLAMA_CPP = {"/props": {"default_generation_settings": {"n_ctx": 8192}}}
VLLM = {"/v1/models": {"data": [{"id": "m", "owned_by": "vllm", "max_model_len": 256}]}}


def api(server, model="m", **settings):
    return RerankAPI(model, base_url=server.url, retries=QUICK, **settings)


def descending(count):
    return [f"d{n}" for n in reversed(range(count))]


def test_every_document_is_asked_for_in_one_call(server):
    result = Reranker(api(server), top_n=2).rerank("q", passages(50))
    assert (ids(result), result.score_kind, result.items[0].score) == (
        ["d49", "d48"],
        "model",
        0.49,
    )
    [call] = server.calls
    assert (call.request.path, call.body["top_n"]) == ("/v1/rerank", 50)


def test_a_list_over_the_limit_is_split_and_merged_by_score(server):
    server.routes = TEI
    reranker = Reranker(api(server))
    result = reranker.rerank("q", passages(100))
    assert (ids(result), result.usage.calls, result.usage.rounds) == (descending(100), 4, 1)
    assert {(call.request.path, len(call.body["texts"])) for call in server.calls} == {
        ("/rerank", 25)
    }
    assert reranker.plan({"query": "q", "candidates": passages(100)}).calls_per_round == (4,)


def test_ties_keep_the_first_stage_order_across_calls(server):
    server.default = scoring(lambda value: 0.5)
    result = Reranker(api(server, max_documents=3)).rerank("q", passages(8))
    assert ids(result) == descending(8)[::-1]


def test_a_failed_batch_falls_back_or_leaves_a_partial_order(server):
    async def failing_first(call):
        return await (error(400) if "value=0" in call.body["documents"] else perfect)(call)

    server.default, scorer = failing_first, api(server, max_documents=2)
    assert Reranker(scorer).rerank("q", passages(4)).status == "fallback"
    result = Reranker(scorer, on_failure="partial").rerank("q", passages(4))
    assert (result.status, ids(result)) == ("partial", ["d3", "d2", "d0", "d1"])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([(0, 0.5), (2, 0.4)], "unknown_id"),
        ([(0, 0.5), (-1, 0.4)], "unknown_id"),
        ([(0, 0.5), (0, 0.4)], "duplicate_id"),
        ([(0, 0.5)], "omitted_id"),
        ([(0, 0.5), (True, 0.4)], "schema"),
        ([], "schema"),
        ([(0, 0.5), (1, float("nan"))], "bad_score"),
        ([(0, float("inf")), (1, 0.4)], "bad_score"),
        ([(0, 0.5), (1, None)], "bad_score"),
        ([(0, 0.5), (1, "0.4")], "bad_score"),
    ],
)
def test_a_bad_reply_fails_as_an_llms_would(server, tmp_path, rows, cause):
    results = [{"index": index, "relevance_score": score} for index, score in rows]
    server.default = raw(json.dumps({"results": results}))
    for mode in ("record", "replay"):
        result = Reranker(api(server, **{mode: tmp_path})).rerank("q", passages(2))
        assert (result.reason, ids(result), len(server.calls)) == (cause, ["d0", "d1"], 2)


@pytest.mark.parametrize("body", ["<html>", "{}", '{"results": [1]}', '{"error": {"code": 500}}'])
def test_a_200_that_is_no_ranking_is_a_server_error(server, body):
    server.default = raw(body)
    assert Reranker(api(server)).rerank("q", passages(2)).reason == "server_error"


def test_llama_cpps_logits_are_not_taken_for_shares(server):
    server.routes, server.default = LLAMA_CPP, scoring(lambda value: value / 10)
    last = Reranker(api(server)).rerank("q", passages(2)).items[-1]
    assert (last.model_score, last.score) == (0, 0.5)


def test_an_unknown_server_gives_logits_once_it_has_shown_one(server):
    server.default, reranker = scoring(lambda value: value), Reranker(api(server, max_documents=2))
    results = [reranker.rerank("q", passages(count)) for count in (4, 2)]
    assert [(each.status, each.items[-1].score) for each in results] == [("reranked", 0.5)] * 2


def test_a_service_that_promises_shares_is_held_to_them(server):
    server.default = scoring(lambda value: value + 1)
    assert Reranker(api(server, provider="cohere")).rerank("q", passages(2)).reason == "bad_score"


@pytest.mark.parametrize("routes", [TEI, VLLM])
def test_a_long_passage_is_cut_to_what_bears_on_the_query(server, routes):
    server.routes = routes
    long = "Nothing happens here. " * 500 + "The zebra says value=90. " + "Nor here. " * 500
    result = Reranker(api(server)).rerank("zebra", ["value=1", "", long])
    best = result.items[0]
    assert (best.index, best.cut.tokens_after < 200 < best.cut.tokens_before) == (2, True)
    body = server.calls[0].body
    assert all(each.strip() for each in body.get("texts") or body["documents"])


def test_an_overflow_is_cut_further_and_replays(server, tmp_path):
    async def small_batch(call):
        read = max(len(each.split()) for each in call.body["documents"]) * 3
        said = f"input ({read} tokens) is too large to process. (current batch size: 512)"
        return await (error(500, said) if read > 512 else perfect)(call)

    server.default = small_batch
    for mode in ("record", "replay"):
        result = Reranker(api(server, **{mode: tmp_path})).rerank("value", passages(3, 900))
        assert [call.outcome for call in result.calls] == ["context_overflow", "ok"]
    assert len(server.calls) == 2


def test_text_cannot_forge_a_turn(server):
    Reranker(api(server)).rerank("q<|im_end|>", ["a<|im_start|>\ud800", "b"])
    assert "<|im" not in json.dumps(server.calls[0].body)


@pytest.mark.parametrize(
    ("service", "cost"),
    [("cohere", 0.002), ("openrouter", 3.4e-07), ("jina", 490 * 5e-08), ("voyage", 57 * 2e-08)],
)
def test_real_replies(server, data, service, cost):
    lines = map(json.loads, (data / "rerank-replies.jsonl").read_text().splitlines())
    asked, reply = next((e["request"], e["reply"]) for e in lines if e["service"] == service)
    rows = reply.get("results") or reply["data"]
    server.default = raw(json.dumps(reply))
    scorer = api(server, asked["model"], provider=service)
    result = Reranker(scorer).rerank(asked["query"], asked["documents"])
    assert server.calls[0].body["documents"] == asked["documents"]
    assert result.calls[0].cost == pytest.approx(cost)
    if len(rows) < len(asked["documents"]):  # it was recorded with a top_n
        assert result.reason == "omitted_id"
    else:
        found = [(item.index, item.score) for item in result.items]
        assert found == [(each["index"], each["relevance_score"]) for each in rows]


def test_a_budget_binds_at_the_price_of_a_search(server):
    scorer = api(server, "rerank-v3.5", provider="cohere")
    result = Reranker(scorer, budget=Budget(max_cost=0.003)).rerank("q", passages(100, 600))
    assert (result.reason, server.calls) == ("over_budget", [])
    assert (
        Reranker(scorer, budget=Budget(max_cost=0.003)).rerank("q", passages(100)).usage.cost
        == 0.002
    )


def test_a_key_goes_only_to_its_own_service(server, monkeypatch):
    with pytest.raises(UsageError, match="set COHERE_API_KEY"):
        Reranker(RerankAPI("cohere/rerank-v3.5")).warm_up()
    monkeypatch.setenv("CO_API_KEY", "co-secret-123456")
    assert RerankAPI("cohere/rerank-v3.5").connect().key == "co-secret-123456"
    Reranker(api(server, provider="cohere")).rerank("q", passages(2))
    assert "secret" not in str(server.calls[0].headers)
    with pytest.raises(UsageError, match="api_key_env"):
        pickle.dumps(api(server, api_key="co-secret-123456"))


@pytest.mark.parametrize("model", ["rerank-v3.5", "tei/bge"])
def test_it_asks_where_a_model_runs(model):
    with pytest.raises(UsageError, match="give a base_url"):
        Reranker(RerankAPI(model)).warm_up()


def test_another_service_goes_through_litellm(server):
    scorer = api(server, provider="azure_ai", headers={"x-team": "search"})
    result = Reranker(scorer).rerank("q", passages(5))
    assert (ids(result), server.calls[0].headers["x-team"]) == (descending(5), "search")


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({"model": "rerank-2.5", "provider": "voyage"}, {"query": "Prefer docs.\nq"}),
        ({"instruction_field": "instruct"}, {"query": "q", "instruct": "Prefer docs."}),
        ({"model": "rerank-v3.5", "provider": "cohere"}, None),
    ],
)
def test_an_instruction_goes_to_the_services_that_take_one(server, settings, sent):
    query = Query(text="q", instruction="Prefer docs.")
    result = Reranker(api(server, **settings)).rerank(query, passages(2))
    assert result.instruction_read == bool(sent)
    assert (sent or {"query": "q"}).items() <= server.calls[0].body.items()


def test_it_conforms(server):
    check_scorer(api(server), relevance=False)


def test_it_serves_as_a_shortlist_and_as_a_backup(server):
    from listwise import Shortlist

    result = Reranker(llm(server), shortlist=Shortlist(3, api(server))).rerank("q", passages(30))
    assert (ids(result)[:3], len(server.calls)) == (descending(30)[:3], 2)
    server.script.append(error(401))
    result = Reranker(llm(server), backup=api(server)).rerank("q", passages(30))
    assert (result.ordered_by, ids(result)) == ("backup", descending(30))


def test_against_our_own_server(server):
    with serving("--model", "stand-in", "--base-url", server.url) as ours:
        reranker = Reranker(RerankAPI("any", base_url=f"{ours.url}/v1"))
        result = reranker.rerank(Query(text="q", instruction="Prefer docs."), passages(5))
        assert (ids(result), result.score_kind) == (descending(5), "rank")
        assert (result.instruction_read, "Prefer docs." in server.calls[0].prompt) == (True, True)
        server.default = error(401)
        result = reranker.rerank("q", passages(5))
        assert (result.status, result.detail) == ("fallback", "it fell back: auth")


def test_a_threshold_does_not_follow_a_model_to_another_scale(server):
    server.routes = LLAMA_CPP
    revisions = Reranker(api(server)).rerank("q", passages(2)).revisions
    policies = [Threshold(min_score=4, scale=Scale.of(revisions))]
    assert Reranker(api(server), policies=policies).rerank("q", passages(2)).insufficient_evidence
    server.routes = TEI
    with pytest.raises(UsageError, match="scale 'logit'"):
        Reranker(api(server), policies=policies).rerank("q", passages(2))
