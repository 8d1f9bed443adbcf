import json
import logging
import re
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from listwise import Candidate, Identity, Query, Reranker, RerankFailed, Shortlist, UsageError
from listwise.policies import (
    MMR,
    Authority,
    EvidenceBudget,
    FacetCoverage,
    Filters,
    Freshness,
    SourceCap,
    fuse,
)
from listwise.schedules import schedule_named
from listwise.testing import ScriptedScorer
from tests.support.helpers import ids, llm
from tests.support.server import Server, error, hang_up, perfect, silence

NOW = "2026-06-01T00:00:00Z"
ASKER = Identity(tenant="acme", groups={"staff"})
FORBIDDEN = {
    "tenant": {"tenant": "rival"},
    "groups": {"allowed_groups": ["board"]},
    "status": {"status": "deleted"},
    "not_yet_valid": {"valid_from": "2026-06-01T00:00:01Z"},
    "expired": {"valid_until": NOW},
    "embargo": {"metadata": {"embargoed": True}},
}
FILTERS = Filters(predicates={"embargo": lambda each, _: not each.metadata.get("embargoed")})


def rerank(candidates, identity=ASKER, **options):
    reranker = Reranker(ScriptedScorer(), **{"filters": FILTERS} | options)
    return reranker.rerank(Query(text="q", as_of=NOW), candidates, identity=identity)


def test_filtered_candidates_are_counted_and_push_none_out_of_the_depth():
    allowed = {
        "tenant": "acme",
        "allowed_groups": ["staff", "x"],
        "status": "published",
        "valid_from": NOW,
    }
    candidates = [{"text": "no", **fields} for fields in FORBIDDEN.values()]
    result = rerank([*candidates, {"text": "own", **allowed}, "shared"], depth=2)
    assert [(item.index, item.seen) for item in result.items] == [(6, True), (7, True)]
    assert result.filtered == dict.fromkeys(FORBIDDEN, 1)
    assert (result.budgets.received, result.budgets.eligible) == (8, 2)


@pytest.mark.parametrize(
    "fields", [{"allowed_groups": []}, {"status": "Deleted"}, {"tenant": "ACME"}]
)
def test_what_is_not_plainly_allowed_is_filtered(fields):
    assert rerank([{"text": "x", **fields}]).items == ()


@pytest.mark.parametrize(
    ("fields", "identity", "message"),
    [
        ({"tenant": "acme"}, None, "needs identity"),
        ({"tenant": "acme"}, {"groups": ["staff"]}, "needs identity"),
        ({"allowed_groups": ["staff"]}, None, "needs identity"),
        ({"allowed_groups": "staff"}, ASKER, "allowed_groups"),
        ({"valid_from": "20990101"}, ASKER, "with a zone"),
        ({"valid_from": 20990101}, ASKER, "with a zone"),
        ({"metadata": {"status": "deleted"}}, None, "Set its status field"),
        ({"tenant": ""}, ASKER, "tenant"),
        ({"tennant": "rival"}, ASKER, "unknown field 'tennant'"),
        ({"metadata": {"tenant": "rival"}}, None, "no filter reads it"),
        ({"metadata": {"tenantId": "rival"}}, ASKER, "Set its tenant field"),
        ({"metadata": {"alowed_groups": ["board"]}}, ASKER, "Set its allowed_groups field"),
        ({"valid_until": "2030-01-01T00:00:00"}, ASKER, "timezone"),
        ({}, {"tenant": "acme", "group": "staff"}, "identity.group: unknown field"),
    ],
)
def test_doubt_is_an_error_not_a_pass(fields, identity, message):
    with pytest.raises(UsageError, match=message) as raised:
        rerank([{"id": "MARKER", "text": "MARKER", **fields}], identity)
    assert "MARKER" not in str(raised.value)


@pytest.mark.parametrize("predicate", [lambda each, _: each.metadata["x"], lambda each, _: "no"])
def test_a_predicate_that_throws_or_is_vague_is_an_error(predicate):
    with pytest.raises(UsageError, match="predicate 'mine'"):
        rerank(["x"], filters=Filters(predicates={"mine": predicate}))


def test_a_status_is_read_in_any_letter_case():
    given = [
        {"text": "x", "status": each} for each in ("Published", "ACTIVE ", "Draft", "archived")
    ]
    result = rerank(given)
    assert (ids(result), result.filtered) == (["0", "1"], {"status": 2})
    assert ids(rerank(given, filters=Filters(statuses={"DRAFT"}))) == ["2"]


def test_an_unknown_status_is_ambiguous_until_the_statuses_are_listed():
    given = [{"text": "x", "status": "open"}, {"text": "y", "status": "active"}]
    with pytest.raises(UsageError, match=r"'open'.*Filters\(statuses="):
        rerank(given)
    assert ids(rerank(given, filters=Filters(statuses={"published", "active"}))) == ["1"]
    assert rerank([{"text": "x", "status": "open", "tenant": "rival"}]).filtered == {"tenant": 1}


def test_a_restriction_on_either_copy_of_a_candidate_holds():
    copies = [{"id": "a", "text": "x"}, {"id": "a", "text": "x", "embargoed": True}]
    for candidates in (copies, copies[::-1]):
        result = rerank(candidates)
        assert (result.items, result.filtered) == ((), {"embargo": 2})


def test_a_tenant_can_be_required_and_a_time_needs_a_zone():
    with pytest.raises(UsageError, match="no tenant"):
        rerank(["x"], filters=Filters(require_tenant=True))
    with pytest.raises(UsageError, match="timezone"):
        Reranker(ScriptedScorer()).rerank({"text": "q", "as_of": "2026-01-01T00:00"}, [])


