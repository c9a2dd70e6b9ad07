"""Products with a scale for each block of weights."""

from dataclasses import replace

import numpy as np

from tilewright.compiler.operators.digits import add_digits
from tilewright.compiler.operators.lanes import finish
from tilewright.compiler.operators.layers import layer, to_output
from tilewright.compiler.operators.registry import empty, lowers, other_type
from tilewright.compiler.operators.rows import Unfit, lowers_to_vector, rowwise
from tilewright.compiler.operators.scope import Scope
from tilewright.compiler.units.window.blocks import Scales, gains
from tilewright.compiler.units.window.layer import Finish, Product
from tilewright.config import Config
from tilewright.isa.formats import BLOCK_SUM_BITS, SCALE_SHIFT, SCALED_BITS, SHIFT_BITS
from tilewright.jit.vector import real
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Op
from tilewright.ops.numerics import quant

_LARGEST_FACTOR = np.iinfo(np.int16).max
_LARGEST_SUM = (1 << SCALED_BITS - 1) - (1 << 24)
"""This leaves room for the roundings of the factors."""
_LONGEST_BLOCK = (1 << BLOCK_SUM_BITS - 1) // (255 * 128)


def unfit_hardware(op: Op, config: Config) -> str | None:
    if not config.block_scales or config.acc_bits < SCALED_BITS:
        return "it needs block_scales and 32-bit accumulators, as in --config transformer"
    size = _block_size(op)
    if size > _LONGEST_BLOCK or size > config.block_in * config.weight_depth // 4:
        return f"its blocks of {size:,} weights are too long for the array"
    return empty(op, config)


def _unfit_numbers(op: Op, config: Config) -> str | None:
    y = op.output
    if y.dtype.kind == "f" or op.inputs[3].data is None:
        return "its result is float32, or its bias is not a constant"
    if abs(quant(y).zero) > 255:
        return "its wide result has a large zero point"
    if obstacle := other_type(op.inputs[:1]):
        return obstacle
    return "its result's scale is too fine" if _steps(op, config).max() >= 1 << 30 else None


def _block_size(op: Op) -> int:
    return op.inputs[1].shape[1] // op.inputs[2].shape[1]


def largest_results(op: Op, reach: float) -> Array:
    """A bound for each output, before its bias, if no input is larger than `reach`."""
    scales = numerics.constant_values(op.inputs[2]).astype(np.float64)
    bound: Array = np.abs(scales).sum(1) * reach * (_block_size(op) << op.attrs["bits"] - 1)
    return bound


def _steps(op: Op, config: Config) -> Array:
    """Of each output's accumulator, in those of the result: the finest that cannot overflow."""
    x, weights, scales, bias = op.inputs
    gain = gains(weights.shape[0], op.attrs["bits"] == 4, config)
    peaks = np.abs(numerics.constant_values(scales)).max(1).astype(np.float64)
    by_factors = peaks * quant(x).scale * (1 << SCALE_SHIFT) / (gain * _LARGEST_FACTOR)
    largest = largest_results(op, 255 * quant(x).scale) + np.abs(numerics.constant_values(bias))
    steps: Array = np.maximum(by_factors, largest / _LARGEST_SUM) / quant(op.output).scale
    return np.maximum(steps, 2.0**-31)


@lowers("BLOCK_DENSE", unless=[unfit_hardware, _unfit_numbers])
def block_dense(op: Op, scope: Scope) -> None:
    (x, weights, scales, bias), out, config = op.inputs, op.output, scope.config
    (outputs, depth), halved = weights.shape, op.attrs["bits"] == 4
    steps = _steps(op, config)
    unit = steps * quant(out).scale
    per_scale = quant(x).scale * (1 << SCALE_SHIFT) / (unit * gains(outputs, halved, config))
    factors = np.rint(numerics.constant_values(scales) * per_scale[:, None]).astype(np.int16)
    # Each block's product is rounded down, which takes half a step from it on average.
    added = np.rint(numerics.constant_values(bias) / unit + np.count_nonzero(factors, 1) / 2)
    by_block = Scales(factors, _block_size(op), halved)
    product = Product(numerics.constant_values(weights)[:, None, None], scales=by_block)
    pixels = out.size // outputs, 1, 1
    ends = scope.read(op, x, (*pixels, depth)), scope.write(out, (*pixels, outputs))
    made = layer(op, x, ends, product, _finish(op, added.astype(np.int64), steps))
    scope.add_layer(replace(made, macs=op.attrs.get("macs", out.size * depth)), out)


def _finish(op: Op, bias: Array, steps: Array) -> Finish:
    fractions, exponents = np.frexp(steps)
    shifts = np.minimum(SCALED_BITS - 2 - exponents, (1 << SHIFT_BITS) - 1).astype(np.int64)
    multipliers = np.rint(np.ldexp(fractions, exponents + shifts)).astype(np.int64)
    return Finish(to_output(op, once=True), bias, (multipliers, shifts))


@lowers_to_vector("DIGITS", unless=[empty])
def digits(op: Op, scope: Scope) -> None:
    x = op.inputs[0]
    rows = x.size // x.shape[-1], 1
    line = scope.read(op, x, (*rows, 1, x.shape[-1]))
    add_digits(op, scope, line, scope.write(op.output, (*rows, 2, x.shape[-1])), flipped=0x80)


@lowers_to_vector("FROM_DIGITS", unless=[empty])
def from_digits(op: Op, scope: Scope) -> None:
    ratio = quant(op.inputs[0]).scale / quant(op.output).scale
    if ratio >= 1 << 30:
        raise Unfit("its result's scale is too fine")
    rowwise(op, scope, lambda high, low: finish(op, real.times(high + low.shifted(8), ratio)))
