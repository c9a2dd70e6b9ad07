"""Forms that model hubs hold: dynamic quantisation, packed and sparse weights, dead branches."""

import logging

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime import quantization

import tilewright
from tests.helpers.host_runner import HostRunner
from tests.helpers.onnx_checks import assert_float_agrees
from tests.helpers.onnx_writer import OnnxWriter
from tests.helpers.oracle import snr
from tilewright import frontend
from tilewright.check.oracles import onnx as oracle
from tilewright.errors import ModelError
from tilewright.frontend.quantise.fold import fold
from tilewright.ops.numerics import constant_values

MS = {"domain": "com.microsoft"}


def layers(net):
    x = net.Relu(net.conv(net.input(1, 3, 6, 6), 8, 3, 3, 3))
    return net.linear(net.Reshape(x, [1, 8, 16]), 16, 12)


def lstm(net):
    weights = net.normal(2, 2, 24, 6, size=0.4)
    return net.LSTM(net.input(4, 1, 6), *weights, hidden_size=6, direction="bidirectional")


def attention(net):
    weights = net.normal(8, 24, size=0.3), net.normal(24, size=0.3)
    return net.Attention(net.input(2, 5, 8), *weights, num_heads=2, **MS)


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("build", "becomes"),
    [(layers, "ConvInteger"), (lstm, "DynamicQuantizeLSTM"), (attention, "QAttention")],
)
def test_onnxruntimes_dynamic_quantiser(build, becomes, per_channel, tmp_path, caplog):
    caplog.set_level(logging.ERROR)
    net, path = OnnxWriter(seed=6), tmp_path / "dynamic.onnx"
    source = net.save(tmp_path / "float.onnx", build(net))
    options = {"per_channel": per_channel, "reduce_range": True}  # Or its kernels may saturate.
    quantization.quantize_dynamic(source, path, **options)
    assert becomes in {node.op_type for node in onnx.load(path).graph.node}
    graph, inputs = frontend.read(path), net.sample()
    expected = oracle.run(path, inputs)[graph.outputs[0].name]
    # onnxruntime rounds the activations to bytes too, which is about 40 dB.
    assert snr(HostRunner(graph).run(*inputs)[0], expected) > 33
    assert frontend.is_float(graph)
    if build is layers:
        assert {op.kind for op in graph.ops} <= {
            "CONV_2D",
            "FULLY_CONNECTED",
            "RESHAPE",
            "TRANSPOSE",
        }
        result = tilewright.compile(path, calibration=net.calibration(16)).run(*inputs)
        assert snr(result.outputs[0], expected) > 25
        stored = [
            op.inputs[1] for op in frontend.load(path, net.calibration(4)).ops if op.inputs[2:]
        ]
        given = [op.inputs[1] for op in fold(graph).ops if op.inputs[2:]]
        for ours, theirs in zip(stored, given, strict=True):
            np.testing.assert_allclose(constant_values(ours), theirs.data, rtol=1e-5)


def whole_bytes(net):
    """Its range is 0 to 255, so that dynamic quantisation loses nothing."""
    return net.input(1, 8, sample=lambda _: [[0, 255, *net.rng.integers(256, size=6)]])


@pytest.mark.parametrize("form", ["MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"])
def test_a_dynamic_product_is_exact_where_nothing_rounds(form, tmp_path):
    net = OnnxWriter(seed=7)
    w, zeros = (net.rng.integers(256, size=shape).astype(np.uint8) for shape in ((8, 5), 5))
    x, scales = net.Mul(whole_bytes(net), 0.25), net.rng.uniform(0.01, 0.1, 5)
    q, scale, zero = net.DynamicQuantizeLinear(x, outputs=3)
    if form == "MatMulInteger":
        y = net.Mul(net.Cast(net.MatMulInteger(q, w, zero, zeros), to=1), net.Mul(scale, scales))
    else:
        inputs = (x, w, scales) if form[0] == "D" else (q, w, scale, scales, zero)
        y = net.op(form, *inputs, zeros, net.normal(5), **MS)
    assert_float_agrees(net.save(tmp_path / "model.onnx", y), net.sample())


@pytest.mark.parametrize("leak", ["bytes", "scale", "unscaled", "no_zero"])
def test_other_uses_of_dynamic_bytes_are_refused(leak, tmp_path):
    net, w = OnnxWriter(), np.ones((8, 2), np.int8)
    q, scale, zero = net.DynamicQuantizeLinear(x := net.input(1, 8), outputs=3)
    y = {
        "bytes": net.Cast(q, to=1),
        "scale": net.Add(x, scale),
        "unscaled": net.MatMulInteger(q, w, zero),
        "no_zero": net.Mul(net.Cast(net.MatMulInteger(q, w), to=1), scale),
    }[leak]
    with pytest.raises(ModelError, match="it reads dynamically quantised numbers"):
        frontend.read(net.save(tmp_path / "model.onnx", y))


@pytest.mark.parametrize(
    ("bits", "zeros"), [(4, None), (4, "packed"), (4, "float"), (8, "packed"), (2, None)]
)
def test_packed_weights(bits, zeros, tmp_path):
    net, units, depth, blocks = OnnxWriter(seed=8), 5, 40, 3

    def packed(*shape):
        return net.rng.integers(256, size=shape).astype(np.uint8)

    zeros = {
        "packed": packed(units, -(-blocks * bits // 8)),
        "float": net.normal(units, blocks),
    }.get(zeros)
    inputs = packed(units, blocks, 2 * bits), net.normal(units, blocks), zeros, None, net.normal(5)
    sizes = {"K": depth, "N": units, "bits": bits, "block_size": 16}
    y = net.MatMulNBits(net.input(2, 3, depth), *inputs, **sizes, **MS)
    assert_float_agrees(net.save(tmp_path / "model.onnx", y), net.sample())


@pytest.mark.parametrize("indices", [[1, 6, 11], [[0, 1], [2, 0], [3, 2]]])
def test_sparse_weights(indices, tmp_path):
    net, path = OnnxWriter(), tmp_path / "model.onnx"
    model = net.model(net.MatMul(net.input(2, 4), "w"), infer=False)
    parts = np.float32([1, -2, 3]), np.array(indices)
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, parts, "wi"), [4, 3])
    model.graph.sparse_initializer.append(sparse)
    onnx.save(model, path)
    assert_float_agrees(path, net.sample())
    model.graph.sparse_initializer[0].dims[0] = 3
    onnx.save(model, path)
    with pytest.raises(ModelError, match="sparse tensor 'w'"):
        frontend.read(path)


def test_a_term_whose_scale_vanishes(tmp_path):
    net = OnnxWriter()

    def rounded(x, scale):
        return net.DequantizeLinear(net.QuantizeLinear(x, scale, np.int8(0)), scale, np.int8(0))

    x = rounded(net.input(1, 32), 0.03)
    dead = rounded(net.input(1, 32), 3e-35)
    assert_float_agrees(
        net.save(tmp_path / "a.onnx", rounded(net.Add(dead, x), 0.02)), net.sample()
    )
    with pytest.raises(ModelError, match="has the scale 3e-35"):
        frontend.read(net.save(tmp_path / "b.onnx", net.Log(dead)))


def test_qonnx_is_told_how_to_export(tmp_path):
    net = OnnxWriter()
    y = net.Quant(net.input(1, 4), 0.1, 0.0, 4.0, domain="qonnx.custom_op.general")
    with pytest.raises(ModelError, match=r"(?s)this is a QONNX model.*export_onnx_qcdq"):
        frontend.read(net.save(tmp_path / "model.onnx", y))
