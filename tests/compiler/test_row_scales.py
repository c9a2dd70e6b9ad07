"""Scales that are found at run time, on the vector unit, against NumPy in float64."""

import numpy as np
import pytest

from tests.helpers.configs import TINY_VECTOR
from tilewright.api import compile_graph
from tilewright.compiler.fixed_point import MASK_STEP
from tilewright.ops.ir import Graph, Op, Quant, Tensor


def run(kind, inputs, shape, dtype, scale, zero=0, constants=(), **attrs):
    """`inputs` are arrays, each with its scale and zero point."""
    given = [
        Tensor(f"x{n}", x.shape, x.dtype, Quant((s,), (z,))) for n, (x, s, z) in enumerate(inputs)
    ]
    fixed = [Tensor("bias", each.shape, each.dtype, data=each) for each in constants]
    y = Tensor("y", shape, np.dtype(dtype), Quant((scale,), (zero,)))
    graph = Graph(tuple(given), (y,), (Op(kind, "op", (*given, *fixed), (y,), attrs),))
    result = compile_graph(graph, TINY_VECTOR).run(*(x for x, _, _ in inputs))
    assert not result.report.host_ops
    return result.outputs[0].astype(np.int64) - zero


@pytest.fixture
def rows():
    """Peaks of every size, with both ends of the type and a row of zeros."""
    rng = np.random.default_rng(0)
    x = np.rint(rng.uniform(-1, 1, (300, 9)) * np.geomspace(0.4, 32767, 300)[:, None])
    x[-2:, 0] = -32768, 32767
    return x.astype(np.int16)


def test_a_row_is_divided_by_its_peak(rows):
    peaks = np.abs(rows.astype(int)).max(1, keepdims=True)
    assert np.array_equal(run("ROW_PEAK", [(rows, 0.3, 0)], peaks.shape, np.int32, 0.3), peaks)
    found = run("ROW_QUANTIZE", [(rows, 0.3, 0)], rows.shape, np.int8, 1 / 127)
    assert np.abs(found - 127.0 * rows / np.maximum(peaks, 1)).max() < 0.501


def test_shares_sum_to_one(rows):
    stored = np.insert(np.abs(rows.astype(int)) % 256 - 128, 0, 127, 1).astype(np.int8)
    found = run("ROW_SHARE", [(stored, 1 / 255, -128)], (len(rows), 1), np.int32, 2.0**-24)
    np.testing.assert_allclose(found[:, 0] / 2**24, 255 / (stored + 128.0).sum(1), rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-7, 1e-3, 10.0])
@pytest.mark.parametrize("biased", [0, 1])
def test_the_scale_is_multiplied_back(rows, scale, biased):
    factors = np.rint(np.geomspace(2**15, 0.4, len(rows)))[:, None].astype(np.int32)
    bias = (np.linspace(-900, 900, 9) * scale * biased).astype(np.float32)
    inputs = [(rows, 1e-4, 0), (factors, 0.02, 0)]
    found = run(
        "ROW_RESCALE", inputs, rows.shape, np.int16, scale, 0, [bias], activation=(None, None)
    )
    expected = np.clip((rows * 1e-4 * factors * 0.02 + bias) / scale, -32768, 32767)
    assert np.abs(found - expected).max() < 0.51


@pytest.fixture
def words():
    """Rows of 32 bits with peaks of every size, and a row of zeros."""
    rng = np.random.default_rng(1)
    return np.rint(rng.uniform(-1, 1, (90, 24)) * np.geomspace(0.4, 2**31 - 1, 90)[:, None])


def test_rows_of_32_bits_are_divided_by_a_peak_that_is_given(words):
    words[-1, 0] = -(2**31)
    x, peaks = words.astype(np.int32), np.abs(words).max(1, keepdims=True).clip(max=2**31 - 1)
    assert np.array_equal(run("ROW_PEAK", [(x, 0.5, 0)], peaks.shape, np.int32, 0.5), peaks)
    inputs = [(x, 0.5, 0), (peaks.astype(np.int32), 0.5, 0)]
    found = run("ROW_QUANTIZE", inputs, x.shape, np.int16, 1 / 32767)
    assert np.abs(found - 32767 * words / np.maximum(peaks, 1)).max() < 0.6


@pytest.mark.parametrize("scale", [2.0**-10, 3e-4, 2.0**-30])
def test_a_product_and_a_computed_addend_saturate_and_never_wrap(words, scale):
    factors, addend = words[::-1, ::-1] // 16, words[:, ::-1]
    inputs = [(x.astype(np.int32), s, 0) for x, s in ((words, 2.0**-14), (factors, 2.0**-12))]
    inputs.append((addend.astype(np.int32), scale, 0))
    found = run("ROW_RESCALE", inputs, words.shape, np.int32, scale, activation=(None, None))
    terms = np.clip([words * factors * 2.0**-26 / scale, addend], 1 - 2**30, 2**30 - 1)
    assert (np.abs(found - terms.sum(0)) <= 1 + 1e-6 * np.abs(terms[0])).all()


@pytest.mark.parametrize("epsilon", [1e-12, 1e-5])
def test_an_rms_norm_of_32_bits(words, epsilon):
    words[-1] = 2**31 - 1
    words[-2, 1:] //= 1 << 20
    gain, real = np.linspace(-1, 1, 24, dtype=np.float32), words * 2.0**-14
    terms, attrs = [gain, np.zeros(1, np.float32)], {"axes": (1,), "centre": False}
    inputs = [(words.astype(np.int32), 2.0**-14, 0)]
    found = run(
        "FIXED_NORM", inputs, words.shape, np.int16, 2e-4, 0, terms, **attrs, epsilon=epsilon
    )
    expected = real / np.sqrt((real**2).mean(1, keepdims=True) + epsilon) * gain / 2e-4
    assert np.abs(found - expected).max() < 1


def test_a_softmax_of_32_bits_under_a_causal_mask(words):
    positions = np.arange(len(words), dtype=np.int32)[:, None] % 26
    later = np.arange(24) > positions
    mask = run("CAUSAL_MASK", [(positions, 1, 0)], words.shape, np.int32, MASK_STEP, hidden=-1e4)
    assert np.array_equal(mask, later * mask.min()) and mask.min() * MASK_STEP == pytest.approx(
        -1e4
    )
    inputs = [(words.astype(np.int32), 2.0**-20, 0), (mask.astype(np.int32), MASK_STEP, 0)]
    found = run("FIXED_SOFTMAX", inputs, words.shape, np.int16, 2.0**-14, beta=1, by_peak=True)
    logits = np.where(later, -np.inf, words * 2.0**-20)
    assert np.abs(found - np.exp(logits - logits.max(1, keepdims=True)) * 2**14).max() < 1.5
