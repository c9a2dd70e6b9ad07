"""The shape of each on-chip buffer, and how its rows are laid out in DRAM."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.config import Config
from tilewright.errors import StreamError
from tilewright.isa.custom import instructions
from tilewright.isa.formats import (
    ADD_SHIFT,
    ADDRESS_BITS,
    OFFSET_DEPTH,
    SCALE_BITS,
    SCALE_SETS,
    SCALED_BITS,
    SHIFT_BITS,
    Buffer,
    Uop,
    filled_buffers,
)
from tilewright.isa.layout import Layout, layout
from tilewright.isa.vector import LANE_BITS, REGISTERS, STRIP, VectorUop

AnyUop = TypeVar("AnyUop", Uop, VectorUop)
Rows = NDArray[np.uint8]
"""Rows of a buffer as they lie in DRAM: shape (rows, a whole number of bus beats)."""


@dataclass(frozen=True)
class Shape:
    """`depth` rows of `bits`, which FILL writes in `beats` bus beats each."""

    depth: int
    bits: int
    beats: int
    copies: int
    """Each reader has a copy, because a memory has one read port."""


def param_dtype(config: Config) -> "np.dtype[np.void]":
    """A PARAMS row. The biases come first, so a per-tensor layer can fill only those."""
    word, lanes = SCALED_BITS // 8, (config.lanes,)
    return np.dtype(
        [("bias", f"<i{word}", lanes), ("multiplier", f"<u{word}", lanes), ("shift", "u1", lanes)]
    )


def table_bits(config: Config) -> int:
    """Width of a signed table entry: an operand of ADD, scaled by at most one."""
    return config.input_bits + 1 + ADD_SHIFT


def weight_bits(buffer: Buffer, config: Config) -> int:
    """Width of a value in WEIGHTS or TAPS. Taps are few and sensitive, so they stay bytes."""
    return config.weight_bits if buffer == Buffer.WEIGHTS else config.input_bits


@cache
def shape(buffer: Buffer, config: Config) -> Shape:
    """A WEIGHTS row is [block_in][block_out], and a TAPS row [alu_taps][block_out]."""
    vector = config.block_out * weight_bits(buffer, config)
    depth, bits, copies = {
        Buffer.WEIGHTS: (config.weight_depth, config.block_in * vector, 1),
        Buffer.TAPS: (config.tap_depth, config.alu_taps * vector, 1),
        Buffer.PARAMS: (config.param_depth, param_dtype(config).itemsize * 8, 1),
        Buffer.UOPS: (config.uop_depth, layout(Uop, config).bits, 2),
        Buffer.TABLES: (
            config.tables << config.input_bits,
            table_bits(config),
            config.lanes * config.batch,
        ),
        Buffer.PROGRAM: (config.program_depth, layout(VectorUop, config).bits, 1),
        Buffer.CURVES: (config.curve_depth, LANE_BITS, config.vector_lanes),
        Buffer.OFFSETS: (OFFSET_DEPTH, ADDRESS_BITS, 2),
        Buffer.SCALES: (
            config.weight_depth // SCALE_SETS,
            SCALE_SETS * max(config.block_out * SCALE_BITS, config.bus_bits),
            1,
        ),
    }[buffer]
    return Shape(depth, bits, -(-bits // config.bus_bits), copies)


@cache
def port_share(config: Config) -> int:
    """The beats of a row that FILL brings through one port, before the next port takes over.

    At least two, so that the hardware's count within a share has a bit. And the same beat of
    every set of scales goes to one memory, so those come through one port.
    """
    longest = max(shape(buffer, config).beats for buffer in filled_buffers(config))
    least = SCALE_SETS if config.block_scales else 2
    return max(1 << (-(-longest // config.core_ports) - 1).bit_length(), least)


def stored_scales(config: Config) -> Shape:
    """SCALES as its memories hold it: a set in each row, of which GEMM takes half at a time.

    Halves that come in separate beats of one port get a row each, which saves choosing.
    """
    bits, beats = config.block_out * SCALE_BITS, shape(Buffer.SCALES, config).beats
    parts = 2 if SCALE_SETS < beats <= port_share(config) else 1
    return Shape(config.weight_depth * parts, bits // parts, beats // SCALE_SETS // parts, 1)


def sram_bytes(config: Config) -> int:
    """All on-chip memory: every copy of every buffer, the queues and the DMA's FIFOs."""
    shapes = [shape(buffer, config) for buffer in filled_buffers(config)]
    filled = sum(each.depth * each.bits * each.copies for each in shapes)
    accumulators = (config.acc_depth + config.alu_depth) * config.block_out * config.acc_bits
    # A queued instruction carries its index, in four bytes.
    queues = config.queue_depth * sum(
        layout(kind, config).bytes + 4 for kind in instructions(config)
    )
    # An upper bound for the small FIFOs, which the tests hold against the generated hardware.
    fifos = 2176 + (2 * config.burst_beats + 28) * config.bus_bytes + 48 * config.bursts_in_flight
    fifos += 8 * config.batch * config.bus_bytes + 2 * config.vector_bytes
    fifos += (config.core_ports - 1) * 16 * config.bursts_in_flight
    if config.pixels > 1:
        fifos += 768 + 32 * config.pixels * (config.batch * config.read_bytes + 18)
    if config.vector_lanes:
        # Both engines' backlogs and the rows' totals, MOVE's tiles, and the queues' own FIFOs.
        fifos += (
            1792
            + 40 * config.vector_port_bytes
            + config.move_bytes * (32 + max(32, 4 * config.move_bytes))
        )
    registers = config.vector_lanes * REGISTERS * STRIP * (LANE_BITS + SHIFT_BITS)
    return (filled + config.batch * accumulators + registers) // 8 + (
        config.batch * config.act_bytes + queues + fifos
    )


