"""Our logits against sentence-transformers'."""

import json

import pytest

from listwise import CrossEncoder
from tests.scorers.local.samples import QUERY, TEXTS, filler, logits

FAMILIES = ["bert", "roberta", "xlm-roberta"]
LONG_TEXTS = [filler(sentences, seed=sentences) for sentences in (3, 5, 6, 9, 30)]


def reference(model, texts, query=QUERY, **options):
    torch = pytest.importorskip("torch")
    rival = pytest.importorskip("sentence_transformers").CrossEncoder(
        str(model), local_files_only=True, model_kwargs={"dtype": torch.float32}, **options
    )
    return rival.predict([(query, text) for text in texts], activation_fn=torch.nn.Identity())


def assert_agrees(model, texts, query=QUERY):
    expected = reference(model, texts, query)
    assert expected.std() > 0.01
    assert logits(CrossEncoder(model, keep="head"), texts, query) == pytest.approx(
        expected, abs=1e-3
    )


def test_the_default_model(minilm):
    texts = [*TEXTS, "mojibake: it\xe2\x80\x99s\x00 blue", filler(120)]
    expected = reference(minilm.main.name, texts)
    assert logits(CrossEncoder(keep="head"), texts) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_on_short_and_overlong_pairs(tiny_model, family):
    model = tiny_model(family)
    for query in (QUERY, filler(6), filler(20)):
        assert_agrees(model, TEXTS + LONG_TEXTS, query)


@pytest.mark.parametrize("max_tokens", [32, 33])
def test_a_long_query_and_a_long_passage_share_the_room_alike(tiny_model, max_tokens):
    model = tiny_model("bert")
    encoder = CrossEncoder(model, max_tokens=max_tokens, keep="head")
    texts = [" ".join(["sky"] * words) for words in range(10, 24)]
    for words in (13, 14, 15, 16, 20):
        query = " ".join(["blue"] * words)
        expected = reference(model, texts, query, max_length=max_tokens)
        assert logits(encoder, texts, query) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_checkpoints(tiny_model, dtype):
    assert_agrees(tiny_model("xlm-roberta", dtype=dtype), TEXTS)


def test_a_model_of_one_layer(tiny_model):
    assert_agrees(tiny_model("bert", num_hidden_layers=1), TEXTS)


def test_tokenizer_files_that_disagree_about_case(tiny_model):
    path = tiny_model("bert") / "tokenizer_config.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"do_lower_case": False}))
    assert_agrees(path.parent, TEXTS)


def test_two_labels_give_the_log_odds_of_the_second(tiny_model):
    model = tiny_model("bert", num_labels=2)
    both = reference(model, TEXTS)
    assert logits(CrossEncoder(model), TEXTS) == pytest.approx(both[:, 1] - both[:, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("family", "settings"), [("electra", {}), ("roberta", {"hidden_act": "relu"})]
)
def test_other_architectures_go_through_sentence_transformers(tiny_model, family, settings):
    assert_agrees(tiny_model(family, **settings), TEXTS + LONG_TEXTS)


def test_padded_batches_as_a_gpu_gets_them(tiny_model):
    # "cpu:0" is not the plain CPU, so it takes a GPU's path.
    model = tiny_model("roberta")
    texts = (TEXTS + LONG_TEXTS) * 3
    ours = logits(CrossEncoder(model, device="cpu:0", keep="head"), texts)
    assert ours == pytest.approx(reference(model, texts), abs=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_int8_stays_close_in_each_family(tiny_model, family):
    model = tiny_model(family)
    exact = logits(CrossEncoder(model), TEXTS)
    quantised = logits(CrossEncoder(model, precision="int8"), TEXTS)
    assert quantised != exact
    assert quantised == pytest.approx(exact, abs=0.1)


@pytest.mark.parametrize("family", ["bert", "electra"])
def test_a_saved_default_prompt_goes_before_the_query(tiny_model, family, tmp_path):
    plain, prompted = tiny_model(family), tmp_path / "prompted"
    prompts = {"prompts": {"ask": "the ferry crew: "}, "default_prompt_name": "ask"}
    pytest.importorskip("sentence_transformers").CrossEncoder(str(plain), **prompts).save(
        str(prompted)
    )
    assert_agrees(prompted, TEXTS + LONG_TEXTS)
    assert logits(CrossEncoder(prompted), TEXTS) != logits(CrossEncoder(plain), TEXTS)
