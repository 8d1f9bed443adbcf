"""One contract, checked in a real pipeline of each framework."""

import asyncio
import copy
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date
from enum import Enum
from importlib import import_module

import numpy as np
import pytest

from listwise import CrossEncoder, Identity, Reranker, RerankFailed, Scorer, UsageError, Verdict
from listwise.integrations import request_scope
from listwise.policies import Filters, SourceCap, Threshold
from listwise.policies.threshold import Scale
from listwise.testing import FailingScorer, ScriptedScorer
from tests.support.helpers import llm
from tests.support.server import silence

os.environ["HAYSTACK_TELEMETRY_ENABLED"] = "False"  # read when Haystack is imported

QUERY = "Which has the highest value?"
ACME = Identity(tenant="acme", groups={"staff"})
STATUS = {"status": "status"}


@dataclass
class Doc:
    id: str | None
    text: str | None
    score: float | None = None
    metadata: dict = field(default_factory=dict)


class LangChain:
    needs = "langchain_classic"

    def native(self, docs):
        from langchain_core.documents import Document

        return [
            Document(doc.text or "", id=doc.id, metadata=doc.metadata | {"score": doc.score})
            for doc in docs
        ]

    def plain(self, documents):
        return [
            Doc(each.id, each.page_content, each.metadata.get("relevance_score"), each.metadata)
            for each in documents
        ]

    def pipeline(self, adapter, documents):
        from langchain_classic.retrievers import ContextualCompressionRetriever
        from langchain_core.runnables import RunnableLambda

        retriever = ContextualCompressionRetriever(
            base_compressor=adapter, base_retriever=RunnableLambda(lambda query: documents)
        )
        return lambda: retriever.invoke(QUERY), lambda: retriever.ainvoke(QUERY)


class LlamaIndex:
    needs = "llama_index.core"

    def native(self, docs):
        from llama_index.core.schema import NodeWithScore, TextNode

        return [
            NodeWithScore(
                node=TextNode(id_=doc.id or "", text=doc.text or "", metadata=doc.metadata),
                score=doc.score,
            )
            for doc in docs
        ]

    def plain(self, nodes):
        return [Doc(each.node_id, each.text, each.score, each.metadata) for each in nodes]

    def pipeline(self, adapter, nodes):
        from llama_index.core.llms import MockLLM
        from llama_index.core.query_engine import RetrieverQueryEngine
        from llama_index.core.response_synthesizers.no_text import NoText
        from llama_index.core.retrievers import BaseRetriever

        class Fixed(BaseRetriever):
            def _retrieve(self, query_bundle):
                return nodes

            def _handle_recursive_retrieval(self, query_bundle, nodes):
                return nodes  # without dropping repeats, which some tests need

            async def _ahandle_recursive_retrieval(self, query_bundle, nodes):
                return nodes

        engine = RetrieverQueryEngine(Fixed(), NoText(MockLLM()), node_postprocessors=[adapter])

        async def run_async():
            return (await engine.aquery(QUERY)).source_nodes

        return lambda: engine.query(QUERY).source_nodes, run_async


class Haystack:
    needs = "haystack"

    def native(self, docs):
        from haystack import Document

        return [
            Document(doc.id or "", doc.text, meta=doc.metadata, score=doc.score) for doc in docs
        ]

    def plain(self, documents):
        return [Doc(each.id, each.content, each.score, each.meta) for each in documents]

    def pipeline(self, adapter, documents):
        from haystack import Document, Pipeline, component

        @component
        class Fixed:
            @component.output_types(documents=list[Document])
            def run(self, query: str):
                return {"documents": documents}

        pipeline = Pipeline()
        pipeline.add_component("retriever", Fixed())
        pipeline.add_component("ranker", adapter)
        pipeline.connect("retriever.documents", "ranker.documents")

        async def run_async():
            return (await pipeline.run_async({"query": QUERY}))["ranker"]["documents"]

        return lambda: pipeline.run({"query": QUERY})["ranker"]["documents"], run_async