@pytest.mark.parametrize(
    "field", ["tenant", "allowed_groups", "metadata.tenant_id", "metadata", "txet"]
)
def test_access_fields_can_never_be_shown(field):
    with pytest.raises(UsageError):
        Reranker(ScriptedScorer(), fields=["text", field])


def test_named_fields_are_shown(server):
    fields = ["text", "heading_path", "metadata.year", "query.original", "query.language"]
    query = Query(text="its price?", rewritten="price of Team", language="en")
    candidate = {
        "text": "body",
        "title": "T",
        "heading_path": ["A", "B"],
        "metadata": {"year": 2026},
    }
    Reranker(llm(server), fields=fields).rerank(query, [candidate, "b"])
    assert server.calls[0].passages[0] == "heading_path: A > B\n  year: 2026\n  body"
    assert (
        "Query: price of Team\n  original: its price?\n  language: en\n" in server.calls[0].prompt
    )


def test_fusion_keeps_each_channels_rank_and_score():
    def found(*pairs):
        return [Candidate(id=each, text=each, score=score) for each, score in pairs]

    fused = fuse({"bm25": found(("a", 9), ("b", 8)), "dense": found(("c", 0.9), ("b", 0.8))})
    result = rerank(fused)
    assert ids(result) == ["b", "a", "c"]
    first = result.items[0].first_stage
    assert first.score == pytest.approx(2 / 62)
    assert [(hit.channel, hit.rank, hit.score) for hit in first.hits] == [
        ("bm25", 2, 8),
        ("dense", 2, 0.8),
    ]


def test_fusion_will_not_lose_a_restriction_or_guess_an_id():
    with pytest.raises(UsageError, match="different tenant"):
        fuse({"a": [{"id": 1, "text": "x"}], "b": [{"id": 1, "text": "x", "tenant": "acme"}]})
    with pytest.raises(UsageError, match="by ID"):
        fuse({"a": ["x"], "b": ["y"]})


@pytest.fixture(scope="module")
def shared_server():
    with Server() as server:
        yield server


POLICIES = [MMR(), SourceCap(), FacetCoverage(), Freshness(), Authority(levels={"MARKER": 1})]
HIDDEN = {
    "tenant": "MARKER-tenant",
    "allowed_groups": ["MARKER-group"],
    "source_id": "MARKER",
    "source_revision": "MARKER",
    "index_revision": "MARKER",
    "heading_path": ["MARKER"],
    "metadata": {"facets": ["MARKER"], "authority": "MARKER", "note": "MARKER"},
}


async def echo(call):
    return await error(400, json.dumps(call.body))(call)


@settings(max_examples=120)
@given(
    kinds=st.lists(st.sampled_from([*FORBIDDEN, *[None] * 6]), min_size=4, max_size=24),
    schedule=st.sampled_from(["sliding", "dealt", "consensus"]),
    on_failure=st.sampled_from(["first_stage", "partial", "empty", "raise"]),
    script=st.lists(
        st.sampled_from([perfect, perfect, "junk", error(500), echo, hang_up, silence]), max_size=4
    ),
    policies=st.lists(st.sampled_from(POLICIES), max_size=3),
    shortlisted=st.booleans(),
    prompt=st.sampled_from(["rank@1", "score@1"]),
)
def test_a_marker_in_what_is_forbidden_or_hidden_gets_nowhere(
    shared_server, caplog, kinds, schedule, on_failure, script, policies, shortlisted, prompt
):
    candidates = [
        {**HIDDEN, "id": f"MARKER{n}", "text": "MARKER", "title": "MARKER", "channel": "MARKER"}
        | FORBIDDEN[kind]
        if kind
        else {**HIDDEN, "id": f"d{n}", "text": f"value={n}"}
        for n, kind in enumerate(kinds)
    ]
    shared_server.calls.clear()
    shared_server.script.clear()
    shared_server.script.extend(script)
    caplog.set_level(logging.DEBUG)
    picked_from = []
    picker = ScriptedScorer(lambda *seen: picked_from.append((seen[0], vars(seen[1]))) or 0.5)
    with (
        tempfile.TemporaryDirectory() as folder,
        Reranker(
            llm(shared_server, record=folder, prompt=prompt),
            schedule=schedule_named(schedule, window=4),
            shortlist=Shortlist(6, picker) if shortlisted else None,
            on_failure=on_failure,
            deadline=0.15 if silence in script else 30,
            filters=FILTERS,
            policies=policies,
            evidence=EvidenceBudget(),
        ) as reranker,
    ):
        query = Query(text="q", as_of=NOW, language="MARKER", facets=["MARKER"])
        identity = Identity(tenant="MARKER-tenant", groups={"MARKER-group"})
        try:
            result = reranker.rerank(query, candidates, identity=identity)
        except RerankFailed as failed:
            result = failed.result
        fixtures = [path.read_text() for path in Path(folder).iterdir()]

    sent = [f"{call.body} {call.headers}" for call in shared_server.calls]
    everything = str([sent, fixtures, picked_from, caplog.text, result.model_dump_json(), result])
    assert not re.search("marker", everything.replace("test_a_marker", ""), re.IGNORECASE)
    assert sum(result.filtered.values()) == sum(map(bool, kinds))
    if result.status == "reranked" and kinds.count(None) > 1:
        assert "value=" in str(sent)
        assert "value=" in str(fixtures)


def test_ordinary_metadata_is_not_taken_for_an_access_field():
    metadata = {"status": "open", "valid": True, "validator": "x", "group": "a", "tenure": 3}
    assert ids(rerank([{"text": "x", "metadata": metadata}])) == ["0"]
