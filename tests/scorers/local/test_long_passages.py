"""What is kept of passages and queries that do not fit, and what is reported."""

import functools

import pytest

from listwise import CrossEncoder
from tests.scorers.local.samples import ANSWER, QUERY, filler, judge, logits

KEEPS = ["best_first", "head", "head_tail", "best_match", "best_chunk"]
MAX_TOKENS = 64
ROOM = MAX_TOKENS - 3 - 6  # less the control tokens and the query


@pytest.fixture(scope="module")
def keeping():
    return functools.cache(lambda keep: CrossEncoder(max_tokens=MAX_TOKENS, keep=keep))


@pytest.mark.parametrize("keep", KEEPS)
def test_a_passage_is_reported_exactly_when_it_is_cut(keeping, minilm, keep):
    fits, too_long = ("word " * words for words in (ROOM, ROOM + 1))
    verdict = judge(keeping(keep), [fits, too_long])

    assert verdict.scores["0"] == logits(minilm, [fits])[0]
    assert list(verdict.cuts) == ["1"]
    assert verdict.cuts["1"].fields == ("text",)
    assert verdict.cuts["1"].tokens_before == ROOM + 1
    assert ROOM * 0.8 < verdict.cuts["1"].tokens_after <= ROOM
    assert not verdict.query_truncated


@pytest.mark.parametrize("sentences", [20, 200, 20_000])
@pytest.mark.parametrize("keep", KEEPS)
def test_a_decisive_last_sentence_survives_unless_the_head_is_kept(keeping, keep, sentences):
    plain, decisive = logits(keeping(keep), [filler(sentences), f"{filler(sentences)} {ANSWER}"])
    assert decisive == plain if keep == "head" else decisive > plain + 5


@pytest.mark.parametrize("sentences", [15, 200, 20_000])
@pytest.mark.parametrize("keep", ["best_first", "best_match", "best_chunk"])
def test_an_answer_in_the_middle_is_found(keeping, keep, sentences):
    half = filler(sentences)
    plain, decisive = logits(keeping(keep), [f"{half} {half}", f"{half} {ANSWER} {half}"])
    assert decisive > plain + 5


@pytest.mark.parametrize("sentences", [30, 300])
def test_chunks_reach_an_ending_that_shares_no_word_with_the_query(keeping, sentences):
    texts = [filler(sentences), f"{filler(sentences)} Cars are quickest when fitted with turbos."]
    plain, decisive = logits(keeping("best_chunk"), texts, query="fastest automobile engine")
    assert decisive > plain + 1


def test_the_title_is_read_before_the_text(minilm):
    titled = {"title": "Sky colour", "text": ANSWER}
    assert logits(minilm, [titled]) == logits(minilm, [f"Sky colour {ANSWER}"])


@pytest.mark.parametrize("keep", KEEPS)
def test_the_report_names_the_fields_that_were_cut(keeping, keep):
    cuts = judge(
        keeping(keep),
        [
            {"title": "Minutes", "text": filler(30)},
            {"title": filler(30), "text": filler(30)},
            {"title": filler(30)},
        ],
    ).cuts
    assert [cut.fields for cut in cuts.values()] == [("text",), ("title", "text"), ("title",)]


@pytest.mark.parametrize("keep", KEEPS)
def test_a_long_query_is_cut_and_reported(keeping, keep):
    verdict = judge(keeping(keep), [ANSWER, filler(30)], query=f"{QUERY} {filler(30)}")
    assert verdict.query_truncated
    assert list(verdict.cuts) == ["1"]
    assert verdict.cuts["1"].tokens_after <= MAX_TOKENS // 2
