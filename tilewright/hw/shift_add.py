"""Multipliers made of LUTs, for a part that has too few DSP blocks.

Two bits of a digit choose one of a few multiples that many products share. That choice and the
addition fit one 6-input LUT for each bit, so a digit costs no more than an adder.
"""

from amaranth.hdl import Cat, Const, Mux, Value

from tilewright.hw.bits import Expr, fit, plus, plus_or_minus, select, words
from tilewright.hw.pipeline import Stage


def shift_and_add(s: Stage) -> Stage:
    """From `multiples[group]` and `digits[group][product]` to `products[group][product]`.

    A product's digits come lowest first, each worth twice the one before, and the last is
    subtracted. A digit of `n` stands for the group's `n`th multiple, and 0 for nothing. Each digit
    after the first takes a stage.
    """
    last = len(s.digits[0][0]) - 1
    groups = zip(s.multiples, s.digits, strict=True)
    s = s.view(products=[[_chosen(own, each[0]) for each in digits] for own, digits in groups])
    for place in range(1, last + 1):
        s = _add_digit(s, place, place, subtracted=place == last)
    return s


def multiply(s: Stage) -> Stage:
    """From `xs[group]` and `factors[group][product]`, of an odd width, to `products`.

    All are signed, and an x is never the lowest of its width. A factor's lowest bit takes a stage
    but no LUTs, since it only resets a register. Each pair above it takes a stage and an adder.
    """
    s = s.then(
        multiples=[[x, x.shift_left(1), x + x.shift_left(1)] for x in s.xs],
        products=[[Mux(w[0], x, 0) for w in own] for x, own in zip(s.xs, s.factors, strict=True)],
        digits=[[words(w[1:], 2) for w in own] for own in s.factors],
    )
    last = len(s.digits[0][0]) - 1
    for number in range(last):
        s = _add_digit(s, number, 2 * number + 1)

    def with_top(total: Value, x: Value, digit: Value) -> Expr:
        """The top pair is worth 0, 1, -2 or -1."""
        low, high = total[: 2 * last + 1], total[2 * last + 1 :].as_signed()
        size = fit(_chosen([x, x.shift_left(1), x], digit), len(x) + 1)
        high = plus_or_minus(fit(high, len(size)), size, ~digit[1])
        return Cat(low, high[: len(size)]).as_signed()

    return s.then(
        products=[
            [with_top(total, own[0], each[last]) for total, each in zip(totals, digits)]
            for totals, own, digits in zip(s.products, s.multiples, s.digits, strict=True)
        ]
    )


def _add_digit(s: Stage, number: int, place: int, subtracted: bool = False) -> Stage:
    """The next stage, in which `products` hold that digit too, shifted left to its `place`."""

    def add(total: Value, chosen: Value) -> Expr:
        low, high = total[:place], total[place:].as_signed()
        return Cat(low, high - chosen if subtracted else plus(high, chosen)).as_signed()

    return s.then(
        products=[
            [add(total, _chosen(own, each[number])) for total, each in zip(totals, digits)]
            for totals, own, digits in zip(s.products, s.multiples, s.digits, strict=True)
        ]
    )


def _chosen(multiples: list[Value], digit: Value) -> Expr:
    reached = multiples[: (1 << len(digit)) - 1]
    width = max(map(len, reached))
    choices = [Const(0, width), *(fit(each, width).as_unsigned() for each in reached)]
    return select(digit, choices).as_signed()
