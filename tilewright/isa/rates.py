"""The cycles that each engine takes while nothing stalls it. Every estimate starts from these.

`sim/timing` follows the hardware cycle by cycle, and the tests hold these rates to it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.config import Config
from tilewright.isa import custom
from tilewright.isa.buffers import port_share, shape
from tilewright.isa.formats import (
    Alu,
    Buffer,
    Custom,
    Fill,
    Gemm,
    Instruction,
    Mode,
    Post,
    Transfer,
)
from tilewright.isa.vector import STRIP, Move, Term, Vector, VectorUop

Ints = NDArray[np.int64]
_Address = TypeVar("_Address", int, Ints)

_SHARED_DRAM = 0.75
"""What a DRAM is taken to give, of all that several ports could carry."""
_BURST_TURNAROUND = 2
"""Cycles from the end of a burst until the next takes its place in flight."""
_KEEPING_TURN, _SHORTEST_TURN = 16, 4
"""Slots of a vector micro-op that writes a register, and the fewest of any other."""
_VECTOR_LATENCY, _MOVE_LATENCY = 36, 22
"""Both engines run one instruction at a time, so each pays for the way through their pipelines."""
_TILE_LATENCY = 13
_SCALING_CYCLES, _SHORTEST_SCALED_BLOCK = 2, 4
"""An output is scaled in halves, and its row cannot be read again until it has been written."""


def gemm_cycles(pixels: int, weight_rows: int, config: Config, scaled: bool = False) -> int:
    """Of one block. A weight tile meets a group of pixels in a cycle, which leave one by one."""
    leaving = max(_SCALING_CYCLES * pixels, _SHORTEST_SCALED_BLOCK) if scaled else pixels
    return max(-(-pixels // config.pixels) * weight_rows, leaving)


def fill_cycles(buffer: Buffer, config: Config) -> int:
    """Of one row. Several ports each bring a share, but lead to one DRAM, which is slower."""
    beats, share = shape(buffer, config).beats, port_share(config)
    return min(beats, math.ceil(share / _SHARED_DRAM)) if beats > share else beats


def alu_cycles(rows: int, cols: int, taps: int, weight_rows: int) -> int:
    """The ALU reads a vector a cycle. Its filter must fill before the first output of a row."""
    return rows * (cols + taps - 1) * weight_rows


def post_cycles(pixels: int, channels: int, mode: Mode, config: Config) -> int:
    """A lane writes one byte a cycle, and a binary mode takes the scaler twice."""
    return pixels * -(-channels * mode.size // config.lanes) * (2 if mode.binary else 1)


def _turns(
    program: Sequence[VectorUop], length: int, config: Config, i: Vector | None
) -> Iterator[tuple[int, int]]:
    """Of each micro-op, before a row's last chunk and in it. A wide operand doubles them."""
    lanes, port = config.vector_lanes, config.vector_port_bytes
    reads, writes = (
        {n for n, each in enumerate(side) if each.row_bytes(lanes) > port}
        for side in ((i.inputs, i.outputs) if i else ((), ()))
    )
    chunks, last_lane = divmod(length - 1, lanes)
    for uop in program:
        halved = uop.store and uop.output in writes
        halved |= uop.input in reads and Term.INPUT in (uop.a, uop.b, uop.factor)
        yield (chunks << halved, 1 + (halved and 2 * last_lane >= lanes)) if uop.each else (0, 1)


def vector_steps(
    program: Sequence[VectorUop], rows: int, length: int, config: Config, i: Vector | None = None
) -> int:
    """The busy cycles, one for each row of each turn. Without `i`, operands count as narrow."""
    return rows * sum(map(sum, _turns(program, length, config, i)))


def vector_cycles(
    program: Sequence[VectorUop], rows: int, length: int, config: Config, i: Vector | None = None
) -> int:
    """Of a whole instruction. A strip's rows take a micro-op in turn, and few leave slots empty."""
    totalling = _KEEPING_TURN + config.vector_lanes.bit_length()

    turns = list(zip(program, _turns(program, length, config, i), strict=True))

    def slots(height: int) -> int:
        total = 0
        for uop, (earlier, last) in turns:
            turn = _KEEPING_TURN if uop.keep else max(height, _SHORTEST_TURN)
            total += earlier * turn + last * (totalling if uop.reduce else turn)
        return total

    whole, rest = divmod(rows, STRIP)
    return _VECTOR_LATENCY + (whole and whole * slots(STRIP)) + (rest and slots(rest))


