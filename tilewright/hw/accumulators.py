"""The accumulator memory between a producer (GEMM or the ALU) and POST."""

from collections.abc import Callable, Sequence
from operator import attrgetter

from amaranth.hdl import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data, memory, wiring
from amaranth.lib.wiring import In, Out

from tilewright.config import Config
from tilewright.hw.bits import Expr, fit, plus, words
from tilewright.hw.depths import depths
from tilewright.hw.fanout import after_ram
from tilewright.hw.pipeline import Pipeline, Stage, fields
from tilewright.hw.reductions import Reduction
from tilewright.hw.streams import Port, stream_of


def drain_port(config: Config, depth: int) -> wiring.Signature:
    """Reads a row of every plane. `data` is valid only DRAIN_LATENCY cycles after that."""
    return wiring.Signature(
        {
            "request": Out(stream_of(range(depth))),
            "data": In(config.block_out * config.acc_bits).array(config.batch),
        }
    )


class Accumulators(wiring.Component):
    """Replaces or merges into one row a cycle, but not one that was updated in the last SETTLE.

    An update adds its `values`, unless it has the flag of one of the `others`, whose values are
    under that name. With `scales`, so are those that are `scaled`, which it adds. One that
    accumulates needs the read port a cycle after its command, and then has priority over `drain`.
    """

    command: Port
    values: list[list[Signal]]
    scaled: list[list[Signal]]
    drain: Port

    def __init__(
        self, config: Config, depth: int, others: Sequence[Reduction] = (), scales: bool = False
    ) -> None:
        self._config, self._depth, self._others, self._scales = config, depth, others, scales
        flagged = {each.flag: each.bits() for each in others}
        flagged |= {"scaled": config.acc_bits} if scales else {}
        flags = dict.fromkeys(flagged, 1)
        command = data.StructLayout({"row": range(depth), "accumulate": 1, **flags})
        widths = {"values": config.acc_bits} | flagged
        super().__init__(
            {
                "command": In(stream_of(command, always_ready=True)),
                "drain": In(drain_port(config, depth)),
            }
            | {
                name: In(signed(bits)).array(config.batch, config.block_out)
                for name, bits in widths.items()
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, bits, drain = Module(), self._config.acc_bits, self.drain.request
        m.submodules.pipeline = pipeline = Pipeline()
        asked = pipeline.start(self.command.valid, **fields(self.command.payload)).then()
        combining = asked.where(lambda s: s.accumulate).valid
        m.d.comb += drain.ready.eq(~combining)
        row = Mux(combining, asked.row, drain.payload)
        reading = pipeline.start(combining | drain.valid).then(row=row)
        s = asked.after(3)
        depths(self._config).expect(value_delay=s.number)

        for plane in range(self._config.batch):
            ram = memory.Memory(shape=bits * self._config.block_out, depth=self._depth, init=[])
            m.submodules[f"plane{plane}"] = ram
            read, write = ram.read_port(), ram.write_port()
            stored = words(after_ram(m, read.data), bits)
            if self._scales:
                written = self._add_either(m, s, plane, read.data)
            else:
                written = self._combine(s, plane, stored)
            m.d.comb += [
                read.en.eq(reading.valid),
                read.addr.eq(reading.row),
                self.drain.data[plane].eq(Cat(stored)),
                write.en.eq(written.valid),
                write.addr.eq(written.row),
                write.data.eq(Cat(written.results)),
            ]
        return m

    def _add_either(self, m: Module, s: Stage, plane: int, read: Value) -> Stage:
        """The next stage, with `results` from `values` or from `scaled`.

        A carry chain takes one operand directly, and leaves a LUT only for the other's choice. So
        the row has a second register after the RAM, whose reset clears it.
        """
        bits, lanes, results = self._config.acc_bits, self._config.block_out, []
        replacing = s.before(1).spread(lambda s: ~s.accumulate, lanes, bits)
        scaling = s.spread(attrgetter("scaled"), lanes, bits)
        for lane, new in enumerate(map(Mux, scaling, self.scaled[plane], self.values[plane])):
            old = Signal(signed(bits), name=f"old_{plane}_{lane}", reset_less=True)
            m.d.sync += old.eq(Mux(replacing[lane], 0, read.word_select(lane, bits)))
            results.append(fit(plus(old, new), bits))
        return s.then(results=results)

    def _combine(self, s: Stage, plane: int, stored: list[Value]) -> Stage:
        """The next stage, with `results`. Each reduction has a register, and the choice follows."""
        bits, lanes = self._config.acc_bits, len(stored)
        olds = [each.as_signed() for each in stored]

        def merged(values: Sequence[Value], merge: Callable[..., Expr]) -> list[Expr]:
            accumulating = s.spread(lambda s: s.accumulate, lanes, 2 * bits)
            return [fit(each, bits) for each in map(merge, accumulating, olds, values)]

        def by(other: Reduction) -> list[Expr]:
            values = getattr(self, other.flag)[plane]
            return merged(values, lambda on, old, new: Mux(on, other.merge(old, new), new))

        sums = merged(self.values[plane], lambda on, old, new: plus(new, Mux(on, old, 0)))
        s = s.then(results=sums, others=list(map(by, self._others)))
        for other, results in zip(self._others, s.others, strict=True):
            chosen = s.spread(attrgetter(other.flag), lanes, bits)
            s.bring(results=list(map(Mux, chosen, results, s.results)))
        return s