class PyTerrier:
    needs = "pyterrier"

    def native(self, docs):
        import pandas as pd

        rows = [
            {"qid": "q", "query": QUERY, "docno": doc.id, "text": doc.text, "score": doc.score}
            | {"rank": rank, **doc.metadata}
            for rank, doc in enumerate(docs)
        ]
        return pd.DataFrame(rows, columns=None if rows else ["qid", "query", "docno", "text"])

    def plain(self, frame):
        rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
        return [Doc(row["docno"], row["text"], row["score"], row) for row in rows]

    def pipeline(self, adapter, frame):
        import pyterrier as pt

        pipeline = pt.apply.generic(lambda topics: frame) >> adapter
        return lambda: pipeline(pt.new.queries([QUERY], qid=["q"])), None


FRAMEWORKS = {
    each.__name__.lower(): each() for each in (LangChain, LlamaIndex, Haystack, PyTerrier)
}


class App:
    """A retriever that always finds `docs`, and an adapter after it."""

    def __init__(self, name, mode, docs, scorer=None, *, top_n=None, keys=None, **settings):
        self.framework, self.mode = FRAMEWORKS[name], mode
        reranker = Reranker(scorer or ScriptedScorer(by_value), **settings)
        self.adapter = adapter_of(name)(reranker, top_n=top_n, metadata_keys=keys)
        self.given = self.framework.native(docs)
        self.run, self.run_async = self.framework.pipeline(self.adapter, self.given)

    def ask(self):
        try:
            found = self.run() if self.mode == "sync" else asyncio.run(self.run_async())
        except Exception as error:
            raise (error.__cause__ if isinstance(self.framework, Haystack) else error) from None
        return self.framework.plain(found)

    def ids(self, identity=None):
        with request_scope(identity=identity):
            return [doc.id for doc in self.ask()]


def adapter_of(name):
    pytest.importorskip(FRAMEWORKS[name].needs)
    return import_module(f"listwise.integrations.{name}").ListwiseRerank


def by_value(query, passage):
    return int(passage.fields.get("text", "=0").split("=")[1]) / 100


def docs(*metadata):
    """A document for each dict, in the worst first-stage order: the last is the best."""
    return [Doc(f"d{n}", f"value={n}", 9.0 - n, each) for n, each in enumerate(metadata)]


@pytest.fixture(params=FRAMEWORKS)
def adapter(request):
    return adapter_of(request.param)


@pytest.fixture(
    params=[
        (name, mode)
        for name in FRAMEWORKS
        for mode in ("sync", "async")
        if (name, mode) != ("pyterrier", "async")
    ],
    ids="-".join,
)
def app(request):
    return lambda *arguments, **settings: App(*request.param, *arguments, **settings)


def test_the_default_is_the_local_cross_encoder(adapter):
    assert isinstance(adapter().reranker.settings.scorer, CrossEncoder)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"reranker": ScriptedScorer()}, "Expected Reranker"),
        ({"top_n": 0}, "top_n"),
        ({"top_n": True}, "top_n"),
        ({"metadata_keys": {"org": "tenant"}}, "cannot map 'org'"),
    ],
)
def test_bad_arguments_fail_at_once(adapter, arguments, complaint):
    with pytest.raises(UsageError, match=complaint):
        adapter(**arguments)


def test_an_unknown_argument_is_not_ignored(adapter):
    with pytest.raises((UsageError, TypeError), match="limit"):
        adapter(limit=3)


def test_an_adapter_can_be_sent_to_another_process(adapter):
    reranker = Reranker(filters=Filters(require_tenant=True))
    sent = pickle.loads(pickle.dumps(adapter(reranker, top_n=2, metadata_keys={"tenant": "org"})))
    assert sent.reranker.settings.filters.require_tenant
    assert (sent.top_n, sent.metadata_keys) == (2, {"tenant": "org"})


def test_the_best_come_first_with_everything_they_had(app):
    found = app(docs({"page": 1}, {"page": 2}, {"page": 3}), top_n=2).ask()
    assert [(doc.id, doc.text, doc.metadata["page"]) for doc in found] == [
        ("d2", "value=2", 3),
        ("d1", "value=1", 2),
    ]
    assert [doc.score for doc in found] == pytest.approx([0.02, 0.01], abs=1e-5)
    assert [doc.metadata["retrieval_score"] for doc in found] == [7.0, 8.0]
    assert {doc.metadata["rerank_status"] for doc in found} == {"reranked"}
    assert {doc.metadata["rerank_reason"] for doc in found} == {None}


