"""A layer's tasks: for each tile, the instructions that sum it, finish it and store it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import count, pairwise, product
from typing import Any

import numpy as np

from tilewright.compiler.context import Box, Context, Place, Task
from tilewright.compiler.schedule.unit import Placed
from tilewright.compiler.sizes import ceil_div, split
from tilewright.compiler.units.window.blocks import ScaledWeights
from tilewright.compiler.units.window.constants import Code, chunk_code, param_block, table_block
from tilewright.compiler.units.window.inputs import HeldInput, StreamedInput
from tilewright.compiler.units.window.join import SUM
from tilewright.compiler.units.window.layer import Product
from tilewright.compiler.units.window.matrices import Matrices
from tilewright.compiler.units.window.tiling import Chunk, Tiling
from tilewright.compiler.views import Ints, View
from tilewright.isa import rates
from tilewright.isa.formats import Alu, Buffer, Engine, Gemm, Post, Source
from tilewright.jit.regions import Footprint


def _pieces(span: range, cuts: set[int], most: int) -> list[range]:
    edges = [span.start, *sorted(cut for cut in cuts if span.start < cut < span.stop), span.stop]
    return [piece for start, stop in pairwise(edges) for piece in split(range(start, stop), most)]


def _changes(counts: Ints) -> set[int]:
    return set((np.flatnonzero(np.diff(counts)) + 1).tolist())


class TileWriter:
    def __init__(self, placed: Placed, context: Context) -> None:
        tiling: Tiling = placed.tiling
        self._tiling, self._context, self._stored = tiling, context, placed.stored
        self._layer = layer = tiling.layer
        self._src: HeldInput | StreamedInput
        if tiling.streamed:
            self._src = StreamedInput(tiling, placed.inputs[0], context)
        else:
            self._src = HeldInput(tiling, placed.held(layer.src, placed.inputs[0]))
        # A tensor that is not held passes through staging.
        self._dst = placed.held(layer.dst, placed.result) if placed.result else None
        span = placed.extras[0] if layer.other else None
        self._other = placed.held(layer.other, span) if layer.other and span else None
        self._matrices = [
            Matrices(view, span, layer.weight_columns, context)
            for view, span in zip(layer.wholes, placed.extras[bool(layer.other) :], strict=True)
        ]
        self._source = Source.GEMM if isinstance(layer.reduction, Product) else Source.ALU
        self._codes = [
            [
                [chunk_code(tiling, each, slab, chunk, context) for each in layer.reductions]
                for chunk in slab.chunks
            ]
            for slab in tiling.slabs
        ]
        self._scaled: ScaledWeights | None = None
        if layer.scales and isinstance(weights := layer.reduction.weights, np.ndarray):
            self._scaled = ScaledWeights(weights, layer.scales, context.builder)
        self._params = [param_block(tiling, slab, context) for slab in tiling.slabs]
        self._table = table_block(tiling, context)
        self._row_cuts: set[int] = set()
        col_cuts: set[int] = set()
        if layer.finish.average:
            self._counts = (
                layer.y.inside(layer.dst.shape[2], layer.src.shape[2]),
                layer.x.inside(layer.dst.shape[3], layer.input_width),
            )
            # The divisor is a field of POST, so a tile has only one, unless repeating all its
            # chunks for each would take more instructions than finishing it row by row.
            cuts, chunks = [*map(_changes, self._counts)], len(tiling.slabs[0].chunks)
            by_rows = layer.dst.shape[2] * tiling.widest < (len(cuts[0]) + 1) * chunks
            if layer.finish.join or not by_rows:
                self._row_cuts, col_cuts = cuts
        self._cols = _pieces(range(layer.dst.shape[3]), col_cuts, tiling.cols)

    def tasks(self, rows: range) -> Iterator[Task]:
        """The tiles of a band of rows."""
        tiling = self._tiling
        pixels = [(image, ys, xs) for image, ys in self._row_pieces(rows) for xs in self._cols]
        slabs = range(len(tiling.slabs))
        if tiling.by_slab:
            order = [(where, slab) for slab in slabs for where in pixels]
            if self._layer.weights_vary:
                order.sort(key=lambda tile: (tile[0][0], tile[0][2].start))
        else:
            order = [(where, slab) for where in pixels for slab in slabs]
        for where, slab in order:
            yield self._task(Box(*where, tiling.slabs[slab].channels), slab)

    def _row_pieces(self, rows: range) -> Iterator[tuple[int, range]]:
        """A tile stays within an image, and does not wrap around a ring that POST addresses."""
        height = self._layer.dst.shape[2]
        for image in range(rows.start // height, ceil_div(rows.stop, height)):
            top = image * height
            span = range(max(rows.start - top, 0), min(rows.stop - top, height))
            cuts = set(self._row_cuts)
            for held in filter(None, (self._dst, self._other)):
                wrap = span.start + held.rows - held.slot(image, span.start)
                cuts.update(range(wrap, span.stop, held.rows))
            for piece in _pieces(span, cuts, self._tiling.rows):
                yield image, piece

    def _other_box(self, box: Box) -> Box:
        return replace(box, channels=range(1)) if self._layer.finish.post.other_splat else box

    def _task(self, box: Box, index: int) -> Task:
        tiling, layer = self._tiling, self._layer
        slab, join, config = tiling.slabs[index], layer.finish.join, tiling.config
        pixels = len(box.rows) * len(box.cols)
        post = rates.post_cycles(pixels, len(slab.channels), layer.finish.post.mode, config)
        return Task(
            Engine[self._source.name],
            pixels * tiling.blocks(slab) * tiling.cycles_per_output,
            post * layer.sums,
            self._footprint(box, index),
            partial(self._emit, box, index),
            layer.dst.shape[0] * join.cycles(box, self._taps(box), config) if join else 0,
        )

    def _footprint(self, box: Box, index: int) -> Footprint:
        layer, slab, regions = self._layer, self._tiling.slabs[index], self._context.regions
        reads, writes = self._src.footprint(box, slab)
        if self._other:
            reads += self._other.regions(self._other_box(box))
        elif layer.other:
            reads += regions(self._other_box(box).of(layer.other))
        if self._matrices:
            reads += [region for each in self._matrices for region in each.regions(box)]
        elif isinstance(layer.reduction.weights, View):
            reads += regions(layer.reduction.weights)
        if self._dst:
            writes += self._dst.regions(box)
        if self._stored:
            writes += regions(box.of(layer.dst))
        return Footprint(reads, writes)

    def _taps(self, box: Box) -> int:
        """What its sums are divided by."""
        if not self._layer.finish.average:
            return 1
        return max(int(self._counts[0][box.rows.start] * self._counts[1][box.cols.start]), 1)

    def _emit(self, box: Box, index: int) -> None:
        layer, slab = self._layer, self._tiling.slabs[index]
        rows = self._tiling.blocks(slab) * len(box.rows) * len(box.cols)
        if self._tiling.buffers:
            rows = self._tiling.accumulators // self._tiling.buffers
        first = self._context.builder.accumulators(self._source, rows * layer.sums)
        accs, started = range(first, first + rows * layer.sums, rows), set()
        for chunk, codes in zip(slab.chunks, self._codes[index]):
            # The digits of the input follow each other, and so share each fetch of the weights.
            for digits in product(range(len(codes)), range(len(layer.digits))):
                acc = accs[sum(digits)]
                self._sum(box, chunk, codes[digits[0]], digits, acc, accumulate=acc in started)
                started.add(acc)
        self._finish(box, index, accs)

    def _sum(
        self,
        box: Box,
        chunk: Chunk,
        code: Code,
        digits: tuple[int, int],
        acc: int,
        accumulate: bool,
    ) -> None:
        """`digits` are those of the weights and of the input."""
        layer, builder = self._layer, self._context.builder
        reduction, lanes = layer.reductions[digits[0]], builder.config.block_out
        zero, unsigned = layer.digits[digits[1]]
        blocks = ceil_div(len(box.channels), lanes)
        fields: dict[str, Any] = {
            **self._src.window(box, chunk, digits[1]),
            "rows": len(box.rows),
            "cols": len(box.cols),
            "uop": builder.kernel(code.kernel),
            "uops": len(code.kernel),
            "accumulate": accumulate,
            "unsigned": unsigned,
            "src_zero": zero % (1 << builder.config.input_bits),
        }
        if self._scaled:
            accs = count(acc, len(box.rows) * len(box.cols))
            for own in self._scaled.gemms(box.channels, chunk.channels):
                builder.push(Gemm(run=code.span, acc=next(accs), **own, **fields), code.kernel)
            return
        fields |= {"blocks": blocks, "acc": acc, "weight_zero": reduction.zero}
        fields["weight"] = self._weights(box, chunk, code, digits[0])
        fields["weight_step"] = code.weight_step
        if isinstance(reduction, Product):
            builder.push(Gemm(run=code.span, **fields), code.kernel)
        else:
            tail = len(box.channels) - (blocks - 1) * lanes
            alu = Alu(op=reduction.op, taps=code.span, tail=tail, block_step=lanes, **fields)
            builder.push(alu, code.kernel)

    def _weights(self, box: Box, chunk: Chunk, code: Code, digit: int) -> int:
        if self._matrices:
            return self._matrices[digit].tiles(box, chunk.channels)
        assert code.weights
        buffer = Buffer.WEIGHTS if self._source == Source.GEMM else Buffer.TAPS
        return self._context.builder.fill(buffer, code.weights)

    def _finish(self, box: Box, index: int, accs: range) -> None:
        layer, context = self._layer, self._context
        finish, builder = layer.finish, context.builder
        fields: dict[str, Any] = {}
        if params := self._params[index]:
            fields["param"] = builder.fill(Buffer.PARAMS, params)
        if self._table:
            fields["table"] = builder.fill(Buffer.TABLES, self._table) // self._table.rows
        if layer.other:
            at = self._second_operand(self._other_box(box), layer.other)
            fields |= {"other": at.address, "other_y": at.y_step, "other_x": at.x_step}
        at, sums = self._places(box, [SUM.itemsize] * len(accs) if finish.join else [])
        for acc, to in zip(accs, sums or [at], strict=True):
            post = replace(
                finish.post,
                source=self._source,
                acc=acc,
                channels=len(box.channels),
                rows=len(box.rows),
                cols=len(box.cols),
                dst=to.address,
                dst_y=to.y_step,
                dst_x=to.x_step,
                biased=finish.bias is not None and acc == accs[-1],
                per_channel=finish.scales is not None,
                **fields,
            )
            for each in self._divided(post, box) if finish.average and not finish.join else [post]:
                builder.push(each)
        if finish.join:
            joiner = finish.join.on_tile(box.channels, self._taps(box), context.config)
            joiner.push(box, [*sums, at], layer.dst.shape[0], builder)
        if self._stored:
            context.move_box(Engine.STORE, layer.dst, box, at)

    def _divided(self, post: Post, box: Box) -> Iterator[Post]:
        """An average's whole tile, or else each run of a row that has one divisor."""
        lanes = self._context.config.block_out
        taps = np.outer(self._counts[0][box.rows], self._counts[1][box.cols]).clip(1)
        if taps.min() == taps.max():
            multiplier, shift = reciprocal(int(taps[0, 0]))
            yield replace(post, multiplier=multiplier, shift=shift)
            return
        runs = _pieces(range(post.cols), _changes(self._counts[1][box.cols]), post.cols)
        blocks = enumerate(split(range(post.channels), lanes))
        for (block, channels), row, run in product(blocks, range(post.rows), runs):
            multiplier, shift = reciprocal(int(taps[row, run.start]))
            other = row * post.other_y + run.start * post.other_x
            other += 0 if post.other_splat else channels.start
            yield replace(
                post,
                other=post.other + other if self._layer.other else 0,
                acc=post.acc + (block * post.rows + row) * post.cols + run.start,
                channels=len(channels),
                rows=1,
                cols=len(run),
                dst=post.dst + row * post.dst_y + run.start * post.dst_x + channels.start,
                multiplier=multiplier,
                shift=shift,
            )

    def _places(self, box: Box, scratch: list[int]) -> tuple[Place, list[Place]]:
        """For a tile's result, and for other numbers of these sizes that it needs meanwhile."""
        if self._dst:
            return self._dst.place(box), self._context.stage_boxes(box, scratch)
        at, *others = self._context.stage_boxes(box, [self._layer.dst.itemsize, *scratch])
        return at, others

    def _second_operand(self, box: Box, view: View) -> Place:
        if self._other:
            return self._other.place(box)
        # What is broadcast is loaded once, and read with a step of zero.
        y, x = bool(view.strides[2]), bool(view.strides[3])
        box = replace(box, rows=box.rows[: None if y else 1], cols=box.cols[: None if x else 1])
        at = self._context.stage_box(box, view.itemsize)
        self._context.move_box(Engine.LOAD, view, box, at)
        return Place(at.address, at.y_step * y, at.x_step * x)


def reciprocal(count: int) -> tuple[int, int]:
    """A multiplier and shift that divide a sum of `count` bytes exactly, for up to 2**21 bytes.

    Rounding it up keeps a tie on the far side, and its error is too small to make another.
    """
    shift = 30 + (count - 1).bit_length()
    return ceil_div(1 << shift, count), shift
