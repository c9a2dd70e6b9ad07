"""A scale for each row at run time: finding it, dividing by it, and multiplying it back."""

from functools import partial

import numpy as np

from tilewright.compiler.operators.lanes import centred, finish, reach_of
from tilewright.compiler.operators.rows import Unfit, lowers_to_vector, rowwise
from tilewright.compiler.operators.scope import Scope
from tilewright.config import Config
from tilewright.isa.formats import SHIFT_BITS
from tilewright.isa.vector import Round
from tilewright.jit.vector import Value, as_value, real
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Op, Tensor
from tilewright.ops.kinds.rows import TERM_REACH
from tilewright.ops.numerics import quant

_FRACTION_BITS = 8
"""Of a result, until its bias is added."""
_REACH = 1 << 30


def _unfit_numbers(op: Op, config: Config) -> str | None:
    computed = [each for each in (*op.inputs, op.output) if each.data is None]
    if any(each.dtype.kind == "f" for each in computed):
        return "it reads float32"
    if any(each.dtype.itemsize > 2 and quant(each).zero for each in computed):
        return "it has 32 bits with a zero point"
    return None


_lowers = partial(lowers_to_vector, unless=[_unfit_numbers], by_rows=True)


def _largest(tensor: Tensor, stored: Value) -> Value:
    if tensor.dtype == np.int32:
        return (stored * -1).clamp().maximum(stored).max()
    return real.largest(centred(tensor, stored))


@_lowers("ROW_QUANTIZE")
def quantise(op: Op, scope: Scope) -> None:
    rows, last = op.inputs[0], op.inputs[-1]
    steps = quant(rows).scale / quant(last).scale / quant(op.output).scale

    def recipe(stored: Value, given: Value | None = None) -> Value:
        peak = _largest(rows, stored) if given is None else centred(last, given)
        return finish(op, real.divided(centred(rows, stored), peak.maximum(1), steps))

    rowwise(op, scope, recipe)


@_lowers("ROW_PEAK")
def peak(op: Op, scope: Scope) -> None:
    ratio = quant(op.inputs[0]).scale / quant(op.output).scale
    rowwise(op, scope, lambda x: finish(op, real.times(_largest(op.inputs[0], x), ratio)))


@_lowers("ROW_SHARE")
def share(op: Op, scope: Scope) -> None:
    one, steps = round(1 / quant(op.inputs[0]).scale), 1 / quant(op.output).scale
    if op.inputs[0].shape[-1] * reach_of(op.inputs[0]) >= 1 << 31:
        raise Unfit("a row's sum could pass 32 bits")

    def recipe(x: Value) -> Value:
        total = centred(op.inputs[0], x).sum().maximum(one)
        return finish(op, real.divided(as_value(one), total, steps))

    rowwise(op, scope, recipe)


@_lowers("ROW_RESCALE")
def rescale(op: Op, scope: Scope) -> None:
    (x, factor, addend), step = op.inputs, quant(op.output).scale
    fraction = 0 if op.output.dtype == np.int32 else _FRACTION_BITS
    fine, operands = step / 2**fraction, list[Tensor | Array]([x, factor])
    too_large = quant(x).scale * quant(factor).scale / fine >= _REACH
    if addend.data is None:
        too_large |= (ratio := quant(addend).scale / fine) >= _REACH
        operands.append(addend)
    elif (offset := np.rint(numerics.constant_values(addend).astype(np.float64) / fine)).any():
        too_large |= np.abs(offset).max() >= _REACH
        operands.append(offset.astype(np.int32))
    if too_large:
        raise Unfit("its terms are too large for the scale of its result")

    def recipe(stored: Value, by: Value, added: Value | None = None) -> Value:
        terms, unit = (
            (centred(x, stored), centred(factor, by)),
            quant(x).scale * quant(factor).scale,
        )
        if added is None:
            return finish(op, _product(*terms, unit / step))
        if addend.data is None:
            added = real.times(centred(addend, added), ratio).clamp(-TERM_REACH, TERM_REACH)
        total = _product(*terms, unit / fine).clamp(-TERM_REACH, TERM_REACH) + added
        return finish(op, total.shifted(fraction))

    rowwise(op, scope, recipe, operands)


def _product(x: Value, factor: Value, ratio: float) -> Value:
    """`x * factor * ratio`, to the nearest. A ratio that is a power of two is only a shift."""
    multiplier, shift = real.mantissa(ratio)
    if multiplier == 1 << 29 and 29 <= shift < 29 + (1 << SHIFT_BITS):
        return x.scaled(factor, shift - 29, Round.ONCE)
    size = (factor ^ factor >> 31).bit_length().clamp(0, min(shift, 31))
    gain = factor.scaled(multiplier, size, Round.UP).clamp()
    return x.scaled(gain, real.as_shift(shift - size), Round.ONCE)