def test_a_second_reranker_keeps_the_retrievers_score(app):
    first = app(docs({}, {}))
    second = app(first.ask(), FailingScorer("timeout"))
    outcomes = [(d.metadata["retrieval_score"], d.metadata["rerank_status"]) for d in second.ask()]
    assert outcomes == [(8.0, "fallback"), (9.0, "fallback")]


def test_the_callers_documents_are_left_alone(app):
    running = app(docs({"tenant": "acme", "tags": ["a"]}, {"status": "open"}))
    before = copy.deepcopy(running.given)
    assert running.ids(ACME) == ["d1", "d0"]
    same = before.equals if hasattr(before, "equals") else before.__eq__
    assert same(running.given)


@pytest.mark.parametrize("ids", [[None] * 3, ["a"] * 3, ["1", None, "x"], ["a", "b", "c" * 3000]])
def test_results_are_matched_by_position_not_by_id_or_text(app, ids):
    texts = ["value=1", "value=01" if ids[0] == ids[1] == "a" else "value=1", "value=5"]
    given = [Doc(each, texts[n], metadata={"page": n}) for n, each in enumerate(ids)]
    found = app(given).ask()
    assert [doc.metadata["page"] for doc in found] == [2, 0, 1]
    assert found[0].id == ids[2] or ids[2] is None


@pytest.mark.parametrize("other_id", ["d1", "d0"])
def test_a_document_that_is_found_twice_comes_back_once(app, other_id):
    given = [Doc("d0", "value=9", 7.0), Doc(other_id, "value=1"), Doc("d0", "value=9", 0.2)]
    with request_scope() as results:
        found = app(given, top_n=2).ask()
    assert [(doc.id, doc.text) for doc in found] == [("d0", "value=9"), (other_id, "value=1")]
    assert results[0].filtered == {"duplicate": 1}


def test_copies_with_no_id_are_known_by_their_metadata():
    given = [
        Doc(None, "value=9", score, {"page": page}) for score, page in ((7, 1), (2, 1), (1, 2))
    ]
    assert [doc.metadata["page"] for doc in App("langchain", "sync", given).ask()] == [1, 2]


def test_copies_that_differ_in_access_stay_apart(app):
    given = [Doc("d0", "value=9", metadata={"tenant": each}) for each in ("globex", "acme")]
    with request_scope(identity=ACME):
        assert [doc.metadata["tenant"] for doc in app(given).ask()] == ["acme"]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("langchain", "source"),
        ("llamaindex", "file_path"),
        ("haystack", "source_id"),
        ("haystack", "file_path"),
    ],
)
def test_a_source_cap_reads_the_frameworks_own_source(name, key):
    given = docs({key: "a.pdf"}, {key: "b.pdf"}, {key: "b.pdf"}, {key: "c" * 5000}, {key: ""})
    capped = {"policies": [SourceCap(limit=1)]}
    assert App(name, "sync", given, **capped).ids() == ["d4", "d3", "d2", "d0"]
    assert len(App(name, "sync", given, keys={"source_id": None}, **capped).ids()) == 5


def test_a_nodes_source_is_the_document_that_it_was_split_from():
    running = App("llamaindex", "sync", docs({}, {}, {}), policies=[SourceCap(limit=1)])
    from llama_index.core.schema import NodeRelationship, RelatedNodeInfo

    for scored, source in zip(running.given, "abb", strict=True):
        scored.node.relationships[NodeRelationship.SOURCE] = RelatedNodeInfo(node_id=source)
    assert running.ids() == ["d2", "d0"]


def test_a_pyterrier_passages_source_is_in_its_docno():
    given = [Doc(docno, f"value={n}") for n, docno in enumerate(["a%p0", "b%p0", "b%p1"])]
    assert App("pyterrier", "sync", given, policies=[SourceCap(limit=1)]).ids() == ["b%p1", "a%p0"]


def test_a_document_without_content_is_kept(app):
    assert app([Doc("image", None), Doc("text", "value=1")]).ids() == ["text", "image"]


