"""The quick estimate of what a config takes on an FPGA, from the hardware's structure.

Multipliers and memories are counted. Logic is a sum over the units, each a function of the widths
that it handles, with factors read from Yosys's 7-series netlists. `make check-estimate` holds the
result against synthesis; run it after a change to `tilewright.hw`.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tilewright.boards.board import Board, Resources
from tilewright.boards.memories import Memory, in_urams, mapped
from tilewright.config import Config
from tilewright.hw.depths import SCALING_STAGES, array_stages, depths
from tilewright.isa.buffers import shape, stored_scales
from tilewright.isa.formats import (
    INSTRUCTIONS,
    WORD_BITS,
    Buffer,
    act_bits,
    filled_buffers,
    index_bits,
)
from tilewright.isa.layout import layout
from tilewright.isa.rams import in_ultra_ram
from tilewright.isa.registers import INDEX_BITS


class _Factors(NamedTuple):
    """A family's cells for one of the 7 series."""

    luts: float = 1
    ffs: float = 1
    wide: float = 1
    """DSP blocks for one of the array's 25 x 9 multipliers."""
    narrow: float = 1
    """For one of up to 18 x 18."""
    port_bits: int = 25
    """The widest operand for which `wide` holds. A wider one takes twice as many."""


_FACTORS: Mapping[str, _Factors] = {
    "zynq7": _Factors(),
    "zynqmp": _Factors(port_bits=27),
    "cyclone5": _Factors(1.2, 1.25, 1, 0.5, 27),  # from the data sheet's cells; never synthesised
    "ecp5": _Factors(2.1, 1.25, 2, 1, 36),  # from one 8 x 8 design, packed by nextpnr
}


def estimate(config: Config, board: Board | None = None) -> Resources:
    """The accelerator alone, in the cells of the board's family, or else of the 7 series.

    A user's own engines are left out: only synthesis knows what they take.
    """
    family = board.family if board else "zynq7"
    memories = [
        in_urams(each)
        if in_ultra_ram(config, each.depth, registered=each.registered)
        else mapped(each, family)
        for each in _memories(config)
    ]
    luts, ffs = map(sum, zip(*_logic(config), strict=True))
    factors = _FACTORS[family]
    return Resources(
        luts=round(luts * factors.luts) + sum(each.luts for each in memories),
        ffs=round(ffs * factors.ffs) + sum(each.ffs for each in memories),
        dsps=dsp_blocks(config, family, config.lut_rows, config.lut_taps),
        brams=sum(each.brams for each in memories),
        urams=sum(each.urams for each in memories),
    )


def dsp_blocks(config: Config, family: str, lut_rows: int, lut_taps: int) -> int:
    """Of one core, with these values in place of the config's own."""
    factors = _FACTORS[family]
    pairs = config.pixels * (config.block_in - lut_rows) * config.block_out // 2
    # Each pixel has a correction, and each of POST's lanes four partial products and MUL.
    taps = config.alu_taps * config.block_out - _alu_in_luts(config, lut_taps)
    others = config.pixels + taps + 5 * config.lanes
    scales = config.block_scales * config.block_out // 2 * factors.wide
    operand = 2 * config.weight_bits + config.input_bits + index_bits(config.dsp_chain)
    pair = factors.wide * (1 + (operand > factors.port_bits)) if operand > 18 else factors.narrow
    # The vector unit's lanes have four partial products too, but serve all planes.
    shared = 4 * config.vector_lanes * factors.narrow
    return math.ceil(config.batch * (pairs * pair + others * factors.narrow + scales) + shared)


def lut_multipliers(config: Config, lut_rows: int, lut_taps: int) -> float:
    """The 7-series LUTs of one plane's multipliers that take no DSP block."""
    in_rows = 6 * config.weight_bits * lut_rows * config.pixels * config.block_out
    return in_rows + 63 * _alu_in_luts(config, lut_taps)


def _alu_in_luts(config: Config, lut_taps: int) -> int:
    more = min(config.lut_lanes, config.block_out) if lut_taps < config.alu_taps else 0
    return lut_taps * config.block_out + more


