"""The hardware's pipeline and FIFO depths, as the timing model needs them.

They are restated here so that a `model` run need not import Amaranth. The tests hold each to the
hardware: by its constant where it has one, and all together by comparing cycles with the RTL.
"""

from dataclasses import dataclass

from tilewright.config import Config
from tilewright.isa.formats import WORD_BITS

LONGEST_DELAY = 64
"""A power of two above every latency here."""


@dataclass(frozen=True, kw_only=True)
class Depths:
    """`stages` hold while their last is stalled. A `latency` is of stages that never stall."""

    in_flight: int = 32
    """Instructions that one engine holds."""
    word_bytes: int = WORD_BITS // 8
    prefetch_bytes: int = 512
    verdict_latency: int = 3
    """From the last instruction's end until BUSY falls."""
    read_latency: int = 3
    """Of the scratchpad."""

    transfer_stages: int = 2
    """From the loops of LOAD and STORE to the burst splitter."""
    fill_stages: int = 4
    """From FILL's queue to the burst splitter."""
    notes_per_burst: int = 2
    load_stages: int = 2
    """From a beat to its write."""
    fill_latency: int = 1
    store_stages: int = 2
    """From a note to its read."""
    store_beats: int = 8

    tap_stages: int = 5
    """From a window's loops to its taps."""
    tap_fifo: int = 8
    gemm_stages: int = 2
    """From a tap to its read."""
    gemm_latency: int
    """From that read to the accumulators."""
    alu_stages: int = 1
    alu_latency: int
    value_delay: int = 2
    """How long before its write an update reads its accumulator row."""

    post_stages: int = 1
    """From POST's loops to its reads."""
    post_latency: int = 12
    """From those reads to the write."""
    post_lap: int = 10
    """What a second pass through the scaler adds."""


def depths(config: Config) -> Depths:
    """Multipliers in LUTs add the stages of `hw.lut_array` and `hw.alu`."""
    adder_tree = config.block_in.bit_length() - 1
    return Depths(
        gemm_latency=adder_tree + (10 if config.lut_rows else 7),
        alu_latency=7 if config.lut_taps else 5,
    )
