"""What LOAD and STORE ask of the bus, whatever OFFSETS holds and whenever FILL changes it."""

from dataclasses import replace

from amaranth.hdl import Const, Signal

from tilewright.hw.bits import select
from tilewright.hw.dma import DmaEngine
from tilewright.hw.load import LoadEngine
from tilewright.hw.store import StoreEngine
from tilewright.hw.streams import moves
from tilewright.isa.formats import ADDRESS_BITS
from verification.formal import bus
from verification.formal.harness import Harness

CONFIG = replace(bus.CONFIG, burst_beats=2, vector_lanes=1)
_SIZES = 9, 22
"""Of the segments. Addresses, steps, offsets and limits keep all of their bits."""
_TABLE, _LIMIT = 5, 10
"""An offset one higher would reach another beat, which is still in the larger segment."""


def load_bounds(h: Harness) -> None:
    _bounds(h, h.add("load", LoadEngine(CONFIG)))


def store_bounds(h: Harness) -> None:
    _bounds(h, h.add("store", StoreEngine(CONFIG)))


def _bounds(h: Harness, unit: DmaEngine) -> None:
    """Each beat that any transfer moves holds a byte of its segment.

    While all index single bytes of one table, none goes below it, as it would if a sum wrapped,
    nor beyond its limit unless one has had the highest.
    """
    i, offered, burst = unit.instruction.payload, unit.bus.burst.valid, unit.bus.burst.payload
    for port, size in zip(unit.sizes, _SIZES, strict=True):
        h.assume(port == size)
    gathers = i.indexed & (i.dram == _TABLE) & (i.dram_x == 0) & (i.dram_y == 0) & (i.length == 0)
    unlimited = i.limit == (1 << ADDRESS_BITS) - 1
    gathering, limited = Signal(init=1), Signal(init=1)
    with h.m.If(moves(unit.instruction)):
        h.m.d.sync += [
            gathering.eq(gathering & gathers & (unlimited | (i.limit == _LIMIT))),
            limited.eq(limited & ~unlimited),
        ]
    last, width = burst.beat + burst.length, CONFIG.bus_bytes
    h.claim(last * width < select(burst.segment, list(map(Const, _SIZES))), when=offered)
    h.claim(burst.beat >= _TABLE // width, when=offered & gathering)
    h.claim(last <= (_TABLE + _LIMIT) // width, when=offered & gathering & limited)
    h.goal = offered & gathering & limited & (last == (_TABLE + _LIMIT) // width)
