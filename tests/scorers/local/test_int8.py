import numpy as np
import pytest

from listwise.scorers.local.onnx.products import quantise
from tests.scorers.local.samples import TEXTS, filler, logits


def test_int8_stays_close_to_fp32(minilm, minilm_int8):
    texts = [*TEXTS, filler(60)]
    assert logits(minilm_int8, texts) == pytest.approx(logits(minilm, texts), abs=0.25)


@pytest.mark.parametrize("inputs", [64, 65])
def test_no_two_neighbouring_products_can_overflow_16_bits(inputs):
    weight = np.random.default_rng(0).standard_t(4, size=(2000, inputs)).astype(np.float32)
    weight[0], weight[1], weight[2] = 1, -1, 0
    levels, scales = quantise(weight)

    neighbours = levels[:, : inputs // 2 * 2].astype(int).reshape(len(weight), -1, 2)
    assert 255 * neighbours.clip(min=0).sum(axis=2).max() < 2**15
    assert 255 * neighbours.clip(max=0).sum(axis=2).min() >= -(2**15)
    assert np.all(np.abs(levels * scales[:, None] - weight) <= 0.501 * scales[:, None])
