"""Float softmaxes and norms between conversions, on the vector unit, against onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest

import tilewright
from tests.helpers.configs import TINY_VECTOR, TRANSFORMER
from tests.helpers.onnx_writer import OnnxWriter
from tilewright import frontend
from tilewright.check.oracles import onnx as oracle
from tilewright.check.verify import verify
from tilewright.compiler import fixed_point
from tilewright.compiler.placement import host_reasons

CAUSAL = np.tri(20, dtype=bool)


def padding(net):
    """As BERT's export makes it from an input."""
    kept = net.input(2, 1, 1, 20, sample=lambda shape: net.rng.random(shape) < 0.7)
    return net.Mul(net.Sub(1.0, kept), np.finfo(np.float32).min)


def terms(net, *shape):
    return net.normal(*shape) + 1, net.normal(*shape)


CASES = {
    "softmax": lambda net, x: net.Softmax(x),
    "softmax of channels": lambda net, x: net.Softmax(x, axis=1),
    "padding mask": lambda net, x: net.Softmax(net.Add(x, padding(net))),
    "position bias": lambda net, x: net.Softmax(net.Add(net.normal(6, 20, 20, size=3), x)),
    "subtracted mask": lambda net, x: net.Softmax(net.Sub(x, 1e4 * ~CAUSAL)),
    "causal mask": lambda net, x: net.Softmax(net.Where(CAUSAL, x, -np.inf)),
    "two masks": lambda net, x: net.Softmax(
        net.Add(net.Where(~CAUSAL, -1e9, x), net.normal(1, 20))
    ),
    "layer norm": lambda net, x: net.LayerNormalization(x, *terms(net, 20)),
    "layer norm of two axes": lambda net, x: net.LayerNormalization(x, *terms(net, 20, 20), axis=2),
    "rms norm": lambda net, x: net.RMSNormalization(x, net.normal(20)),
    "instance norm": lambda net, x: net.InstanceNormalization(x, *terms(net, 6)),
    "group norm": lambda net, x: net.GroupNormalization(x, *terms(net, 6), num_groups=2),
}


def written(folder, name, quantised=True):
    net = OnnxWriter(opset=23)
    stored = net.input(2, 6, 20, 20, dtype=np.int8, sample=lambda s: net.rng.integers(-128, 128, s))
    y = CASES[name](net, net.DequantizeLinear(stored, 0.04, np.int8(5)))
    if quantised:
        y = net.QuantizeLinear(
            y, *((0.04, np.int8(-3)) if "norm" in name else (0.002, np.uint8(0)))
        )
    return net.save(folder / "model.onnx", y), net.sample()


@pytest.mark.parametrize("name", CASES)
def test_within_a_step_in_one_stream(tmp_path, name):
    path, inputs = written(tmp_path, name)
    result = tilewright.compile(path, TINY_VECTOR).run(*inputs)
    (expected,) = (oracle.run(path, inputs)[t.name] for t in frontend.read(path).outputs)
    steps = np.abs(result.outputs[0].astype(int) - expected)
    assert steps.max() <= 1 and steps.mean() < 0.005 and len(np.unique(expected)) > 50
    assert result.report.streams == 1
    assert not result.report.host_ops or name == "padding mask"
    assert "Softmax" not in result.report.host_ops


@pytest.mark.parametrize("name", ["padding mask", "layer norm", "group norm"])
def test_a_float_result_keeps_four_digits(tmp_path, name):
    path, inputs = written(tmp_path, name, quantised=False)
    result = tilewright.compile(path, TRANSFORMER).run(*inputs)
    (expected,) = (oracle.run(path, inputs)[t.name] for t in frontend.read(path).outputs)
    np.testing.assert_allclose(result.outputs[0], expected, rtol=2e-4, atol=1e-5)
    assert result.report.streams == 1


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
@pytest.mark.parametrize("kind", ["InstanceNormalization", "RMSNormalization"])
def test_rows_beyond_the_scratchpad_are_cut_into_pieces(tmp_path, dtype, kind):
    net, limits = OnnxWriter(opset=23), np.iinfo(dtype)
    stored = net.rng.integers(limits.min, limits.max + 1, (1, 3, 120, 150)).astype(dtype)
    stored[0, 1] = limits.max - net.rng.integers(0, 9, (120, 150))
    stored[0, 2, 60:] //= 50
    x = net.DequantizeLinear(net.input(*stored.shape, dtype=dtype), 1 / 64, dtype(0))
    centred = kind == "InstanceNormalization"
    y = net.op(
        kind,
        x,
        *[np.ones(3), np.zeros(3)] if centred else [np.ones((120, 150))],
        **{} if centred else {"axis": 2},
    )
    path = net.save(tmp_path / "model.onnx", y)
    result = tilewright.compile(path, replace(TINY_VECTOR, act_kib=32)).run(stored)
    d = stored / 64 - centred * stored.mean((2, 3), keepdims=True) / 64
    expected = d / np.sqrt(np.square(d).mean((2, 3), keepdims=True) + 1e-5)
    np.testing.assert_allclose(result.outputs[0], expected, rtol=1e-4, atol=3e-5)
    assert result.report.streams == 1 and any(
        layer.cycles and kind in layer.ops for layer in result.report.layers
    )


def test_verify_holds_the_vector_unit_to_the_oracle(tmp_path, monkeypatch):
    path, inputs = written(tmp_path, "padding mask")

    def run(graph, inputs):
        return tilewright.api.compile_graph(graph, TINY_VECTOR).run(*inputs).outputs

    assert verify(path, frontend.load(path), inputs, run, None).first_difference is None
    monkeypatch.setattr(fixed_point, "MASK_REACH", 1.0)
    assert verify(path, frontend.load(path), inputs, run, None).first_difference is not None


def test_a_report_names_that_config_too(tmp_path):
    path, inputs = written(tmp_path, "softmax")
    layers = tilewright.compile(path, "tiny").run(*inputs).report.layers
    (note,) = (layer.advice for layer in layers if layer.advice)
    assert note.endswith("--config transformer")


def test_other_configs_name_the_one_that_needs_no_host(tmp_path):
    graph = frontend.load(written(tmp_path, "layer norm")[0])
    reasons = host_reasons(graph, tilewright.Config())
    assert [
        "--config transformer" in why for op, why in reasons.items() if op.kind == "NORMALISE"
    ] == [True]
