"""Weights with a scale for each block of inputs: how they lie in DRAM, and the GEMMs on them.

The layout does not depend on the tiles, so programs for any number of rows share one copy.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import lcm
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.sizes import BLOCKS_IN_FLIGHT, ceil_div
from tilewright.config import Config
from tilewright.isa import buffers
from tilewright.isa.formats import SCALE_SETS, Buffer, Part
from tilewright.jit.builder import StreamBuilder
from tilewright.jit.memory import Block

HALF_BITS = 4
_LOW_ZERO = 1 << HALF_BITS - 1


@dataclass(frozen=True, eq=False)
class Scales:
    """GEMM multiplies the sum over each block by its own factor."""

    factors: NDArray[np.int16]
    """[outputs, blocks]."""
    size: int
    """Inputs in a block."""
    halved: bool
    """The weights have 4 bits, so two neighbouring blocks of outputs share their tiles."""

    @property
    def sharing(self) -> int:
        return 1 + self.halved

    def tiles(self, config: Config) -> int:
        """Of one block."""
        return ceil_div(self.size, config.block_in)


def gains(outputs: int, halved: bool, config: Config) -> NDArray[np.int64]:
    """What the array multiplies each output's weights by: a high half stays where it is."""
    odd = np.arange(outputs) // config.block_out % 2
    return np.left_shift(1, HALF_BITS * halved * odd)


class ScaledWeights:
    """Brings the tiles and the factors that each GEMM needs."""

    def __init__(self, weights: NDArray[np.int8], scales: Scales, builder: StreamBuilder) -> None:
        self._weights, self._scales, self._builder = weights, scales, builder

    def gemms(self, outputs: range, inputs: range) -> Iterator[dict[str, Any]]:
        """For each block of outputs, the fields that say which weights it meets."""
        scales, config = self._scales, self._builder.config
        blocks = range(inputs.start // scales.size, inputs.stop // scales.size)
        count, tiles = scales.factors.shape[1], scales.tiles(config)
        rows = range(blocks.start * tiles, blocks.stop * tiles)
        for number in range(
            outputs.start // config.block_out, ceil_div(outputs.stop, config.block_out)
        ):
            line, high = divmod(number, scales.sharing)
            yield {
                "scaled": True,
                "blocks": len(blocks),
                "block_step": scales.size,
                "scale": self._fill(Buffer.SCALES, self._factors, count, number, blocks),
                "weight": self._fill(Buffer.WEIGHTS, self._tiles, count * tiles, line, rows),
                "weight_step": tiles,
                "part": (Part.LOW, Part.HIGH)[high] if scales.halved else Part.WHOLE,
                "weight_zero": _LOW_ZERO * (scales.halved and not high),
            }

    def _fill(self, buffer: Buffer, whole: Block, length: int, line: int, wanted: range) -> int:
        """Where some tiles, or sets of factors, are on chip. A line has `length` of them."""
        config, each = self._builder.config, SCALE_SETS if buffer == Buffer.SCALES else 1
        first = start = line * length + wanted.start
        count, room = len(wanted), each * buffers.shape(buffer, config).depth
        if count == length:
            # Short lines come several at a time, and end with a row if they can.
            whole_rows = lcm(length, each)
            count = whole_rows if 3 * whole_rows <= room else length
            count *= max(room // BLOCKS_IN_FLIGHT // count, 1)
            first -= start % count
        rows = range(whole.rows)[first // each : ceil_div(first + count, each)]
        offset = whole.offset + rows.start * whole.beats * config.bus_bytes
        row = self._builder.fill(buffer, replace(whole, offset=offset, rows=len(rows)))
        return start + (row - rows.start) * each

    @cached_property
    def _tiles(self) -> Block:
        scales, config = self._scales, self._builder.config
        (outputs, count), lanes = scales.factors.shape, config.block_out
        padding = -outputs % (scales.sharing * lanes), 0, -scales.size % config.block_in
        weights = self._weights.reshape(outputs, count, scales.size)
        if any(padding):
            weights = np.pad(weights, [(0, n) for n in padding])
        lines = weights.reshape(-1, scales.sharing, lanes, weights[0].size)
        stored = (
            lines[:, 0] + _LOW_ZERO | lines[:, 1] << HALF_BITS if scales.halved else lines[:, 0]
        )
        tiles = stored.transpose(0, 2, 1).reshape(-1, config.block_in * lanes)
        return self._builder.constants.block(buffers.pack_rows(tiles, config))

    @cached_property
    def _factors(self) -> Block:
        factors, config = self._scales.factors, self._builder.config
        padded = np.pad(factors, ((0, -len(factors) % config.block_out), (0, 0)))
        sets = padded.reshape(-1, config.block_out, factors.shape[1]).transpose(0, 2, 1)
        rows = buffers.pack_scales(sets.reshape(-1, config.block_out), config)
        return self._builder.constants.block(rows)
