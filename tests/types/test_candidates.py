"""Candidates in the forms that retrievers return them."""

import json
import math
import sqlite3
from collections import namedtuple

import numpy as np
import pytest

from listwise import Candidate, CrossEncoder, Reranker, Sliding, UsageError
from listwise.files import read_requests
from listwise.policies import fuse
from listwise.testing import ScriptedScorer
from tests.support.helpers import ids, llm, passages


def rerank(candidates, **arguments):
    return Reranker(ScriptedScorer()).rerank("q", candidates, **arguments)


def read(candidates, **arguments):
    return [item.candidate for item in rerank(candidates, **arguments).items]


def test_further_keys_become_metadata_that_the_model_does_not_see(server):
    given = {"text": "value=1", "url": "SECRET", "page": 3, "metadata": {"lang": "en"}}
    result = Reranker(llm(server)).rerank("q", [given, "value=0"])
    assert result.items[0].candidate.metadata == {"url": "SECRET", "page": 3, "lang": "en"}
    assert "SECRET" not in str(server.calls[0].body)
    assert given["metadata"] == {"lang": "en"}


def test_content_stands_in_for_text():
    given = [{"content": "a"}, {"page_content": "b", "text": ""}, {"text": "c", "content": "d"}]
    assert [(each.text, each.metadata) for each in read(given)] == [
        ("a", {}),
        ("b", {}),
        ("c", {"content": "d"}),
    ]


@pytest.mark.parametrize(
    "further",
    [
        {"tenant_id": "rival"},
        {"Tenant": "rival"},
        {"ownerTenantName": "rival"},
        {"groups": ["board"]},
        {"allowed_users": ["ann"]},
        {"acl": []},
        {"security_groups": ["hr"]},
        {"group_names": ["hr"]},
        {"access_control": "hr"},
        {"expires_at": "2020-01-01"},
        {"valid_through": "2020-01-01"},
        {"tenantname": "rival"},
        {"Status": "in_review"},
        {"meta": [{"tenant": "rival"}]},
        {"validTo": "2020-01-01"},
        {"Status": "Draft"},
        {"doc_status": "deleted"},
        {"meta": {"tenant": "rival"}},
        {"payload": {"doc": {"status": "draft"}}},
    ],
)
@pytest.mark.parametrize("identity", [None, {"tenant": "acme"}])
def test_a_lookalike_of_an_access_field_fails_closed(further, identity):
    with pytest.raises(UsageError, match="looks like a restriction"):
        rerank([{"text": "x", **further}], identity=identity)


def test_ordinary_keys_are_no_lookalikes():
    further = {
        "stats": 1,
        "http_status": 200,
        "group": "a",
        "lieutenant": "x",
        "pets_allowed": True,
    }
    assert read([{"text": "x", **further}])[0].metadata == further


@pytest.mark.parametrize("missing", [None, math.nan, np.float32("nan")])
def test_a_missing_value_means_unset_or_empty(missing):
    given = dict.fromkeys(["id", "text", "title", "score", "metadata", "heading_path"], missing)
    assert read([given]) == [Candidate(id="0", text="")] == [Candidate(**given | {"id": 0})]


@pytest.mark.parametrize("field", ["tenant", "allowed_groups"])
def test_rights_that_a_join_did_not_find_are_no_permission(field):
    with pytest.raises(UsageError, match=f"{field} is NaN"):
        rerank([{"text": "x", field: math.nan}], identity={"tenant": "acme"})


def test_a_file_that_python_wrote_with_nan_is_read(tmp_path):
    line = {"query": "q", "candidates": [{"text": "a", "score": math.nan, "url": "u"}]}
    (tmp_path / "in").write_text(json.dumps(line))
    [(_, request)] = read_requests(tmp_path / "in")
    assert request.candidates == [Candidate(id="0", text="a", metadata={"url": "u"})]


def test_numpy_integers_are_integers():
    two, three = np.int64(2), np.int32(3)
    reranker = Reranker(ScriptedScorer(), depth=three, schedule=Sliding(three, two), deadline=three)
    given = [{"id": each, "text": "x", "score": each} for each in np.arange(5, 9)]
    result = reranker.rerank("q", given, top_n=two, deadline=three)
    assert (ids(result), json.loads(result.model_dump_json())["budgets"]["depth"]) == (
        ["5", "6"],
        3,
    )
    assert CrossEncoder(max_tokens=np.int64(64)).settings.max_tokens == 64
    assert Reranker(shortlist=three).settings.shortlist.size == 3


def test_a_dataframes_rows_are_ranked():
    pd = pytest.importorskip("pandas")
    frame = pd.DataFrame(
        {
            "id": [7, 8],
            "text": ["a", None],
            "title": pd.array([None, "T"], dtype="string"),
            "score": [1.5, None],
            "source_id": [4, None],
            "updated_at": pd.to_datetime([None, None]),
        }
    )
    unset = {"metadata": {"updated_at": None}}
    expected = [
        Candidate(id="7", text="a", score=1.5, source_id="4", **unset),
        Candidate(id="8", text="", title="T", **unset),
    ]
    assert read(frame) == read(frame.set_index("id")) == expected
    assert [each.id for each in fuse({"one": frame, "other": frame})] == ["7", "8"]
    assert [each.text for each in read(pd.Series(["a", "b"], index=[5, 9]))] == ["a", "b"]
    for nonsense in (pd.Series({"id": "a", "body": "b"}), frame.columns):
        with pytest.raises(UsageError, match="not as one"):
            rerank(nonsense)


def test_an_arrow_tables_rows_are_ranked():
    table = pytest.importorskip("pyarrow").table({"id": ["a", "b"], "content": ["x", "y"]})
    assert [(each.id, each.text) for each in read(table)] == [("a", "x"), ("b", "y")]


def database_row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute("select 'a' as id, 'b' as text").fetchone()


class LazyFrame:
    columns = ("id", "text")

    def __iter__(self):
        return iter(self.columns)


@pytest.mark.parametrize(
    "given",
    [
        {"a": "text"},
        {"a": "text"}.keys(),
        namedtuple("Hit", "id text")("a", "b"),
        database_row(),
        LazyFrame(),
        np.array("text"),
        None,
    ],
)
def test_what_would_iterate_into_nonsense_is_refused(given):
    with pytest.raises(UsageError, match="as a list"):
        rerank(given)


def test_a_candidate_that_is_found_twice_counts_once():
    first, second, third = passages(3)
    scorer = ScriptedScorer(["d2"])
    given = [first, second, first.model_copy(update={"score": 0.3}), third]
    result = Reranker(scorer, depth=3).rerank("q", given)
    assert [(item.id, item.index) for item in result.items] == [("d2", 3), ("d0", 0), ("d1", 1)]
    assert (result.filtered, scorer.windows) == ({"duplicate": 1}, [["d0", "d1", "d2"]])
    assert [len(each.hits) for each in fuse({"hybrid": given})] == [1, 1, 1]


@pytest.mark.parametrize("difference", [{"text": "y"}, {"status": "draft"}, {"tenant": "acme"}])
def test_two_different_candidates_under_one_id_are_refused(difference):
    with pytest.raises(UsageError, match="duplicates by ID"):
        rerank([{"id": "a", "text": "x"}, {"id": "a", "text": "x", **difference}])
