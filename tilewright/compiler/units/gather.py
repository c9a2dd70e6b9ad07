"""The layer that loads rows of a table from offsets which are known only when it runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

from tilewright.compiler.context import Box, Context, Held, Place, Task
from tilewright.compiler.schedule.cost import Work
from tilewright.compiler.schedule.unit import Emitter, Placed, Unit
from tilewright.compiler.sizes import split, staged_tile_bytes
from tilewright.compiler.views import View
from tilewright.config import Config
from tilewright.isa import rates
from tilewright.isa.formats import OFFSET_DEPTH, Buffer, Engine, Load
from tilewright.jit.memory import Block
from tilewright.jit.regions import Footprint

INDICES_AT_ONCE = OFFSET_DEPTH // 2
"""The next ones arrive while these are used."""


def first_offset(offsets: View, indices: range, context: Context) -> int:
    """The row of OFFSETS from which those of some indices lie. They are brought if need be."""
    segment, start = context.address(offsets.part(1, indices.start, len(indices)))
    block = Block(start, len(indices), 1, segment, offsets.storage)
    return context.builder.fill(Buffer.OFFSETS, block)


@dataclass(frozen=True, eq=False)
class Gather(Unit):
    """`table` is dense, and [outer, entry, channel]. `offsets` has a bus beat for each index.

    With one outer index the result has a row for each offset. Otherwise it has a column for each.
    """

    table: View
    offsets: View
    dst: View
    engine = "dma"

    @property
    def reads(self) -> tuple[View, ...]:
        return self.table, self.offsets

    @property
    def result(self) -> View:
        return self.dst

    def work(self, config: Config) -> Work:
        """Every schedule loads the same bytes."""
        return Work(0, 0, 0, 0, 0)

    def emitter(self, placed: Placed, context: Context) -> Emitter:
        held = Held(self.dst, placed.result) if placed.result else None

        def task(box: Box) -> Task:
            part = box.of(self.dst)
            reads = [region for view in self.reads for region in context.regions(view)]
            writes = held.regions(box) if held else []
            writes += context.regions(part) if placed.stored else []
            cycles = rates.beats(part.nbytes, context.config)
            return Task(Engine.LOAD, cycles, 0, Footprint(reads, writes), partial(emit, box))

        def emit(box: Box) -> None:
            at = held.place(box) if held else context.stage_box(box, self.dst.itemsize)
            self._load(box, at, context)
            if placed.stored:
                context.move_box(Engine.STORE, self.dst, box, at)

        return lambda rows: map(task, self._boxes(rows, held, context.config))

    def _boxes(self, rows: range, held: Held | None, config: Config) -> Iterator[Box]:
        """Each fits a slot of the staging buffer, and does not wrap around the ring."""
        room, (width, depth) = staged_tile_bytes(config) // self.dst.itemsize, self.dst.shape[3:]
        channels = split(range(depth), room)
        room //= len(channels[0])
        cols = split(range(width), min(room, INDICES_AT_ONCE))
        room = room // len(cols[0]) if self.table.shape[0] > 1 else min(room, INDICES_AT_ONCE)
        row = rows.start
        while row < rows.stop:
            stop = min(row + room, rows.stop)
            stop = min(stop, row + held.rows - held.slot(0, row)) if held else stop
            yield from (Box(0, range(row, stop), *rest) for rest in product(cols, channels))
            row = stop

    def _load(self, box: Box, at: Place, context: Context) -> None:
        (outer, entries, depth), size = self.table.shape, self.table.itemsize
        loops = (box.rows, at.y_step), (box.cols, at.x_step)
        (tables, sram_y), (indices, sram_x) = loops if outer > 1 else loops[::-1]
        segment, start = context.address(self.table)
        load = Load(
            segment=segment,
            dram=start + (tables.start * entries * depth + box.channels.start) * size,
            sram=at.address,
            length=len(box.channels) * size,
            rows=len(tables),
            dram_y=entries * depth * size,
            sram_y=sram_y * (len(tables) > 1),
            cols=len(indices),
            sram_x=sram_x * (len(indices) > 1),
            indexed=True,
            index=first_offset(self.offsets, indices, context),
            limit=(entries - 1) * depth * size,
        )
        context.builder.push(load)
