"""The array's products, summed over a few rows where they are made: in DSP blocks, or in LUTs.

Either way gives words of two fields, for an even output channel and the odd one above it. A field
holds the sum over `n` rows, plus `n` times half of a product's range.
"""

from collections.abc import Sequence

from amaranth.hdl import Cat, Const, Value
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw.bits import Expr, fit, halve, words
from tilewright.hw.depths import chain_lead
from tilewright.hw.pipeline import Stage
from tilewright.hw.shift_add import shift_and_add

Trees = list[list[list[Value]]]
"""Words that remain to be summed, by vector and by pair of output channels."""


def product_bits(config: Config) -> int:
    """An input is never -256, so it is one fewer than its operands have."""
    return config.weight_bits + config.input_bits


def inverted_bits(config: Config) -> int:
    """Of a bus beat of weights: the even channels' sign bits, so that packing takes no adder."""
    pair = 2 * config.weight_bits
    return sum(1 << at + config.weight_bits - 1 for at in range(0, config.bus_bits, pair))


def lags(config: Config) -> list[int]:
    """How much later each row of a tile is wanted. A late read saves a register for each bit."""
    in_dsps = range(config.block_in - config.lut_rows)
    return [chain_lead(config) - 1 + row % config.dsp_chain for row in in_dsps] + [
        0
    ] * config.lut_rows


def in_blocks(config: Config, read: Stage, rows: Sequence[Value]) -> Stage | None:
    """`sums`, from chains of DSP blocks that each add a product to what the last one gave.

    One multiplier serves two channels. A field grows by a bit when the chain doubles, so with
    8-bit weights a 25-bit port holds a chain of 2, and a 27-bit port one of 8.
    """
    length, used = config.dsp_chain, config.block_in - config.lut_rows
    if not used:
        return None
    field = product_bits(config) + exact_log2(length)

    def packed(pair: Value) -> Expr:
        even, odd = words(pair, config.weight_bits)
        # Zeros in disguise: Yosys leaves a register with constant bits outside the DSP block.
        gap = pair.replicate(2)[: field - len(even)]
        return Cat(even, gap & ~gap, odd).as_signed()

    sums = _addends(config, read, used, field)
    for place in range(length):
        s = read.view(xs=[inputs[place:used:length] for inputs in read.inputs])
        pairs = [words(row, 2 * config.weight_bits) for row in rows[place:used:length]]
        s = s.after(chain_lead(config) + place).then(
            pairs=[list(map(packed, row)) for row in pairs]
        )
        made = [[[w * x for w in row] for row, x in zip(s.pairs, xs, strict=True)] for xs in s.xs]
        s = s.then(made=made)
        added = [
            [[fit(a + b, 2 * field) for a, b in zip(*each, strict=True)] for each in zip(new, old)]
            # The last chain may be short of a row.
            + old[len(new) :]
            for new, old in zip(s.made, sums, strict=True)
        ]
        s = s.then(sums=added)
        sums = s.sums
    return s.view(sums=[list(map(list, zip(*each, strict=True))) for each in sums])


def _addends(config: Config, read: Stage, used: int, field: int) -> list[list[list[Value]]]:
    """What each chain starts from: both biases, less what the inverted sign bits will add."""
    length, sign = config.dsp_chain, config.weight_bits - 1
    starts = range(0, used, length)
    s = read.then(xs=[[inputs[:used][n:][:length] for n in starts] for inputs in read.inputs])
    for _ in range(chain_lead(config)):
        s = s.then(xs=[[halve(chain) for chain in chains] for chains in s.xs])

    biases = [min(length, used - start) << product_bits(config) - 1 for start in starts]
    s = s.then(
        lows=[
            [fit((bias >> sign) - total, field - sign) for bias, (total,) in zip(biases, chains)]
            for chains in s.xs
        ]
    )
    return [
        [
            [Cat(Const(0, sign), low, Const(bias, field)).as_signed()] * (config.block_out // 2)
            for bias, low in zip(biases, lows, strict=True)
        ]
        for lows in s.lows
    ]


def in_luts(config: Config, read: Stage, rows: Sequence[Value]) -> Stage | None:
    """`sums` of two rows. A digit is a bit of each weight, and picks none, one or both inputs."""
    if not config.lut_rows:
        return None
    first, field = config.block_in - config.lut_rows, product_bits(config) + 1
    sign = 1 << config.weight_bits - 1
    s = read.then(xs=[inputs[first:] for inputs in read.inputs])
    weights = [
        [each if n % 2 else each ^ sign for n, each in enumerate(words(row, config.weight_bits))]
        for row in rows[first:]
    ]
    digits = [
        [list(map(Cat, words(x, 1), words(y, 1))) for x, y in zip(*pair, strict=True)]
        for pair in zip(weights[::2], weights[1::2], strict=True)
    ]
    s = s.then(
        multiples=[[x, y, x + y] for xs in s.xs for x, y in zip(xs[::2], xs[1::2], strict=True)],
        digits=digits * len(s.xs),
    )
    s = shift_and_add(s)
    biased = [[each[:field] ^ 1 << field - 1 for each in group] for group in s.products]
    sums = [
        [
            [Cat(group[n : n + 2]) for group in biased[at : at + len(digits)]]
            for n in range(0, config.block_out, 2)
        ]
        for at in range(0, len(biased), len(digits))
    ]
    return s.view(sums=sums)
