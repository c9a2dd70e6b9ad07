"""The kernel API's expressions, copies and gathers, against NumPy."""

import runpy
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers.configs import TINY_VECTOR
from tests.kernel.test_kernel import EXAMPLES, random
from tilewright.errors import StreamError
from tilewright.isa.vector import Move
from tilewright.kernel import COLUMN, ROW, Kernel, select
from tilewright.runtime.backend import DeviceFault


def on_chip(k, array):
    buffer = k.sram(array.shape, array.dtype)
    k.load(buffer, array)
    return buffer


def results(k, *buffers, backend="model"):
    for each in buffers:
        k.store(k.output(each.shape, each.dtype), each)
    return k.run(backend=backend).outputs


def test_fused_attention_is_exact_and_writes_nothing_but_its_result(monkeypatch):
    """The example itself holds its result against attention in floats."""

    def rounded(x):
        return (np.sign(x) * np.floor(np.abs(x) + 0.5)).astype(int)

    monkeypatch.setattr(sys, "argv", ["attention.py", "model"])
    e = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "attention.py")))
    scores = rounded(e.q.astype(int) @ e.key.swapaxes(1, 2) * e.STEPS * e.SCALE**2 / 8)
    powers = e.POWERS[(scores.max(2, keepdims=True) - scores).clip(0, 255)]
    total = powers.sum(2, keepdims=True)
    bits = np.frexp(total)[1]
    inverse = e.INVERSES[(total * 1024 >> bits) - 512]
    np.testing.assert_array_equal(
        *e.run.outputs, rounded(powers @ e.v * inverse / 2.0 ** (bits + 20))
    )
    assert e.report.dram_write_bytes == e.v.size


@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 5, 7), (7,), (3, 5, 1)],
        [(3, 5, 7), (5, 7), (3, 1, 1)],
        [(2, 1, 19, 3), (4, 1, 3), (1,)],
        [(5, 1), (1, 1), (5, 1)],
        [(9,), (1,), (9,)],
    ],
    ids=str,
)
def test_operands_broadcast_and_rows_reduce(shapes):
    rng, k, shape = np.random.default_rng(0), Kernel(TINY_VECTOR), np.broadcast_shapes(*shapes)
    arrays = [random(rng, *pair) for pair in zip(shapes, ("int16", "uint8", "int8"))]
    y, least = k.sram(shape, "int16"), k.sram((*shape[:-1], 1), "int32")

    def function(a, b, c):
        return (a * b + c - (a + b).max() >> 8).clamp(-99, 999), (a ^ b).min() + c.sum()

    k.compute((y, least), function, *(on_chip(k, each) for each in arrays))
    a, b, c = np.broadcast_arrays(*(each.astype(np.int64) for each in arrays))
    found = results(k, y, least)
    rows = {"axis": -1, "keepdims": True}
    np.testing.assert_array_equal(found[0], (a * b + c - (a + b).max(**rows) >> 8).clip(-99, 999))
    np.testing.assert_array_equal(found[1], (a ^ b).min(**rows) + c.sum(**rows))


def test_positions_tables_and_a_total_for_every_column():
    rng, k = np.random.default_rng(1), Kernel(TINY_VECTOR)
    x, table = random(rng, (2, 6, 9), "uint8"), random(rng, 256)
    y, total = k.sram((2, 6, 8))[:, :, 1:7], k.sram((2, 6, 6), "int32")
    causal = lambda x: (select(ROW.less(COLUMN), 0, x.lookup(table)), x.sum())  # noqa: E731
    k.compute((y, total), causal, on_chip(k, x)[..., 3:])
    found = results(k, y, total)
    np.testing.assert_array_equal(found[0], np.tril(table[x[..., 3:]]))
    np.testing.assert_array_equal(found[1], x[..., 3:].sum(-1, keepdims=True).repeat(6, -1))


