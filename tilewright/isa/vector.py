"""The formats that a config's `vector_lanes` adds: VECTOR, its micro-ops, and MOVE.

What a program computes depends neither on the number of lanes nor on the order of its rows.
`tilewright.sim.spec_vector` gives the exact meaning.
"""

from dataclasses import MISSING, dataclass
from enum import IntEnum
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from tilewright.isa.formats import (
    MOVE,
    SHIFT_BITS,
    VECTOR,
    Instruction,
    act_bits,
    choice,
    count,
    flag,
    index_bits,
    plane_bits,
    sint,
    uint,
    weight_address_bits,
)

LANE_BITS = 32
"""Width of a register, of a table entry and of a row's total."""
SMALL_BITS = 17
"""Signed width of the numbers that hold a zero point of either 16-bit type."""
REGISTERS = 8
INPUTS = 6
OUTPUTS = 2
STRIP = 16
"""Rows that take a micro-op in turn before the next one starts, which hides its latency."""
FRACTION_BITS = 7
"""The low bits of an index that interpolate, so that 512 entries span 16 bits."""


class Element(IntEnum):
    """How a number is stored. A store keeps the low bytes."""

    INT8 = 0
    UINT8 = 1
    INT16 = 2
    INT32 = 3

    @property
    def dtype(self) -> "np.dtype[np.integer[Any]]":
        return np.dtype(self.name.lower())

    @property
    def size(self) -> int:
        return self.dtype.itemsize


class Extent(IntEnum):
    """What an operand holds for each row."""

    NONE = 0
    """Nothing. It reads as zero, and a store to it is dropped."""
    ONE = 1
    """One number, which serves all columns. A store to it is dropped inside a loop."""
    ROW = 2
    """A number for each column. Outside a loop, it is column 0."""


class Term(IntEnum):
    """Where a micro-op takes a number from."""

    R0 = 0
    R1 = 1
    R2 = 2
    R3 = 3
    R4 = 4
    R5 = 5
    R6 = 6
    R7 = 7
    INPUT = 8
    CONSTANT = 9
    SMALL = 10
    ZERO = 11
    ONE = 12
    TOTAL = 13
    """The row's latest reduction."""
    COLUMN = 14
    """Zero outside a loop."""
    ROW = 15


class Combine(IntEnum):
    """What a micro-op first makes of `a` and `b`. Sums wrap."""

    ADD = 0
    SUB = 1
    MIN = 2
    MAX = 3
    AND = 4
    XOR = 5
    LESS = 6
    """1 if `a < b`, and else 0."""
    LENGTH = 7
    """The bits of `a ^ b` up to its highest one: 0 for zero, and 32 for a negative number."""


class Round(IntEnum):
    """How a product loses its low bits. The first two are POST's."""

    TWICE = 0
    ONCE = 1
    UP = 2
    """To the nearest, with ties upward."""
    FLOOR = 3


@dataclass(frozen=True, slots=True, kw_only=True)
class VectorUop:
    """One step of a program: combine, look up, multiply, round, add, clamp, and keep.

    A *loop* is a run of micro-ops with `each`, of which the last `ends` it. It runs for every
    column, and any other micro-op once for the row. A program is well formed if every loop ends,
    at most one micro-op of a loop reduces and none outside, and each read has a value: a register
    after its write, but not beyond the loop that wrote it, nor from before a loop that writes it;
    TOTAL after a loop that reduces, and not inside one. The results of any other are unspecified.
    """

    each: bool = flag("it is part of a loop over the columns")
    ends: bool = flag("it is the last of that loop")
    input: int = uint(index_bits(INPUTS), "the operand that INPUT reads; zero if there is none")
    a: Term = choice(Term.INPUT, "first term")
    b: Term = choice(Term.ZERO, "second term")
    combine: Combine = choice(Combine.ADD, "what joins them")
    lookup: bool = flag("replace that by its entry in the instruction's table")
    interpolate: bool = flag(
        "with lookup: the low 7 bits are a fraction, and the product is 128 times the entry's "
        "signed low half plus the fraction times its signed high half"
    )
    factor: Term = choice(Term.ONE, "what it is multiplied by, unless it interpolates")
    square: bool = flag("multiply it by itself instead")
    shift: int = uint(SHIFT_BITS, "right shift of the product")
    shift_varies: bool = flag("the shift is the low 6 bits of register `shift` mod 8")
    rounding: Round = choice(Round.FLOOR, "rounding of that shift; interpolation rounds UP")
    zero: int = sint(SMALL_BITS, "added after the shift")
    clamped: bool = flag("limit the result; otherwise it wraps at 32 bits")
    low: int = sint(LANE_BITS, "lowest result")
    high: int = sint(LANE_BITS, "highest result, which wins over the lowest")
    constant: int = sint(LANE_BITS, "the term CONSTANT")
    small: int = sint(SMALL_BITS, "the term SMALL")
    keep: bool = flag("write the result to a register")
    register: int = uint(index_bits(REGISTERS), "that register")
    store: bool = flag("write the result to an output")
    output: int = uint(index_bits(OUTPUTS), "that output")
    reduce: bool = flag("TOTAL becomes the sum of the row's results, which wraps")
    largest: bool = flag("with reduce: their maximum instead")


