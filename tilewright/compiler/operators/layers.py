"""The parts that the operators' layers are made of."""

from dataclasses import replace

import numpy as np

from tilewright.compiler.pointwise import sources
from tilewright.compiler.units.window.layer import Axis, Finish, Layer, PerLane, Product
from tilewright.compiler.units.window.tiled import TiledLayer
from tilewright.compiler.views import View
from tilewright.isa.formats import Mode, Post, Rounding
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Op, Tensor

POINT = Axis(), Axis()
"""The window of a layer in which each output reads one input."""


def axes(op: Op, kernel: tuple[int, ...]) -> tuple[Axis, Axis]:
    """The window of a convolution or a pool, along the rows and along the columns."""
    top, _, left, _ = op.attrs["padding"]
    dilation = op.attrs.get("dilation", (1, 1))
    y, x = (
        Axis(taps, stride, spread if taps > 1 else 1, pad)
        for taps, stride, spread, pad in zip(kernel, op.attrs["stride"], dilation, (top, left))
    )
    return y, x


def clamped(low: int, high: int, zero: int = 0) -> Finish:
    """A finish that does not scale."""
    return Finish(Post(channels=1, dst=0, zero=zero, low=low, high=high))


def unchanged(tensor: Tensor, zero: int = 0) -> Finish:
    limits = np.iinfo(tensor.dtype)
    return clamped(limits.min, limits.max, zero)


def to_output(op: Op, once: bool) -> Post:
    """It gives the result's type, zero point and activation."""
    mode = {1: Mode.INT8, 2: Mode.INT16, 4: Mode.INT32}[op.output.dtype.itemsize]
    low, high = (0, 0) if mode == Mode.INT32 else numerics.output_range(op)
    return replace(
        clamped(low, high, numerics.quant(op.output).zero).post,
        rounding=Rounding.ONCE if once else Rounding.TWICE,
        mode=mode,
    )


def requantised(op: Op) -> Finish:
    """Bias, scale, zero point and activation."""
    requant = numerics.requantisation(op)
    post = to_output(op, requant.once)
    data = op.inputs[2].data if len(op.inputs) > 2 else None
    bias = data.ravel().astype(np.int64) if data is not None and data.any() else None
    multipliers, shifts = requant.multipliers, requant.shifts
    if np.ptp(multipliers) or np.ptp(shifts):
        return Finish(post, bias, (multipliers, shifts))
    return Finish(replace(post, multiplier=int(multipliers[0]), shift=int(shifts[0])), bias)


def signed_weights(tensor: Tensor) -> tuple[Array, int]:
    """Constant weights and their zero point, moved into the range of int8."""
    assert tensor.data is not None
    data, zero = tensor.data.reshape(tensor.shape), numerics.quant(tensor).zeros[0]
    if tensor.dtype == np.uint8:
        return (data ^ 0x80).view(np.int8), zero - 0x80
    return data, zero


def layer(
    op: Op,
    tensor: Tensor,
    ends: tuple[View, View],
    reduction: Product | PerLane,
    finish: Finish,
    window: tuple[Axis, Axis] = POINT,
) -> Layer:
    """A layer that reads `tensor` with its zero point subtracted."""
    zero, unsigned = numerics.quant(tensor).zero, tensor.dtype == np.uint8
    return TiledLayer(sources(op), *ends, reduction, finish, *window, zero, unsigned)


def as_image(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Any shape as [image, row, column, channel], keeping its last axis as the channels."""
    if len(shape) > 4:
        return (int(np.prod(shape[:-3])), *shape[-3:])
    if len(shape) == 4:
        return shape
    if len(shape) == 3:
        return (shape[0], shape[1], 1, shape[2])
    return (*(shape[:-1] or (1,)), 1, 1, *(shape[-1:] or (1,)))
