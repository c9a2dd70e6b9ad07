"""Several programs in one session, with one copy of their constants and one state."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers.oracle import assert_same
from tests.helpers.watched import Watched
from tilewright.compiler.link import lower
from tilewright.config import PRESETS
from tilewright.errors import DeviceError, ModelError
from tilewright.jit.memory import ConstantPool
from tilewright.ops.ir import Graph, Op, Quant, State, Tensor
from tilewright.runtime import bundle
from tilewright.runtime.session import Session

TINY = PRESETS["tiny"]
ONE, I8 = Quant((1.0,), (0,)), np.dtype("i1")
DEPTH, KEPT = 96, 8
WEIGHTS = np.random.default_rng(0).integers(-1, 2, (DEPTH, DEPTH), "i1")
TABLE = np.random.default_rng(1).integers(-9, 9, (4, DEPTH), "i1")


def graph(rows, weights=WEIGHTS):
    """Its state is the last rows that it computed, and a table that it only reads."""

    def tensor(name, count, data=None):
        return Tensor(name, (count, DEPTH), I8, ONE, data)

    x, y, old, table = tensor("x", rows), tensor("y", rows), tensor("old", KEPT), tensor("table", 4)
    rest, new = tensor("rest", KEPT - rows), tensor("new", KEPT)
    both = tensor("both", KEPT + 4)
    bias = Tensor("bias", (DEPTH,), np.dtype("i4"), ONE, np.zeros(DEPTH, "i4"))
    dense = x, tensor("w", DEPTH, weights), bias
    ops = (
        Op("FULLY_CONNECTED", "y", dense, (y,), {"activation": (None, None)}),
        Op("STRIDED_SLICE", "rest", (old,), (rest,), {"begin": (rows, 0), "step": (1, 1)}),
        Op("CONCATENATION", "new", (rest, y), (new,), {"axis": 0}),
        Op("CONCATENATION", "both", (old, table), (both,), {"axis": 0}),
    )
    states = State(old, new, np.zeros(old.shape, I8)), State(table, table, TABLE)
    return Graph((x,), (both,), ops, states)


def step(session, program, history):
    """Run it, and check that it saw the rows that NumPy computes."""
    x = np.random.default_rng(len(history)).integers(-2, 3, program.inputs[0].shape, "i1")
    ((both,), _) = session.run([x], program)
    assert_same(both, np.stack([*history[-KEPT:], *TABLE]))
    history += list((x.astype(int) @ WEIGHTS.T).clip(-128, 127).astype(I8))
    return x.nbytes + both.nbytes


@pytest.fixture
def history():
    return [np.zeros(DEPTH, I8)] * KEPT


def test_programs_take_turns_and_only_inputs_and_outputs_cross_to_the_host(history):
    pool = ConstantPool(TINY, shared=True)
    programs = [lower(graph(rows), TINY, pool=pool) for rows in (7, 2, 1)]
    weights = len(programs[0].constants) - sum(2 * each.size for each in programs[0].streams)
    streams = sum(2 * each.size for program in programs for each in program.streams)
    assert len(pool.data) - streams < weights + WEIGHTS.nbytes // 4
    device = Watched(TINY)
    session = Session(programs[0], device)
    for program in programs:
        step(session, program, history)
    for n in (0, 2, 2, 1, 0, 1, 2):
        device.moved = 0
        assert step(session, programs[n], history) == device.moved


def test_a_program_compiled_later_keeps_the_state_even_if_it_finds_no_room(history, monkeypatch):
    pool, device = ConstantPool(TINY, shared=True), Watched(TINY)
    first = lower(graph(1), TINY, pool=pool)
    session = Session(first, device)
    step(session, first, history)
    later = lower(graph(5), TINY, pool=pool)

    def full(*_):
        raise DeviceError("no room")

    with monkeypatch.context() as patch, pytest.raises(DeviceError, match="no room"):
        patch.setattr(device, "allocate", full)
        step(session, later, history)
    for program in first, later, first, later:
        step(session, program, history)
    assert_same(session.state()[0][0], np.stack(history[-KEPT:]))


def test_a_bundle_holds_them_all_and_more_can_join_them(history):
    pool = ConstantPool(TINY, shared=True)
    saved = bundle.encode_all([lower(graph(rows), TINY, pool=pool) for rows in (3, 1)])
    programs = bundle.decode_all(saved)
    assert bundle.encode_all(programs) == saved
    session = Session(programs[0], Watched(TINY), programs)
    pool = ConstantPool(TINY, shared=True, start=programs[-1].constants)
    later = lower(graph(2), TINY, pool=pool)
    assert len(later.constants) - len(programs[-1].constants) < WEIGHTS.nbytes
    for program in *programs, later, *programs:
        step(session, program, history)


def test_strangers_are_refused(history):
    pool = ConstantPool(TINY, shared=True)
    first = lower(graph(1), TINY, pool=pool)
    session = Session(first, Watched(TINY))
    with pytest.raises(ModelError, match="one pool"):
        step(session, lower(graph(1, -WEIGHTS), TINY), history)
    other = graph(2)
    with pytest.raises(ModelError, match="the same states"):
        step(session, lower(replace(other, states=other.states[::-1]), TINY, pool=pool), history)
    step(session, first, history)