@pytest.mark.parametrize("seed", range(30))
def test_a_copy_takes_any_order_of_any_slice(seed):
    rng, k = np.random.default_rng(seed), Kernel(TINY_VECTOR)
    shape = rng.integers(1, 7, rng.integers(1, 5))
    x = random(rng, shape, rng.choice(["int8", "int16", "int32"]))
    key = tuple(slice(rng.integers(n) // 2, None, rng.choice([1, 1, 1, 2])) for n in shape)
    order = rng.permutation(len(shape)).tolist()
    src = on_chip(k, x)[key].transpose(*order)
    k.copy(dst := k.sram(src.shape, x.dtype), src)
    np.testing.assert_array_equal(*results(k, dst), x[key].transpose(order))


def test_a_transposition_is_one_instruction():
    k = Kernel(TINY_VECTOR)
    k.copy(k.sram((3, 20, 30), "int16"), on_chip(k, np.ones((3, 30, 20), "i2")).transpose(0, 2, 1))
    (line,) = [each for each in k.assembly().splitlines() if ": MOVE" in each]
    assert "transpose" in line and "size=HALF" in line


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("depth", "outputs"), [(1, 1), (1, 9), (9, 1), (7, 10)])
def test_computed_matrices_become_weights(transposed, depth, outputs):
    rng, k = np.random.default_rng(2), Kernel(TINY_VECTOR)
    x, w = random(rng, (6, depth)), random(rng, (2, depth, outputs))
    order = (0, 2, 1) if transposed else (0, 1, 2)
    tiles, acc = k.weights(w.shape), k.accumulators((5, outputs))
    k.copy(tiles, on_chip(k, w.transpose(order)).transpose(*order))
    k.gemm(acc, on_chip(k, x), tiles, uops=[(0, 0), (0, 1)])
    k.requantise(y := k.sram(acc.shape, "int32"), acc)
    np.testing.assert_array_equal(
        *results(k, y), x[:5].astype(int) @ w[0] + x[1:].astype(int) @ w[1]
    )


def gathering(shape, key, count, index_type="int32"):
    k = Kernel(TINY_VECTOR)
    table, given = k.input(shape, "int16")[key], k.input(count, index_type)
    indices, rows = k.sram(count, index_type), k.sram((count, *table.shape[1:]), "int16")
    k.load(indices, given)
    k.gather(rows, table, indices)
    k.store(k.output(rows.shape, "int16"), rows)
    return k


@pytest.mark.parametrize("backend", ["model", "rtl"])
@pytest.mark.parametrize(
    ("shape", "key", "count"),
    [((200,), np.s_[:], 100), ((1, 3), np.s_[:], 1), ((9, 4, 3, 5), np.s_[::2, 1:, :2, 1:], 33)],
)
def test_a_gather_takes_rows_by_their_indices(shape, key, count, backend):
    rng = np.random.default_rng(3)
    table = random(rng, shape, "int16")
    indices = rng.integers(len(table[key]), size=count, dtype=np.uint8)
    with gathering(shape, key, count, "uint8") as k:
        (rows,) = k.run(table, indices, backend=backend).outputs
    np.testing.assert_array_equal(rows, table[key][indices])


@pytest.mark.parametrize("index", [-1, 10, 1 << 29, -(1 << 31), (1 << 31) - 1])
def test_an_index_outside_the_table_is_a_fault(index):
    with pytest.raises(DeviceFault, match="INDEX_RANGE"):
        gathering((10, 4), np.s_[:], 2).run(np.zeros((10, 4), "i2"), np.array([9, index], "i4"))


def test_tokens_by_hand_reach_both_engines():
    k, x = Kernel(TINY_VECTOR, derive_tokens=False), np.arange(12, dtype=np.int8).reshape(3, 4)
    tile, squares, turned = on_chip(k, x), k.sram((3, 4)), k.sram((4, 3))
    k.signal("vector")
    k.wait("load")
    k.compute(squares, lambda x: x.lookup(np.arange(12) ** 2), tile)
    k.signal("move")
    k.wait("vector")
    k.copy(turned, squares.transpose())
    k.signal("store")
    k.wait("move")
    with pytest.raises(StreamError, match="let tokens be derived"):
        k.gather(k.sram((4, 4)), k.constant(x), tile[0])
    np.testing.assert_array_equal(*results(k, turned), x.T**2)


MISTAKES = {
    "dst overlaps int8": lambda k, x: k.compute(x[1:], abs, x[:3]),
    r"dst overlaps int8\[4, 4\]": lambda k, x: k.copy(x, x.transpose()),
    "do not broadcast": lambda k, x: k.compute(k.sram((4, 3)), abs, x),
    r"the operands make \[4, 4\]": lambda k, x: k.compute(k.sram(4), abs, x),
    "differs along a row; reduce it": lambda k, x: k.compute(k.sram((4, 1)), abs, x),
    "side by side; copy it first": lambda k, x: k.compute(k.sram((4, 4)), abs, x.transpose()),
    "no type that lanes take": lambda k, x: k.compute(k.sram((4, 4), "float32"), abs, x),
    "gives 2 value.* for 1 dst": lambda k, x: k.compute(k.sram((4, 4)), lambda x: (x, x), x),
    "use at most 6": lambda k, x: k.compute(k.sram((4, 4)), max, *[x] * 7),
    "nothing has written": lambda k, x: k.compute(x, abs, k.sram((4, 4))),
    "last two axes": lambda k, x: k.copy(k.weights((2, 2)), x[::2, ::2]),
    "there are 4 indices": lambda k, x: k.gather(k.sram((3, 4)), k.input((9, 4)), x[0]),
    "table must be in DRAM": lambda k, x: k.gather(k.sram((4, 4)), x, x[0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    k = Kernel(TINY_VECTOR)
    with pytest.raises(StreamError, match=message):
        MISTAKES[message](k, on_chip(k, np.ones((4, 4), np.int8)))


def test_other_configs_say_what_they_lack():
    k = Kernel("tiny")
    x, y = on_chip(k, np.ones(4, np.int8)), k.sram(4)
    calls = (k.compute, y, abs, x), (k.copy, y, x), (k.gather, y, k.input(4), x)
    for call, *arguments in (*calls, (k.push, Move(src=0, cols=1))):
        with pytest.raises(StreamError, match=r"needs the vector unit.*`transformer`"):
            call(*arguments)
    k = Kernel(replace(TINY_VECTOR, weight_bits=4, block_scales=0))
    with pytest.raises(StreamError, match="weight_bits = 8"):
        k.copy(k.weights((4, 4)), on_chip(k, np.ones((4, 4), np.int8)))
