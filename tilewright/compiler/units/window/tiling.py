"""One layer cut into tiles, and what those ask of the engines and the buffers."""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import gcd, prod

from tilewright.compiler.sizes import ceil_div
from tilewright.compiler.units.window.layer import Axis, Layer, Product
from tilewright.config import Config
from tilewright.isa import rates


@dataclass(frozen=True)
class Chunk:
    """The part of a reduction that one instruction sums: taps and input channels."""

    ky: range
    kx: range
    channels: range


@dataclass(frozen=True)
class Slab:
    """Output channels that are computed together."""

    channels: range
    chunks: tuple[Chunk, ...]


@dataclass(frozen=True)
class Tiling:
    """A tile is at most `rows` x `cols` pixels of one slab."""

    layer: Layer
    config: Config
    slabs: tuple[Slab, ...]
    rows: int
    cols: int
    streamed: bool
    """Each tile loads its own input, in place of reading whole rows held on chip."""
    by_slab: bool = False
    """Finish each slab for the whole band before the next, in place of each row."""
    buffers: int | None = None
    """Tiles in the accumulators at once, if not as many as fit."""

    def steps(self, chunk: Chunk) -> tuple[int, int]:
        """Of the input's rows and columns, every how manyth is on chip."""
        if not self.streamed:
            return 1, 1
        y, x = self.layer.y, self.layer.x
        return _lattice(y, self.rows, len(chunk.ky)), _lattice(x, self.cols, len(chunk.kx))

    def input_shape(self, chunk: Chunk) -> tuple[int, int, int]:
        """Rows, columns and channels of the input as it lies on chip."""
        if not self.streamed:
            _, _, rows, cols, channels = self.layer.src.shape
            return rows, cols, channels
        rows = _lattice_points(self.layer.y, self.rows, len(chunk.ky))
        return rows, _lattice_points(self.layer.x, self.cols, len(chunk.kx)), len(chunk.channels)

    def input_bytes(self, chunk: Chunk) -> int:
        return prod(self.input_shape(chunk))

    def run(self, chunk: Chunk) -> int:
        """Bytes that a GEMM micro-op reads: a whole kernel row where that is contiguous."""
        if scales := self.layer.scales:
            return scales.size
        neighbours = self.layer.x.dilation == self.steps(chunk)[1]
        if neighbours and len(chunk.channels) == self.input_shape(chunk)[2]:
            return len(chunk.kx) * len(chunk.channels)
        return len(chunk.channels)

    def spans(self, chunk: Chunk) -> tuple[int, list[tuple[int, dict[int, int]]]]:
        """The ALU's taps, and the micro-ops of a kernel row: (column, {tap: kernel column})."""
        step = self.steps(chunk)[1]
        dilation, stride = self.layer.x.dilation // step, max(self.layer.x.stride // step, 1)
        options = [
            (taps, _cover(chunk.kx, dilation, stride, taps))
            for taps in range(1, self.config.alu_taps + 1 if self.cols > 1 else 2)
        ]
        return min(options, key=lambda each: rates.alu_cycles(1, self.cols, each[0], len(each[1])))

    def blocks(self, slab: Slab) -> int:
        return ceil_div(len(slab.channels), self.config.block_out)

    def weight_rows(self, chunk: Chunk) -> int:
        """Rows of weights that one block of outputs meets, and so its cycles for each output."""
        if not isinstance(self.layer.reduction, Product):
            return len(chunk.ky) * len(self.spans(chunk)[1])
        run = self.run(chunk)
        uops = len(chunk.ky) * len(chunk.kx) * len(chunk.channels) // run
        return uops * ceil_div(run, self.config.block_in)

    @cached_property
    def depth(self) -> int:
        """Weight rows of a whole reduction."""
        return sum(map(self.weight_rows, self.slabs[0].chunks))

    @cached_property
    def starts(self) -> dict[Chunk, int]:
        """The first of those rows that each chunk of the first slab meets."""
        chunks = self.slabs[0].chunks
        return dict(zip(chunks, accumulate(map(self.weight_rows, chunks), initial=0)))

    @cached_property
    def widest(self) -> int:
        """The most blocks in a slab."""
        return max(map(self.blocks, self.slabs))

    @property
    def size(self) -> int:
        """Accumulator rows of the largest tile."""
        return self.widest * self.rows * self.cols

    @property
    def places(self) -> int:
        """The tiles of each slab, if no band cuts one short."""
        _, images, height, width, _ = self.layer.dst.shape
        return images * ceil_div(height, self.rows) * ceil_div(width, self.cols)

    @property
    def sums(self) -> int:
        """Likewise, its GEMM or ALU instructions."""
        parts = self.total_blocks if self.layer.scales else len(self.slabs)
        return self.places * parts * len(self.slabs[0].chunks) * self.layer.passes

    @property
    def accumulators(self) -> int:
        return self.layer.accumulators(self.config)

    @cached_property
    def total_blocks(self) -> int:
        return sum(map(self.blocks, self.slabs))

    @cached_property
    def weight_tiles(self) -> int:
        """All that an image puts through the GEMM's weight buffer."""
        gemm = isinstance(self.layer.reduction, Product)
        sets = self.layer.weight_columns * len(self.layer.reductions)
        return self.depth * ceil_div(self.total_blocks, self.sharing) * sets * gemm

    @property
    def sharing(self) -> int:
        """Blocks of outputs whose weights lie in the same tiles."""
        return self.layer.scales.sharing if self.layer.scales else 1

    @cached_property
    def cycles_per_output(self) -> float:
        """Of GEMM or the ALU, for one block of one pixel, on average, if no group is short."""
        return self.layer.passes * self._cycles_per_pass()

    def _cycles_per_pass(self) -> float:
        layer = self.layer
        if not isinstance(layer.reduction, Product):
            taps, _ = self.spans(self.slabs[0].chunks[0])
            extra = rates.alu_cycles(1, self.cols, taps, 1) - self.cols
            return self.depth * (1 + extra / self.cols)
        if scales := layer.scales:
            pixels, config = self.rows * self.cols, self.config
            each = rates.gemm_cycles(pixels, scales.tiles(config), config, scaled=True) / pixels
            return each * (layer.src.shape[4] // scales.size)
        inputs, outputs = (layer.src.shape[2], layer.input_width), layer.dst.shape[2:4]
        share = 1.0  # Of the taps that are not padding: GEMM skips the others.
        for axis, count, size in zip((layer.y, layer.x), outputs, inputs):
            share *= float(axis.inside(count, size).mean()) / axis.kernel
        group = self.config.pixels
        if group > 1:
            # A tap is skipped only if it is padding for a whole group, so only along the rows.
            share = float(layer.y.inside(outputs[0], inputs[0]).mean()) / layer.y.kernel
        return max(self.depth / group * share, layer.y.kernel / group, 1)


def _lattice(axis: Axis, outputs: int, taps: int) -> int:
    return gcd(axis.stride * (outputs > 1), axis.dilation * (taps > 1)) or 1


def _lattice_points(axis: Axis, outputs: int, taps: int) -> int:
    return (axis.extent(outputs, taps) - 1) // _lattice(axis, outputs, taps) + 1


def _cover(kx: range, dilation: int, stride: int, taps: int) -> list[tuple[int, dict[int, int]]]:
    """Kernel columns that lie a whole number of strides apart can share a micro-op."""
    spans: list[tuple[int, dict[int, int]]] = []
    open_spans: dict[int, tuple[int, dict[int, int]]] = {}
    for k in kx:
        column = (k - kx.start) * dilation
        span = open_spans.get(column % stride)
        if span is None or column - span[0] >= taps * stride:
            span = open_spans[column % stride] = (column, {})
            spans.append(span)
        span[1][taps - 1 - (column - span[0]) // stride] = k
    return spans
