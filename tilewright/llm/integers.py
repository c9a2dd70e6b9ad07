"""Writing a graph on integers with no data to calibrate it.

Results have 32 bits, and a step that is a power of two, so that multiplying them takes only a
shift. The step comes from a bound on the weights. What the array multiplies is cut down to 8 or 16
bits by the peak of each row, at run time.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from tilewright.llm.llama import BLOCK, Matrix
from tilewright.ops.edit import Names
from tilewright.ops.ir import Op, Quant, Shape, Tensor, with_size
from tilewright.ops.numerics import OPEN, quant
from tilewright.ops.registry import infer

WIDEST = 2.0**16
"""Beyond this, values saturate. These models are made to run in float16, which ends there too."""
_WIDE_STEPS = 1 << 30
_LEAST_BOUND = 2.0**-20


def stored(dtype: DTypeLike, step: float | None = None) -> Tensor:
    """A format: a tensor of which only the type and the scale matter."""
    return Tensor("", (), np.dtype(dtype), None if step is None else Quant((step,), (0,)))


def power_above(bound: float) -> float:
    return 2.0 ** math.ceil(math.log2(max(bound, _LEAST_BOUND)))


def wide(bound: float, most: float = WIDEST) -> Tensor:
    """The format of 32 bits for values up to `bound`, in which two of them can be added."""
    return stored(np.int32, power_above(min(bound, most)) / _WIDE_STEPS)


def reach(x: Tensor) -> float:
    """The largest value that a format is meant for."""
    return quant(x).scale * min(np.iinfo(x.dtype).max, _WIDE_STEPS)


def longest_row(matrix: Matrix, order: int) -> float:
    """A bound on the rows' norms of this order, from the scales alone."""
    norms = np.linalg.norm(matrix.scales, order, axis=1)
    return float(norms.max() * BLOCK ** (1 / order)) * (1 << matrix.bits - 1)


class Rows(NamedTuple):
    """`values` for the array, which are to be multiplied by any `peaks`."""

    values: Tensor
    peaks: Tensor | None = None


class Builder:
    """Each method adds operators, and returns the last one's result."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.prefix = ""
        """Of all names."""
        self._names = Names()

    def tensor(self, name: str, shape: Shape, like: Tensor) -> Tensor:
        return replace(like, name=self._names.fresh(self.prefix + name), shape=shape, data=None)

    def constant(self, name: str, values: ArrayLike, like: Tensor | None = None) -> Tensor:
        """In a format, or else as it is."""
        data = np.asarray(values)
        if like:
            data = np.rint(data / quant(like).scale).astype(like.dtype)
        return replace(self.tensor(name, data.shape, like or stored(data.dtype)), data=data)

    def emit(self, kind: str, name: str, like: Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
        """The result has the shape of `like`, unless its inputs say otherwise."""
        result = self.tensor(name, like.shape, like)
        op = Op(kind, result.name, inputs, (result,), attrs)
        self.ops.append(replace(op, outputs=(replace(result, shape=infer(op)[0]),)))
        return self.ops[-1].output

    def reshape(self, x: Tensor, *shape: int) -> Tensor:
        return x if x.shape == shape else self.emit("RESHAPE", "shaped", replace(x, shape=shape), x)

    def swap(self, x: Tensor) -> Tensor:
        """Its first two axes."""
        return self.emit("TRANSPOSE", "swapped", x, x, perm=(1, 0, *range(2, len(x.shape))))

    def part(self, x: Tensor, axis: int, start: int, count: int) -> Tensor:
        if count == x.shape[axis]:
            return x
        like, ones = replace(x, shape=with_size(x.shape, axis, count)), (1,) * len(x.shape)
        begin = with_size((0,) * len(ones), axis, start)
        return self.emit("STRIDED_SLICE", "part", like, x, begin=begin, step=ones)

    def gather(self, name: str, table: Tensor, indices: Tensor) -> Tensor:
        return self.emit("GATHER", name, table, table, indices, axis=0, from_end=False)

    def times(
        self,
        name: str,
        x: Tensor,
        factor: Tensor,
        addend: Tensor | None = None,
        like: Tensor | None = None,
    ) -> Tensor:
        """`x * factor + addend`."""
        like = like or wide(reach(x) * reach(factor))
        addend = addend or self._zero()
        return self.emit("ROW_RESCALE", name, like, x, factor, addend, activation=OPEN)

    def by_rows(self, name: str, x: Tensor, dtype: type[np.integer]) -> tuple[Tensor, Tensor]:
        """Each row over its peak, and the peaks."""
        peaks = self.emit("ROW_PEAK", f"{name}/peaks", stored(np.int32, quant(x).scale), x)
        like = stored(dtype, 1 / np.iinfo(dtype).max)
        return self.emit("ROW_QUANTIZE", f"{name}/rows", like, x, peaks), peaks

    def norm(self, name: str, x: Tensor, gain: ArrayLike, epsilon: float) -> Tensor:
        """In 16 bits. Its `reach` bounds each row's length, and so each number."""
        bound = math.sqrt(x.shape[-1]) * max(float(np.abs(gain).max()), _LEAST_BOUND)
        terms = self.constant(f"{name}/gain", np.asarray(gain, np.float32)), self._zero()
        like, axes = stored(np.int16, bound / np.iinfo(np.int16).max), (len(x.shape) - 1,)
        return self.emit(
            "FIXED_NORM", name, like, x, *terms, axes=axes, centre=False, epsilon=epsilon
        )

    def dense(
        self, name: str, matrix: Matrix, x: Rows, like: Tensor, addend: Tensor | None = None
    ) -> Tensor:
        """Only rows with peaks take an `addend`."""
        weights = (
            self.constant(f"{name}/weights", matrix.values),
            self.constant(f"{name}/scales", matrix.scales),
        )
        none = np.zeros(len(matrix.values), np.float32)
        bias = None if matrix.bias is None else self.constant(f"{name}/bias", matrix.bias)

        def product(like: Tensor, bias: Tensor | None) -> Tensor:
            bias = bias or self.constant(f"{name}/bias", none)
            return self.emit("BLOCK_DENSE", name, like, x.values, *weights, bias, bits=matrix.bits)

        if not x.peaks:
            return product(like, bias)
        # POST does not saturate 32 bits, so these sums get all the room that they could need.
        sums = product(wide(longest_row(matrix, 1), math.inf), None)
        if bias and addend:
            biased = self.times(f"{name}/biased", sums, x.peaks, bias, like)
            return self.times(f"{name}/sum", biased, self.constant("one", 1, wide(1)), addend, like)
        return self.times(f"{name}/scaled", sums, x.peaks, bias or addend, like)

    def _zero(self) -> Tensor:
        return self.constant("zero", np.zeros(1, np.float32))
