"""The server as a process of its own, over a real socket, with Cohere's SDK and litellm."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import jsonschema
import pytest

from listwise import Reranker
from listwise.policies import Scale, Threshold
from listwise.testing import ScriptedScorer
from listwise.transport.litellm_import import import_litellm
from tests.support.helpers import eventually
from tests.support.server import Server, after, error, silence
from tests.support.serving import free_port, is_listening, serving
from tests.test_schemas import stored

pytest.importorskip("fastapi")

KEY = "server-key"
DOCUMENTS = ["value=1", "value=3", "value=2"]
BODY = {"query": "q", "documents": DOCUMENTS}


@pytest.fixture(scope="module")
def both():
    flags = ["--model", "m", "--max-body-mb", 1, "--max-in-flight", 2, "--deadline", 3]
    with (
        Server() as model,
        serving(*flags, "--base-url", model.url, env={"LISTWISE_API_KEY": KEY}) as process,
    ):
        yield model, process.url


@pytest.fixture
def model(both):
    both[0].script.clear()
    both[0].calls.clear()
    return both[0]


@pytest.fixture
def url(both, model):
    return both[1]


@pytest.fixture
def http(url):
    with httpx.Client(
        base_url=url, headers={"authorization": f"Bearer {KEY}"}, timeout=30
    ) as client:
        yield client


def test_cohere_v2(url, model):
    response = cohere.ClientV2(KEY, base_url=url).rerank(model="openai/other", top_n=2, **BODY)
    assert [(each.index, each.relevance_score) for each in response.results] == [(1, 1), (2, 2 / 3)]
    assert (response.status, response.score_kind) == ("reranked", "rank")
    assert response.meta.warnings == ["These fields have no effect: model."]
    assert response.meta.billed_units.search_units == 1
    assert model.calls[0].body["model"] == "m"


def test_cohere_v1_with_objects(url, model):
    documents = [{"name": "value=1", "note": "private"}, {"name": "value=2", "note": "private"}]
    response = cohere.Client(KEY, base_url=url).rerank(
        query="q", documents=documents, rank_fields=["name"]
    )
    assert [(each.index, each.document.text) for each in response.results] == [
        (1, "value=2"),
        (0, "value=1"),
    ]
    assert "private" not in model.calls[0].prompt


@pytest.mark.parametrize(
    ("provider", "path", "returns_documents"),
    [
        ("hosted_vllm", "", False),
        ("hosted_vllm", "/v1", True),
        ("infinity", "", False),
        ("infinity", "/infinity", True),
        ("huggingface", "", True),
        ("cohere", "", True),
        ("cohere", "/v1/rerank", True),
    ],
)
def test_litellm_as_a_client(url, provider, path, returns_documents):
    def rerank(**body):
        where = {"model": f"{provider}/m", "api_base": url + path, "api_key": KEY}
        return import_litellm().rerank(**where, **body).results

    results = rerank(**BODY, top_n=2)
    assert [(each["index"], each["relevance_score"]) for each in results] == [(1, 1), (2, 2 / 3)]
    assert results[0].get("document") == ({"text": "value=3"} if returns_documents else None)
    assert rerank(query="q", documents=[], top_n=0) == []


def test_cohere_after_an_empty_retrieval(url, model):
    client = cohere.ClientV2(KEY, base_url=url)
    response = client.rerank(model="m", query="q", documents=[], top_n=0)
    assert (response.results, response.meta.billed_units.search_units, model.calls) == ([], 0, [])


def test_max_tokens_per_doc_holds_for_an_llm(url, model):
    documents = ["value=1", "value=2" + " word" * 50 + " ending"]
    response = cohere.ClientV2(KEY, base_url=url).rerank(
        model="m", query="q", documents=documents, max_tokens_per_doc=10
    )
    assert "value=2 word" in model.calls[0].prompt
    assert "ending" not in model.calls[0].prompt
    assert "1 of the documents were cut to max_tokens_per_doc." in response.meta.warnings


def test_the_command_logs_each_request_by_default(server):
    port = free_port()
    flags = ["--port", str(port), "--model", "m", "--base-url", server.url]
    command = [sys.executable, "-m", "listwise", "serve", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert eventually(lambda: is_listening(port) or process.poll() is not None, 120)
            for name, body in ("good", BODY), ("bad", {"documents": DOCUMENTS}):
                route = f"http://127.0.0.1:{port}/rerank"
                httpx.post(route, json=body, headers={"x-request-id": name}, timeout=30)
        finally:
            process.terminate()
        log = process.communicate()[1]
    lines = [json.loads(line) for line in log.splitlines() if "request_id" in line]
    assert [(each["request_id"], each["code"]) for each in lines] == [("good", 200), ("bad", 400)]
    assert "value=" not in log


def test_a_jina_client_gets_documents_and_usage_unless_it_declines(http):
    awkward = b'{"query": "q", "documents": [{"text": "value=1"}, "value=2 \\ud800"]}'
    body = http.post("/v1/rerank", content=awkward).json()
    assert body["results"][0]["document"] == {"text": "value=2 \ud800"}
    assert body["usage"]["total_tokens"] > 0
    declined = http.post("/v1/rerank", json=BODY | {"return_documents": False})
    assert "document" not in declined.json()["results"][0]


def test_a_fallback_is_a_200_that_says_so_and_is_counted(url, model, http):
    model.script.extend([error(401)] * 2)
    response = cohere.ClientV2(KEY, base_url=url).rerank(model="m", **BODY)
    assert [each.index for each in response.results] == [0, 1, 2]
    assert (response.status, response.reason, len(model.calls)) == ("fallback", "auth", 1)
    assert response.meta.warnings[0].startswith("fallback: auth.")
    headers = http.post("/v2/rerank", json=BODY).headers
    assert (headers["x-listwise-status"], headers["x-listwise-reason"]) == ("fallback", "auth")
    assert 'listwise_reasons_total{cause="auth"} 2.0' in http.get("/metrics").text


def test_the_native_route_takes_an_identity_and_returns_the_whole_result(http):
    candidates = [{"id": each, "text": "x", "tenant": each} for each in ("acme", "rival")]
    request = {"id": "r1", "query": "q", "candidates": candidates, "identity": {"tenant": "acme"}}
    jsonschema.validate(request, stored("request"))
    result = http.post("/listwise/v1/rerank", json=request).json()
    jsonschema.validate(result, stored("result"))
    assert ([item["id"] for item in result["items"]], result["filtered"]) == (
        ["acme"],
        {"tenant": 1},
    )


def test_a_caller_cannot_outstay_the_operators_deadline(http, model):
    model.script.extend([silence] * 20)  # enough for every hedge and retry
    request = {"query": "q", "candidates": DOCUMENTS, "deadline": 600}
    assert http.post("/listwise/v1/rerank", json=request).json()["reason"] == "timeout"


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/v2/rerank", b'{"query": "q"', "not valid JSON"),
        ("/v2/rerank", b"\xff", "UTF-8"),
        ("/v2/rerank", b"[]", "Bad request"),
        ("/v2/rerank", b'{"query": " ", "documents": ["a"]}', "blank"),
        ("/v1/rerank", b'{"query": "q", "documents": [{"body": "a"}]}', "none of the fields text"),
        ("/v1/rerank", b'{"query": "q", "documents": [{"text": "a", "tenant": "x"}]}', "tenant"),
        (
            "/listwise/v1/rerank",
            b'{"query": "q", "candidates": [], "prompt": "/x"}',
            "prompt: unknown",
        ),
    ],
)
def test_a_bad_request_is_a_400_with_a_message(http, model, route, body, message):
    response = http.post(route, content=body)
    assert (response.status_code, model.calls) == (400, [])
    assert message in response.json()["message"]


def test_only_health_is_open_without_the_key(url):
    with pytest.raises(cohere.UnauthorizedError):
        cohere.ClientV2("wrong", base_url=url).rerank(model="m", **BODY)
    assert [httpx.get(f"{url}/{path}").status_code for path in ("metrics", "health")] == [401, 200]


def test_an_oversized_body_is_a_413_with_or_without_a_length(http):
    assert http.post("/v2/rerank", content=b" " * 1_100_000).status_code == 413
    assert http.post("/v2/rerank", content=iter([b" " * 100_000] * 11)).status_code == 413


def test_overload_is_a_429(http, model):
    model.script.extend([after(1.5)] * 2)
    with ThreadPoolExecutor() as pool:
        admitted = [pool.submit(http.post, "/v2/rerank", json=BODY) for _ in range(2)]
        assert eventually(lambda: model.in_flight == 2)
        refused = http.post("/v2/rerank", json=BODY)
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert [each.result().status_code for each in admitted] == [200, 200]


def test_a_client_that_hangs_up_cancels_its_work(http, model):
    model.script.extend([silence] * 3)
    with pytest.raises(httpx.ReadTimeout):
        http.post("/v2/rerank", json=BODY, timeout=0.5)
    assert eventually(lambda: model.calls and model.in_flight == 0)
    assert 'listwise_refused_total{code="499"} 1.0' in http.get("/metrics").text


def test_shutdown_drains_and_a_keyless_server_refuses_web_pages(server):
    server.default = after(1)
    with serving("--model", "m", "--base-url", server.url) as process, ThreadPoolExecutor() as pool:
        route = f"{process.url}/v2/rerank"
        assert httpx.post(route, json=BODY, headers={"origin": "null"}).status_code == 403
        pending = pool.submit(httpx.post, route, json=BODY, timeout=30)
        assert eventually(lambda: server.in_flight == 1, 30)
        process.terminate()
        assert pending.result().json()["status"] == "reranked"


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--host", "0.0.0.0"], "LISTWISE_API_KEY"), (["--on-failure", "raise"], "'empty'")],
)
def test_an_unsafe_start_is_refused(command, flags, message):
    ran = command("serve", *flags)
    assert ran.code == 2
    assert message in ran.err


@pytest.mark.parametrize(
    ("top_n", "expected"),
    [(None, [(1, 0.9), (2, 0.6), (0, 0)]), (3, [(1, 0.9), (2, 0.6), (0, 0)]), (1, [(1, 0.9)])],
)
def test_a_caller_who_asks_for_every_document_gets_the_dropped_ones_last(top_n, expected):
    from fastapi.testclient import TestClient

    from listwise.integrations.server import create_app

    threshold = Threshold(min_score=0.5, scale=Scale(model="ScriptedScorer"))
    reranker = Reranker(ScriptedScorer({"0": 0.3, "1": 0.9, "2": 0.6}), policies=[threshold])
    with TestClient(create_app(reranker)) as client:
        body = client.post("/v1/rerank", json=BODY | {"top_n": top_n}).json()
    assert [(each["index"], each["relevance_score"]) for each in body["results"]] == expected
    assert body["meta"]["warnings"] == ["Policies dropped 1 of the documents."]
