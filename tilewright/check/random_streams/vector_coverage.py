"""The corners that only a config with the vector unit can reach."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np

from tilewright.config import Config
from tilewright.isa.formats import OFFSET_DEPTH, SHIFT_BITS, Instruction, Transfer
from tilewright.isa.vector import (
    FRACTION_BITS,
    INPUTS,
    LANE_BITS,
    STRIP,
    Element,
    Extent,
    Move,
    Round,
    Size,
    Term,
    Vector,
    VectorUop,
)
from tilewright.sim.spec_numbers import wrap
from tilewright.sim.spec_vector import Stages

_SHAPE = (
    "one row",
    "ragged strip",
    "whole strips",
    "several strips",
    "shorter than a chunk",
    "ragged chunk",
    "whole chunks",
    "last PROGRAM row",
    "last CURVES row",
    "reads what the last one wrote, with no token",
)
_PROGRAM = (
    "no loop",
    "loop of one micro-op",
    "two loops back to back",
    "result used by the next micro-op in a loop",
    "result used by the next micro-op outside a loop",
    "row's result used by the loop just after it",
    "TOTAL used just after its loop",
    "reduction before the end of its loop",
    "INPUT names no operand",
    "store dropped",
    "interpolate without lookup",
    "lowest above highest",
)
_VALUES = (
    "lowest number squared",
    "clamped low",
    "clamped high",
    "clamped from beyond 32 bits",
    "result wraps",
    "sum wraps",
    "largest is negative",
    "first entry",
    "last entry",
    "last fraction",
)
_MOVE = (
    "one element",
    "several matrices",
    "rows overlap where they are read",
    "reads what the last one wrote, with no token",
)
_WEIGHTS = "depth ends inside a tile", "outputs end inside a block", "several tiles and blocks"
_INDEXED = "last OFFSETS row", "indexed rows and runs"
_PLACES = "outside a loop", "in a loop"
_FORMS = "copies", "transposes"

VECTOR_VALUE_BINS = tuple(
    f"VECTOR: {corner}"
    for corner in (
        *_VALUES,
        *(f"{sign} tie, {r.name}" for r in Round for sign in ("positive", "negative")),
        *(f"{kind} shift {n}" for kind in ("fixed", "varying") for n in range(1 << SHIFT_BITS)),
    )
)
CORNER_BINS = (
    *(f"VECTOR: {corner}" for corner in (*_SHAPE, *_PROGRAM)),
    *(
        f"VECTOR: {verb} {extent.name} {element.name} {place}"
        for verb, element, place in product(("reads", "writes"), Element, _PLACES)
        for extent in (Extent.ONE, Extent.ROW)
        if (verb, extent, place) != ("writes", Extent.ONE, "in a loop")
    ),
    *(f"MOVE: {corner}" for corner in _MOVE),
    *(f"MOVE: {form} {size.name}" for form, size in product(_FORMS, Size)),
    *(f"MOVE: {form} to weights, {corner}" for form, corner in product(_FORMS, _WEIGHTS)),
    *(f"{engine}: {corner}" for engine, corner in product(("LOAD", "STORE"), _INDEXED)),
)


def _named(names: Sequence[str], *hits: object) -> dict[str, bool]:
    return dict(zip(names, map(bool, hits), strict=True))


def indexed_corners(i: Transfer) -> dict[str, bool]:
    hits = i.index + i.cols == OFFSET_DEPTH, min(i.rows, i.cols) > 1
    return _named(_INDEXED, *hits) if i.indexed else {}


def move_corners(i: Move, before: Instruction | None, config: Config) -> dict[str, bool]:
    corners = _named(
        _MOVE,
        i.rows == i.cols == 1,
        i.matrices > 1,
        i.rows > 1 and i.src_y < i.cols << i.size,
        isinstance(before, Move) and not before.to_weights and before.dst == i.src and not i.wait,
    )
    form = _FORMS[i.transpose]
    if not i.to_weights:
        return corners | {f"{form} {i.size.name}": True}
    depth, outputs = (i.cols, i.rows) if i.transpose else (i.rows, i.cols)
    return corners | _named(
        [f"{form} to weights, {corner}" for corner in _WEIGHTS],
        depth % config.block_in,
        outputs % config.block_out,
        depth > config.block_in and outputs > config.block_out,
    )


def vector_corners(
    i: Vector, program: Sequence[VectorUop], before: Instruction | None, config: Config
) -> dict[str, bool]:
    lanes = config.vector_lanes
    shape = _named(
        _SHAPE,
        i.rows == 1,
        i.rows > STRIP and i.rows % STRIP,
        i.rows % STRIP == 0,
        i.rows > 2 * STRIP,
        i.length < lanes,
        i.length > lanes and i.length % lanes,
        i.length % lanes == 0,
        i.uop + i.uops == config.program_depth,
        i.entries and i.table + i.entries == config.curve_depth,
        isinstance(before, Vector) and before.outputs[0] == i.inputs[0] and not i.wait,
    )
    pairs = list(pairwise(program))
    forwards = {(x.each, y.each) for x, y in pairs if x.keep and x.register in (y.a, y.b)}
    reading = [uop for uop in program if Term.INPUT in (uop.a, uop.b)]
    steps = _named(
        _PROGRAM,
        not any(uop.each for uop in program),
        any(y.ends and (x.ends or not x.each) for x, y in pairs),
        any(x.ends and y.each for x, y in pairs),
        (True, True) in forwards,
        (False, False) in forwards,
        (False, True) in forwards,
        any(x.ends and x.reduce and Term.TOTAL in (y.a, y.b) for x, y in pairs),
        any(uop.reduce and not uop.ends for uop in program),
        any(uop.input >= INPUTS for uop in reading),
        any(uop.store and i.outputs[uop.output].extent <= uop.each for uop in program),
        any(uop.interpolate and not uop.lookup for uop in program),
        any(uop.clamped and uop.low > uop.high for uop in program),
    )
    uses = [("reads", uop, i.inputs[uop.input]) for uop in reading if uop.input < INPUTS]
    uses += [("writes", uop, i.outputs[uop.output]) for uop in program if uop.store]
    accesses = (
        f"{verb} {each.extent.name} {each.element.name} {_PLACES[uop.each]}"
        for verb, uop, each in uses
    )
    return shape | steps | dict.fromkeys(accesses, True)


def value_corners(i: Vector, uop: VectorUop, stages: Stages) -> Iterator[str]:
    combined, product, shift, rounded, result = np.broadcast_arrays(*stages)
    interpolates = uop.lookup and uop.interpolate
    index, wide = combined >> FRACTION_BITS * interpolates, rounded != wrap(rounded, LANE_BITS)
    sums = np.broadcast_to(result, (i.rows, i.length)).sum(axis=1) if uop.reduce else np.array([0])
    hits = (
        uop.square and not interpolates and product.max() == 1 << 2 * LANE_BITS - 2,
        uop.clamped and (rounded < uop.low).any(),
        uop.clamped and (rounded > uop.high).any(),
        uop.clamped and wide.any(),
        not uop.clamped and wide.any(),
        not uop.largest and (sums != wrap(sums, LANE_BITS)).any(),
        uop.reduce and uop.largest and (result.max(axis=1) < 0).any(),
        uop.lookup and index.min() == 0,
        uop.lookup and index.max() == i.entries - 1,
        interpolates and combined.max() == (i.entries << FRACTION_BITS) - 1,
    )
    yield from (name for name, hit in _named(_VALUES, *hits).items() if hit)
    rounding = Round.UP if interpolates else uop.rounding
    first = np.minimum(shift, 31) if rounding == Round.TWICE else shift
    half = 1 << np.maximum(first, 1) - 1
    ties = product[(first > 0) & (product & half + (half - 1) == half)]
    yield from (
        f"{'positive' if s > 0 else 'negative'} tie, {rounding.name}" for s in set(np.sign(ties))
    )
    kind = "varying" if uop.shift_varies else "fixed"
    yield from (f"{kind} shift {n}" for n in np.unique(shift[product != 0]))
