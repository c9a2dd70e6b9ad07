"""A vector layer's tasks: for each tile, the instructions that fetch, compute and store it."""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate, pairwise, product

from tilewright.compiler.context import Box, Context, Place, Task
from tilewright.compiler.schedule.unit import Placed
from tilewright.compiler.sizes import ceil_div, staging_bytes
from tilewright.compiler.units.vector.layer import VectorLayer, within
from tilewright.compiler.units.vector.loops import Cover, Coverer
from tilewright.compiler.units.vector.tiling import Tiling, box_bytes, dense_place, loops
from tilewright.compiler.views import View
from tilewright.isa.formats import VECTOR, Engine
from tilewright.jit.memory import Ring
from tilewright.jit.regions import SCRATCHPAD, Footprint, dense


def _pieces(span: range, most: int) -> list[range]:
    """All but the last are of the full size, which keeps strips whole."""
    return [span[start : start + most] for start in range(0, len(span), most)]


class TileWriter:
    def __init__(self, layer: VectorLayer, placed: Placed, context: Context) -> None:
        self._layer, self._context = layer, context
        self._tiling: Tiling = placed.tiling
        self._coverer = Coverer(layer, context.config)
        self._views = layer.reads + layer.writes
        streamed = self._tiling.setting.buffer
        self._buffers = dict(zip(layer.inputs, placed.inputs)) if streamed else {}
        self._rings = {
            view: Ring("the input buffer", span.start, len(span))
            for view, span in self._buffers.items()
        }
        spans = (*([None] * len(layer.inputs) if streamed else placed.inputs), placed.result, None)
        self._held = [
            placed.held(view, span) if span else None for view, span in zip(self._views, spans)
        ]
        """For each operand. One that is not held is streamed in, or staged on its way out."""
        self._stored = (placed.stored, True)

    def tasks(self, rows: range) -> Iterator[Task]:
        """The tiles of a band of rows."""
        cols = _pieces(range(self._layer.result.shape[3]), self._tiling.cols)
        channels = _pieces(range(self._layer.length), self._tiling.channels)
        for (image, ys), xs, part in product(self._row_pieces(rows), cols, channels):
            yield self._task(Box(image, ys, xs, part))

    def _row_pieces(self, rows: range) -> Iterator[tuple[int, range]]:
        """A tile stays within an image, and does not wrap around a ring."""
        height = self._layer.result.shape[2]
        rings = [held for held in self._held if held and held.view.shape[2] > 1]
        for image in range(rows.start // height, ceil_div(rows.stop, height)):
            start, stop = (
                max(rows.start - image * height, 0),
                min(rows.stop - image * height, height),
            )
            cuts = {start, stop}
            for held in rings:
                slot = held.slot(image * (held.view.shape[1] > 1), start)
                cuts.update(range(start + held.rows - slot, stop, held.rows))
            for span in (range(*pair) for pair in pairwise(sorted(cuts))):
                yield from ((image, piece) for piece in _pieces(span, self._tiling.rows))

    def _task(self, box: Box) -> Task:
        count, touched = len(self._layer.inputs), Footprint([], [])
        places = []
        for number, (view, held) in enumerate(zip(self._views, self._held)):
            part, regions = within(box, view), touched.reads if number < count else touched.writes
            places.append(held.place(part) if held else dense_place(0, part, view))
            regions += held.regions(part) if held else ()
            if self._stored[number - count] if number >= count else not held:
                regions += self._context.regions(part.of(view))
        touched.writes.extend(dense(SCRATCHPAD, x.start, len(x)) for x in self._buffers.values())
        spare = staging_bytes(self._context.config) - sum(self._staged_sizes(box))
        cover = self._coverer.cover(*loops(box, self._views, places), spare=spare)
        cycles = self._layer.result.shape[0] * cover.cycles
        return Task(VECTOR, cycles, 0, touched, partial(self._emit, box, cover))

    def _emit(self, box: Box, cover: Cover) -> None:
        layer, builder, count = self._layer, self._context.builder, len(self._layer.inputs)
        places = [
            held.place(within(box, view)) if held else self._fetched(within(box, view), view)
            for view, held in zip(layer.inputs, self._held)
        ]
        targets, spare = self._targets(box, cover.fold.spare_bytes if cover.fold else 0)
        places += targets
        self._coverer.push(cover, places, layer.result.shape[0], builder, spare)
        for view, at, stored in zip(layer.writes, places[count:], self._stored):
            if stored:
                self._context.move_box(Engine.STORE, view, within(box, view), at)

    def _fetched(self, part: Box, view: View) -> Place:
        """What is broadcast is found still there."""
        ring = self._rings[view]
        address = ring.find(part)
        if address is None:
            address = ring.take(box_bytes(part, view, self._context.config), part)
            self._context.move_box(Engine.LOAD, view, part, dense_place(address, part, view))
        return dense_place(address, part, view)

    def _staged_sizes(self, box: Box) -> list[int]:
        staged = self._layer.writes[bool(self._held[len(self._layer.inputs)]) :]
        return [box_bytes(box, view, self._context.config) for view in staged]

    def _targets(self, box: Box, spare: int) -> tuple[list[Place], int]:
        """And the address of `spare` bytes.

        All that is staged takes one span, so that the ring cannot lay one part over another.
        """
        held, sizes = self._held[len(self._layer.inputs)], self._staged_sizes(box)
        *starts, end = accumulate(sizes, initial=self._context.stage(sum(sizes) + spare))
        staged = self._layer.writes[bool(held) :]
        places = [dense_place(at, within(box, view), view) for view, at in zip(staged, starts)]
        return [held.place(within(box, held.view)), *places] if held else places, end
