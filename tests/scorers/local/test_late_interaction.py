"""Late interaction's scores: against sentence-transformers', and in the pipeline."""

import json
import math
import os
import shutil
from itertools import pairwise

import pytest

from listwise import CrossEncoder, LateInteraction, Reranker, UsageError
from listwise.policies.threshold import Scale, Threshold
from listwise.scorers.local.checkpoint import Checkpoint
from listwise.scorers.local.settings import COLBERT_MODEL
from listwise.types.verdict import to_unit
from tests.scorers.local.samples import ANSWER, QUERY, TEXTS, filler, judge, logits
from tests.scorers.local.test_hostile_text import HOSTILE
from tests.scorers.local.tiny_models import save_as_pylate

# Passages' vectors are rounded to a byte a dimension.
ROUNDING = 0.03


def assert_agrees(model, **options):
    library = pytest.importorskip("sentence_transformers")
    rival = library.MultiVectorEncoder(str(model), **options)
    ours, texts = LateInteraction(model, keep="head"), [*TEXTS, filler(40)]
    passages = rival.encode_document(texts)
    for query in (QUERY, filler(10)):
        expected = rival.similarity(rival.encode_query([query]), passages)[0].numpy()
        assert expected.std() > 5 * ROUNDING
        assert logits(ours, texts, query) == pytest.approx(expected, abs=ROUNDING)


@pytest.mark.skipif("LISTWISE_DATA" not in os.environ, reason="it downloads 440 MB")
def test_colbert_v2():
    pytest.importorskip("sentence_transformers")
    folder = Checkpoint(COLBERT_MODEL).find("model.safetensors").parent
    LateInteraction().load()
    assert_agrees(folder, processor_kwargs={"model_max_length": 180})


def test_stanfords_saved_settings(small_colbert, tmp_path):
    model = shutil.copytree(small_colbert, tmp_path / "model")
    saved = {"query_maxlen": 20, "doc_maxlen": 50, "mask_punctuation": False}
    saved |= {"attend_to_mask_tokens": True, "query_token_id": "[unused5]"}
    (model / "artifact.metadata").write_text(json.dumps(saved))
    assert_agrees(model)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("bert", {}),
        ("bert", {"widths": (48, 96, 96, 32), "residual": True, "skiplist_words": ["sky"]}),
        ("modernbert", {}),
        ("modernbert", {"attend_to_expansion_tokens": True}),
        ("modernbert", {"do_query_expansion": False}),
    ],
)
def test_pylates_layout(tiny_model, tmp_path, family, settings):
    reach = {"local_attention": 40} if family == "modernbert" else {}
    trunk = tiny_model(family, head=False, **reach)
    assert_agrees(save_as_pylate(trunk, tmp_path / "pylate", **settings))


def test_control_tokens_and_markers_in_a_text_stay_text(small_colbert):
    scorer = LateInteraction(small_colbert)
    literal, spelt_out = "sky [MASK] [unused0] [SEP]", "sky [ mask ] [ unused0 ] [ sep ]"
    assert logits(scorer, [literal], literal) == logits(scorer, [spelt_out], spelt_out)


def test_pylates_markers_in_a_text_stay_text(tiny_model, tmp_path):
    scorer = LateInteraction(save_as_pylate(tiny_model("bert", head=False), tmp_path / "pylate"))
    assert logits(scorer, ["sky [D] blue"], "[Q] sky") == logits(
        scorer, ["sky [ D ] blue"], "[ Q ] sky"
    )


def test_a_long_passage_is_read_to_its_end_and_the_cut_is_reported(small_colbert):
    texts = [f"{filler(60)} {ANSWER}", filler(60), ANSWER]
    chunked, head = (
        judge(LateInteraction(small_colbert, keep=keep), texts) for keep in (None, "head")
    )
    assert head.scores["0"] == head.scores["1"] < chunked.scores["0"] - 1
    assert list(chunked.cuts) == list(head.cuts) == ["0", "1"]
    assert not chunked.query_truncated
    assert judge(LateInteraction(small_colbert), [ANSWER], filler(10)).query_truncated


@pytest.mark.parametrize("keep", ["best_chunk", "head", "head_tail"])
def test_hostile_text_is_scored_and_spoils_no_other(small_colbert, tmp_path, keep):
    scorer = LateInteraction(small_colbert, vectors=tmp_path, max_tokens=16, keep=keep)
    scores = logits(scorer, [ANSWER, *HOSTILE])
    assert all(map(math.isfinite, scores))
    assert (
        scores[0] == logits(LateInteraction(small_colbert, max_tokens=16, keep=keep), [ANSWER])[0]
    )
    for query in filter(lambda text: isinstance(text, str), HOSTILE):
        assert math.isfinite(logits(scorer, [ANSWER], query)[0])


def test_scores_from_0_to_1_keep_their_order_and_stay_apart():
    units = [to_unit(score / 10, "maxsim") for score in range(-500, 5000)]
    assert all(0 < low < high < 1 for low, high in pairwise(units))
    assert to_unit(28, "maxsim") - to_unit(20, "maxsim") > 0.1


def test_a_threshold_applies_to_the_sum(small_colbert):
    scorer = LateInteraction(small_colbert)
    result = Reranker(scorer).rerank(QUERY, TEXTS)
    assert sorted(item.model_score for item in result.items) == sorted(logits(scorer, TEXTS))
    threshold = Threshold(min_score=result.items[1].model_score, scale=Scale.of(result.revisions))
    assert len(Reranker(scorer, policies=[threshold]).rerank(QUERY, TEXTS).items) == 2


def test_each_scorer_refuses_the_others_model(small_colbert, minilm):
    with pytest.raises(UsageError, match="use LateInteraction"):
        CrossEncoder(small_colbert).load()
    with pytest.raises(UsageError, match="use CrossEncoder"):
        LateInteraction(minilm.main.name).load()
