"""Every pipeline and FIFO depth that decides a cycle count, for the hardware and its timing model.

A FIFO is built from its number here. A pipeline's stages follow from its logic, so it calls
`expect`, and does not elaborate until the number here is its own. This module needs no Amaranth.
"""

from dataclasses import dataclass

from tilewright.config import Config
from tilewright.isa.formats import Fill
from tilewright.isa.layout import layout

ACCESS_STAGES = 2
"""From an address to a request for the scratchpad: its rows, and then its banks."""
READ_LATENCY = 6
"""From a granted read to its data: the grant, the bank, its register, its choice, two rotations."""
PROMPT_LATENCY = 3
"""The same for a user's engine, whose timing is public: it aligns in one stage, after the bank."""
NOTICE = 1
"""How long before its grant a reader that cannot wait must ask."""
BUFFER_LATENCY = 2
"""From a buffer's address to its row: the RAM, and its register."""
DRAIN_LATENCY = 1 + BUFFER_LATENCY
VALUE_DELAY = 1 + DRAIN_LATENCY
"""From an update's command to its values. The result is written in the cycle after those."""
SETTLE = BUFFER_LATENCY + 1
"""Cycles after an update in which another would still read the row's old value."""
SCALING_CYCLES = 2
"""That an output of a scaled GEMM takes, since there are multipliers for half of its lanes."""
SCALING_STAGES = 4 + SCALING_CYCLES - 1
"""A register that gates each half, and the multiplier's three."""
TAP_STAGES = BUFFER_LATENCY + 4
SCALE_STAGES = 10
LUT_TAP_STAGES = 4
LANE_STAGES = 2 + BUFFER_LATENCY + 1 + SCALE_STAGES
"""From a vector lane's registers to its result: read, combine, look up, choose, and scale."""

TOKEN_LATENCY = 3
"""From an instruction's end to the start of one that waits for it."""
LEAD = TOKEN_LATENCY + ACCESS_STAGES + 2
"""GEMM, the ALU and POST cannot stall, so they may end this long before their last write.

No engine reaches a memory sooner than through its loops, an access and a backlog, and the end of a
run takes as long. But a user's engine may read in the cycle after it starts.
"""