def _memories(config: Config) -> Iterator[Memory]:
    for buffer in filled_buffers(config):
        rows = stored_scales(config) if buffer == Buffer.SCALES else shape(buffer, config)
        word = min(config.bus_bits, WORD_BITS)
        if buffer == Buffer.WEIGHTS and config.lut_rows < config.block_in:
            word = min(word, rows.bits // config.block_in)  # Each row of a tile is read apart.
        whole, rest = divmod(rows.bits, word)
        yield Memory(rows.depth, word, whole * rows.copies)
        yield Memory(rows.depth, rest, rows.copies)
    for depth in (config.acc_depth, config.alu_depth):
        yield Memory(depth, config.block_out * config.acc_bits, config.batch)
    banks, width = config.act_banks, config.vector_bytes
    yield Memory(config.act_bytes // width // banks, 8 * width, banks * config.batch, width)

    address, fifos = act_bits(config), depths(config)
    for depth, bits in (
        *((config.queue_depth, layout(kind, config).bits + INDEX_BITS) for kind in INSTRUCTIONS),
        *[(fifos.in_flight, len(INSTRUCTIONS) + INDEX_BITS)] * len(INSTRUCTIONS),
        (fifos.prefetch_beats, config.bus_bits),
        (fifos.notes, 6 * address),  # of the three movers
        # The engines' backlogs, as one memory.
        (fifos.store_beats, 3 * config.bus_bits + 24 * address),
    ):
        yield Memory(depth, bits, registered=False)
    if (pixels := config.pixels) > 1:
        yield Memory(
            fifos.pixel_fifo, 8 * config.batch * config.read_bytes, pixels, registered=False
        )
        # What each pixel reads of a tap, and then of a piece.
        yield Memory(fifos.pixel_fifo, 150 + pixels * (4 * address + 45), registered=False)


def _logic(config: Config) -> Iterator[tuple[float, float]]:
    """LUTs and flip-flops, unit by unit."""
    planes, inputs, outputs, lanes = config.batch, config.block_in, config.block_out, config.lanes
    address, bus, taps = act_bits(config), config.bus_bits, config.alu_taps
    # Registers, counters, the AXI ports, fetch, queues and tokens.
    yield 2500 + 6.5 * bus, 2750 + 14 * bus
    # LOAD, FILL and STORE.
    yield 500 + 55 * address + 4 * bus, 1500 + 40 * address + 2.5 * bus
    # The two tap generators.
    yield 170 + 38 * address, 1650 + 19 * address
    yield (config.core_ports - 1) * (140 + bus), (config.core_ports - 1) * (130 + bus)
    # GEMM, for each pixel: its inputs, the trees after the chains, and each output's sum.
    pixels, rows, acc = config.pixels, config.lut_rows, config.acc_bits
    terms = -(-(inputs - rows) // config.dsp_chain) + rows // 2
    trees = (10.5 + config.weight_bits) * (terms - 1) * outputs
    skew = 9 * inputs * (2 + config.dsp_chain / 2)
    yield (
        100 + planes * pixels * (trees + (22 + acc) * outputs + 13 * inputs),
        45 * (array_stages(config) + 8) + planes * pixels * (trees + (24 + acc) * outputs + skew),
    )
    # Both engines' accumulators, and the weight tile's register.
    yield planes * 5 * acc * outputs, (planes * 6 * acc + config.weight_bits * inputs) * outputs
    if pixels > 1:
        # Each pixel's place in the input, its half of a read, and its turn to be written.
        turns = planes * acc * outputs
        yield (
            pixels * (25 * address + (6 + 8 * planes) * inputs) + turns * -(-pixels // 4),
            pixels * (100 * address + 8 * planes * inputs + turns),
        )
    # Multipliers in LUTs, whose sums wait for those of a long chain.
    waits = max(array_stages(config) - index_bits(inputs) - config.weight_bits - 1, 0) * bool(rows)
    yield 0, planes * pixels * outputs * 30 * waits
    yield (
        planes * lut_multipliers(config, rows, config.lut_taps),
        planes * outputs * 11 * config.weight_bits * rows * pixels
        + planes * 190 * _alu_in_luts(config, config.lut_taps),
    )
    if config.block_scales:
        # Control, and the choice of half a set. The sums wait in registers while they are scaled.
        choice = 8 * outputs * (stored_scales(config).depth == config.weight_depth)
        yield 150 + choice, 400 + planes * outputs * (SCALING_STAGES + 3) * acc
    # The ALU.
    yield planes * outputs * (55 + 20 * taps), 300 + planes * outputs * (45 + 30 * taps)
    # POST.
    yield 350 + planes * (540 * lanes + 18 * outputs), 3800 + planes * 840 * lanes
    if wide := config.vector_lanes:
        # VECTOR with its registers, and MOVE. Then their queues and tokens, and the offsets.
        yield 1300 + 1100 * wide + 32 * config.vector_port_bytes, 6400 + 1050 * wide
        yield 250 + 130 * config.move_bytes, 800 + 65 * config.move_bytes
        yield 1750, 1000
    # The scratchpad: each reader chooses a bank and rotates; each bank chooses a writer.
    banks, width = config.act_banks, config.vector_bytes
    ports = 3 + pixels + bool(config.vector_lanes)
    written = max(bus, 8 * lanes, 8 * config.vector_port_bytes)
    readers = ports * 8 * width * (1 + banks / 4 + index_bits(width) / 2)
    yield (
        planes * (readers + banks * written) + banks * (width + 3 * address),
        planes * 8 * width * (banks + 2.5 * ports) + 100 * ports,
    )