def test_nothing_to_rank(app):
    scorer = ScriptedScorer()
    assert app([], scorer).ask() == []
    assert scorer.windows == []


def test_any_first_stage_score_will_do(app):
    scores = [np.float32(0.5), np.int64(3), float("nan"), float("-inf"), None]
    with request_scope() as results:
        found = app([Doc(f"d{n}", "value=1", score) for n, score in enumerate(scores)]).ask()
    assert [item.first_stage.score for item in results[0].items] == [0.5, 3, None, None, None]
    assert [doc.metadata["retrieval_score"] for doc in found[:2]] == [0.5, 3]


def test_a_timeout_is_visible_and_keeps_the_first_stage_order(app, server):
    server.default = silence
    running = app(docs({}, {"tenant": "globex"}, {}), llm(server))
    with request_scope(identity=ACME, deadline=0.15, trace_id="t-1") as results:
        found = running.ask()
    assert [doc.id for doc in found] == ["d0", "d2"]
    assert found[0].score > found[1].score
    assert {doc.metadata["rerank_status"] for doc in found} == {"fallback"}
    assert {doc.metadata["rerank_reason"] for doc in found} == {"timeout"}
    assert results[0].trace_id == "t-1"


def test_the_reason_for_an_empty_fallback_reaches_the_caller(app):
    with request_scope() as results:
        assert app(docs({}, {}), FailingScorer("auth"), on_failure="empty").ask() == []
    assert [(result.status, result.reason) for result in results] == [("fallback", "auth")]


def test_insufficient_evidence_reaches_the_caller(app):
    threshold = Threshold(min_score=0.5, scale=Scale(model="ScriptedScorer"))
    with request_scope() as results:
        assert app(docs({}, {}), policies=[threshold]).ask() == []
    assert results[0].insufficient_evidence is True


def test_a_failure_can_raise(app):
    with pytest.raises(RerankFailed, match="refusal"):
        app(docs({}, {}), FailingScorer("refusal"), on_failure="raise").ask()


def test_the_model_sees_only_the_named_fields(app, server):
    metadata = {"title": "SECRET", "note": "SECRET", "org": "SECRET", "topic": "whales"}
    given = docs(metadata, metadata | {"rerank_status": "SECRET"})
    fields = ["title", "text", "metadata.topic", "metadata.org"]
    running = app(given, llm(server), fields=fields, keys={"tenant": "org"})
    assert running.ids(Identity(tenant="SECRET")) == ["d1", "d0"]
    [call] = server.calls
    assert "whales" in call.prompt
    assert "SECRET" not in str(call.body)


def test_other_fields_can_be_mapped(app, server):
    given = docs({"name": "Whales", "file": "a"}, {"file": "b"}, {"file": "b"})
    keys = {"title": "name", "source_id": "file"}
    running = app(given, llm(server), keys=keys, policies=[SourceCap(limit=1)], top_n=2)
    assert running.ids() == ["d2", "d0"]
    assert "Whales" in server.calls[0].prompt


class State(Enum):
    DELETED = "deleted"


def test_access_fields_reach_the_filters(app):
    allowed = [
        {"tenant": None, "allowed_groups": None, "valid_until": None},
        {"tenant": "acme", "allowed_groups": ["staff", "hr"], "status": "Published"},
        {"allowed_groups": "staff", "valid_from": "2020-01-01", "valid_until": "2999-01-01T00:00Z"},
    ]
    refused = [
        {"tenant": "globex"},
        {"allowed_groups": np.array(["hr", "legal"])},
        {"allowed_groups": []},
        {"status": "Draft"},
        {"status": State.DELETED},
        {"valid_from": date(2999, 1, 1)},
        {"valid_until": "2020-01-01"},
        {"valid_until": 1_600_000_000},
    ]
    scorer = ScriptedScorer(by_value)
    assert app(docs(*allowed, *refused), scorer).ids(ACME) == ["d2", "d1", "d0"]
    assert scorer.windows == [["d0", "d1", "d2"]]


