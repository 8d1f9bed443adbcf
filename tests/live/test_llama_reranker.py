"""A real llama-server that reranks with the default cross-encoder's weights."""

import os

import pytest

from listwise import RerankAPI, Reranker
from listwise.testing import check_scorer

QUERY = "At what temperature does water boil?"


@pytest.fixture
def scorer():
    if not (url := os.environ.get("LISTWISE_LIVE_RERANK_URL")):
        pytest.skip("LISTWISE_LIVE_RERANK_URL is not set")
    return RerankAPI("minilm", base_url=url)


def test_it_conforms(scorer):
    check_scorer(scorer)


def test_raw_logits_and_a_pair_over_the_physical_batch(scorer):
    hungry = "Это совсем другая история. " * 300  # far more of its tokens than of ours
    result = Reranker(scorer).rerank(QUERY, [hungry, "", "Water boils at 100 degrees Celsius."])
    assert (result.status, result.items[0].index) == ("reranked", 2)
    assert result.calls[0].outcome == "context_overflow"
    assert result.items[-1].model_score < 0 < result.items[-1].score
