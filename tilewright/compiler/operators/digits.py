"""Window layers on 16 bits. The engines multiply bytes, so each number is two *digits*.

A vector layer parts the high bytes from the low. The window layer then makes a pass for each pair
of an input's digit and a weight's, and its join puts the sums together.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tilewright.compiler.operators.joins import Averaged, Requantised
from tilewright.compiler.operators.lanes import to_the_right
from tilewright.compiler.operators.layers import POINT, as_image, layer
from tilewright.compiler.operators.limbs import CARRY_BITS
from tilewright.compiler.operators.rows import add_program
from tilewright.compiler.operators.scope import Scope, constant
from tilewright.compiler.units.vector.arrange import compact
from tilewright.compiler.units.vector.build import Unfit, require_room
from tilewright.compiler.units.vector.layer import Typed
from tilewright.compiler.units.window.join import Join
from tilewright.compiler.units.window.layer import Axis, Finish, Layer, PerLane, Product
from tilewright.compiler.views import View
from tilewright.isa.formats import Mode, Post
from tilewright.ops import Trait, has, numerics
from tilewright.ops.ir import Array, Op

_HALF, _BYTE = np.dtype(np.int16), np.dtype(np.int8)
_SUMS = Post(channels=1, dst=0, mode=Mode.INT32, low=0, high=0)
_MOST_IN_SUM = (1 << 31) - (1 << 24)
"""This leaves room for the carry from the next."""
_MOST_ADDED = 1 << 29
"""Of a bias that POST adds whole."""

Ends = tuple[View, View]
Window = tuple[Axis, Axis]


def requantised_layer(
    op: Op, scope: Scope, ends: Ends, reduction: Product | PerLane, window: Window = POINT
) -> Layer:
    """As `layer` with the finish `requantised`. The views and the weights may have 16 bits."""
    if has(op, Trait.PRODUCT) and numerics.is_16_bit(op.inputs[1]):
        reduction = _weight_digits(op, scope, reduction)
    made = _summing(op, scope, ends, reduction, window, numerics.quant(op.inputs[0]).zero)
    outputs, requant = ends[1].shape[-1], numerics.requantisation(op)
    data = op.inputs[2].data if len(op.inputs) > 2 else None
    bias = np.zeros(outputs, np.int64) if data is None else data.ravel().astype(np.int64)
    wraps = has(op, Trait.PRODUCT) and not numerics.has_wide_sums(op)
    large = (bias > _MOST_ADDED) | (bias < -_MOST_ADDED)
    carry = (bias >> CARRY_BITS) * (large & (not wraps))
    added = bias - (carry << CARRY_BITS)
    ranges = [np.broadcast_to(each, (2, outputs)) for each in made.sum_ranges()]
    ranges[-1] = ranges[-1] + added
    sizes = [np.abs(each).max(0) for each in ranges]
    upper = np.abs(carry) + sum(n * 256.0 ** (k - 2) for k, n in enumerate(reversed(sizes)))
    if not wraps and max(upper.max(), np.max(sizes)) > _MOST_IN_SUM:
        raise Unfit(f"its sums could pass {numerics.WIDE_SUM_BITS} bits, or their parts 32")
    to_the_right(*zip(requant.multipliers, requant.shifts, strict=True))
    join = Requantised(
        made.sums,
        outputs,
        op.output.dtype,
        ranges=ranges,
        limits=numerics.output_range(op),
        requant=replace(
            requant,
            multipliers=np.broadcast_to(requant.multipliers, outputs),
            shifts=np.broadcast_to(requant.shifts, outputs),
        ),
        zero=numerics.quant(op.output).zero,
        carry=carry,
        wraps=wraps,
    )
    return _joined(made, join, Finish(_SUMS, added if added.any() else None), scope)


def average_layer(op: Op, scope: Scope, ends: Ends, window: Window) -> Layer:
    made = _summing(op, scope, ends, PerLane(), window, 0)
    join = Averaged(
        made.sums,
        ends[1].shape[-1],
        op.output.dtype,
        math.prod(axis.kernel for axis in window),
        ranges=made.sum_ranges(),
        limits=numerics.output_range(op),
    )
    return _joined(made, join, Finish(_SUMS, average=True), scope)


def _joined(made: Layer, join: Join, finish: Finish, scope: Scope) -> Layer:
    require_room(join.length, join.tables * scope.config.block_out, scope.config)
    return replace(made, finish=replace(finish, join=join))


def _summing(
    op: Op, scope: Scope, ends: Ends, reduction: Product | PerLane, window: Window, zero: int
) -> Layer:
    """A layer with all but its finish. `zero` is subtracted from its input."""
    x, (src, dst) = op.inputs[0], ends
    if numerics.is_byte(x):
        return layer(op, x, ends, reduction, Finish(_SUMS), window)
    made = layer(op, x, (_split(op, scope, src), dst), reduction, Finish(_SUMS), window)
    return replace(made, src_zero=zero >> 8, low_zero=zero & 0xFF, unsigned=x.dtype == np.uint16)


def _split(op: Op, scope: Scope, view: View, flipped: int = 0) -> View:
    """An image twice as wide: in each row, the high bytes and then the low, with bits flipped."""
    (images, rows, cols, channels), key = view.shape, (scope.serving[-1], view, flipped)
    if key not in scope.digits:
        line = scope.shaped(op, view, (images, rows, 1, cols * channels))
        both = scope.partial("digits", (images, rows, 2, cols * channels), _BYTE)
        add_digits(op, scope, line, both, flipped)
        scope.digits[key] = scope.shaped(op, both, (images, rows, 2 * cols, channels))
    return scope.digits[key]


def add_digits(op: Op, scope: Scope, line: View, both: View, flipped: int) -> None:
    """`line` has one column, and `both` one for the high bytes and one for the low."""
    gains = constant("gains of digits", np.array([1, 256], _HALF).reshape(1, 1, 2, 1))
    given = Typed(line, _HALF), Typed(gains, _HALF)
    add_program(op, scope, lambda x, gain: (x ^ flipped) * gain >> 8, given, [Typed(both, _BYTE)])


def _weight_digits(op: Op, scope: Scope, reduction: Product | PerLane) -> Product:
    """The array's weights are signed, so an unsigned digit and its zero point both lose 128."""
    if isinstance(reduction, PerLane):
        assert reduction.weights is not None
        by_output = reduction.weights.transpose(2, 0, 1)[..., None]
        reduction = Product(by_output, reduction.zero, groups=len(by_output))
    weights, flipped = reduction.weights, 0x8080 if op.inputs[1].dtype == np.uint16 else 0x80
    zeros = _signed_digits(np.array(reduction.zero), flipped)
    digits: Sequence[Array | View]
    if isinstance(weights, View):
        digits = list(_computed_digits(op, scope, weights, flipped))
    else:
        digits = _signed_digits(weights, flipped)
    high, low = (replace(reduction, weights=w, zero=int(z)) for w, z in zip(digits, zeros))
    return replace(high, low=low)


def _signed_digits(numbers: Array, flipped: int) -> list[Array]:
    return [np.asarray((numbers ^ flipped) >> shift).astype(np.int8) for shift in (8, 0)]


def _computed_digits(op: Op, scope: Scope, matrices: View, flipped: int) -> Iterator[View]:
    """Both lie in the order in which the matrices are stored, so that those are read in it too."""
    once = compact(matrices)
    order = sorted(range(len(once.shape)), key=lambda n: (once.shape[n] > 1, -once.strides[n]))
    stored = once.transpose(order)
    image = scope.shaped(op, stored, as_image(stored.shape))
    both, cols = _split(op, scope, image, flipped), image.shape[2]
    for first in 0, cols:
        digit = scope.shaped(op, both.part(2, first, cols), stored.shape)
        yield digit.transpose(np.argsort(order).tolist()).broadcast(matrices.shape)
