import numpy as np
import pytest

pytest.importorskip("pyterrier")

import pandas as pd
import pyterrier as pt

from listwise import Reranker
from listwise.integrations import request_scope
from listwise.integrations.pyterrier import ListwiseRerank
from listwise.testing import FailingScorer, ScriptedScorer
from tests.support.helpers import llm
from tests.support.server import after


def run_of(qids, count):
    """For each query, documents in the worst first-stage order."""
    rows = [
        (qid, f"query {qid}", f"d{n}", f"value={n}", 10.0 - n, n)
        for qid in qids
        for n in range(count)
    ]
    return pd.DataFrame(rows, columns=["qid", "query", "docno", "text", "score", "rank"])


def test_the_queries_of_a_frame_run_together_and_stay_apart(server):
    server.default = after(0.1)
    interleaved = run_of("cab", 3).sort_values("docno", kind="stable").set_axis([0] * 9)
    with request_scope() as results:
        ranked = ListwiseRerank(Reranker(llm(server, max_concurrency=3)), top_n=2)(interleaved)
    assert list(zip(ranked["qid"], ranked["docno"], ranked["rank"], strict=True)) == [
        (qid, docno, rank) for qid in "cab" for rank, docno in enumerate(["d2", "d1"])
    ]
    assert [result.query_id for result in results] == ["c", "a", "b"]
    assert server.most_in_flight > 1


def test_each_query_has_its_own_status():
    ranked = ListwiseRerank(Reranker(FailingScorer("refusal", after=1)))(run_of("ab", 2))
    assert list(ranked["rerank_status"]) == ["reranked"] * 2 + ["fallback"] * 2
    assert list(ranked["rerank_reason"]) == [None] * 2 + ["refusal"] * 2


@pytest.mark.parametrize("dropped", ["rank", "score"])
def test_the_first_stage_order_is_not_the_order_of_the_rows(dropped):
    backwards = run_of("a", 3).drop(columns=dropped)[::-1]
    ranked = ListwiseRerank(Reranker(FailingScorer("timeout")))(backwards)
    assert list(ranked["docno"]) == ["d0", "d1", "d2"]


@pytest.mark.parametrize("tied_at", [0.0, 0.5, 1.0])
def test_scores_fall_strictly_even_in_single_precision(tied_at):
    scorer = ScriptedScorer(lambda query, passage: tied_at, max_window=None)
    ranked = ListwiseRerank(Reranker(scorer, depth=900))(run_of("a", 1000))
    assert (np.diff(ranked["score"].to_numpy(np.float32)) < 0).all()
    assert ranked["score"].between(0, 1).all()
    qrels = pd.DataFrame({"qid": ["a"], "docno": ["d0"], "label": [1]})
    assert pt.Evaluate(ranked, qrels, ["recip_rank"]) == {"recip_rank": 1}


def test_the_text_can_be_in_another_column():
    frame = run_of("a", 2).rename(columns={"text": "body"})
    reranker = Reranker(ScriptedScorer(lambda query, each: float("1" in each.fields["text"])))
    assert list(ListwiseRerank(reranker, text_field="body")(frame)["docno"]) == ["d1", "d0"]
    with pytest.raises(pt.validate.InputValidationError, match="text"):
        ListwiseRerank(reranker)(frame)


def test_pyterrier_can_inspect_it_without_loading_a_model():
    scorer = ScriptedScorer()
    scorer.load = lambda: pytest.fail("a model was loaded")
    rerank = ListwiseRerank(Reranker(scorer))
    [inputs] = pt.inspect.transformer_inputs(rerank)
    assert inputs == ["qid", "docno", "query", "text"]
    added = set(pt.inspect.transformer_outputs(rerank, inputs)) - set(inputs)
    assert added == {"score", "rank", "retrieval_score", "rerank_status", "rerank_reason"}
    assert pt.inspect.transformer_apply_attributes(rerank, top_n=3).top_n == 3
