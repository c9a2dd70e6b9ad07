"""A few long rows are folded into strips, and a row too long for the lanes' keys into pieces."""

import numpy as np
import pytest

from tests.helpers.configs import TINY_VECTOR, TRANSFORMER
from tilewright.api import compile_graph
from tilewright.compiler.units.vector.folding import fold_of
from tilewright.isa.vector import Element, Extent, Operand
from tilewright.jit.vector import COLUMN, load, program
from tilewright.ops.ir import Graph, Op, Quant, Tensor
from tilewright.sim.spec_vector import run_program

LENGTH = 96
RECIPES = {
    "a row and a number": lambda x, y, k, at: (x - x.max() + y * (y * k).sum(), (x + at).max()),
    "totals of totals": lambda x, y, k, at: ((x - (y - x.sum()).max()).sum() * k + at, y.sum()),
    "many numbers pass on": lambda x, y, k, at: (
        (x * (x.sum() + 1) + y * (x.sum() * k)) ^ (x.sum() ^ 5),
        k * k,
    ),
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_folded_program_gives_what_numpy_does(name):
    x, y = np.random.default_rng(0).integers(-(2**23), 2**23, (2, LENGTH), np.int32)
    k = np.array([12345], np.int32)
    expected = RECIPES[name](*(a.astype(object) for a in (x, y, k, np.arange(LENGTH))))
    expected = [((np.ravel(a) + 2**31) % 2**32 - 2**31).astype(np.int32) for a in expected]
    whole = program(*RECIPES[name](load(0), load(1), load(2, per_row=True), COLUMN))
    memory = np.zeros((6, LENGTH), np.int32)
    memory[0], memory[1], memory[2] = x, y, k
    operands = [
        Operand(4 * LENGTH * n, 0, Element.INT32, Extent.ROW if a.size > 1 else Extent.ONE)
        for n, a in enumerate((x, y, k, *expected))
    ]
    one = whole.instruction(operands[:3], operands[3:], rows=1, length=LENGTH)
    for part, i in fold_of(whole, LENGTH, TINY_VECTOR).parts(one, 4 * LENGTH * 5):
        run_program(i, part.uops, np.array(part.table, np.int64), memory.ravel().view(np.uint8))
    for found, wanted in zip(memory[3:], expected):
        np.testing.assert_array_equal(found[: wanted.size], wanted)


def search(kind, x, config):
    given = Tensor("x", x.shape, x.dtype, Quant((1.0,), (0,)))
    y = Tensor("y", x.shape[:-1], np.dtype(np.int32))
    graph = Graph((given,), (y,), (Op(kind, "search", (given,), (y,), {"axis": x.ndim - 1}),))
    result = compile_graph(graph, config).run(x)
    assert not result.report.host_ops
    np.testing.assert_array_equal(result.outputs[0], getattr(x, f"arg{kind[4:].lower()}")(-1))
    return result.report


def test_one_row_keeps_the_lanes_busy():
    """It takes three micro-ops an element. As one row of a strip, each would take 4 or 16."""
    x = np.random.default_rng(0).integers(-128, 128, (1, 8192), np.int8)
    busy = search("ARG_MAX", x, TRANSFORMER).cycles - x.size / TRANSFORMER.bus_bytes
    assert busy < 4 * x.size / TRANSFORMER.vector_lanes


@pytest.mark.parametrize("kind", ["ARG_MAX", "ARG_MIN"])
@pytest.mark.parametrize(("length", "config"), [(151_936, TRANSFORMER), (2999, TINY_VECTOR)])
def test_the_first_extreme_of_a_vocabulary(kind, length, config):
    x = np.random.default_rng(1).integers(-3000, 3000, (4, length), np.int16)
    x[1, -2:], x[2], x[3, 1024:1026] = (32767, -32768), -7, (-32768, 32767)
    search(kind, x, config)
