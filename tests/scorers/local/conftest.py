import re
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from listwise import CrossEncoder
from listwise.scorers.local.checkpoint import Checkpoint
from tests.scorers.local.samples import edit_json
from tests.scorers.local.tiny_models import save_tiny_model


@pytest.fixture(scope="session")
def minilm():
    """The default model, loaded. It is downloaded if it is not cached."""
    encoder = CrossEncoder()
    encoder.load()
    yield encoder
    encoder.close()


@pytest.fixture(scope="session")
def minilm_int8():
    encoder = CrossEncoder(precision="int8")
    encoder.load()
    yield encoder
    encoder.close()


@pytest.fixture
def tiny_model(tmp_path):
    """Saves a small model with random weights, and returns its folder."""
    pytest.importorskip("torch")
    pytest.importorskip("sentence_transformers")
    return lambda family, **options: save_tiny_model(tmp_path / family, family, **options)


@pytest.fixture(scope="session")
def small_colbert(minilm, tmp_path_factory):
    """Stanford's layout around two layers of the default model. It needs no torch."""
    folder, source = tmp_path_factory.mktemp("colbert"), Checkpoint(minilm.main.name)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source.find(name), folder / name)
    edit_json(folder / "config.json", architectures=["HF_ColBERT"], num_hidden_layers=2)
    tensors = load_file(source.find("model.safetensors"))
    tensors = {name: each for name, each in tensors.items() if not re.search(r"\.[2-5]\.", name)}
    tensors["linear.weight"] = np.random.default_rng(0).normal(size=(128, 384)).astype("float32")
    save_file(tensors, folder / "model.safetensors")
    return folder
