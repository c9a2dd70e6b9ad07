"""Masks that are made from an input of integers or booleans, on the vector unit."""

import numpy as np
import onnx
import pytest

import tilewright
from tests.helpers.configs import TRANSFORMER
from tests.helpers.onnx_writer import OnnxWriter
from tests.helpers.oracle import snr
from tilewright.check.oracles import onnx as oracle

TOKENS = 12
LOWEST = np.finfo(np.float32).min
ROW, SQUARE = [2, 1, 1, TOKENS], [2, 1, TOKENS, TOKENS]
FLOAT, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL


def bert(net, x, flags):
    return net.Add(x, net.Mul(net.Sub(1.0, net.Cast(net.Reshape(flags, ROW), to=FLOAT)), -1e4))


def expanded(net, x, flags):
    hidden = net.Sub(1.0, net.Cast(net.Expand(net.Reshape(flags, ROW), SQUARE), to=FLOAT))
    return net.Add(x, net.Where(net.Cast(hidden, to=BOOL), LOWEST, hidden))


def gathered(net, x, flags):
    places = np.indices((2, TOKENS)).transpose(1, 2, 0).reshape(*ROW, 2)
    seen = net.And(np.tri(TOKENS, dtype=bool), net.GatherND(net.Cast(flags, to=BOOL), places))
    return net.Add(net.Where(seen, 0.0, LOWEST), x)


def replaced(net, x, flags):
    return net.Where(net.Reshape(net.Equal(flags, np.int64(0)), ROW), LOWEST, x)


def booleans(net, x, flags):
    masked = net.Reshape(net.Where(net.Reshape(flags, ROW), x, -1e4), [-1, TOKENS, TOKENS])
    return net.Reshape(net.Softmax(masked), [2, 2, TOKENS, TOKENS])


def attention(folder, mask, dtype):
    """Calibrated on inputs that hide nothing."""
    net = OnnxWriter(opset=20)
    x, flags = net.input(2, 2, TOKENS, 8), net.input(2, TOKENS, dtype=dtype, sample=np.ones)
    scores = net.MatMul(net.linear(x, 8, 8), net.Transpose(net.linear(x, 8, 8), perm=[0, 1, 3, 2]))
    weights = mask(net, net.Mul(scores, 0.3), flags)
    weights = weights if mask is booleans else net.Softmax(weights)
    path = net.save(folder / "m.onnx", y := net.MatMul(weights, net.linear(x, 8, 8)))
    model = tilewright.compile(path, TRANSFORMER, calibration=net.calibration(16))
    return net, model, lambda *inputs: oracle.run(path, inputs)[y]


@pytest.mark.parametrize(
    ("mask", "dtype"),
    [
        (bert, "int64"),
        (expanded, "int32"),
        (gathered, "int64"),
        (replaced, "int64"),
        (booleans, "bool"),
    ],
)
def test_the_host_only_converts_at_the_edges(tmp_path, mask, dtype):
    net, model, expected = attention(tmp_path, mask, dtype)
    x, flags = net.sample()
    flags[0, 7:] = flags[1, 10:] = 0
    if mask in (gathered, replaced):
        flags[0, 1:5] = 2, -1, 1 << 32, -(1 << 63)
    result = model.run(x, flags)
    assert (result.report.streams, result.report.host_ops) == (1, ["QUANTIZE", "DEQUANTIZE"])
    assert snr(result.outputs[0], expected(x, flags)) > 22
    assert snr(result.outputs[0], expected(x, np.ones_like(flags))) < 15


def test_the_host_keeps_a_function_that_no_table_holds(tmp_path):
    def ramp(net, x, flags):
        return net.Add(x, net.Mul(net.Cast(net.Reshape(flags, ROW), to=FLOAT), -0.001))

    net, model, expected = attention(tmp_path, ramp, "int64")
    x, flags = net.sample()
    flags *= 300 * np.arange(TOKENS)
    result = model.run(x, flags)
    assert "MASK" in result.report.host_ops and snr(result.outputs[0], expected(x, flags)) > 22
