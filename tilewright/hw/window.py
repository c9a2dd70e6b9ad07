"""What the two window engines, GEMM and the ALU, share around their arithmetic."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from tilewright.config import Config
from tilewright.hw import scratchpad
from tilewright.hw.accumulators import Accumulators, drain_port
from tilewright.hw.bits import fit, plus, span_mask, words
from tilewright.hw.buffers import FilledBuffer, fill_port
from tilewright.hw.depths import READ_LATENCY, VALUE_DELAY, depths
from tilewright.hw.engine import engine_ports
from tilewright.hw.pipeline import Stage
from tilewright.hw.reductions import Reduction
from tilewright.hw.streams import Port
from tilewright.isa.formats import Alu, Fault, Gemm


class WindowEngine(wiring.Component):
    """Reads `width` bytes for each of its `pixels`, and writes `depth` accumulator rows.

    An instruction's rows all differ, but the next one's may repeat them. So an output that
    accumulates waits until the last instruction's rows have settled, and nothing is forwarded.
    Scaled blocks repeat their rows too, but go so slowly that only an output that is `alone` in
    its block comes round too soon.
    """

    instruction: Port
    status: Port
    fill: Port
    sources: list[Port]
    drain: Port

    def __init__(
        self, config: Config, kind: type[Gemm | Alu], width: int, depth: int, pixels: int = 1
    ) -> None:
        self._config = config
        self._depths = depths(config)
        self._width = width
        self._depth = depth
        names = [f"source{n or ''}" for n in range(pixels)]
        super().__init__(
            engine_ports(kind, config)
            | dict.fromkeys(names, Out(scratchpad.read_port(config, width)))
            | {
                "fill": In(fill_port(config)),
                "drain": In(drain_port(config, depth)),
            }
        )
        self.sources = [getattr(self, name) for name in names]

    def _arrival(self, m: Module, granted: Stage, weights: FilledBuffer, lead: int) -> Stage:
        """The stage in which a vector that was read arrives, as `_operands` gives it."""
        s = granted.after(READ_LATENCY - 1)
        s = s.then(inside=Mux(s.empty, 0, span_mask(s.first, s.last, self._width)))
        (source,) = self.sources
        return self._operands(m, s, weights, lead, [(vector, s.inside) for vector in source.data])

    def _operands(
        self,
        m: Module,
        s: Stage,
        weights: FilledBuffer,
        lead: int,
        vectors: Sequence[tuple[Value, Value]],
    ) -> Stage:
        """`inputs[vector][lane]` from stored bytes, zero where a mask has no bit set.

        Their row of `weights` is read `lead` cycles earlier.
        """
        m.d.comb += weights.listen(self.fill)
        early = s.before(lead)
        m.d.comb += [weights.read.eq(early.valid), weights.address.eq(early.weight)]
        if weights.masked:
            m.d.comb += weights.part.eq(early.part)
        # Padding becomes the zero point before that is taken off, which costs no LUT of its own.
        bits, early = self._config.input_bits, s.before(1)
        flip = (~early.unsigned).shift_left(bits - 1)
        zero = early.src_zero ^ flip
        own = early.then(flip=flip[-1], zero=zero, less=-zero)
        inputs = [
            [
                fit(
                    plus(
                        own.less,
                        Mux(inside[lane], stored ^ own.flip.shift_left(bits - 1), own.zero),
                    ),
                    bits + 1,
                )
                for lane, stored in enumerate(words(vector, bits))
            ]
            for vector, inside in vectors
        ]
        return s.bring(inputs=inputs)

    def _write(
        self,
        m: Module,
        s: Stage,
        values: Sequence[Sequence[Value]],
        others: Mapping[Reduction, Sequence[Sequence[Value]]],
        scaled: Sequence[Sequence[Value]] = (),
    ) -> int:
        """Update the accumulators in stage `s` of a tap that ends an output.

        Returns the number of the stage that writes the row.
        """
        accumulators = Accumulators(self._config, self._depth, list(others), bool(scaled))
        m.submodules.accumulators = accumulators
        wiring.connect(m, wiring.flipped(self.drain), accumulators.drain)
        early, ending = s.before(VALUE_DELAY), s.before(self._depths.lead - 1)
        m.d.comb += early.drive(accumulators.command.payload, row=early.acc)
        m.d.comb += [
            accumulators.command.valid.eq(early.valid & early.closes & early.emits & ~early.fault),
            self.status.done.eq(ending.valid & ending.final),
            self.status.fault.eq(Mux(ending.valid & ending.fault, Fault.SRAM_RANGE, Fault.NONE)),
        ]
        named = {"values": values, **{k.flag: v for k, v in others.items()}}
        for name, planes in (named | {"scaled": scaled} if scaled else named).items():
            for ports, plane in zip(getattr(accumulators, name), planes, strict=True):
                m.d.comb += [port.eq(value) for port, value in zip(ports, plane, strict=True)]
        return s.number + 1
