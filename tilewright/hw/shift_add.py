"""Multipliers made of LUTs, for a part that has too few DSP blocks.

Two bits of a digit choose one of a few multiples that many products share. That choice and the
addition fit one 6-input LUT for each bit, so a digit costs no more than an adder.
"""

from amaranth.hdl import Cat, Const, Value

from tilewright.hw.bits import Expr, fit, select
from tilewright.hw.pipeline import Stage


def shift_and_add(s: Stage, step: int, stages: int) -> Stage:
    """From `multiples[group]` and `digits[group][product]` to `products[group][product]`.

    A product's digits come lowest first, each worth `2**step` times the one before, and the last
    is subtracted. A digit of `n` stands for the group's `n`th multiple, and 0 for nothing.
    """
    additions = len(s.digits[0][0]) - 1

    def add(total: Value, multiples: list[Value], digits: list[Value], done: int) -> Expr:
        for place, digit in enumerate(digits, done + 1):
            low, high = total[: place * step], total[place * step :].as_signed()
            chosen = _chosen(multiples, digit)
            high = high - chosen if place == additions else _plus(high, chosen)
            total = Cat(low, high).as_signed()
        return total

    s = s.view(
        s.valid,
        products=[
            [_chosen(multiples, digits[0]) for digits in group]
            for multiples, group in zip(s.multiples, s.digits, strict=True)
        ],
        digits=[[digits[1:] for digits in group] for group in s.digits],
    )
    for stage in range(stages):
        done, upto = (additions * n // stages for n in (stage, stage + 1))
        s = s.then(
            products=[
                [
                    add(total, multiples, digits[: upto - done], done)
                    for total, digits in zip(totals, group, strict=True)
                ]
                for multiples, totals, group in zip(s.multiples, s.products, s.digits, strict=True)
            ],
            digits=[[digits[upto - done :] for digits in group] for group in s.digits],
        )
    return s


def _plus(total: Value, chosen: Value) -> Expr:
    """Written as a subtraction, whose operands synthesis cannot swap. A carry chain takes the first
    one directly, so the choice of the second needs no LUT of its own.
    """
    return (Cat(0, total).as_signed() - Cat(1, ~chosen).as_signed()).shift_right(1)


def _chosen(multiples: list[Value], digit: Value) -> Expr:
    reached = multiples[: (1 << len(digit)) - 1]
    width = max(map(len, reached))
    choices = [Const(0, width), *(fit(each, width).as_unsigned() for each in reached)]
    return select(digit, choices).as_signed()