@dataclass(frozen=True, kw_only=True)
class Depths:
    """`stages` lead to a queue. A `latency` leads from a grant to a write."""

    in_flight: int = 32
    """The most instructions that an engine holds: enough to fill any pipeline with short ones."""
    prefetch_beats: int
    read_latency: int = READ_LATENCY
    lead: int

    transfer_stages: int = 2
    """From the loops of LOAD and STORE to the burst splitter."""
    fill_stages: int
    """From FILL's queue to the burst splitter."""
    notes: int
    """Runs that are requested and have not yet moved."""
    load_stages: int = ACCESS_STAGES
    fill_latency: int = 1
    store_stages: int = ACCESS_STAGES
    store_beats: int = ACCESS_STAGES + READ_LATENCY + 4
    """Beats between STORE's notes and the bus: as many as pass while one makes that way."""

    offset_stages: int = BUFFER_LATENCY + 1
    """What each run of an indexed transfer waits in its loops, to read its offset and add it."""

    move_stages: int = 2 + ACCESS_STAGES
    """From MOVE's loops over rows, or over columns, to their backlog: stride, address, access."""
    turn_rows: int
    """Rows of its ring of tiles: as many as pass while a whole tile is read and written."""

    tap_fifo: int = 9
    """How far the taps can run ahead of the array, to skip those that lie in padding."""
    group_stages: int = 1
    """From the last output of a group of pixels to the queue of groups."""
    gemm_tap_stages: int
    """From GEMM's loops to its taps, with those that find what several pixels read in all."""
    gemm_stages: int
    """From a piece of a tap to its grant, or to the queue of reads if there are several pixels."""
    pixel_fifo: int = 24
    """Reads that wait for their banks or for the array, if it has several pixels."""
    pixel_latency: int = 1 + NOTICE + READ_LATENCY
    """From the last of a read's turns to its place in that queue, a cycle ahead of its data."""
    gemm_latency: int
    """From that grant, or from that queue, to the first accumulator row."""
    scaling_cycles: int = SCALING_CYCLES
    alu_stages: int = TAP_STAGES + 1
    alu_latency: int
    value_delay: int = VALUE_DELAY
    settle: int = SETTLE

    post_stages: int = ACCESS_STAGES
    post_latency: int = DRAIN_LATENCY + 2 + SCALE_STAGES + BUFFER_LATENCY + 2
    """Read, choose, add the bias, scale, look up, rotate, and write."""
    post_lap: int = 1 + SCALE_STAGES + 3
    """What a second pass adds: merge, scale and combine."""

    vector_start: int = 2
    """From taking an instruction to its first slot: its register, and its checks."""
    vector_stages: int = BUFFER_LATENCY + 2 + ACCESS_STAGES
    """From a slot to the queue of reads: its micro-op, its operands, and their addresses."""
    vector_latency: int = READ_LATENCY + 1 + LANE_STAGES + ACCESS_STAGES
    """From a slot's grant to the queue of writes."""
    vector_writes: int = 6
    """Writes that may wait before slots do. With those on their way, they fill a RAM of 32."""
    vector_turn: int = BUFFER_LATENCY + 2
    """The fewest slots of a turn. Its micro-op takes that long to name the next one."""
    register_latency: int = LANE_STAGES + 1
    """The slots of a turn that writes a register, after which it can be read."""
    total_latency: int
    """The slots of a turn that completes TOTAL."""

    # These two are single registers in several components, with no pipeline to count them.
    # Only the tests that compare cycles with the RTL hold them.
    response_latency: int = 1
    """From a write's response to the end of its STORE."""
    verdict_latency: int = 5
    """From the first cycle with nothing in flight until BUSY falls."""

    def expect(self, **built: int) -> None:
        for name, cycles in built.items():
            if cycles != getattr(self, name):
                raise AssertionError(
                    f"the hardware's {name} is {cycles}, but hw/depths.py gives "
                    f"{getattr(self, name)}; change it there, and the timing model follows"
                )


def _levels(terms: int) -> int:
    """Of a binary tree."""
    return (terms - 1).bit_length()


def chain_lead(config: Config) -> int:
    """Stages that sum a chain's inputs before it can start."""
    return _levels(config.dsp_chain)


def array_stages(config: Config) -> int:
    """The operands' register, the products, the tree of adders, and the correction."""
    products, summed = chain_lead(config) + 1 + config.dsp_chain, config.dsp_chain
    if config.lut_rows:
        products, summed = max(products, config.weight_bits), 2
    return 1 + products + _levels(config.block_in // summed) + 1


def depths(config: Config) -> Depths:
    several = config.pixels > 1
    scaling = SCALING_STAGES * config.block_scales
    # FILL sums a term for each bit of `beats`, and two more.
    terms = layout(Fill, config).fields["beats"].width + 2
    return Depths(
        prefetch_beats=max(512 // config.bus_bytes, 2 * config.burst_beats),
        lead=TOKEN_LATENCY if config.engines else LEAD,
        notes=2 * config.bursts_in_flight,
        fill_stages=1 + _levels(terms) + 2,
        turn_rows=max(32, 4 * config.move_bytes),
        gemm_tap_stages=TAP_STAGES + _levels(config.pixels),
        gemm_stages=ACCESS_STAGES + (3 if several else NOTICE),
        # Several pixels come from a queue, and pass one more register to take turns at the end.
        gemm_latency=(3 if several else READ_LATENCY) + array_stages(config) + 2 + scaling,
        # The operands, the products, the sums, and the accumulators' result.
        alu_latency=READ_LATENCY + 4 + LUT_TAP_STAGES * bool(config.lut_taps or config.lut_lanes),
        # TOTAL is read a stage before the registers, and written after a tree over the lanes.
        total_latency=LANE_STAGES + 2 + _levels(max(config.vector_lanes, 1)),
    )