class Operand(NamedTuple):
    """Row `r` starts at `address + r * step`, and its numbers lie side by side."""

    address: int = 0
    step: int = 0
    element: Element = Element.INT8
    extent: Extent = Extent.NONE

    def row_bytes(self, length: int) -> int:
        return (0, 1, length)[self.extent] * self.element.size


INPUT_NAMES = tuple(f"in{n}" for n in range(INPUTS))
OUTPUT_NAMES = tuple(f"out{n}" for n in range(OUTPUTS))


@cache
def operand_fields(name: str) -> tuple[str, ...]:
    """The fields of VECTOR that hold an `Operand`, in its order."""
    return name, f"{name}_step", f"{name}_element", f"{name}_extent"


_OPERAND_GETTERS = {
    name: attrgetter(*operand_fields(name)) for name in (*INPUT_NAMES, *OUTPUT_NAMES)
}


def _operands(kind: type[Any]) -> type[Any]:
    for name in (*INPUT_NAMES, *OUTPUT_NAMES):
        declared = (
            uint(act_bits, "scratchpad address of row 0"),
            uint(act_bits, "step between rows"),
            choice(Element.INT8, "type of its numbers"),
            choice(Extent.NONE, "how many a row has"),
        )
        for field, value in zip(operand_fields(name), declared, strict=True):
            kind.__annotations__[field] = type(value.default)
            setattr(kind, field, value)
    return kind


@dataclass(frozen=True, slots=True, kw_only=True)
@_operands
class Vector(Instruction):
    """Run a program on each of `rows` rows of `length` numbers.

    Its outputs must overlap neither each other nor its inputs. An index outside `entries` is the
    fault INDEX_RANGE.
    """

    opcode = 9
    engine = VECTOR

    plane: int = uint(plane_bits, "plane of the scratchpad")
    rows: int = count(act_bits, "rows")
    length: int = count(act_bits, "columns")
    uop: int = uint(lambda c: index_bits(c.program_depth), "first PROGRAM row")
    uops: int = count(lambda c: index_bits(c.program_depth), "micro-ops")
    table: int = uint(lambda c: index_bits(c.curve_depth), "CURVES row of entry 0")
    entries: int = uint(lambda c: index_bits(c.curve_depth) + 1, "entries of the table")

    @property
    def inputs(self) -> tuple[Operand, ...]:
        return tuple(map(self._operand, INPUT_NAMES))

    @property
    def outputs(self) -> tuple[Operand, ...]:
        return tuple(map(self._operand, OUTPUT_NAMES))

    def _operand(self, name: str) -> Operand:
        return Operand(*_OPERAND_GETTERS[name](self))


class Size(IntEnum):
    """Of the elements that MOVE keeps whole. Each is the logarithm of the bytes."""

    BYTE = 0
    HALF = 1
    WORD = 2


@dataclass(frozen=True, slots=True, kw_only=True)
class Move(Instruction):
    """Copy `matrices` matrices within the scratchpad, or into WEIGHTS, and perhaps transpose each.

    What it writes must overlap neither itself nor what it reads. As weights, a matrix of bytes is
    [depth, outputs] after any transposing. The tile of block `b` of the outputs and part `t` of
    the depth goes to row `weight + b * weight_step + t`, with zeros past the matrix's edges. That
    needs 8-bit weights, one matrix and the size BYTE; anything else is the fault SRAM_RANGE.
    """

    opcode = 10
    engine = MOVE

    plane: int = uint(plane_bits, "plane of the scratchpad")
    size: Size = choice(Size.BYTE, "size of an element")
    matrices: int = count(act_bits, "matrices")
    rows: int = count(act_bits, "rows of a matrix that is read")
    cols: int = count(act_bits, "elements in such a row, side by side", MISSING)
    src: int = uint(act_bits, "scratchpad address of the first element", MISSING)
    src_y: int = uint(act_bits, "step between rows that are read")
    src_z: int = uint(act_bits, "step between matrices that are read")
    transpose: bool = flag("each column that is read becomes a row")
    dst: int = uint(act_bits, "scratchpad address of the first element that is written")
    dst_y: int = uint(act_bits, "step between rows that are written")
    dst_z: int = uint(act_bits, "step between matrices that are written")
    to_weights: bool = flag("write WEIGHTS, and not the scratchpad")
    weight: int = uint(weight_address_bits, "WEIGHTS row of the first tile")
    weight_step: int = uint(weight_address_bits, "step between blocks of outputs")


VECTOR_INSTRUCTIONS: tuple[type[Instruction], ...] = (Vector, Move)
"""Their opcodes follow those of users' engines."""
