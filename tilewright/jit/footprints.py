"""What each instruction reads and writes."""

from collections.abc import Sequence
from math import gcd

from tilewright.config import Config
from tilewright.isa import custom
from tilewright.isa.formats import (
    Alu,
    Buffer,
    Custom,
    Fill,
    Gemm,
    Instruction,
    Load,
    Mode,
    Post,
    Segment,
    Source,
    Store,
    Uop,
    coordinate_bits,
)
from tilewright.isa.vector import Extent, Move, Operand, Vector
from tilewright.jit.regions import DATA, SCRATCHPAD, Footprint, Region, dense, strided


def footprint(instruction: Instruction, kernel: Sequence[Uop], config: Config) -> Footprint:
    """`kernel` holds the micro-ops of a GEMM or ALU instruction.

    The CONST segment is left out, because nothing writes it. Planes are not told apart.
    """
    match instruction:
        case Load() | Store():
            return _transfer(instruction)
        case Fill():
            return _fill(instruction, config)
        case Gemm() | Alu():
            return _window(instruction, kernel, config)
        case Post():
            return _post(instruction, config)
        case Vector():
            return _vector(instruction)
        case Move():
            return _move(instruction, config)
        case Custom():
            reads, writes = (
                [dense(SCRATCHPAD, span.start, len(span)) for span in spans if span]
                for spans in custom.accesses(instruction)
            )
            return Footprint(reads, writes)
    raise TypeError(f"no footprint is defined for {type(instruction).__name__}")


def _transfer(i: Load | Store) -> Footprint:
    dram = strided(DATA, i.dram, i.length, (i.rows, i.dram_y), (i.cols, i.dram_x))
    sram = strided(SCRATCHPAD, i.sram, i.length, (i.rows, i.sram_y), (i.cols, i.sram_x))
    reads = []
    if i.indexed:
        # The offsets are known only at run time, so it may reach as far as `limit` allows.
        dram = Region(DATA, dram.start, dram.stop + i.limit)
        reads.append(dense(Buffer.OFFSETS.name, i.index, i.cols))
    if isinstance(i, Store):
        return Footprint([*reads, sram], [dram])
    return Footprint([*reads, dram] if i.segment == Segment.DATA else reads, [sram])


def _fill(i: Fill, config: Config) -> Footprint:
    dram = dense(DATA, i.beat * config.bus_bytes, i.rows * i.beats * config.bus_bytes)
    return Footprint(
        [dram] if i.segment == Segment.DATA else [], [dense(i.buffer.name, i.row, i.rows)]
    )


def _window(i: Gemm | Alu, kernel: Sequence[Uop], config: Config) -> Footprint:
    if isinstance(i, Gemm):
        source, buffer, rows = Source.GEMM, Buffer.WEIGHTS, -(-i.run // config.block_in)
        cols, run = i.cols, i.run + (i.blocks - 1) * i.block_step
    else:
        source, buffer, rows = Source.ALU, Buffer.TAPS, 1
        cols, run = i.cols + i.taps - 1, i.tail + (i.blocks - 1) * i.block_step
        if i.blocks > 1:
            run = max(run, config.block_out + (i.blocks - 2) * i.block_step)
    weights = [uop.weight for uop in kernel]
    span = max(weights) - min(weights) + (i.blocks - 1) * i.weight_step + rows
    reads = [
        dense(Buffer.UOPS.name, i.uop, i.uops),
        dense(buffer.name, i.weight + min(weights), span),
        *_inputs(i, kernel, cols, run, config),
    ]
    if isinstance(i, Gemm) and i.scaled:
        reads.append(dense(Buffer.SCALES.name, i.scale_rows.start, len(i.scale_rows)))
    return Footprint(reads, [dense(source.name, i.acc, i.acc_rows)])


def _axis(offsets: list[int], count: int, step: int, config: Config) -> tuple[int, int, int]:
    """The first and last coordinate of a window's loop, and a step that divides all between."""
    first, last = min(offsets), max(offsets) + (count - 1) * step
    limit = 1 << coordinate_bits(config) - 1
    if last >= limit:
        return -limit, limit, 1
    return first, last, gcd(step if count > 1 else 0, *(offset - first for offset in offsets))


def _inputs(
    i: Gemm | Alu, kernel: Sequence[Uop], cols: int, run: int, config: Config
) -> list[Region]:
    top, bottom, y_step = _axis([i.y + uop.dy for uop in kernel], i.rows, i.y_step, config)
    left, right, x_step = _axis([i.x + uop.dx for uop in kernel], cols, i.x_step, config)
    x_start, x_stop = max(left, 0), min(right + run, i.width)
    pitch = gcd(y_step, x_step)
    step = y_step or 1
    wrap = i.ring_end - i.src
    regions = []
    for base, low, high in (i.src, 0, wrap), (i.src - i.ring_size, wrap, i.height):
        low, high = max(low, top, 0), min(high, bottom + 1, i.height) - 1
        low, high = low + (top - low) % step, high - (high - top) % step
        if low <= high and x_start < x_stop:
            start, stop = base + low + x_start, base + high + x_stop
            comb = pitch if pitch > run else 0
            regions.append(Region(SCRATCHPAD, start, stop, comb, base + top + left, run))
    return regions


def _post(i: Post, config: Config) -> Footprint:
    blocks = -(-i.channels // config.block_out)
    reads = [dense(i.source.name, i.acc, blocks * i.rows * i.cols)]
    if i.biased or i.per_channel:
        reads.append(dense(Buffer.PARAMS.name, i.param, -(-i.channels // config.lanes)))
    if i.mode in (Mode.TABLE, Mode.ADD):
        entries = 1 << config.input_bits
        reads.append(dense(Buffer.TABLES.name, i.table * entries, entries))
    if i.mode.binary:
        length = 1 if i.other_splat else i.channels
        reads.append(strided(SCRATCHPAD, i.other, length, (i.rows, i.other_y), (i.cols, i.other_x)))
    length = i.channels * i.mode.size
    written = strided(SCRATCHPAD, i.dst, length, (i.rows, i.dst_y), (i.cols, i.dst_x))
    return Footprint(reads, [written])


def _vector(i: Vector) -> Footprint:
    """Every operand that it names counts in full, whatever the program does with it."""

    def regions(operands: Sequence[Operand]) -> list[Region]:
        return [
            strided(SCRATCHPAD, each.address, each.row_bytes(i.length), (i.rows, each.step))
            for each in operands
            if each.extent != Extent.NONE
        ]

    reads = [dense(Buffer.PROGRAM.name, i.uop, i.uops), *regions(i.inputs)]
    if i.entries:
        reads.append(dense(Buffer.CURVES.name, i.table, i.entries))
    return Footprint(reads, regions(i.outputs))


def _move(i: Move, config: Config) -> Footprint:
    read = strided(SCRATCHPAD, i.src, i.cols << i.size, (i.matrices, i.src_z), (i.rows, i.src_y))
    rows, cols = (i.cols, i.rows) if i.transpose else (i.rows, i.cols)
    if i.to_weights:
        tiles, blocks = -(-rows // config.block_in), -(-cols // config.block_out)
        written = strided(Buffer.WEIGHTS.name, i.weight, tiles, (blocks, i.weight_step))
    else:
        written = strided(SCRATCHPAD, i.dst, cols << i.size, (i.matrices, i.dst_z), (rows, i.dst_y))
    return Footprint([read], [written])
