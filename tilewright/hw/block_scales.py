"""What multiplies a block's sums by its scales, on their way to the accumulators.

There are multipliers for half of the lanes, so an output takes them in two cycles running.
"""

from collections.abc import Sequence
from operator import mul

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw.bits import fit, words
from tilewright.hw.buffers import FilledBuffer
from tilewright.hw.depths import BUFFER_LATENCY, SCALING_STAGES
from tilewright.hw.pipeline import Pipeline, Stage
from tilewright.hw.streams import Port
from tilewright.isa.buffers import Shape, port_share, stored_scales
from tilewright.isa.formats import BLOCK_SUM_BITS, SCALE_BITS, SCALE_SETS, SCALE_SHIFT, Buffer

Planes = list[list[Value]]


class ScaleBuffer(FilledBuffer):
    """SCALES, with a set in each row, or else with its second halves below all the first."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, Buffer.SCALES)
        self.folded = self._shape.depth > config.weight_depth

    def _layout(self) -> tuple[Shape, int]:
        return stored_scales(self._config), port_share(self._config) // SCALE_SETS

    def _place(self, row: Value, beat: Value) -> tuple[Value, Value]:
        row = row[: exact_log2(self._config.weight_depth // SCALE_SETS)]
        which, beat = beat[: exact_log2(SCALE_SETS)], beat[exact_log2(SCALE_SETS) :]
        within = exact_log2(self._shape.beats)
        return Cat(which, row, beat[within:][: self.folded]), fit(beat[:within], within + 1)


def scale(
    m: Module, config: Config, s: Stage, sums: Planes, fill: Port
) -> tuple[Stage, Planes, Planes]:
    """The stage SCALING_STAGES later, with an output's sums as they were, and scaled.

    Only those that its `scaled` asks for are valid. Plain outputs take as long, to stay in order.
    """
    half, bits = config.block_out // 2, min(config.acc_bits, BLOCK_SUM_BITS)
    first = s.where(lambda s: s.closes & s.scaled).bring(
        lower=[each[:bits] for plane in sums for each in plane[:half]],
        upper=[each[:bits] for plane in sums for each in plane[half:]],
    )
    second = first.then()
    # Each half is zero out of its turn, so a DSP block's pre-adder chooses, and no LUT does.
    halves = zip(_gated(m, first, first.lower), _gated(m, second, second.upper), strict=True)
    either = second.led_by(first.valid | second.valid).then(
        sums=[lower + upper for lower, upper in halves],
        scales=_scales(m, config, s.before(BUFFER_LATENCY - 1), fill),
    )
    either = either.then(made=list(map(mul, either.sums, either.scales * config.batch))).then()
    products = [fit(each.shift_right(SCALE_SHIFT), config.acc_bits) for each in either.made]
    lower = first.after(either.number - first.number).then(products=products)
    plain = s.where(lambda s: s.closes & ~s.scaled).bring(sums=sums).after(SCALING_STAGES)
    scaled = [
        lower.products[at : at + half] + products[at : at + half]
        for at in range(0, len(products), half)
    ]
    return s.after(lower.number - s.number), plain.sums, scaled


def _gated(m: Module, s: Stage, values: Sequence[Value]) -> list[Value]:
    """Registers with the signed values of an item in `s`, or with zeros if there is none."""
    gated: list[Value] = []
    idle = s.spread(lambda s: ~(s.valid & s.closes & s.scaled), len(values), len(values[0]))
    for lane, (value, clear) in enumerate(zip(values, idle, strict=True)):
        register = Signal(signed(len(value)), name=f"s{s.number}_gated_{lane}", reset_less=True)
        m.d.sync += register.eq(Mux(clear, 0, value))
        gated.append(register)
    return gated


def _scales(m: Module, config: Config, s: Stage, fill: Port) -> list[Value]:
    """The lower half of an output's set BUFFER_LATENCY cycles after `s`, and then the upper."""
    m.submodules.scales = scales = ScaleBuffer(config)
    m.submodules.scale_reads = pipeline = Pipeline()
    asking = s.valid & s.closes & s.scaled
    again = pipeline.start(asking).then()
    m.d.comb += scales.listen(fill)
    if scales.folded:
        # Only scaled outputs load this register, so it holds for both reads.
        held = s.before(1).where(lambda s: s.closes & s.scaled).then().scale
        m.d.comb += scales.read.eq(asking | again.valid)
        m.d.comb += scales.address.eq(Cat(held, again.valid))
        return [each.as_signed() for each in words(scales.row, SCALE_BITS)]
    m.d.comb += [scales.read.eq(asking), scales.address.eq(s.scale)]
    whole, half = words(scales.row, SCALE_BITS), config.block_out // 2
    upper = again.after(BUFFER_LATENCY).spread(lambda s: s.valid, half, SCALE_BITS)
    return [each.as_signed() for each in map(Mux, upper, whole[half:], whole)]
