"""Softmax and norms in fixed point. Each row gets exponents of its own, so no data is too small.

Results are in steps of the caller's output, before its zero point and its clamp.
"""

import math
from typing import NamedTuple

import numpy as np

from tilewright.isa.formats import SHIFT_BITS, index_bits
from tilewright.isa.vector import FRACTION_BITS, Round
from tilewright.jit.vector.values import Number, Value, as_value

OCTAVE_BITS = 15
"""Fraction bits of a softmax's logits, which count in powers of two."""
MOST_OCTAVES = 1 << 13
"""The widest span of logits. A mask may lie twice as far from zero."""
UNIT_BITS = 29
"""Fraction bits of a `Norm`'s result."""
MOST_COLUMNS = 1 << 16

_LONGEST_SHIFT = (1 << SHIFT_BITS) - 1
_KNOT = 1 << FRACTION_BITS
_HALVINGS = np.rint(32767 * 0.5 ** np.linspace(0, 1, (1 << OCTAVE_BITS) // _KNOT + 1)).astype(int)
_POWER_BITS = 15 + FRACTION_BITS
_ROOTS = np.rint(2**14 * np.sqrt(8 / np.maximum(np.arange(130), 7))).astype(int)
"""`2**27 / sqrt(v)`, for every 2**23 of `v`."""


def mantissa(real: float) -> tuple[int, int]:
    """`(m, shift)` with `real = m / 2**shift`, where `m` has 30 bits."""
    fraction, exponent = math.frexp(real)
    return round(fraction * 2**30), 30 - exponent


def times(x: Value, real: float) -> Value:
    """To the nearest, for a factor below 2**30."""
    if real == 1:
        return x
    factor, shift = mantissa(real)
    spare = max(shift - _LONGEST_SHIFT, 0)
    return x.scaled(factor >> spare, shift - spare, Round.ONCE)


def _inverse_root(v: Value) -> Value:
    """`2**43 / sqrt(v)` for `v` from 2**26 to 2**30: a table, then a step of Newton's method."""
    seed = (v >> 16).interpolate(_ROOTS, shift=0) << 16 - FRACTION_BITS
    nearly_one = (seed * seed >> 30) * v >> 27
    return ((3 << 29) - nearly_one) * seed >> 30


def _wide_sum(terms: Value, bits: int, length: int) -> tuple[Value, Number]:
    """`(total, dropped)`: the sum of terms of up to `bits` bits is `total * 2**dropped`.

    If the sum could overflow, rough ones first find how many bits the row really has.
    """
    excess = bits + index_bits(length) - 30
    if excess <= 0:
        return terms.sum(), 0
    dropped: Number = excess
    for _ in range(0, excess, 30 - length.bit_length()):
        rough = (terms >> dropped).sum() + length
        dropped = (rough.bit_length() + dropped - 30).clamp(0, excess)
    return terms.shifted(dropped, Round.UP).sum(), dropped


def as_shift(count: Value) -> Value:
    return count.clamp(0, _LONGEST_SHIFT)


def largest(x: Value) -> Value:
    """The row's largest magnitude, for up to 15 bits and a sign. A square takes one micro-op."""
    square = (x * x).max()
    half = square.bit_length() + 1 >> 1
    v = square.scaled(1 << 30, half * 2, Round.FLOOR)
    return v.scaled(_inverse_root(v.maximum(1 << 26)), 58 - half, Round.UP)


def divided(x: Value, divisor: Value, steps: float, dropped: Number = 0) -> Value:
    """`steps * x` over a row's positive `divisor * 2**dropped`."""
    size = divisor.bit_length()
    root = _inverse_root(divisor.scaled(1 << 30, size, Round.FLOOR))
    factor, shift = mantissa(steps)
    each = (root * root >> 30) * factor >> 27
    return x.scaled(each, as_shift(size + dropped + (shift - 1)), Round.UP)


def softmax(x: Value, step: float, mask: Value | None, length: int | None, steps: float) -> Value:
    """`steps` times the softmax of `x * step`, plus a `mask` that has OCTAVE_BITS.

    Without the row's `length`, it is not divided by its sum, so its largest is `steps`.
    """
    factor = step * math.log2(math.e) * 2**OCTAVE_BITS
    if mask is None:
        below = times(x.max() - x, factor)
    else:
        logits = times(x, factor)
        below = ((logits + mask).max() - mask) - logits
    fraction = below & (1 << OCTAVE_BITS) - 1
    if length is None:
        spare = 15 - math.ceil(steps).bit_length()
        knots = np.rint(_HALVINGS / _HALVINGS[0] * steps * 2**spare).astype(int)
        return fraction.interpolate(
            knots, shift=as_shift((below >> OCTAVE_BITS) + spare + FRACTION_BITS)
        )
    octaves = as_shift(below >> OCTAVE_BITS)
    # Many small terms may outweigh the largest, and a wide result shows each of them.
    bits = _POWER_BITS if index_bits(length) <= 30 - _POWER_BITS and steps < 2**12 else 30
    if bits == _POWER_BITS:
        powers = fraction.interpolate(_HALVINGS, shift=octaves)
    else:
        whole = fraction.interpolate(_HALVINGS, shift=0) << bits - _POWER_BITS
        powers = whole.shifted(octaves, Round.UP)
    total, dropped = _wide_sum(powers, bits, length)
    return divided(powers, total, steps, dropped)


class Norm(NamedTuple):
    """`d / sqrt(sum(d**2) + floor)` with UNIT_BITS, over `length` numbers of up to 16 `bits`.

    `d` is a number less `zero`, or less the mean if that is None. `floor` is below 2**60, and the
    numbers' sum fits 32 bits. The methods after `of_row` do the same for a row that is cut into
    pieces, each in a program of its own. Their `sums` is a row with the sum of each piece.
    With a `zero` of 0, `of_row` also takes 32 bits.
    """

    bits: int
    zero: int | None
    length: int
    floor: float

    def of_row(self, x: Value) -> Value:
        centre, left, fraction = self._mean(x)
        root, shift = self._inverse(*self.squares(x, centre, self.length), left * fraction)
        unit = (x - centre).scaled(root, shift, Round.UP)
        return unit - (fraction * root >> shift + 30) if self.zero is None else unit

    def centre(self, sums: Value) -> Value:
        return self._mean(sums)[0]

    def squares(self, x: Value, centre: Value, length: int) -> tuple[Value, Number]:
        distance = x - centre
        return _wide_sum(distance * distance, 2 * self.bits, length)

    def moments(
        self, sums: Value, squares: Value, dropped: Value, pieces: int
    ) -> tuple[Value, Value]:
        """The mean, and a factor that carries its own shift in its low bits."""
        centre, left, fraction = self._mean(sums)
        most, spare = dropped.max(), 30 - self.bits
        total, more = _wide_sum(squares.shifted(most - dropped, Round.UP), 31, pieces)
        root, shift = self._inverse(total, most + more, left * fraction)
        mean = (centre << spare) + fraction.shifted(self.bits)
        return mean, (root & ~_LONGEST_SHIFT) + (shift + spare)

    def of_piece(self, x: Value, mean: Value, factor: Value) -> Value:
        return ((x << 30 - self.bits) - mean).scaled(factor, factor, Round.UP)

    def _mean(self, terms: Value) -> tuple[Value, Value, Value]:
        """Its nearest whole number, what that leaves of the sum, and the rest with 30 bits."""
        if self.zero is not None:
            return as_value(self.zero), as_value(0), as_value(0)
        total = terms.sum()
        centre = times(total, 1 / self.length)
        left = total - centre * self.length
        return centre, left, times(left, 2**30 / max(self.length, 2))

    def _inverse(self, squares: Value, dropped: Number, excess: Value) -> tuple[Value, Value]:
        """A factor and a shift. `excess`, with 30 bits, is what a whole centre adds to the sum."""
        small, shift = mantissa(self.floor) if self.floor > 2**-30 else (0, 60)
        half = (squares.bit_length() + dropped).maximum(30 - shift) >> 1
        half = half.clamp(0, max(30, self.bits + 12))
        # The sum under the root is `v * 2**(size - 29)`.
        size = half * 2 + 1
        v = squares.scaled(1 << 30, (size - dropped) + 1, Round.FLOOR)
        v += as_value(small) >> as_shift(size + (shift - 29))
        if self.zero is None:
            v -= excess >> size + 1
        return _inverse_root(v.clamp(1 << 26, 1 << 30)), half
