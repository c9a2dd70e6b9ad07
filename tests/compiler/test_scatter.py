"""Rows are replaced by their indices: in place if the table is a state, and else in a copy."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers.configs import CONFIGS, TINY_VECTOR
from tests.helpers.planting import plant
from tilewright.api import compile_graph
from tilewright.compiler.operators import gather
from tilewright.compiler.proof.shadow import WrongProgram
from tilewright.errors import InputError
from tilewright.ops.ir import Graph, Op, State, Tensor, with_size


def cache(shape, axis, count, dtype, also_the_old=False):
    """Its outputs are the new table, and then perhaps the old one."""
    old = Tensor("old", shape, np.dtype(dtype))
    new, seen = replace(old, name="new"), replace(old, name="seen")
    inputs = (
        Tensor("at", (count,), np.dtype(np.int32)),
        replace(old, shape=with_size(shape, axis, count)),
    )
    ops = [Op("SCATTER", "write", (old, *inputs), (new,), {"axis": axis, "from_end": False})]
    ops += [Op("CONCATENATION", "copy", (old,), (seen,), {"axis": 0})] * also_the_old
    outputs = tuple(op.output for op in ops)
    return Graph(inputs, outputs, tuple(ops), (State(old, new, np.zeros(shape, dtype)),))


@pytest.mark.parametrize(
    ("shape", "axis", "count", "dtype", "config", "also_the_old"),
    [
        ((3, 40, 7), 1, 1, "int8", TINY_VECTOR, False),
        ((2, 1, 90), 2, 70, "int32", TINY_VECTOR, False),
        ((5, 700), 0, 2, "int16", TINY_VECTOR, False),
        ((3, 40, 7), 1, 5, "int8", TINY_VECTOR, True),
        ((3, 40, 7), 1, 5, "int8", CONFIGS["tiny"], False),
    ],
)
def test_rows_gather_over_runs(shape, axis, count, dtype, config, also_the_old):
    graph, rng = cache(shape, axis, count, dtype, also_the_old), np.random.default_rng(0)
    model, table = compile_graph(graph, config), np.zeros(shape, dtype)
    for _ in range(3):
        at = rng.permutation(shape[axis])[:count].astype(np.int32)
        rows = rng.integers(-128, 128, graph.inputs[1].shape).astype(dtype)
        result, before = model.run(at, rows), table.copy()
        table.swapaxes(0, axis)[at] = rows.swapaxes(0, axis)
        for found, expected in zip(result.outputs, (table, before)):
            np.testing.assert_array_equal(found, expected)
    assert bool(result.report.host_ops) == (not config.vector_lanes)


def test_in_place_only_the_new_rows_are_written():
    model = compile_graph(cache((2, 1000, 16), 1, 1, "int8"), TINY_VECTOR)
    result = model.run(np.array([999], np.int32), np.ones((2, 1, 16), np.int8), backend="rtl")
    assert result.outputs[0].sum() == result.outputs[0][:, 999].sum() == 32
    assert result.report.dram_write_bytes == 32 + TINY_VECTOR.bus_bytes


@pytest.mark.parametrize("index", [-1, 40])
def test_a_bad_index_is_named_and_writes_nothing(index):
    model, rows = (
        compile_graph(cache((3, 40, 7), 1, 1, "int8"), TINY_VECTOR),
        np.ones((3, 1, 7), np.int8),
    )
    with pytest.raises(InputError, match="SCATTER 'write' was given an index outside its table"):
        model.run(np.array([index], np.int32), rows)
    assert model.run(np.array([0], np.int32), rows).outputs[0].sum() == rows.size


def test_the_proof_refuses_to_overwrite_a_state_that_is_still_read(monkeypatch):
    plant(monkeypatch, gather.scatter, " and scope.only_readers.get(x) is op", "")
    with pytest.raises(WrongProgram, match="is not 'seen'"):
        compile_graph(cache((3, 40, 7), 1, 5, "int8", also_the_old=True), TINY_VECTOR)
