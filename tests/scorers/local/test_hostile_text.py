import math

import pytest
from tokenizers import Tokenizer

from listwise import CrossEncoder
from listwise.scorers.local.checkpoint import Checkpoint
from listwise.scorers.local.pairs import PairTokenizer
from listwise.scorers.local.reading import MAX_CHUNKS, Reader
from tests.scorers.local.samples import ANSWER, QUERY, filler, judge, logits

KEEPS = ["best_first", "head", "head_tail", "best_match", "best_chunk"]
HOSTILE = [
    "",
    " ",
    "\x00" * 5000,
    "lone \ud800 surrogates \udfff",
    "\x1b[2J\u202e",
    " " * 1_000_000,
    "a" * 2_000_000,
    "蓝" * 200_000,
    "." * 200_000,
    "\ufdfa" * 5000,
    "[SEP]" * 1000,
    {"title": "t" * 100_000, "text": ""},
    {"title": "sky " * 100_000, "text": "\x00"},
    {},
]


@pytest.mark.parametrize("keep", KEEPS)
def test_hostile_passages_are_scored_and_spoil_no_other(keep):
    encoder = CrossEncoder(max_tokens=32, keep=keep)
    scores = logits(encoder, [ANSWER, *HOSTILE])
    assert all(map(math.isfinite, scores))
    assert scores[0] == max(scores) == logits(encoder, [ANSWER])[0]


def test_hostile_queries_are_scored():
    encoder = CrossEncoder(max_tokens=32, keep="best_match")
    for query in filter(lambda text: isinstance(text, str), HOSTILE):
        assert all(map(math.isfinite, logits(encoder, [ANSWER, filler(20)], query)))


def test_a_million_spaces_hide_nothing(minilm):
    verdict = judge(minilm, [ANSWER, " " * 1_000_000 + ANSWER])
    assert verdict.scores["0"] == verdict.scores["1"]
    assert not verdict.cuts


def test_text_beyond_the_character_cap_is_reported_as_cut(minilm):
    assert list(judge(minilm, ["\x00" * 100_000 + ANSWER]).cuts) == ["0"]


def test_a_separator_in_a_passage_is_read_as_text(minilm):
    literal, spelt_out = logits(minilm, ["sky [SEP] blue", "sky [ sep ] blue"])
    assert literal == spelt_out


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta"])
def test_no_text_becomes_a_control_token(tiny_model, family):
    tokenizer = Tokenizer.from_file(str(tiny_model(family) / "tokenizer.json"))
    controls = {
        token: added.content
        for token, added in tokenizer.get_added_tokens_decoder().items()
        if "unk" not in added.content.lower()
    }
    text = " sky".join(controls.values())
    assert controls.keys() <= set(tokenizer.encode(text).ids)

    tokens = PairTokenizer(tokenizer).tokens(text)
    assert len(tokens) > 2 * len(controls)
    assert controls.keys().isdisjoint(tokens)


@pytest.mark.parametrize("keep", KEEPS)
def test_a_huge_passage_is_never_tokenised_whole(minilm, keep):
    lengths = []

    class Measuring(PairTokenizer):
        def tokens(self, text):
            lengths.append(len(text))
            return super().tokens(text)

    path = Checkpoint(minilm.main.name).find("tokenizer.json")
    reader = Reader(Measuring(Tokenizer.from_file(str(path))), QUERY, 512, keep)
    huge = filler(60_000)
    reading = reader.read({"text": huge})

    assert max(lengths) < 50_000
    assert sum(lengths) < len(huge) / 4
    assert len(reading.pairs) <= MAX_CHUNKS
    assert all(len(pair.ids) <= 512 for pair in reading.pairs)
