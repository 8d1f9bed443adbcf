import os

import pytest

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # read when Haystack is imported
pytest.importorskip("haystack")

from haystack import Document, Pipeline
from haystack.core.errors import DeserializationError

from listwise import Identity, Reranker, Settings, UsageError
from listwise.integrations import request_scope
from listwise.integrations.haystack import ListwiseRerank
from listwise.policies import MMR, Filters
from listwise.testing import FailingScorer, ScriptedScorer
from tests.support.helpers import llm
from tests.support.server import Server

KEY = "sk-not-a-real-key"
DOCUMENTS = [
    Document("a", "value=1", meta={"org": "acme"}),
    Document("b", "value=2", meta={"org": "acme"}),
    Document("c", "value=3", meta={"org": "globex"}),
]


def pipeline_of(reranker, **arguments):
    pipeline = Pipeline()
    ranker = ListwiseRerank(reranker, metadata_keys={"tenant": "org"}, **arguments)
    pipeline.add_component("ranker", ranker)
    return pipeline


def run(pipeline, **inputs):
    defaults = {"query": "best?", "documents": DOCUMENTS, "identity": {"tenant": "acme"}}
    return pipeline.run(defaults | inputs)["ranker"]


def ids(outputs):
    return [document.id for document in outputs["documents"]]


def is_long(candidate, identity):
    return len(candidate.text) > 3


def test_top_k_and_identity_are_inputs():
    pipeline = pipeline_of(Reranker(ScriptedScorer(["c", "b"])), top_n=1)
    assert ids(run(pipeline)) == ["b"]
    assert ids(run(pipeline, top_k=2)) == ["b", "a"]
    assert ids(run(pipeline, identity=Identity(tenant="globex"))) == ["c"]


def test_the_constructor_takes_top_k_as_haystacks_rankers_do(server):
    pipeline = pipeline_of(Reranker(llm(server)), top_k=1)
    loaded = Pipeline.loads(pipeline.dumps(), allowed_modules=["listwise.*"])
    assert (ids(run(loaded)), ids(run(loaded, top_k=2))) == (["b"], ["b", "a"])
    assert loaded.get_component("ranker").top_k == 1
    loaded.get_component("ranker").top_k = 2
    assert ids(run(loaded)) == ["b", "a"]


@pytest.mark.parametrize("arguments", [{"top_k": 0}, {"top_k": 1, "top_n": 2}])
def test_a_bad_top_k_is_refused(arguments):
    with pytest.raises(UsageError, match="top_k"):
        ListwiseRerank(**arguments)


def test_an_input_cannot_override_the_identity_of_the_scope():
    ranker = ListwiseRerank(Reranker(ScriptedScorer()))
    with request_scope(identity={"tenant": "acme"}), pytest.raises(UsageError, match="differs"):
        ranker.run("best?", DOCUMENTS, identity={"tenant": "globex"})


def test_the_outputs_explain_an_empty_list():
    assert run(pipeline_of(Reranker(FailingScorer("auth"), on_failure="empty"))) == {
        "documents": [],
        "status": "fallback",
        "reason": "auth",
        "insufficient_evidence": None,
    }


def test_a_pipeline_warms_the_reranker_once_until_it_is_closed():
    scorer, events = ScriptedScorer(), []
    scorer.load = lambda: events.append("warm")
    scorer.close = lambda: events.append("close")
    pipeline = pipeline_of(Reranker(scorer))
    run(pipeline)
    run(pipeline)
    pipeline.close()
    run(pipeline)
    assert events == ["warm", "close", "warm"]


def test_a_saved_pipeline_loads_again_and_holds_no_key(server, monkeypatch):
    monkeypatch.setenv("RERANK_KEY", KEY)
    reranker = Reranker(llm(server, api_key_env="RERANK_KEY"), schedule="dealt", deadline=9)
    pipeline = pipeline_of(reranker, top_n=1)
    assert ids(run(pipeline)) == ["b"]

    saved = pipeline.dumps()
    assert KEY not in saved
    loaded = Pipeline.loads(saved, allowed_modules=["listwise.*"])
    assert Settings.of(loaded.get_component("ranker").reranker) == Settings.of(reranker)
    assert ids(run(loaded)) == ["b"]
    assert server.calls[-1].headers["authorization"] == f"Bearer {KEY}"


def test_the_default_ranker_is_saved_and_loaded():
    saved = pipeline_of(None).dumps()
    loaded = Pipeline.loads(saved, allowed_modules=["listwise.*"]).get_component("ranker")
    assert Settings.of(loaded.reranker) == Settings.of(Reranker())


def test_a_literal_key_is_never_saved(server):
    with pytest.raises(UsageError, match="api_key_env"):
        pipeline_of(Reranker(llm(server, api_key=KEY))).dumps()


def test_a_saved_predicate_is_loaded_only_from_an_allowed_module():
    saved = pipeline_of(Reranker(filters=Filters(predicates={"long": is_long}))).dumps()
    with pytest.raises(DeserializationError, match="allowlist"):
        Pipeline.loads(saved, allowed_modules=["listwise.*"])
    loaded = Pipeline.loads(saved, allowed_modules=["listwise.*", __name__])
    assert loaded.get_component("ranker").reranker.settings.filters.predicates == {"long": is_long}


async def test_an_endpoint_that_is_down_at_warm_up_is_a_fallback():
    with Server() as stopped:
        pipeline = pipeline_of(Reranker(llm(stopped)))
    inputs = {"query": "best?", "documents": DOCUMENTS, "identity": {"tenant": "acme"}}
    outputs = (await pipeline.run_async(inputs))["ranker"]
    assert (ids(outputs), outputs["reason"]) == (["a", "b"], "connection")


def test_a_saved_similarity_is_loaded_only_from_an_allowed_module():
    saved = pipeline_of(Reranker(policies=[MMR(similarity=is_long)])).dumps()
    with pytest.raises(DeserializationError, match="allowlist"):
        Pipeline.loads(saved, allowed_modules=["listwise.*"])
    loaded = Pipeline.loads(saved, allowed_modules=["listwise.*", __name__])
    assert loaded.get_component("ranker").reranker.settings.policies[0].similarity is is_long