def _move_walk(i: Move, config: Config) -> tuple[int, int, int, int]:
    """The rows and the bytes of a padded matrix, and the rows and the columns of its first tile."""
    rows, size = i.rows, i.cols << i.size
    if i.to_weights:
        down, across = (config.block_in, config.block_out)[:: -1 if i.transpose else 1]
        rows, size = rows + -rows % down, size + -size % across
    side = config.move_bytes >> i.size if i.transpose else 1
    return rows, size, min(side, rows), min(side, size >> i.size)


def move_steps(i: Move, config: Config) -> int:
    """The cycles in which MOVE is busy: one for each piece that it writes."""
    rows, size, height, _ = _move_walk(i, config)
    columns = size >> i.size if i.transpose else -(-size // config.move_bytes)
    return i.matrices * -(-rows // height) * columns


def move_cycles(i: Move, config: Config) -> int:
    """Of a whole instruction. It reads the rows of a tile and writes its columns, one a cycle."""
    rows, size, height, width = _move_walk(i, config)
    strips = i.matrices * -(-size // config.move_bytes)
    # Small tiles wait for a place in the ring, which each holds from its reads to its writes.
    places = max(32, 4 * config.move_bytes) // (config.move_bytes >> i.size if i.transpose else 1)
    waiting = (strips * -(-rows // height) - 1) * (_TILE_LATENCY + height + width) // places
    longest = max(strips * rows, move_steps(i, config), waiting)
    return _MOVE_LATENCY + longest + min(height, width)


def beats(size: float, config: Config) -> float:
    """Of long runs of `size` bytes in all. The bus carries a beat a cycle each way."""
    return size / config.bus_bytes


def run_at(address: _Address, length: int, config: Config) -> tuple[_Address, _Address]:
    """The beats and the bursts of a run of bytes. Both are aligned, so it may start within one."""
    bus, burst = config.bus_bytes, config.bus_bytes * config.burst_beats
    return -(-(address % bus + length) // bus), -(-(address % burst + length) // burst)


def mean_run(alignment: Ints, length: Ints, config: Config) -> tuple[Any, Any]:
    """The mean of `run_at` over the addresses that are multiples of `alignment`."""
    bus, burst = config.bus_bytes, config.bus_bytes * config.burst_beats
    common = np.gcd(alignment, length)
    return 1 + (length - np.gcd(common, bus)) / bus, 1 + (length - np.gcd(common, burst)) / burst


def bus_cycles(beats: Any, bursts: Any, latency: int, in_flight: int) -> Any:
    """Of numbers or arrays. Short bursts cannot fill the bus, since only so many are in flight."""
    return np.maximum(beats, (bursts * (latency + _BURST_TURNAROUND) + beats) / in_flight)


def demand(i: Instruction, config: Config) -> tuple[int, int]:
    """An instruction's busy cycles and its bursts, with no padding and at the worst alignment.

    For VECTOR and MOVE it is their whole time. A program is not in the stream, so it is taken to
    be the slowest of its length.
    """
    if isinstance(i, Transfer):
        cycles, bursts = run_at(-1, i.length, config)
        return i.rows * i.cols * cycles, i.rows * i.cols * bursts
    if isinstance(i, Fill):
        bus, share = config.bus_bytes, port_share(config)
        if i.beats <= share:
            return run_at(i.beat * bus, i.rows * i.beats * bus, config)
        # The port with the first share of each row has the most to bring. Each share is a run,
        # and FILL asks for one a cycle.
        _, bursts_by_row = run_at((i.beat + np.arange(i.rows) * i.beats) * bus, share * bus, config)
        return i.rows * max(share, -(-i.beats // share)), int(bursts_by_row.sum())
    if isinstance(i, Gemm):
        tiles = i.uops * -(-i.run // config.block_in)
        return i.blocks * gemm_cycles(i.rows * i.cols, tiles, config, i.scaled), 0
    if isinstance(i, Alu):
        return alu_cycles(i.rows, i.cols, i.taps, i.blocks * i.uops), 0
    if isinstance(i, Post):
        return post_cycles(i.rows * i.cols, i.channels, i.mode, config), 0
    if isinstance(i, Vector):
        slowest = [VectorUop(each=True, keep=True, reduce=True)] * (2 * i.uops)  # in halves
        return vector_cycles(slowest, i.rows, i.length, config), 0
    if isinstance(i, Move):
        return move_cycles(i, config), 0
    assert isinstance(i, Custom)
    return custom.cycles(i, config), 0
