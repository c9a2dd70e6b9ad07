"""The unit that stores rows into a table, at offsets which are known only when it runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product

from tilewright.compiler.context import Box, Context, Held, Task
from tilewright.compiler.schedule.unit import Claims, Emitter, Placed, Unit
from tilewright.compiler.sizes import split, staged_tile_bytes
from tilewright.compiler.units.gather import INDICES_AT_ONCE, first_offset
from tilewright.compiler.views import View
from tilewright.config import Config
from tilewright.isa import rates
from tilewright.isa.formats import Engine, Store
from tilewright.jit.regions import Footprint


@dataclass(frozen=True, eq=False)
class Scatter(Unit):
    """`table` and `offsets` are as `Gather`'s. `src` is arranged, with a column for each offset."""

    table: View
    offsets: View
    src: View
    engine = "dma"

    @property
    def reads(self) -> tuple[View, ...]:
        return self.table, self.offsets, self.src

    @property
    def writes(self) -> tuple[View, ...]:
        return (self.table,)

    @cached_property
    def extras(self) -> tuple[View, ...]:
        return (self.src,)

    @property
    def strided(self) -> tuple[View, ...]:
        return self.extras

    def claim(self, proof: Claims) -> None:
        proof.updates(self.reads, self.table)

    def emitter(self, placed: Placed, context: Context) -> Emitter:
        (span,) = placed.extras
        held = placed.held(self.src, span) if span else None

        def task(box: Box) -> Task:
            part = box.of(self.src)
            reads = held.regions(box) if held else context.regions(part)
            writes = context.regions(self.table.part(0, box.rows.start, len(box.rows)))
            touched = Footprint(reads + context.regions(self.offsets), writes)
            cycles = rates.beats(part.nbytes, context.config)
            return Task(Engine.LOAD, cycles, 0, touched, partial(self._store, box, held, context))

        return lambda _: map(task, self._boxes(context.config))

    def _boxes(self, config: Config) -> Iterator[Box]:
        """Each fits a slot of the staging buffer."""
        room, (outer, count, depth) = (
            staged_tile_bytes(config) // self.src.itemsize,
            self.src.shape[2:],
        )
        channels = split(range(depth), room)
        room //= len(channels[0])
        cols = split(range(count), min(room, INDICES_AT_ONCE))
        for xs, ys, part in product(cols, split(range(outer), room // len(cols[0])), channels):
            yield Box(0, ys, xs, part)

    def _store(self, box: Box, held: Held | None, context: Context) -> None:
        (_, entries, depth), size = self.table.shape, self.table.itemsize
        at = held.place(box) if held else context.stage_box(box, size)
        if not held:
            context.move_box(Engine.LOAD, self.src, box, at)
        _, start = context.address(self.table.slice((box.rows.start, 0, box.channels.start), ()))
        store = Store(
            dram=start,
            sram=at.address,
            length=len(box.channels) * size,
            rows=len(box.rows),
            dram_y=entries * depth * size,
            sram_y=at.y_step * (len(box.rows) > 1),
            cols=len(box.cols),
            sram_x=at.x_step * (len(box.cols) > 1),
            indexed=True,
            index=first_offset(self.offsets, box.cols, context),
            limit=(entries - 1) * depth * size,
        )
        context.builder.push(store)
