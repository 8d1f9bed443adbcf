"""The server's protocols, log and metrics, in this process."""

import json
import logging
import re

import pytest

pytest.importorskip("fastapi")

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from listwise import Reranker
from listwise.integrations.server import create_app
from listwise.policies import Scale, Threshold
from listwise.testing import FailingScorer, ScriptedScorer
from listwise.text.tokens import load_tokenizer
from tests.support.helpers import llm

DOCUMENTS = ["value=1", "value=3", "value=2"]
BODY = {"query": "secret?", "documents": DOCUMENTS}
TEI_BODY = {"query": "secret?", "texts": DOCUMENTS}
SCORES = {"0": 0.3, "1": 0.9, "2": 0.6}


def client_of(scorer=None, **settings):
    return TestClient(create_app(Reranker(scorer or ScriptedScorer(SCORES), **settings)))


def ask(route="/v2/rerank", **fields):
    return client_of().post(route, json=BODY | fields).json()


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.INFO, "listwise.access")
    return lambda: [each.getMessage() for each in caplog.records if each.name == "listwise.access"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"top_k": 1}, [1]),
        ({"top_n": None, "top_k": 2}, [1, 2]),
        ({"top_n": 1, "top_k": 2}, [1]),
        ({"top_n": 0}, [1, 2, 0]),
        ({"top_k": 0}, [1, 2, 0]),
        ({"documents": []}, []),
        ({"documents": [], "top_n": 5}, []),
    ],
)
def test_how_many_come_back(fields, expected):
    assert [each["index"] for each in ask(**fields)["results"]] == expected


def test_zero_means_all_whatever_the_operators_default_or_a_policy_leaves():
    threshold = Threshold(min_score=0.5, scale=Scale(model="ScriptedScorer"))
    client = client_of(top_n=1, policies=[threshold])
    results = client.post("/rerank", json=BODY | {"top_n": 0}).json()["results"]
    by_position = sorted(results, key=lambda each: each["index"])
    assert [each["relevance_score"] for each in by_position] == [0, 0.9, 0.6]


@pytest.mark.parametrize("field", ["top_n", "top_k", "max_tokens_per_doc"])
def test_a_negative_count_is_refused_by_name(field):
    assert field in ask(**{field: -1})["message"]


def test_tei_gets_a_bare_array_and_the_rest_in_headers():
    client = client_of()
    assert client.post("/rerank", json=TEI_BODY).json() == [
        {"index": 1, "score": 0.9},
        {"index": 2, "score": 0.6},
        {"index": 0, "score": 0.3},
    ]
    more = {"return_text": True, "raw_scores": True, "a\r\nb: \u00e9": 1}
    response = client.post("/rerank", json=TEI_BODY | more)
    assert response.json()[0] == {"index": 1, "score": 0.9, "text": "value=3"}
    assert json.loads(response.headers["x-listwise-warnings"]) == [
        "These fields have no effect: raw_scores, a b: \u00e9."
    ]
    refusal = client.post("/rerank", json=TEI_BODY | {"query": ""}).json()
    assert (refusal["error"], refusal["error_type"]) == (refusal["message"], "Validation")


@pytest.mark.parametrize(
    ("scorer", "kind"),
    [
        (ScriptedScorer(SCORES), "model"),
        (ScriptedScorer(["1"]), "rank"),
        (FailingScorer("auth"), "rank"),
    ],
)
def test_a_reply_says_where_its_scores_come_from(scorer, kind):
    client = client_of(scorer)
    assert client.post("/v1/rerank", json=BODY).json()["score_kind"] == kind
    assert client.post("/rerank", json=TEI_BODY).headers["x-listwise-score-kind"] == kind


@pytest.mark.parametrize(("count", "units"), [(1, 1), (100, 1), (101, 2)])
def test_search_units_are_a_whole_number(count, units):
    found = ask(documents=["a"] * count)["meta"]["billed_units"]["search_units"]
    assert (found, type(found)) == (units, int)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"model": "ScriptedScorer", "priority": None, "truncate": True, "top_k": 2}, None),
        ({"model": "other", "priority": 0, "truncate": False}, "model, priority, truncate"),
        ({"top_n": 1, "top_k": 2, "rank_fields": ["title"]}, "top_k, rank_fields"),
        ({"texts": ["a"]}, "texts"),
        (dict.fromkeys("abcdefghijkl", 1), "a, b, c, d, e, f, g, h, i, j and 2 more"),
        ({"x" * 9000: 1}, "x" * 39 + "…"),
    ],
)
def test_a_field_with_no_effect_is_named(fields, named):
    expected = [f"These fields have no effect: {named}."] if named else []
    assert ask(**fields)["meta"]["warnings"] == expected


