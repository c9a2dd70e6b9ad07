"""What a layer computes: its window, its reduction, and how its sums are finished."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.schedule.unit import Claims, Unit
from tilewright.compiler.units.window.blocks import Scales
from tilewright.compiler.units.window.join import SUM, Join
from tilewright.compiler.views import Ints, View, row_bytes
from tilewright.config import Config
from tilewright.isa.formats import SCALED_BITS, AluOp, Post
from tilewright.isa.vector import STRIP


@dataclass(frozen=True)
class Axis:
    """How a window slides along the rows, or along the columns."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad: int = 0
    """Padding before the first input. The output's size implies the padding after the last."""

    def start(self, output: int, tap: int = 0) -> int:
        """The input that a tap of an output reads."""
        return output * self.stride - self.pad + tap * self.dilation

    def extent(self, outputs: int = 1, taps: int | None = None) -> int:
        """Inputs from the first that some outputs read to the last, padding included."""
        return (outputs - 1) * self.stride + ((taps or self.kernel) - 1) * self.dilation + 1

    def inside(self, outputs: int, inputs: int) -> Ints:
        """For each output, how many of its taps are not padding."""
        start = np.arange(outputs) * self.stride - self.pad
        first = np.clip(-(start // self.dilation), 0, self.kernel)
        stop = np.clip(-((start - inputs) // self.dilation), 0, self.kernel)
        counts: Ints = stop - first
        return counts


_POINT = Axis()


@dataclass(frozen=True, eq=False)
class Product:
    """A reduction over window and channels, for the GEMM array."""

    weights: NDArray[np.int8] | View
    """[outputs, rows, columns, inputs of a group], or weight tiles that a copy lays out."""
    zero: int = 0
    groups: int = 1
    moved: bool = False
    """The weights are a view of [..., depth, outputs] where it was computed, for MOVE to lay out.

    That is one matrix for all pixels, or else one for each column of each image, in order.
    """
    low: "Product | None" = None
    """Of weights with 16 bits: their low bytes. These are then the high ones."""
    scales: Scales | None = None


@dataclass(frozen=True, eq=False)
class PerLane:
    """A reduction over the window alone, for the ALU."""

    op: AluOp = AluOp.MAC
    weights: NDArray[np.int8] | None = None
    """[rows, columns, channels], or None for all ones."""
    zero: int = 0


@dataclass(frozen=True, eq=False)
class Finish:
    """What the post-GEMM unit does with the sums."""

    post: Post
    """The instruction, but for its addresses and counts."""
    bias: Ints | None = None
    scales: tuple[Ints, Ints] | None = None
    """A multiplier and a shift for each channel, where they differ."""
    average: bool = False
    """Divide by the number of taps that are not padding."""
    table: Ints | None = None
    join: Join | None = None
    """POST then only writes each sum in 32 bits, and adds the bias to the last."""


class Digit(NamedTuple):
    """One of the bytes of an input."""

    zero: int
    unsigned: bool


@dataclass(frozen=True, eq=False)
class Layer(Unit):
    """A sliding window over `src`, requantised into `dst`.

    The views are [image, row, column, channel] until `arrange` adds the plane axis. This is what
    it computes; `TiledLayer` adds how.
    """

    src: View
    dst: View
    reduction: Product | PerLane
    finish: Finish
    y: Axis = field(default_factory=Axis)
    x: Axis = field(default_factory=Axis)
    src_zero: int = 0
    unsigned: bool = False
    other: View | None = None
    """The second operand of a binary mode."""
    macs: int = 0
    low_zero: int | None = None
    """Of an input with 16 bits. A row of `src` has its pixels' high bytes, and then their low."""
    weights_as_tiled = False
    """Its computed weights lie slab by slab and then chunk by chunk, and not block by block."""

    @cached_property
    def reads(self) -> tuple[View, ...]:
        weights = (each.weights for each in self.reductions)
        return tuple(view for view in (self.src, self.other, *weights) if isinstance(view, View))

    @property
    def digits(self) -> tuple[Digit, ...]:
        """The most significant first."""
        high = Digit(self.src_zero, self.unsigned)
        return (high,) if self.low_zero is None else (high, Digit(self.low_zero, True))

    @property
    def reductions(self) -> tuple[Product | PerLane, ...]:
        """One for each byte of the weights, likewise."""
        high = self.reduction
        return (high, high.low) if isinstance(high, Product) and high.low else (high,)

    @property
    def scales(self) -> Scales | None:
        return self.reduction.scales if isinstance(self.reduction, Product) else None

    @property
    def passes(self) -> int:
        """Each digit meets each reduction, and adds to the sum whose number is both of theirs."""
        return len(self.digits) * len(self.reductions)

    @property
    def sums(self) -> int:
        """For each output. One of each counts as much as 256 of the next."""
        return len(self.digits) + len(self.reductions) - 1

    @property
    def input_width(self) -> int:
        return self.src.shape[-2] // len(self.digits)

    def accumulators(self, config: Config) -> int:
        """The rows that its engine has for each of the sums."""
        gemm = isinstance(self.reduction, Product)
        return (config.acc_depth if gemm else config.alu_depth) // self.sums

    @property
    def scratch(self) -> int:
        """Bytes of the staging buffer that an output takes while it is computed."""
        return self.sums * SUM.itemsize if self.finish.join else 0

    @cached_property
    def inputs(self) -> tuple[View, ...]:
        return (self.src,)

    @cached_property
    def extras(self) -> tuple[View, ...]:
        return (self.other, *self.wholes) if self.other else self.wholes

    @cached_property
    def wholes(self) -> tuple[View, ...]:
        moved = (x.weights for x in self.reductions if isinstance(x, Product) and x.moved)
        return tuple(view for view in moved if isinstance(view, View))

    @cached_property
    def strided(self) -> tuple[View, ...]:
        """A wider window has the input's strides in its micro-ops."""
        pointwise = self.y == self.x == _POINT and self.src.shape[:-1] == self.dst.shape[:-1]
        return *(self.src,) * (pointwise and self.low_zero is None), self.dst, *self.wholes

    @property
    def weights_vary(self) -> bool:
        """Whether each column of each image has its own."""
        return any(len(view.shape) > 2 for view in self.wholes)

    @property
    def weight_columns(self) -> int:
        return self.dst.shape[-2] if self.weights_vary else 1

    @cached_property
    def result(self) -> View:
        return self.dst

    def rows_read(self, view: View, done: Ints) -> tuple[Ints, Ints]:
        if view is not self.src or (self.y == _POINT and view.shape[2] == self.dst.shape[2]):
            return done, done
        high = self._input_rows(done - 1, self.y.extent()) * (done > 0)
        return self._input_rows(done, 0), high

    def _input_rows(self, rows: Ints, tap: int) -> Ints:
        """The input row that a kernel row meets for each output row, clipped to its image."""
        height = self.src.shape[2]
        image, y = np.divmod(rows, self.dst.shape[2])
        inside = np.minimum(np.maximum(y * self.y.stride - self.y.pad + tap, 0), height)
        result: Ints = image * height + inside
        return result

    @property
    def grain(self) -> int:
        """Where a tile has one pixel of each row, the join's strips are of rows."""
        return STRIP if self.finish.join and self.dst.shape[3] == self.weight_columns else 1

    def bandable(self, config: Config) -> bool:
        """Whether a window over whole rows of the input stays within the coordinate fields."""
        _, _, height, _, channels = self.src.shape
        _, _, rows, cols, _ = self.dst.shape
        y, x = self.y, self.x
        tall = max(y.extent(), y.stride, y.pad + max(y.extent(rows) - y.pad - height, 0))
        wide = max(x.extent(cols) + config.alu_taps * x.stride, x.pad)
        return max(tall * row_bytes(self.src), wide * channels) < 2 * config.act_bytes

    def sum_bits(self) -> int:
        """Of its largest finished sum. One that wraps on the way still ends right."""
        reduction = self.reduction
        if isinstance(reduction, PerLane) and reduction.op != AluOp.MAC:
            # Nothing is known of an operation that a user has added.
            low, high = _ends(self.digits[0])
            return (high - low).bit_length() + 1 if reduction.op == AluOp.MAX else SCALED_BITS
        largest = (max(most.max(), -least.min() - 1) for least, most in self.sum_ranges())
        return int(max(largest)).bit_length() + 1

    def sum_ranges(self) -> list[Ints]:
        """For each sum: the least and the most that it can be, in each channel or in all."""
        ranges = [np.zeros((2, 1), np.int64)] * self.sums
        for first, reduction in enumerate(self.reductions):
            options = self._weight_sums(reduction)
            for number, (low, high) in enumerate(map(_ends, self.digits), first):
                least = np.min([up * low + down * high for up, down in options], 0)
                most = np.max([up * high + down * low for up, down in options], 0)
                ranges[number] = ranges[number] + [least, most]
        return ranges

    def _weight_sums(self, reduction: Product | PerLane) -> list[tuple[Ints, Ints]]:
        """For each output channel, the sums of its positive and of its negative weights.

        Computed weights may be all the largest, or all the least.
        """
        if reduction.weights is None:
            return [(np.array([self.y.kernel * self.x.kernel]), np.array([0]))]
        if isinstance(reduction.weights, View):
            ends = (np.array([self.src.shape[-1] * (w - reduction.zero)]) for w in (-128, 127))
            return [(end.clip(0), end.clip(max=0)) for end in ends]
        weights = np.asarray(reduction.weights, np.int16) - reduction.zero
        axes = (0, 1) if isinstance(reduction, PerLane) else (1, 2, 3)
        return [(weights.clip(0).sum(axes, np.int64), weights.clip(max=0).sum(axes, np.int64))]

    def claim(self, proof: Claims) -> None:
        proof.computes([self.src, *self.extras, *self.unpadded], self.dst)

    @property
    def unpadded(self) -> list[View]:
        """Of computed weights, whose tiles' padding is never written."""
        tiles = self.reduction.weights
        if not isinstance(tiles, View) or self.wholes:
            return []
        blocks, depth, rows, lanes = tiles.shape
        columns = tiles.reshape((blocks, depth * rows, lanes))
        assert columns, "tiles are dense"
        used = columns.part(1, 0, self.src.shape[-1])
        full, rest = divmod(self.dst.shape[-1], lanes)
        parts = used.part(0, 0, full), used.part(0, full, 1).part(2, 0, rest)
        return [part for part in parts if part.nbytes]

    @property
    def engine(self) -> str:
        return "gemm" if isinstance(self.reduction, Product) else "alu"

    def details(self) -> Iterator[str]:
        if (self.y, self.x) != (_POINT, _POINT):
            yield from (f"rows   {self.y}", f"cols   {self.x}")
        if scales := self.scales:
            yield f"blocks of {scales.size} weights, of {8 // scales.sharing} bits"
        yield f"finish {self.finish.post.mode.name}"
        if join := self.finish.join:
            yield f"join   {self.sums} sums of {self.passes} passes; {join.length} micro-ops"

    def outline(self) -> list[object]:
        finish, reduction = self.finish, self.reduction
        parts = reduction.weights, finish.bias, finish.scales, finish.table
        groups = reduction.groups if isinstance(reduction, Product) else 0
        sizes = [*astuple(self.y), *astuple(self.x), groups, finish.average]
        sizes += (len(self.digits), finish.join.length) if finish.join else ()
        sizes += (self.scales.size, self.scales.halved) if self.scales else ()
        return [([int(n) for n in sizes], [part is None for part in parts])]


def _ends(digit: Digit) -> tuple[int, int]:
    """Its least and its largest, less its zero point. Padding counts as zero."""
    lowest = (0 if digit.unsigned else -128) - digit.zero
    return min(lowest, 0), max(lowest + 255, 0)