@pytest.mark.parametrize(
    ("metadata", "identity"),
    [
        ({"tenant": "acme"}, None),
        ({"allowed_groups": ["staff"]}, None),
        ({"tenant_id": "globex"}, ACME),
        ({"tenant": ["acme"]}, ACME),
        ({"allowed_groups": "hr,staff"}, ACME),
        ({"valid_until": "soon"}, ACME),
    ],
)
def test_doubt_about_access_is_an_error_with_a_remedy(app, metadata, identity):
    scorer = ScriptedScorer()
    with pytest.raises(UsageError, match="Candidate 0") as raised:
        app(docs(metadata, {}), scorer).ids(identity)
    assert "request_scope" in raised.value.__notes__[0]
    assert scorer.windows == []


def test_access_fields_under_other_names(app):
    given = docs({"org": "acme", "acl": ["staff"]}, {"org": "globex"}, {"acl": ["hr"]})
    assert app(given, keys={"tenant": "org", "allowed_groups": "acl"}).ids(ACME) == ["d0"]


def test_a_key_that_only_looks_like_an_access_field_can_be_declined(app):
    given = docs({"tenant": "Ms Ito", "groups": ["leases"]}, {"status": "draft"})
    keys = {"tenant": None, "allowed_groups": None, "status": None}
    with request_scope(identity=ACME):
        found = app(given, keys=keys).ask()
    assert [doc.id for doc in found] == ["d1", "d0"]
    assert found[1].metadata["tenant"] == "Ms Ito"


def test_an_unrelated_status_hides_nothing(app):
    given = docs({"status": "open"}, {"status": 200}, {"status": ""}, {"status": {"code": 1}})
    assert app(given).ids() == ["d3", "d2", "d1", "d0"]


def test_a_declared_status_must_be_an_allowed_one(app):
    given = docs({"status": "active"}, {"status": "approved"}, {"status": "pending"})
    assert app(docs({"status": "Active"}, {"status": "archived"}), keys=STATUS).ids() == ["d0"]
    with pytest.raises(UsageError, match="statuses"):
        app(given, keys=STATUS).ids()
    assert app(given, filters=Filters(statuses={"approved"})).ids() == ["d1"]


def test_an_identity_does_not_outlast_its_scope_or_enter_an_inner_one(app):
    running = app(docs({"tenant": "acme"}))
    with request_scope(identity={"tenant": "acme"}):
        with pytest.raises(UsageError, match="needs identity"):
            running.ids()
        assert len(running.ask()) == 1
    with pytest.raises(UsageError, match="needs identity"):
        running.ask()


class Gathering(Scorer):
    """Answers nobody until `count` requests are in flight."""

    def __init__(self, count):
        self.count, self.queries = count, []

    async def score(self, query, candidates):
        self.queries.append(query)
        while len(self.queries) < self.count:  # noqa: ASYNC110 (they may be on several loops)
            await asyncio.sleep(0.005)
        return Verdict(order=[each.id for each in candidates])


def test_one_adapter_serves_many_tenants_at_once(app):
    tenants = range(8)
    given = docs({}, *({"tenant": f"t{tenant}"} for tenant in tenants))
    running = app(given, Gathering(len(tenants)), deadline=10, on_failure="raise")

    def outcome(found, results):
        shown = [doc.id for doc in running.framework.plain(found)]
        return shown, [[item.id for item in result.items] for result in results]

    def ask(tenant, all_in_scope):
        with request_scope(identity={"tenant": f"t{tenant}"}) as results:
            all_in_scope.wait()
            return outcome(running.run(), results)

    async def ask_async(tenant, all_in_scope):
        with request_scope(identity={"tenant": f"t{tenant}"}) as results:
            await all_in_scope.wait()
            return outcome(await running.run_async(), results)

    async def ask_all():
        barrier = asyncio.Barrier(len(tenants))
        return await asyncio.gather(*(ask_async(tenant, barrier) for tenant in tenants))

    if running.mode == "sync":
        with ThreadPoolExecutor(len(tenants)) as threads:
            barriers = [threading.Barrier(len(tenants))] * len(tenants)
            outcomes = list(threads.map(ask, tenants, barriers))
    else:
        outcomes = asyncio.run(ask_all())
    expected = [["d0", f"d{tenant + 1}"] for tenant in tenants]
    assert outcomes == [(ids, [ids]) for ids in expected]
