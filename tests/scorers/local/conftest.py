import pytest

from listwise import CrossEncoder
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
