"""ARG_MAX and ARG_MIN."""

import math

import numpy as np

from tilewright.compiler.operators.layers import as_image
from tilewright.compiler.operators.registry import empty, other_type
from tilewright.compiler.operators.rows import Recipe, add_program, lowers_to_vector
from tilewright.compiler.operators.scope import Scope
from tilewright.compiler.units.vector.layer import Typed
from tilewright.compiler.views import View
from tilewright.config import Config
from tilewright.isa.formats import index_bits
from tilewright.isa.vector import LANE_BITS, STRIP
from tilewright.jit.vector import COLUMN, Value
from tilewright.ops import numerics
from tilewright.ops.ir import Op

_WORD = np.dtype(np.int32)
_ROW_SHARE = 16
_PIECE = 512
_FAR = 1 << 30


def _not_from_bytes(op: Op, config: Config) -> str | None:
    return empty(op, config) if numerics.is_16_bit(op.inputs[0]) else other_type(op.inputs)


@lowers_to_vector("ARG_MAX", "ARG_MIN", unless=[_not_from_bytes])
def search(op: Op, scope: Scope) -> None:
    """The largest of keys that have the number above its position, so the first of equals wins."""
    (x,), out, axis = op.inputs, op.output, op.attrs["axis"]
    count, sign = x.shape[axis], 1 if op.kind == "ARG_MAX" else -1
    view = scope.view(x).transpose([*(n for n in range(len(x.shape)) if n != axis), axis])
    *pixels, _ = shape = as_image(view.shape)
    source = Typed(scope.shaped(op, view, shape), x.dtype)
    # A longer row would overflow the keys, or take too much of the scratchpad.
    most = min(1 << LANE_BITS - 1 - 8 * x.dtype.itemsize, scope.config.act_bytes // _ROW_SHARE)
    width = count if count <= most else min(most // STRIP, _PIECE)
    bits = index_bits(width)

    def key(value: Value) -> Value:
        return (value * (sign << bits) - COLUMN).max()

    def within(value: Value) -> Value:
        return -key(value) & (1 << bits) - 1

    def among_pieces(keys: Value) -> Value:
        """The least position, once all pieces but the best are put far off."""
        numbers = keys + ((1 << bits) - 1) >> bits
        positions = COLUMN * width + (-keys & (1 << bits) - 1)
        return (numbers.less(numbers.max()) * _FAR + positions).min()

    recipe: Recipe = within
    given = [source]
    if width < count:
        recipe, given = among_pieces, [_of_pieces(op, scope, key, source, width)]
    if out.dtype == _WORD:
        return add_program(op, scope, recipe, given, [Typed(scope.write(out, (*pixels, 1)), _WORD)])
    # A lane has no 64 bits. Each position becomes a row of two words, of which the second is zero.
    low = Typed(scope.partial("low words", (*pixels, 1), _WORD), _WORD)
    add_program(op, scope, recipe, given, [low])
    whole = scope.write(out, (*pixels, 1))
    words = View(whole.storage, whole.offset, (*pixels, 2), (*whole.strides[:3], 4), _WORD.itemsize)
    return add_program(op, scope, lambda at: COLUMN.less(1) * at, [low], [Typed(words, _WORD)])


def _of_pieces(op: Op, scope: Scope, recipe: Recipe, source: Typed, width: int) -> Typed:
    """Rows of what a recipe makes of each piece of a row. The last piece may be shorter."""
    *pixels, count = source.view.shape
    rows, (whole, rest) = math.prod(pixels), divmod(count, width)
    lines = scope.shaped(op, source.view, (1, rows, 1, count))
    found = scope.partial("pieces", (1, rows, whole + bool(rest), 1), _WORD)
    for first, pieces, length in (0, whole, width), (whole, 1, rest):
        if length:
            part = lines.part(3, first * width, pieces * length)
            given = Typed(scope.shaped(op, part, (1, rows, pieces, length)), source.dtype)
            add_program(op, scope, recipe, [given], [Typed(found.part(2, first, pieces), _WORD)])
    return Typed(scope.shaped(op, found, (*pixels, found.shape[2])), _WORD)
