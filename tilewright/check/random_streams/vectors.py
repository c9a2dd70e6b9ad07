"""Random VECTOR instructions: their shapes, operands and tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.check.random_streams import transfers
from tilewright.check.random_streams.draft import Draft
from tilewright.check.random_streams.programs import Author, corner
from tilewright.isa import buffers
from tilewright.isa.formats import SHIFT_BITS, Buffer, Fill, Segment, Store
from tilewright.isa.vector import (
    INPUT_NAMES,
    INPUTS,
    LANE_BITS,
    OUTPUT_NAMES,
    OUTPUTS,
    STRIP,
    Combine,
    Element,
    Extent,
    Operand,
    Round,
    Term,
    Vector,
    VectorUop,
    operand_fields,
)

MOST_STEPS = 1200
"""Cycles that one instruction may take, roughly."""
_WORD = Element.INT32.size


def vector(draft: Draft) -> None:
    """A random program on random operands."""
    dice = draft.dice
    rows, length = _shape(draft)
    steps = rows * -(-length // draft.config.vector_lanes)
    count = dice.size(min(MOST_STEPS // steps + 2, 60 if dice.chance(0.05) else 10))
    places = draft.apart(rows * length * _WORD)
    present = dice.sample(range(INPUTS), dice.between(1, INPUTS))
    inputs = [
        _operand(draft, places[OUTPUTS:], rows, length, present=n in present, read=True)
        for n in range(INPUTS)
    ]
    absent = dice.choice((None, None, None, *range(OUTPUTS)))
    outputs = [
        _operand(
            draft,
            [places[n]] if absent is None else places[:OUTPUTS],
            rows,
            length,
            present=n != absent,
            read=False,
        )
        for n in range(OUTPUTS)
    ]
    curves = draft.rows[Buffer.CURVES]
    # A table that COLUMN or ROW just fills faults if lanes or rows past the end look it up.
    entries = dice.choice((0, rows, length, dice.size(len(curves)), len(curves), len(curves)))
    table = dice.within(curves, min(entries, len(curves)))
    program = Author(dice, (rows, length), (inputs, outputs), len(table)).write(count)

    terms = [(uop.input, (uop.a, uop.b, uop.factor)) for uop in program]
    named = {number for number, used in terms if Term.INPUT in used}
    inputs = [
        x if n in named or dice.chance(0.8) else _stray(draft, x) for n, x in enumerate(inputs)
    ]
    fields = {"rows": rows, "length": length, "plane": dice.randrange(draft.config.batch)}
    fields |= {"table": min(table.start, curves[-1]), "entries": len(table)}
    _issue(draft, _install(draft, program) | fields, inputs, outputs)


def chain(draft: Draft) -> None:
    """The shortest instructions there are, each reading what the last wrote, with no token."""
    dice = draft.dice
    rows, length = dice.size(2), dice.size(2 * draft.config.vector_lanes)
    spans = [dice.within(each, rows * length * _WORD) for each in dice.sample(draft.zones, 2)]
    uop = VectorUop(
        each=True, ends=True, store=True, factor=Term.SMALL, small=dice.randint(2, 999) | 1
    )
    fields = _install(draft, [uop]) | {"rows": rows, "length": length}
    fields["plane"] = dice.randrange(draft.config.batch)
    draft.before_writing(spans)
    for _ in range(dice.randint(2, 5)):
        source, target = (
            Operand(s.start, length * _WORD, Element.INT32, Extent.ROW) for s in spans
        )
        draft.emit(Vector(**fields, **_fields([source], [target])))
        spans.reverse()
    draft.unsaved += spans


def roundings(draft: Draft) -> None:
    """Products of corner values, with every bit of the results kept."""
    dice, half = draft.dice, 1 << LANE_BITS - 1
    length, plane = dice.randint(8, 40), dice.randrange(draft.config.batch)
    shift = dice.between(0, (1 << SHIFT_BITS) - 1)
    pairs = [(-half, -half), (-half, half - 1)]
    while len(pairs) < length:
        # These two have one trailing zero fewer than the shift, which makes a tie.
        zeros = dice.randint(max(shift - LANE_BITS, 0), min(max(shift - 1, 0), LANE_BITS - 1))
        x, y = ((corner(dice) | 1) << n for n in (zeros, max(shift - 1 - zeros, 0)))
        tie = x + dice.choice((0, 0, 1, -1)), y
        pairs.append(tie if dice.chance(0.7) else (corner(dice), corner(dice)))
    dice.shuffle(pairs)
    source, *targets = (
        dice.within(each, 2 * length * _WORD) for each in dice.sample(draft.zones, 3)
    )
    transfers.place(draft, np.array(pairs).T.astype("<i4").tobytes(), source.start, plane)

    def words(start: int) -> Operand:
        return Operand(start, 0, Element.INT32, Extent.ROW)

    program = [VectorUop(each=True, input=1, keep=True)]
    for n, rounding in enumerate(dice.sample(list(Round), OUTPUTS)):
        limits = {"clamped": dice.chance(0.3), "low": -half, "high": half - 1}
        ends = {"store": True, "output": n, "ends": n == OUTPUTS - 1}
        scaling: dict[str, Any] = {"shift": shift, "rounding": rounding, **limits, **ends}
        program.append(VectorUop(each=True, factor=Term.R0, square=dice.chance(0.1), **scaling))
    inputs = [words(source.start), words(source.start + length * _WORD)]
    fields = _install(draft, program) | {"length": length, "plane": plane}
    _issue(draft, fields, inputs, [words(each.start) for each in targets])


def gather(draft: Draft) -> None:
    """An indexed transfer whose offsets VECTOR computes, as for an embedding or a cache."""
    config, dice = draft.config, draft.dice
    i = transfers.indexed(draft)
    source, target = (dice.within(each, i.cols * _WORD) for each in dice.sample(draft.zones, 2))
    mask: dict[str, Any] = {"b": Term.CONSTANT, "constant": i.limit, "combine": Combine.AND}
    fields = _install(draft, [VectorUop(store=True, **mask)]) | {"rows": i.cols}
    ids, offsets = (Operand(s.start, _WORD, Element.INT32, Extent.ONE) for s in (source, target))
    _issue(draft, fields, [ids], [offsets])
    bus = config.bus_bytes
    beat = -(-draft.data_bytes // bus)
    draft.data_bytes = (beat + i.cols) * bus
    steps: dict[str, Any] = {"cols": i.cols, "sram_x": _WORD, "dram_x": bus}
    draft.emit(Store(dram=beat * bus, sram=target.start, length=_WORD, **steps))
    rows = {"row": i.index, "rows": i.cols, "beats": 1}
    draft.emit(Fill(buffer=Buffer.OFFSETS, segment=Segment.DATA, beat=beat, **rows))
    transfers.emit_indexed(draft, i)


def _shape(draft: Draft) -> tuple[int, int]:
    """Rows and columns, often next to a whole number of strips or of chunks."""
    dice, lanes = draft.dice, draft.config.vector_lanes
    most = draft.zone_bytes // _WORD
    rows = dice.size(4 * STRIP)
    if dice.chance(0.3):
        rows = STRIP * dice.size(3) + dice.randint(-1, 1)
    length = dice.size(most // rows) if dice.chance(0.5) else dice.size(4) * lanes
    length += dice.randint(-1, 1) * dice.chance(0.4)
    return rows, max(min(length, most // rows), 1)


def _operand(
    draft: Draft, places: Sequence[range], rows: int, length: int, *, present: bool, read: bool
) -> Operand:
    dice = draft.dice
    # INT32 shows every bit of a result.
    element = dice.choice((*Element, *[Element.INT32] * (1 if read else 4)))
    if not present:
        return _stray(draft, Operand(element=element))
    operand = Operand(0, 0, element, Extent.ONE if dice.chance(0.25) else Extent.ROW)
    size = operand.row_bytes(length)
    results = [s for s in draft.unsaved[-2:] if any(s[0] in p and s[-1] in p for p in places)]
    if read and results and len(results[-1]) >= rows * size and dice.chance(0.5):
        places = results[-1:]
    grid = draft.grid(places, rows, 1, size, overlap=read)
    if read and dice.chance(0.1):
        numbers = [
            corner(dice, 8 * element.size) for _ in range(len(grid.spans[0]) // element.size)
        ]
        content = np.array(numbers).astype(element.dtype).tobytes()
        transfers.place(draft, content, grid.start, dice.randrange(draft.config.batch))
    return operand._replace(address=grid.start, step=grid.y_step)


def _stray(draft: Draft, operand: Operand) -> Operand:
    """What is never read or written may lie anywhere."""
    address, step = (draft.anything(Vector, name) for name in operand_fields(INPUT_NAMES[0])[:2])
    return operand._replace(address=address, step=step)


def _install(draft: Draft, program: Sequence[VectorUop]) -> dict[str, Any]:
    rows = draft.dice.within(range(draft.config.program_depth), len(program))
    draft.fill(Buffer.PROGRAM, rows.start, buffers.pack_uops(program, draft.config))
    return {"uop": rows.start, "uops": len(rows)}


def _fields(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> dict[str, Any]:
    named = (*zip(INPUT_NAMES, inputs), *zip(OUTPUT_NAMES, outputs))
    return {k: v for name, each in named for k, v in zip(operand_fields(name), each, strict=True)}


def _issue(
    draft: Draft, fields: dict[str, Any], inputs: Sequence[Operand], outputs: Sequence[Operand]
) -> None:
    i = Vector(**fields, **_fields(inputs, outputs))
    written = []
    for each in outputs:
        last = each.address + (i.rows - 1) * each.step + each.row_bytes(i.length)
        written += draft.covered(each.address, last) if each.extent != Extent.NONE else []
    draft.before_writing(written)
    draft.emit(i)
    draft.unsaved += written
