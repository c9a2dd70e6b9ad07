"""The multiplier array: one vector times one weight tile a cycle.

One signed multiplier (25 x 9 bits for bytes, 17 x 9 for 4-bit weights) serves two output channels.
The even channel's weight lies in the low bits, made unsigned by inverting its sign bit, so that
packing takes no adder. A constant then makes both products unsigned, so that they never borrow
from each other, and one unsigned tree sums both. A correction for each kind of channel undoes all
that, and applies the weight zero point, from the sum of the inputs.
"""

from collections.abc import Sequence
from functools import partial

from amaranth.hdl import Cat, Const, Value
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw.bits import Expr, fit, words
from tilewright.hw.pipeline import Stage, keep


def inverted_bits(config: Config) -> int:
    """The bits of a bus beat of weights that `multiply` expects inverted."""
    pair = 2 * config.weight_bits
    return sum(1 << at + config.weight_bits - 1 for at in range(0, config.bus_bits, pair))


def halve(terms: Sequence[Value]) -> list[Value]:
    """One level of a tree of adders. An odd term passes through."""
    return [a + b for a, b in zip(terms[::2], terms[1::2])] + list(terms[len(terms) & ~1 :])


def packed(pair: Value, low_bits: int) -> Expr:
    """Two neighbouring weights as one operand, with `low_bits` for the even one's product."""
    even, odd = words(pair, len(pair) // 2)
    return Cat(even, Const(0, low_bits - len(even)), odd).as_signed()


def spread(both: Value, low_bits: int, levels: int) -> Expr:
    """Make room for the even channel's carries, from so many levels of adders."""
    return Cat(both[:low_bits], Const(0, levels), both[low_bits:])


def term_bits(config: Config) -> int:
    """The zero point is a byte, however narrow the weights are."""
    return 2 * config.input_bits + 1 + int(exact_log2(config.block_in))


def multiply(config: Config, s: Stage) -> Stage:
    """From `inputs[plane][block_in]`, `tile` and `weight_zero` to `terms[plane][block_out]`.

    `tile` is a WEIGHTS row in words, with `inverted_bits`. Latency log2(block_in) + 2.
    """
    levels = exact_log2(config.block_in)
    high_bits = config.weight_bits + config.input_bits
    low_bits = high_bits + 1
    low_bias, high_bias = 1 << low_bits - 1, 1 << high_bits - 1

    def product(pair: Value, x: Value) -> Expr:
        biased = packed(pair, low_bits) * x + (high_bias << low_bits | low_bias)
        return biased[: low_bits + high_bits]

    pairs, per_row = words(Cat(s.tile), 2 * config.weight_bits), config.block_out // 2
    s = s.then(
        sums=[
            [list(map(product, pairs[column::per_row], inputs)) for column in range(per_row)]
            for inputs in s.inputs
        ],
        total=[halve(inputs) for inputs in s.inputs],
        factors=[-(1 << config.weight_bits - 1) - s.weight_zero, -s.weight_zero],
    )
    spaced = partial(spread, low_bits=low_bits, levels=levels)
    s = s.view(s.valid, sums=[[list(map(spaced, tree)) for tree in plane] for plane in s.sums])
    for level in range(levels):
        sums = [[halve(tree) for tree in plane] for plane in s.sums]
        if level < levels - 1:
            s = s.then(sums=sums, total=[halve(plane) for plane in s.total])
        else:
            keep(*(total for (total,) in s.total))
            biases = list(zip(s.factors, (low_bias, high_bias), strict=True))
            corrections = [
                [factor * total + -(bias << levels) for factor, bias in biases]
                for (total,) in s.total
            ]
            s = s.then(sums=sums, corrections=corrections)
    split = low_bits + levels
    return s.then(
        terms=[
            [
                fit(half + correction, term_bits(config))
                for (both,) in plane
                for half, correction in zip((both[:split], both[split:]), corrections, strict=True)
            ]
            for plane, corrections in zip(s.sums, s.corrections, strict=True)
        ]
    )
