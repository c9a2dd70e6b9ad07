"""The norms and softmaxes that `compiler.fixed_point` makes of float ones."""

import math
from functools import partial
from itertools import takewhile

import numpy as np

from tilewright.compiler.operators.lanes import finish
from tilewright.compiler.operators.rows import Recipe, Unfit, add_program, lowers_to_vector, rowwise
from tilewright.compiler.operators.scope import Scope, constant
from tilewright.compiler.units.vector.layer import Typed
from tilewright.config import Config
from tilewright.isa.vector import Round
from tilewright.jit.vector import COLUMN, Value, real, select
from tilewright.ops import numerics
from tilewright.ops.edit import compacted
from tilewright.ops.ir import Array, Op, Shape, Tensor
from tilewright.ops.numerics import quant

_WORD = np.dtype(np.int32)
_SUM_BITS = 29
"""Of a scaled value plus its offset, with the fraction."""


def _too_wide(op: Op, config: Config) -> str | None:
    x = op.inputs[0]
    if x.dtype.itemsize > 2 and (op.attrs["centre"] or quant(x).zero or len(op.attrs["axes"]) > 1):
        return f"it reads {x.dtype}, and only an RMS norm of the last axis allows over 16 bits"
    return None


@lowers_to_vector("FIXED_SOFTMAX", by_rows=True)
def softmax(op: Op, scope: Scope) -> None:
    x, steps = op.inputs[0], 1 / quant(op.output).scale
    step = quant(x).scale * op.attrs["beta"]
    if x.shape[-1] > real.MOST_COLUMNS:
        raise Unfit(f"its rows have over {real.MOST_COLUMNS:,} numbers")
    if not 0 < step * 256**x.dtype.itemsize < real.MOST_OCTAVES * math.log(2):
        raise Unfit(f"its logits are {step:g} apart, which fixed point cannot span")
    if not 2**-10 < steps < 2**29:
        raise Unfit("the scale of its result is far from that of a probability")

    def recipe(logits: Value, mask: Value | None = None) -> Value:
        return finish(
            op,
            real.softmax(logits, step, mask, None if op.attrs["by_peak"] else x.shape[-1], steps),
        )

    rowwise(op, scope, recipe)


@lowers_to_vector("CAUSAL_MASK")
def causal_mask(op: Op, scope: Scope) -> None:
    hidden = int(numerics.quantise_to_even(op.output, op.attrs["hidden"]))
    rowwise(
        op, scope, lambda position: select(position.less(COLUMN), hidden, quant(op.output).zero)
    )


@lowers_to_vector("HIDE", when=lambda op: op.output.dtype == _WORD)
def hide(op: Op, scope: Scope) -> None:
    rowwise(op, scope, Value.minimum)


@lowers_to_vector("FIXED_NORM", unless=[_too_wide])
def norm(op: Op, scope: Scope) -> None:
    x, count = op.inputs[0], len(op.attrs["axes"])
    length, bits = math.prod(x.shape[-count:]), 8 * x.dtype.itemsize
    floor = length * op.attrs["epsilon"] / quant(x).scale ** 2
    if not 0 <= floor < 2**60:
        raise Unfit("its epsilon is negative, or dwarfs its input")
    if bits <= 16 and length > (most := _summable(x)):
        raise Unfit(f"the sum of over {most:,} numbers could overflow")
    recipe = real.Norm(bits, None if op.attrs["centre"] else quant(x).zero, length, floor)
    terms, fraction = _terms(op, math.sqrt(length))

    def finished(unit: Value, scale: Value, offset: Value) -> Value:
        return finish(op, (unit.scaled(scale, real.UNIT_BITS, Round.UP) + offset).shifted(fraction))

    if bits > 16 or (
        count == 1 and length * op.output.dtype.itemsize <= _piece_bytes(scope.config)
    ):
        rowwise(op, scope, lambda x, *rest: finished(recipe.of_row(x), *rest), [x, *terms])
    else:
        _in_pieces(op, scope, recipe, finished, terms)


def _summable(x: Tensor) -> int:
    limits = np.iinfo(x.dtype)
    return 2**31 // max(-limits.min, limits.max + 1)


def _piece_bytes(config: Config) -> int:
    """Four rows of this size are the most that a tile is sure to hold."""
    return config.act_bytes // 32


def _in_pieces(op: Op, scope: Scope, norm: real.Norm, finished: Recipe, terms: list[Array]) -> None:
    """Rows of any length, as [row, run, piece, column]. A run has equal terms, if any do."""
    x, out = op.inputs[0], op.output
    terms = [np.broadcast_to(term, x.shape) for term in terms]
    alike = takewhile(lambda axis: not any(t.strides[axis] for t in terms), op.attrs["axes"][::-1])
    run = math.prod(x.shape[axis] for axis in alike)
    run = run if run > 1 else norm.length
    widest = _piece_bytes(scope.config) // _WORD.itemsize // 4
    width = next(n for n in range(min(run, widest), 0, -1) if run % n == 0)
    shape = x.size // norm.length, norm.length // run, run // width, width
    pieces, source = norm.length // width, Typed(scope.read(op, x, shape), x.dtype)

    def layer(recipe: Recipe, given: list[Typed], shape: Shape, *names: str) -> list[Typed]:
        targets = [Typed(scope.partial(name, shape, _WORD), _WORD) for name in names]
        add_program(op, scope, recipe, given, targets)
        return targets

    def as_row(each: Typed) -> Typed:
        return Typed(scope.shaped(op, each.view, (shape[0], 1, 1, pieces)), _WORD)

    by_piece, by_row = (*shape[:-1], 1), (shape[0], 1, 1, 1)
    sums = as_row(*layer(Value.sum, [source], by_piece, "sums"))
    centre = layer(norm.centre, [sums], by_row, "centre")
    squares = partial(norm.squares, length=width)
    spreads = map(as_row, layer(squares, [source, *centre], by_piece, "squares", "dropped"))
    moments = layer(
        partial(norm.moments, pieces=pieces), [sums, *spreads], by_row, "mean", "factor"
    )
    constants = [constant(f"terms of {op.name}", compacted(term.reshape(shape))) for term in terms]
    add_program(
        op,
        scope,
        lambda x, mean, factor, *rest: finished(norm.of_piece(x, mean, factor), *rest),
        [source, *moments, *(Typed(view, _WORD) for view in constants)],
        [Typed(scope.write(out, shape), out.dtype)],
    )


def _terms(op: Op, largest: float) -> tuple[list[Array], int]:
    """What the `largest` input becomes, and the offset, in the result's steps with a fraction."""
    scale, offset = (numerics.constant_values(each).astype(np.float64) for each in op.inputs[1:])
    terms = [each / quant(op.output).scale for each in (scale * largest, offset)]
    reach = sum(float(np.abs(each).max()) for each in terms)
    fraction = min(_SUM_BITS - math.frexp(reach)[1], _SUM_BITS)
    if fraction < 2:
        raise Unfit("its terms are too large for the scale of its result")
    return [np.rint(each * 2**fraction).astype(np.int32) for each in terms], fraction