def test_the_route_that_returns_no_documents_says_where_to_get_them():
    [warning] = ask("/rerank", return_documents=True)["meta"]["warnings"]
    assert "/infinity/rerank" in warning


@pytest.mark.parametrize(
    "long", ["word " * 99, "天空为什么是蓝色的" * 30, "\ud800 word" * 50], ids=range(3)
)
def test_max_tokens_per_doc_holds_for_all_that_a_backup_is_shown(long):
    seen = []
    backup = ScriptedScorer(lambda _, passage: seen.append(passage.fields) or 0.5)
    client = client_of(FailingScorer("auth"), backup=backup, fields=["metadata.title", "text"])
    documents = [{"text": "short"}, {"title": "Sky", "text": long}, {"title": long, "text": long}]
    body = BODY | {"documents": documents, "max_tokens_per_doc": 12}
    reply = client.post("/v1/rerank", content=json.dumps(body)).json()

    counts = [sum(map(load_tokenizer(), fields.values())) for fields in seen]
    assert counts[0] == 1
    assert all(6 <= count <= 12 for count in counts[1:])
    assert [each["document"] for each in reply["results"]] == documents
    assert "2 of the documents were cut to max_tokens_per_doc." in reply["meta"]["warnings"]


def test_metrics_add_up_tokens_and_cost_but_not_for_a_cached_answer(server):
    client = client_of(llm(server, price=(2, 8)), cache=True)
    request = {"query": "q", "candidates": DOCUMENTS}
    usage = client.post("/listwise/v1/rerank", json=request).json()["usage"]
    assert client.post("/listwise/v1/rerank", json=request).json()["reused"]
    samples = {
        (sample.name, sample.labels.get("kind")): sample.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for sample in family.samples
    }
    assert samples["listwise_tokens_total", "input"] == usage["input_tokens"] > 0
    assert samples["listwise_tokens_total", "output"] == usage["output_tokens"] > 0
    assert samples["listwise_cost_dollars_total", None] == usage["cost"] > 0


def test_each_request_is_one_line_with_no_text_of_the_users(lines):
    client = client_of()
    client.post("/v2/rerank?secret", json=BODY)
    client.post("/v1/rerank", json=BODY | {"documents": [{}], "rank_fields": ["secret"]})
    client.post("/rerank", json=BODY, headers={"origin": "null"})
    client.post("/secret", json=BODY)
    client.get("/health")
    logged = list(map(json.loads, lines()))
    assert [(each["route"], each["code"]) for each in logged] == [
        ("/v2/rerank", 200),
        ("/v1/rerank", 400),
        ("/rerank", 403),
        (None, 404),
    ]
    assert (logged[0]["status"], logged[0]["documents"], logged[0]["calls"]) == ("reranked", 3, 1)
    assert not re.search("secret|value=", "".join(lines()))


@pytest.mark.parametrize("given", ["req-1", '", "code": 500, %s'])
def test_the_request_id_is_the_trace_id_and_is_echoed(lines, given):
    client, headers = client_of(), {"x-request-id": given}
    response = client.post("/v2/rerank", json=BODY, headers=headers)
    [logged] = map(json.loads, lines())
    assert {response.headers["x-request-id"], response.json()["id"], logged["trace_id"]} == {given}
    assert client.post("/v2/rerank", json={}, headers=headers).headers["x-request-id"] == given


@pytest.mark.parametrize("given", [b"", b"x" * 129, b"a\x1b[2J", b"a\r\nb: c", "é".encode()])
def test_an_unusable_request_id_is_replaced(given):
    response = client_of().post("/v2/rerank", json=BODY, headers={"x-request-id": given})
    assert re.fullmatch("[0-9a-f]{32}", response.json()["id"])
    assert response.headers["x-request-id"] == response.json()["id"]


def test_a_native_trace_id_is_kept_and_logged_as_bounded_text(lines):
    request = {"query": "q", "candidates": DOCUMENTS, "trace_id": "a\n" * 500}
    result = client_of().post("/listwise/v1/rerank", json=request).json()
    [line] = lines()
    assert (result["trace_id"], json.loads(line)["trace_id"]) == ("a\n" * 500, "a\n" * 64)
    assert line.isprintable()