def pack_rows(values: NDArray[np.generic], config: Config) -> Rows:
    """One row for each entry of the first axis, padded with zeros to whole beats."""
    rows = np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8)
    padding = -rows.shape[1] % config.bus_bytes
    return np.pad(rows, ((0, 0), (0, padding))) if padding else rows


def pack_weights(values: NDArray[np.int8], buffer: Buffer, config: Config) -> Rows:
    """Rows of WEIGHTS or TAPS. Two 4-bit weights share a byte, with the first in its low half."""
    if weight_bits(buffer, config) == 8:
        return pack_rows(values, config)
    if values.min() < -8 or values.max() > 7:
        raise StreamError(
            f"weights from {values.min()} to {values.max()} do not fit weight_bits = 4, which "
            "holds -8 to 7; quantise them to 4 bits, or use a config with weight_bits = 8"
        )
    halves = values.reshape(len(values), -1).view(np.uint8) & 0xF
    return pack_rows(halves[:, ::2] | halves[:, 1::2] << 4, config)


def pack_scales(sets: NDArray[np.int16], config: Config) -> Rows:
    """Rows of SCALES from `sets[block, block_out]`, the last one made up with zeros.

    A row holds its sets' first beats, then their second ones, and so on. So each memory port's
    share is some lanes of every set, and all ports bring scales at once.
    """
    beats = pack_rows(np.pad(sets.astype("<i2"), ((0, -len(sets) % SCALE_SETS), (0, 0))), config)
    rows = beats.reshape(len(beats) // SCALE_SETS, SCALE_SETS, -1, config.bus_bytes)
    return rows.swapaxes(1, 2).reshape(len(rows), -1)


def unpack_scales(rows: Rows, config: Config) -> NDArray[np.int16]:
    """The sets in rows of SCALES."""
    beats = rows.reshape(len(rows), -1, SCALE_SETS, config.bus_bytes).swapaxes(1, 2)
    sets: NDArray[np.int16] = beats.reshape(len(rows) * SCALE_SETS, -1).view("<i2")
    return sets[:, : config.block_out]


def pack_uops(uops: Sequence[Uop] | Sequence[VectorUop], config: Config) -> Rows:
    """A window's micro-ops as rows of UOPS, or a vector program's as rows of PROGRAM."""
    found: Layout[Any] = layout(type(uops[0]), config)
    data = np.frombuffer(b"".join(map(found.encode, uops)), np.uint8).reshape(len(uops), -1)
    return pack_rows(data[:, : -(-found.bits // 8)], config)


def unpack_uops(rows: Rows, kind: type[AnyUop], config: Config) -> list[AnyUop]:
    """The micro-ops in rows of UOPS or of PROGRAM."""
    return [layout(kind, config).decode(row.tobytes()) for row in rows]
