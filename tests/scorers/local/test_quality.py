"""nDCG@10 over BM25 on TREC DL 2019. LISTWISE_DATA names the folder that holds dl19/."""

import os
from pathlib import Path

import pytest

from listwise import Reranker

pytestmark = pytest.mark.skipif("LISTWISE_DATA" not in os.environ, reason="needs LISTWISE_DATA")

REFERENCE = 0.7267  # sentence-transformers, with the same model


def ndcg_on_dl19(encoder):
    pytest.importorskip("ir_measures")
    from benchmarks.collection import Collection

    collection = Collection.load(Path(os.environ["LISTWISE_DATA"]) / "dl19")
    results = Reranker(encoder, on_failure="raise").rerank_many(collection.requests)
    return collection.ndcg_at_10(
        {result.query_id: [item.id for item in result.items] for result in results}
    )


def test_fp32_matches_the_reference(minilm):
    assert ndcg_on_dl19(minilm) == pytest.approx(REFERENCE, abs=5e-5)


def test_int8_loses_little(minilm_int8):
    assert ndcg_on_dl19(minilm_int8) >= REFERENCE - 0.005
