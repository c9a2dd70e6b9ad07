"""The ALU engine: depthwise convolution and pooling."""

from collections.abc import Callable
from functools import reduce
from operator import attrgetter, or_

from amaranth.hdl import Const, Module, Mux, Signal, Value, signed

from tilewright.config import Config
from tilewright.hw import scratchpad
from tilewright.hw.backlog import Backlog
from tilewright.hw.bits import Expr, words
from tilewright.hw.buffers import FilledBuffer
from tilewright.hw.depths import BUFFER_LATENCY, SETTLE
from tilewright.hw.pipeline import Stage
from tilewright.hw.reductions import Reduction, reductions
from tilewright.hw.shift_add import multiply
from tilewright.hw.streams import lasting, moves
from tilewright.hw.taps import TapGenerator
from tilewright.hw.window import WindowEngine
from tilewright.isa.buffers import weight_bits
from tilewright.isa.formats import Alu, Buffer


class AluEngine(WindowEngine):
    """One vector a cycle through a transposed-form filter of `alu_taps` stages in each lane.

    A row of outputs takes (cols + taps - 1) x uops cycles. Inside this engine a list of lanes runs
    over all planes.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config, Alu, config.block_out, config.alu_depth)
        self._sum, *self._flagged = reductions(config)

    def elaborate(self, platform: object) -> Module:
        m, config, lanes = Module(), self._config, self._config.block_out
        m.submodules.weights = weights = FilledBuffer(config, Buffer.TAPS)
        s = self._read(m)
        s.bring(**{each.flag: s.op == each.op for each in self._flagged})
        s = self._arrival(m, s, weights, BUFFER_LATENCY)
        stored = [each.as_signed() for each in words(weights.row, weight_bits(Buffer.TAPS, config))]
        s.bring(
            xs=[x for plane in s.inputs for x in plane],
            weights=[[each - s.weight_zero for each in stored[n::lanes]] for n in range(lanes)],
        )
        flags = [attrgetter(each.flag) for each in self._flagged]
        summing = self._multiply(s.where(lambda s: ~reduce(or_, (flag(s) for flag in flags))))

        def add(opens: Value, behind: Value, own: Value, lane: int, tap: int) -> Expr:
            return Mux(opens, behind, own) + summing.products[lane][tap]

        sums = self._filter(m, summing, self._sum, add)
        others = [self._fold(m, s.where(flag), each) for flag, each in zip(flags, self._flagged)]
        s = s.after(2).bring(others=others)
        s = s.after(summing.number + 1 - s.number)

        def by_plane(values: list[Value]) -> list[list[Value]]:
            return [values[at : at + lanes] for at in range(0, len(values), lanes)]

        flagged = dict(zip(self._flagged, map(by_plane, s.others), strict=True))
        self._depths.expect(alu_latency=self._write(m, s, by_plane(sums), flagged))
        return m

    def _read(self, m: Module) -> Stage:
        """Stage 0 is a tap's granted read."""
        generator = TapGenerator(m, self._config, Alu)
        s = generator.taps(self.instruction, self.fill)
        at = s.before(1)
        access = scratchpad.read_access(self._config, at, at.address, at.first, at.last, ~at.empty)
        s = s.then(combines=s.closes & s.emits & s.accumulate).bring(**access)
        self._depths.expect(alu_stages=s.number)
        m.submodules.reads = backlog = Backlog(s, generator.room)
        head, s = backlog.head("banks", "combines", "final")
        request = self.sources[0].request
        free = ~(s.combines & lasting(m, s.valid & s.final, SETTLE, SETTLE, "unsettled"))
        m.d.comb += s.drive(request.payload)
        m.d.comb += [
            request.valid.eq(head.valid),
            head.ready.eq(free & request.ready),
            self.status.step.eq(moves(head)),
            self.status.stalled.eq(head.valid & ~request.ready),
        ]
        return s

    def _multiply(self, s: Stage) -> Stage:
        """`products[lane][tap]`, from registers. Each lane's first taps may need no DSP block."""
        config, planes = self._config, self._config.batch
        splits = [config.lut_taps + (lane < config.lut_lanes) for lane in range(config.block_out)]
        lanes = list(zip(s.weights, splits, strict=True))
        s = s.then(
            in_luts=[lane[:split] for lane, split in lanes],
            factors=[lane[split:] for lane, split in lanes],
        )
        in_luts: list[list[Value]] = [[] for _ in s.xs]
        if any(splits):
            made = multiply(s.view(factors=s.in_luts * planes))
            in_luts, s = made.products, s.after(made.number - 1 - s.number)
        operands = zip(s.xs, s.factors * planes, strict=True)
        s = s.then(products=[[x * weight for weight in lane] for x, lane in operands])
        return s.bring(products=[a + b for a, b in zip(in_luts, s.products, strict=True)])

    def _fold(self, m: Module, s: Stage, reduction: Reduction) -> list[Value]:
        """Each lane's result, two cycles after `s`."""
        s, lanes = s.then(), self._config.block_out

        def fold(opens: Value, behind: Value, own: Value, lane: int, tap: int) -> Expr:
            """Both ways, since neighbouring taps can then share a comparison."""
            terms = s.xs[lane], s.weights[lane % lanes][tap], s.inside[lane % lanes]
            return Mux(opens, reduction.fold(behind, *terms), reduction.fold(own, *terms))

        return self._filter(m, s, reduction, fold)

    def _filter(
        self, m: Module, s: Stage, reduction: Reduction, fold: Callable[..., Expr]
    ) -> list[Value]:
        """Each stage folds its tap into its own value, or at a new column into the next stage's.

        Stages past an instruction's `taps` are cleared before each step, so none needs a mask.
        """
        taps, bits = self._config.alu_taps, reduction.bits()
        lanes = self._config.batch * self._config.block_out
        stepping = s.spread(lambda s: s.valid, lanes, bits * taps)
        opens = s.spread(lambda s: s.opens, lanes, 2 * bits * taps)

        def unused(tap: int) -> list[Value]:
            return s.before(1).spread(lambda s: s.valid & (s.taps < tap), lanes, bits)

        clearing = {tap: unused(tap) for tap in range(1, taps)}
        neutral = Const(reduction.neutral(), signed(bits))
        results: list[Value] = []
        for lane in range(lanes):
            name = f"{reduction.register}_{lane}"
            stages = [
                Signal(signed(bits), name=f"{name}_{n}", reset_less=True) for n in range(taps)
            ]
            for tap, (stage, behind) in enumerate(zip(stages, [*stages[1:], neutral])):
                with m.If(clearing[tap][lane] if tap else 0):
                    m.d.sync += stage.eq(neutral)
                with m.Elif(stepping[lane]):
                    m.d.sync += stage.eq(fold(opens[lane], behind, stage, lane, tap))
            results.append(stages[0])
        return results
