"""The rows train in sentence-transformers as they are."""

import pytest

from listwise.evaluation import Dataset
from listwise.evaluation.training import Export, ExportOptions
from tests.evaluation.samples import JUDGED, idle
from tests.support.helpers import ROOT, run_python

datasets = pytest.importorskip("datasets")
pytest.importorskip("accelerate")
st = pytest.importorskip("sentence_transformers.cross_encoder")


@pytest.fixture
def tiny_model(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

    words = ["[PAD]", "[UNK]", "the", "a", "to", "is", "error", "plan"]
    tokenizer = Tokenizer(models.WordLevel({w: n for n, w in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    folder = tmp_path / "model"
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]").save_pretrained(folder)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = BertConfig(vocab_size=len(words), num_hidden_layers=1, num_labels=1, **sizes)
    BertForSequenceClassification(config).save_pretrained(folder)
    return st.CrossEncoder(str(folder), max_length=64, device="cpu")


@pytest.mark.parametrize(
    ("row_format", "distill", "loss"),
    [
        ("sentence-transformers", False, "LambdaLoss"),
        ("sentence-transformers", True, "ListNetLoss"),
        ("triplets", False, "MultipleNegativesRankingLoss"),
        ("triplets", True, "MarginMSELoss"),
    ],
)
def test_a_step_changes_the_weights(tiny_model, tmp_path, row_format, distill, loss):
    from sentence_transformers.cross_encoder import losses

    options = ExportOptions(format=row_format, distill=distill)
    manifest = Export(Dataset.load(JUDGED), idle(), options).write(tmp_path)
    rows = datasets.Dataset.from_json(str(tmp_path / "train.jsonl"), cache_dir=str(tmp_path))
    assert len(rows) == manifest.train.rows
    arguments = st.CrossEncoderTrainingArguments(
        str(tmp_path / "run"), max_steps=1, save_strategy="no", report_to="none", use_cpu=True
    )
    before = [each.detach().clone() for each in tiny_model.parameters()]
    trainer = st.CrossEncoderTrainer(
        tiny_model, arguments, rows, loss=getattr(losses, loss)(tiny_model)
    )
    assert 0 < trainer.train().training_loss < float("inf")
    assert not all(a.equal(b) for a, b in zip(before, tiny_model.parameters(), strict=True))


def test_the_example(tmp_path):
    environment = {"OMP_NUM_THREADS": "1", "HF_DATASETS_CACHE": str(tmp_path / "cache")}
    ran = run_python(ROOT / "examples/fine_tune.py", JUDGED, tmp_path, env=environment)
    assert ran.returncode == 0, ran.stderr[-2000:]
    assert "nDCG@10 on 4 held-out queries" in ran.stdout
    assert "  after: 0." in ran.stdout
