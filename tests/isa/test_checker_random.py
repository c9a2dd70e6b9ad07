"""The checker against a brute-force search, on random streams that lack one token."""

import dataclasses
import random
import re
from itertools import product

import pytest

from tests.helpers.configs import CONFIGS, TINY_VECTOR
from tilewright.check.random_streams import random_job
from tilewright.errors import StreamError
from tilewright.isa.checker import check
from tilewright.isa.formats import (
    MOST_ENGINES,
    Buffer,
    Fill,
    Gemm,
    Load,
    Mode,
    Post,
    Segment,
    Transfer,
    Uop,
    coordinate_bits,
)
from tilewright.isa.layout import decode, layout
from tilewright.isa.vector import Move, Term, Vector, VectorUop


def cells(memory, start, length):
    return {(memory, at) for at in range(start, start + length)}


def strided(memories, i, start, y_step, x_step, length):
    places = product(memories, range(i.rows), range(i.cols))
    return set().union(*(cells(m, start + y * y_step + x * x_step, length) for m, y, x in places))


def window_reads(i, uops, config):
    gemm, half = isinstance(i, Gemm), 1 << coordinate_bits(config) - 1
    reads = cells("UOPS", i.uop, i.uops)
    for block, uop in product(range(i.blocks), uops[i.uop :][: i.uops]):
        run = i.run if gemm else i.tail if block == i.blocks - 1 else config.block_out
        weight = i.weight + block * i.weight_step + uop.weight
        reads |= cells(
            *(("WEIGHTS", weight, -(-run // config.block_in)) if gemm else ("TAPS", weight, 1))
        )
        if gemm and i.scaled:
            reads.add(("SCALES", (i.scale + block) // 8))
        for row, col in product(range(i.rows), range(i.cols if gemm else i.cols + i.taps - 1)):
            y = (i.y + uop.dy + row * i.y_step + half) % (2 * half) - half
            x = (i.x + uop.dx + block * i.block_step + col * i.x_step + half) % (2 * half) - half
            start = i.src + y - (i.ring_size if i.src + y >= i.ring_end else 0)
            inside = [n for n in range(x, x + run) if 0 <= y < i.height and 0 <= n < i.width]
            reads |= {(plane, start + n) for plane in range(config.batch) for n in inside}
    return reads


def post_reads(i, config):
    reads = cells(i.source.name, i.acc, -(-i.channels // config.block_out) * i.rows * i.cols)
    if i.biased or i.per_channel:
        reads |= cells("PARAMS", i.param, -(-i.channels // config.lanes))
    if i.mode in (Mode.TABLE, Mode.ADD):
        reads |= cells("TABLES", 256 * i.table, 256)
    if i.mode.binary:
        length = 1 if i.other_splat else i.channels
        reads |= strided(range(config.batch), i, i.other, i.other_y, i.other_x, length)
    return reads


def vector_cells(i, program):
    def operand(each, loop):
        size = each.row_bytes(i.length if loop else 1)
        return set().union(
            *(cells(i.plane, each.address + y * each.step, size) for y in range(i.rows))
        )

    reads, writes = cells("PROGRAM", i.uop, i.uops), set()
    for uop in program[i.uop :][: i.uops]:
        reads |= cells("CURVES", i.table, i.entries * uop.lookup)
        if Term.INPUT in (uop.a, uop.b, uop.factor) and uop.input < len(i.inputs):
            reads |= operand(i.inputs[uop.input], uop.each)
        if uop.store and i.outputs[uop.output].extent > uop.each:
            writes |= operand(i.outputs[uop.output], uop.each)
    return reads, writes


def move_cells(i, config):
    reads, writes, size = set(), set(), 1 << i.size
    for z, y, x in product(range(i.matrices), range(i.rows), range(i.cols)):
        reads |= cells(i.plane, i.src + z * i.src_z + y * i.src_y + x * size, size)
        row, col = (x, y) if i.transpose else (y, x)
        if i.to_weights:
            block = i.weight + col // config.block_out * i.weight_step
            writes.add(("WEIGHTS", block + row // config.block_in))
        else:
            writes |= cells(i.plane, i.dst + z * i.dst_z + row * i.dst_y + col * size, size)
    return reads, writes


def offset_runs(segment, i, offsets):
    """An offset of None is computed."""
    runs = set()
    for y, (x, offset) in product(range(i.rows), enumerate(offsets[i.index :][: i.cols])):
        start = i.dram + y * i.dram_y + x * i.dram_x + (offset or 0)
        runs |= cells(segment, start, i.length + i.limit * (offset is None))
    return runs


def footprints(stream, job, config):
    """Every cell that each instruction reads, and writes. A plane's number names its scratchpad."""
    held, bus = {buffer: [None] * 1024 for buffer in Buffer}, config.bus_bytes
    decoders = {
        Buffer.UOPS: layout(Uop, config).decode,
        Buffer.PROGRAM: layout(VectorUop, config).decode,
        Buffer.OFFSETS: lambda row: int.from_bytes(row[:4], "little"),
    }
    for i in stream:
        if isinstance(i, Transfer):
            segment = getattr(i, "segment", Segment.DATA).name
            dram = strided([segment], i, i.dram, i.dram_y, i.dram_x, i.length)
            sram = strided([i.plane], i, i.sram, i.sram_y, i.sram_x, i.length)
            dram = offset_runs(segment, i, held[Buffer.OFFSETS]) if i.indexed else dram
            offsets = cells("OFFSETS", i.index, i.cols * i.indexed)
            yield (dram | offsets, sram) if isinstance(i, Load) else (sram | offsets, dram)
        elif isinstance(i, Fill):
            for n in range(i.rows if i.buffer in decoders else 0):
                row = job.constants[(i.beat + n * i.beats) * bus :][: i.beats * bus].tobytes()
                held[i.buffer][i.row + n] = None if i.segment else decoders[i.buffer](row)
            read = cells(i.segment.name, i.beat * bus, i.rows * i.beats * bus)
            yield read, cells(i.buffer.name, i.row, i.rows)
        elif isinstance(i, Vector):
            yield vector_cells(i, held[Buffer.PROGRAM])
        elif isinstance(i, Move):
            yield move_cells(i, config)
        elif isinstance(i, Post):
            length = i.channels * i.mode.size
            yield (
                post_reads(i, config),
                strided(range(config.batch), i, i.dst, i.dst_y, i.dst_x, length),
            )
        else:
            blocks = 1 if getattr(i, "scaled", False) else i.blocks
            written = cells(i.engine.name, i.acc, blocks * i.rows * i.cols)
            yield window_reads(i, held[Buffer.UOPS], config), written


def token_pairs(stream):
    """The giving and the taking instruction of every token."""
    for giver, taker in product(range(MOST_ENGINES), repeat=2):
        gives = [n for n, i in enumerate(stream) if i.engine == giver and i.signal >> taker & 1]
        takes = [n for n, i in enumerate(stream) if i.engine == taker and i.wait >> giver & 1]
        yield from zip(gives, takes, strict=True)


def ancestors(stream):
    pairs, found = list(token_pairs(stream)), []
    for n, i in enumerate(stream):
        before = [m for m in range(n) if stream[m].engine == i.engine][-1:]
        before += [giver for giver, taker in pairs if taker == n]
        found.append(set(before).union(*(found[m] for m in before)))
    return found


@pytest.mark.parametrize(
    ("name", "seed"), [*product(["tiny"], range(6)), ("batch2", 0), *product(["vector"], range(2))]
)
def test_it_finds_a_race_exactly_when_there_is_one(name, seed):
    config = CONFIGS.get(name, TINY_VECTOR)
    job = random_job(config, seed, 100)
    whole = list(decode(job.stream, config))
    touched = list(enumerate(footprints(whole, job, config)))
    conflicts = [
        (a, b)
        for (a, (reads, writes)), (b, (later_reads, later_writes)) in product(touched, touched)
        if a < b and (writes & later_reads or writes & later_writes or reads & later_writes)
    ]
    outcomes = set()
    for giver, taker in random.Random(seed).sample(list(token_pairs(whole)), 30):
        stream = whole.copy()
        signal = whole[giver].signal ^ 1 << whole[taker].engine
        stream[giver] = dataclasses.replace(whole[giver], signal=signal)
        wait = whole[taker].wait ^ 1 << whole[giver].engine
        stream[taker] = dataclasses.replace(whole[taker], wait=wait)
        before = ancestors(stream)
        races = {(a, b) for a, b in conflicts if a not in before[b]}
        outcomes.add(bool(races))
        if races:
            with pytest.raises(StreamError, match="race") as caught:
                check(stream, job.constants, len(job.data), config)
            assert tuple(map(int, re.findall(r"\n +(\d+):", str(caught.value)))) in races
        else:
            check(stream, job.constants, len(job.data), config)
    assert outcomes == {False, True}
