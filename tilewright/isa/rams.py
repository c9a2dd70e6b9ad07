"""Which kind of RAM holds a memory. The Verilog says so, and the resource estimate follows it."""

_LUT_RAM_DEPTH = 64
_LUT_RAM_BITS = 2048
"""A memory no deeper than the first, or no larger than the second, would waste a block."""


def in_block_ram(depth: int, bits: int, *, registered: bool) -> bool:
    """Block RAM has no asynchronous read.

    Left to itself, Vivado makes one by moving the address's register into the block. A read of the
    row that is being written is then undefined.
    """
    return registered and depth > _LUT_RAM_DEPTH and depth * bits > _LUT_RAM_BITS
