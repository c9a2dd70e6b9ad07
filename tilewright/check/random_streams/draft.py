"""A random stream being written, and what is known about the machine at its end.

The stream starts by filling a few small zones of each SRAM, and reads nothing else afterwards.
So its results never depend on what the SRAM held, and its instructions often meet.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.config import Config
from tilewright.isa import buffers
from tilewright.isa.formats import SCALE_SETS, Buffer, Fill, Instruction, Source, Store, Uop
from tilewright.isa.layout import layout
from tilewright.isa.registers import SEGMENT_ALIGNMENT

NOISE_BYTES = 3 * SEGMENT_ALIGNMENT
"""Each segment starts with this many random bytes, for transfers to work on."""
ZONES = 4
ZONE_VECTORS = 128
ZONE_ROWS = 16
ZONE_ENTRIES = 288
"""Rows of CURVES, unless a stream takes them all: more than a byte can index."""


@dataclass
class Sums:
    """Accumulator rows that one window wrote."""

    source: Source
    acc: int
    blocks: int
    rows: int
    cols: int
    magnitude: float = 0.0
    """A guess at their typical size, from which POST picks a scale that does not saturate."""
    drained: bool = False

    @property
    def span(self) -> range:
        return range(self.acc, self.acc + self.blocks * self.rows * self.cols)


@dataclass(frozen=True)
class Kernel:
    """Micro-ops that lie in the cache from `row` on."""

    row: int
    uops: tuple[Uop, ...]
    weight: int
    """Their weight offsets lie within a quarter of a zone from here."""

    @property
    def span(self) -> range:
        return range(self.row, self.row + len(self.uops))


@dataclass(frozen=True)
class Grid:
    """Where rows x cols runs lie, and spans that cover them."""

    start: int
    y_step: int
    x_step: int
    spans: tuple[range, ...]


def meet(a: range, b: range) -> bool:
    return a.start < b.stop and b.start < a.stop


class Dice(random.Random):
    """Random choices that favour the corners."""

    def chance(self, probability: float) -> bool:
        return self.random() < probability

    def between(self, low: int, high: int) -> int:
        """Uniform, but each end comes up often."""
        return self.choice((low, high)) if self.chance(0.2) else self.randint(low, high)

    def size(self, high: int) -> int:
        """From 1 to `high`, with every order of magnitude equally likely."""
        return min(high, int((high + 1) ** self.random()))

    def within(self, zone: range, length: int) -> range:
        start = self.between(zone.start, zone.stop - length)
        return range(start, start + length)


class Draft:
    """Instructions without tokens, in program order, and the constants that they read."""

    def __init__(self, config: Config, seed: int) -> None:
        self.config = config
        self.dice = dice = Dice(seed)
        self.instructions: list[Instruction] = []
        self.kernels: dict[int, Sequence[Uop]] = {}
        self.constants = bytearray(dice.randbytes(NOISE_BYTES))
        self.data_bytes = NOISE_BYTES

        part = config.act_bytes // ZONES
        self.zone_bytes = size = min(part, ZONE_VECTORS * config.vector_bytes)
        inner = [dice.within(range(n * part, (n + 1) * part), size) for n in range(1, ZONES - 1)]
        self.zones = [range(size), *inner, range(config.act_bytes - size, config.act_bytes)]
        self.tables = dice.within(range(config.tables), min(config.tables, 2))
        self.rows = {
            Buffer.WEIGHTS: dice.within(range(config.weight_depth), ZONE_ROWS),
            Buffer.TAPS: dice.within(range(config.tap_depth), ZONE_ROWS),
            Buffer.TABLES: range(
                self.tables.start << config.input_bits, self.tables.stop << config.input_bits
            ),
        }
        if config.vector_lanes:
            entries = config.curve_depth if dice.chance(0.15) else ZONE_ENTRIES
            self.rows[Buffer.CURVES] = dice.within(range(config.curve_depth), entries)
        if config.block_scales:
            depth = buffers.shape(Buffer.SCALES, config).depth
            self.rows[Buffer.SCALES] = dice.within(range(depth), ZONE_ROWS // SCALE_SETS)
        self.resident: list[Kernel] = []
        self.sums: list[Sums] = []
        self.unsaved: list[range] = []
        """Scratchpad bytes that have yet to be stored where a mistake would show."""

    def emit(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)

    def anything(self, kind: type[Instruction], name: str) -> int:
        """Any value of a field."""
        field = layout(kind, self.config).fields[name]
        return self.dice.between(field.low, field.high)

    def constant(self, content: bytes) -> int:
        """The offset of new bytes in the CONST segment, a whole number of beats."""
        self.constants += bytes(-len(self.constants) % self.config.bus_bytes)
        self.constants += content
        return len(self.constants) - len(content)

    def fill(self, buffer: Buffer, row: int, rows: buffers.Rows) -> None:
        bus = self.config.bus_bytes
        beat, beats = self.constant(rows.tobytes()) // bus, rows.shape[1] // bus
        self.emit(Fill(buffer=buffer, beat=beat, row=row, rows=len(rows), beats=beats))

    def apart(self, size: int) -> list[range]:
        """Places of at least this size that do not meet, in any order. Some may be neighbours."""
        places = list(self.zones)
        if 2 * size <= self.zone_bytes and self.dice.chance(0.4):
            zone = places.pop(self.dice.randrange(len(places)))
            cut = self.dice.between(size, len(zone) - size)
            places += zone[:cut], zone[cut:]
        return self.dice.sample(places, len(places))

    def grid(
        self, zones: Sequence[range], rows: int, cols: int, length: int, overlap: bool = False
    ) -> Grid:
        """Room for runs that would fit one zone if packed. With `overlap`, they may meet."""
        dice, zone = self.dice, self.dice.choice(zones)
        if rows == 2 and len(zones) > 1 and len(set(map(len, zones))) == 1 and dice.chance(0.2):
            low, high = sorted(dice.sample(zones, 2), key=lambda each: each.start)
            row = self.grid([low], 1, cols, length, overlap)
            far = dice.within(high, len(row.spans[0]))
            return Grid(row.start, far.start - row.start, row.x_step, (row.spans[0], far))
        transposed = dice.chance(0.15)
        outer, inner = (cols, rows) if transposed else (rows, cols)
        steps, extent = [], length
        for count, room in ((inner, len(zone) // outer), (outer, len(zone))):
            if count == 1:
                # A step that is never taken may hold anything.
                step = dice.choice((0, dice.randrange(self.config.act_bytes)))
            elif overlap and dice.chance(0.15):
                step = dice.between(0, extent)
            else:
                slack = (room - count * extent) // (count - 1)
                step = extent + (dice.size(min(slack, 4 * extent + 16) + 1) - 1) * dice.chance(0.7)
            steps.append(step)
            extent += (count - 1) * step
        span = dice.within(zone, extent)
        x_step, y_step = reversed(steps) if transposed else steps
        return Grid(span.start, y_step, x_step, (span,))

    def covered(self, start: int, stop: int) -> list[range]:
        """The parts of the zones that lie between two addresses."""
        parts = (range(max(zone.start, start), min(zone.stop, stop)) for zone in self.zones)
        return list(filter(None, parts))

    def before_writing(self, spans: Sequence[range]) -> None:
        """Store the results that a write to these scratchpad bytes would destroy."""
        for result in [old for old in self.unsaved if any(meet(old, new) for new in spans)]:
            self.unsaved.remove(result)
            self.save(result)

    def save(self, span: range) -> None:
        """Store scratchpad bytes of every plane to DRAM that nothing writes again."""
        for plane in range(self.config.batch):
            dram = self.data_bytes + self.dice.randrange(self.config.bus_bytes)
            self.emit(Store(dram=dram, sram=span.start, length=len(span), plane=plane))
            self.data_bytes = dram + len(span)
