"""The specification of VECTOR, MOVE and indexed loads, against Python's own integers."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from tests.helpers.backends import device, job_of, noise, result
from tests.helpers.configs import TINY_VECTOR
from tilewright.check.random_streams import random_job
from tilewright.isa import buffers
from tilewright.isa.formats import Fault
from tilewright.isa.vector import Element, Extent, Move, Round, Size, Term, Vector, VectorUop
from tilewright.runtime.backend import DeviceFault
from tilewright.sim import spec, spec_vector

LOWEST, HIGHEST = -(2**31), 2**31 - 1
HALF = Fraction(1, 2)


def signed(value, bits=32):
    return (value + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)


def rounded(value, shift, rounding):
    exact = Fraction(value, 2**shift)
    if rounding == Round.TWICE:
        first = min(shift, 31)
        return rounded(rounded(value, first, Round.UP), shift - first, Round.ONCE)
    if rounding == Round.ONCE:
        return math.floor(abs(exact) + HALF) * (1 if value > 0 else -1)
    return math.floor(exact + HALF * (rounding == Round.UP))


def one_step(uop, terms, table):
    a, b = terms[uop.a], terms[uop.b]
    length = ((a ^ b) % 2**32).bit_length()
    x = signed([a + b, a - b, min(a, b), max(a, b), a & b, a ^ b, a < b, length][uop.combine])
    shift = terms[Term(uop.shift % 8)] % 64 if uop.shift_varies else uop.shift
    if uop.lookup and uop.interpolate:
        slope, base = divmod(table[x // 128], 2**16)
        value = rounded(128 * signed(base, 16) + x % 128 * slope, shift, Round.UP)
    else:
        x = table[x] if uop.lookup else x
        value = rounded(x * (x if uop.square else terms[uop.factor]), shift, uop.rounding)
    value += uop.zero
    return min(max(value, uop.low), uop.high) if uop.clamped else signed(value)


def one_by_one(i, program, table, memory):
    """A row at a time, and each loop a column at a time. A term with no value is a KeyError."""
    parts = [[]]
    for uop in program:
        parts[-1].append(uop)
        parts += [[]] * (uop.ends or not uop.each)

    def place(operand, row, column):
        start = operand.address + row * operand.step
        start += column * operand.element.size * (operand.extent == Extent.ROW)
        return slice(start, start + operand.element.size)

    def run(uop, terms, row, column):
        terms |= {Term.CONSTANT: uop.constant, Term.SMALL: uop.small, Term.COLUMN: column}
        terms[Term.INPUT] = 0
        if uop.input < 6 and (x := i.inputs[uop.input]).extent != Extent.NONE:
            stored = memory[place(x, row, column)]
            terms[Term.INPUT] = int.from_bytes(stored, "little", signed=x.element != Element.UINT8)
        value, y = one_step(uop, terms, table), i.outputs[uop.output]
        if uop.keep:
            terms[Term(uop.register)] = value
        if uop.store and (y.extent == Extent.ROW or (y.extent == Extent.ONE and not uop.each)):
            stored = value.to_bytes(4, "little", signed=True)
            memory[place(y, row, column)] = stored[: y.element.size]
        return value

    for row in range(i.rows):
        terms = {Term.ZERO: 0, Term.ONE: 1, Term.ROW: row}
        for part in parts[:-1]:
            if not part[0].each:
                run(part[0], terms, row, 0)
                continue
            columns = [(dict(terms), column) for column in range(i.length)]
            values = [[run(uop, own, row, column) for uop in part] for own, column in columns]
            for uop, results in zip(part, zip(*values)):
                if uop.reduce:
                    terms[Term.TOTAL] = max(results) if uop.largest else signed(sum(results))


def test_random_programs(monkeypatch):
    run_program, count = spec_vector.run_program, 0

    def compared(i, program, table, plane, watch):
        nonlocal count
        expected = bytearray(plane)
        one_by_one(i, program, table.tolist(), expected)
        run_program(i, program, table, plane, watch)
        assert plane.tobytes() == expected, (i, program)
        count += 1

    monkeypatch.setattr(spec_vector, "run_program", compared)
    for seed in range(5):
        spec.Machine(TINY_VECTOR).run(random_job(TINY_VECTOR, seed))
    assert count > 75


@pytest.mark.parametrize("rounding", Round, ids=lambda each: each.name)
def test_every_shift_of_the_corners(rounding):
    sizes = 1, 3, 2**15, 3 * 2**15, 2**30 - 1, 2**30, 3 * 2**29, HIGHEST
    numbers = [0, LOWEST, *sizes, *(-each for each in sizes)]
    cases = list(product(numbers, numbers, range(64)))
    plane = np.array([*zip(*cases), [0] * len(cases)], "<i4")
    fields = {}
    for n, name in enumerate(("in0", "in1", "in2", "out0")):
        fields |= {name: n * plane[0].nbytes, f"{name}_element": Element.INT32}
        fields[f"{name}_extent"] = Extent.ROW
    scaling = {"factor": Term.R0, "shift_varies": True, "shift": 1, "rounding": rounding}
    program = [
        VectorUop(each=True, input=1, keep=True, register=0),
        VectorUop(each=True, input=2, keep=True, register=1),
        VectorUop(each=True, ends=True, store=True, **scaling),
    ]
    i = Vector(length=len(cases), **fields)
    spec_vector.run_program(i, program, np.zeros(0, np.int64), plane.reshape(-1).view(np.uint8))
    assert plane[3].tolist() == [signed(rounded(x * y, shift, rounding)) for x, y, shift in cases]


@pytest.mark.parametrize(("size", "transpose"), list(product(Size, (False, True))))
def test_a_move_keeps_elements_whole(size, transpose):
    plane, kind = noise(1024), np.dtype(f"<u{1 << size}")
    expected, (rows, cols) = plane.copy(), (5, 3) if transpose else (3, 5)
    matrices = np.ndarray((2, 3, 5), kind, plane, 1, (101, 23, kind.itemsize))
    target = np.ndarray((2, rows, cols), kind, expected, 503, (211, 29, kind.itemsize))
    target[:] = matrices.transpose(0, 2, 1) if transpose else matrices
    steps = {"src": 1, "src_z": 101, "src_y": 23, "dst": 503, "dst_z": 211, "dst_y": 29}
    i = Move(size=size, matrices=2, rows=3, cols=5, transpose=transpose, **steps)
    spec_vector.move(i, plane, None, TINY_VECTOR)
    np.testing.assert_array_equal(plane, expected)


@pytest.mark.parametrize("backend", ["spec", "model"])
def test_moved_weights_multiply_as_their_matrix(backend):
    """A [3, 10] by the transpose of a [7, 10], with a run that reads the padding too."""
    job = job_of(
        """
        FILL buffer=UOPS beat=0 row=0 beats=2 signal=GEMM
        LOAD dram=0 sram=0 length=200 signal=MOVE
        MOVE rows=7 cols=10 src=100 src_y=10 transpose to_weights weight=5 weight_step=4 \
            wait=LOAD signal=GEMM
        GEMM src=0 height=1 width=99 blocks=2 cols=3 x_step=10 run=12 weight=5 weight_step=4 \
            wait=FILL|MOVE signal=POST
        POST channels=8 cols=3 dst=300 dst_x=32 mode=INT32 wait=GEMM signal=STORE
        STORE dram=512 sram=300 length=96 wait=POST
        """,
        TINY_VECTOR,
        constants=bytes(8),
    )
    numbers = job.data.view(np.int8).astype(int)
    expected = numbers[:30].reshape(3, 10) @ numbers[100:170].reshape(7, 10).T
    found = result(device(backend, TINY_VECTOR), job)[512:608].view("<i4").reshape(3, 8)
    np.testing.assert_array_equal(found, np.pad(expected, ((0, 0), (0, 1))))


@pytest.mark.parametrize("backend", ["spec", "model"])
def test_an_indexed_load_gathers_rows_up_to_its_limit(backend):
    def gathered(*offsets):
        job = job_of(
            """
            FILL buffer=OFFSETS beat=0 row=61 rows=3 beats=1 signal=LOAD
            LOAD dram=7 sram=0 length=5 cols=3 sram_x=5 indexed index=61 limit=95 \
                wait=FILL signal=STORE
            STORE dram=512 sram=0 length=15 wait=LOAD
            """,
            TINY_VECTOR,
            constants=buffers.pack_rows(np.array(offsets, "<i4")[:, None], TINY_VECTOR),
        )
        return result(device(backend, TINY_VECTOR), job)[512:527].reshape(3, 5)

    np.testing.assert_array_equal(
        gathered(95, 0, 35), noise(1024)[7:107].reshape(20, 5)[[19, 0, 7]]
    )
    for stray in 96, -1:
        with pytest.raises(DeviceFault) as caught:
            gathered(0, stray, 0)
        assert (caught.value.fault, caught.value.index) == (Fault.INDEX_RANGE, 1)
