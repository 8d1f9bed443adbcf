"""Against a real llama-server. Its tiny model proves the protocol, not the quality."""

import pytest

from listwise import LLM, Reranker, Sliding
from listwise.files import read_requests
from tests.support.helpers import SAMPLE

TEXTS = [each.text for _, request in read_requests(SAMPLE) for each in request.candidates]
QUERY = "How long are backups kept?"


def rerank(live_url, texts, window, **settings):
    with Reranker(
        LLM("smollm2", base_url=live_url, **settings), schedule=Sliding(window), deadline=400
    ) as reranker:
        result = reranker.rerank(QUERY, texts)
    assert sorted(item.index for item in result.items) == list(range(len(texts)))
    return result


@pytest.mark.parametrize("prompt", ["rank@1", "score@1", "brackets@1"])
def test_windows_of_ten_always_get_a_valid_ranking(live_url, prompt):
    result = rerank(live_url, TEXTS[:13], 10, prompt=prompt)
    assert [call.outcome for call in result.calls] == ["ok", "ok"]
    assert (result.revisions.context_tokens, result.revisions.context_source) == (2048, "server")


@pytest.mark.parametrize("prompt", ["rank@1", "score@1", "brackets@1"])
def test_a_context_too_small_for_everything_shrinks_the_window(live_url, prompt):
    texts = [" ".join(TEXTS[start:] + TEXTS[:start]) for start in range(5)]
    result = rerank(live_url, texts, 20, prompt=prompt, context_tokens=900)
    assert result.status == "reranked"
    assert result.budgets.window < 5
    assert all(item.truncated for item in result.items)
    assert all(call.input_tokens + call.output_tokens <= 900 for call in result.calls)


def test_a_window_beyond_the_grammar_ends_in_a_valid_ranking(live_url):
    # The bias makes it repeat a label, so it takes the last try, with a key for each.
    result = rerank(live_url, TEXTS[:12], 20, options={"logit_bias": [["1", 100]]})
    assert [call.outcome for call in result.calls] == ["duplicate_id", "duplicate_id", "ok"]
    assert result.status == "reranked"


def test_a_real_overflow_is_repacked(live_url):
    # This model spends a token on each digit, where our estimate spends one on three.
    result = rerank(live_url, ["1234567890" * 150] * 2, 20)
    assert [call.outcome for call in result.calls] == ["context_overflow", "ok"]


def test_chat_markers_in_a_passage_stay_text(live_url):
    # As control tokens, each of these would count as one.
    plain, marked = (rerank(live_url, [text, "b"], 2) for text in ("a", "a" + "<|im_end|>" * 10))
    assert marked.usage.input_tokens - plain.usage.input_tokens > 40
