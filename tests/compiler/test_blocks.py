"""Products with a scale for each block of weights, against NumPy in float64."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers.configs import TINY_VECTOR, TRANSFORMER
from tilewright.api import compile_graph
from tilewright.config import Config
from tilewright.errors import ModelError
from tilewright.ops.ir import Graph, Op, Quant, Tensor
from tilewright.ops.validate import validate

SMALL = replace(TINY_VECTOR, block_scales=1)
WIDE = replace(SMALL, block_in=64, block_out=8, act_kib=64, post_lanes=None)
PIXELS = Config(pixels=4, block_out=32, bus_bits=128, ports=4, vector_lanes=8, block_scales=1)
TRANSFORMER = replace(TRANSFORMER, block_scales=1)


def constant(name, data):
    return Tensor(name, data.shape, data.dtype, data=data)


def product(rows, depth, outputs, bits=4, size=32, given=np.int8, result=np.int32, zero=0):
    """A graph, its input, and its result in steps. Channels and blocks differ widely in scale."""
    rng, limits, half = np.random.default_rng(depth), np.iinfo(given), 1 << bits - 1
    weights = rng.integers(-half, half, (outputs, depth), np.int8)
    scales = rng.normal(size=(outputs, depth // size)) * np.geomspace(0.01, 1, outputs)[:, None]
    scales[0] = 0
    stored = rng.integers(limits.min, limits.max, (rows, depth), given, endpoint=True)
    real = (stored.astype(float) - zero) * 0.5 @ (weights * scales.repeat(size, 1)).T
    bias = rng.normal(size=outputs) * real.std(0).clip(1)
    step = np.abs(real + bias).max() / min(np.iinfo(result).max, 1 << 20)
    x = Tensor("x", stored.shape, stored.dtype, Quant((0.5,), (zero,)))
    y = Tensor("y", real.shape, np.dtype(result), Quant((step,), (0,)))
    floats = constant("scales", scales.astype("f")), constant("bias", bias.astype("f"))
    op = Op("BLOCK_DENSE", "dense", (x, constant("w", weights), *floats), (y,), {"bits": bits})
    return Graph((x,), (y,), (op,)), stored, (real + bias) / step


def assert_close(found, expected):
    """Half a step, and a thousandth of the largest result of any channel like this one."""
    largest = np.maximum.accumulate(np.abs(expected).max(0))
    assert (np.abs(found - expected) <= 0.501 + 1e-3 * largest).all()


@pytest.mark.parametrize("config", [SMALL, TRANSFORMER, WIDE, PIXELS], ids=range(4))
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 576, 200), {}),
        ((1, 1536, 72), {"bits": 8, "given": np.int16}),
        ((3, 96, 37), {"given": np.int16, "result": np.int16, "zero": -300}),
        ((70, 256, 50), {"bits": 8, "size": 128, "result": np.int8, "zero": 5}),
        ((150, 48, 90), {"size": 16, "given": np.uint8, "result": np.int16, "zero": 120}),
        ((40, 8192, 33), {}),
    ],
)
def test_it_runs_on_the_array(config, shape, options):
    graph, x, expected = product(*shape, **options)
    if options.get("size", 0) > config.block_in * config.weight_depth // 4:
        graph, x, expected = product(*shape, **options | {"size": 32})
    result = compile_graph(graph, config).run(x)
    assert not result.report.host_ops
    assert_close(result.outputs[0], expected)


def test_the_host_runs_it_on_other_hardware():
    graph, x, expected = product(2, 64, 20, given=np.int16)
    result = compile_graph(graph, Config()).run(x)
    assert result.report.host_ops
    assert_close(result.outputs[0], expected)


@pytest.mark.parametrize("bits", [4, 8])
def test_the_largest_sums_do_not_overflow(bits):
    graph, x, _ = product(2, 16384, 40, bits, given=np.uint8)
    _, weights, scales, bias = (each.data for each in graph.ops[0].inputs)
    weights[:], scales[:], bias[:], x[:] = -(1 << bits - 1), 1e-3, 0, 255
    expected = -(16384 << bits - 1) * 1e-3 * 255 * 0.5 / graph.outputs[0].quant.scale
    found = compile_graph(graph, TRANSFORMER).run(x).outputs[0]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_weights_past_their_bits_are_refused():
    graph, _, _ = product(1, 32, 4)
    graph.ops[0].inputs[1].data[0, 0] = 8
    with pytest.raises(ModelError, match="4 bits, and holds numbers outside -8 to 7"):
        validate(graph)
