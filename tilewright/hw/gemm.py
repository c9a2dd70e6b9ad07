"""The GEMM engine."""

from amaranth.hdl import Const, Module, Mux, Signal, Value, signed
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw import array, block_scales, pixels, products, scratchpad
from tilewright.hw.backlog import Backlog
from tilewright.hw.bits import Expr, fit, plus, words
from tilewright.hw.buffers import FilledBuffer
from tilewright.hw.depths import ACCESS_STAGES, NOTICE, SCALING_CYCLES, SETTLE
from tilewright.hw.loops import pieces
from tilewright.hw.pipeline import Stage, fields
from tilewright.hw.streams import lasting
from tilewright.hw.taps import TapGenerator, pacing
from tilewright.hw.window import WindowEngine
from tilewright.isa.formats import Buffer, Gemm

_WEIGHTS_LEAD = 1
"""The array wants its first weights a cycle after its inputs."""


class GemmEngine(WindowEngine):
    """A weight tile a cycle meets a vector for each of `pixels` outputs, which sum in registers.

    Only vectors that hold a byte inside the input take a cycle, except that an output's last tap
    always takes one, and that outputs leave one a cycle, or scaled ones in SCALING_CYCLES.
    """

    def __init__(self, config: Config) -> None:
        super().__init__(config, Gemm, config.read_bytes, config.acc_depth, config.pixels)
        self._tile_bits = exact_log2(config.read_bytes // config.block_in)
        """Of the count of weight tiles that one read meets."""

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        m.submodules.weights = weights = FilledBuffer(
            config, Buffer.WEIGHTS, products.inverted_bits(config), products.lags(config)
        )
        advance = Signal()
        piece = self._pieces(m, advance)
        if config.pixels == 1:
            m.d.comb += advance.eq(~(piece.closes & self._too_soon(m, piece)))
            s, first = self._read(m, piece, weights), self._depths.gemm_stages
        else:
            s, first = self._read_pixels(m, piece, advance, weights), 0
        s = array.multiply(config, s, words(weights.row, config.block_out * config.weight_bits))
        s, sums = s.then(), self._sum(m, s)
        if config.pixels > 1:
            s, sums = pixels.scatter(m, config, s, sums)
        scaled: block_scales.Planes = []
        if config.block_scales:
            s, sums, scaled = block_scales.scale(m, config, s, sums, self.fill)
        self._depths.expect(gemm_latency=self._write(m, s, sums, {}, scaled) - first)
        return m

    def _too_soon(self, m: Module, piece: Stage) -> Expr:
        """Whether an output must wait for its row, or for the multipliers of the scales."""
        repeated = piece.final
        scaling: Expr = Const(0)
        if self._config.block_scales:
            repeated, rest = repeated | piece.closes & piece.alone, SCALING_CYCLES - 1
            scaling = lasting(m, piece.valid & piece.closes & piece.scaled, rest, rest, "scaling")
        unsettled = lasting(m, piece.valid & repeated, SETTLE, SETTLE, "unsettled")
        return piece.accumulate & unsettled | scaling

    def _pieces(self, m: Module, advance: Signal) -> Stage:
        """The reads of each tap that hold bytes inside the input."""
        generator = TapGenerator(m, self._config, Gemm)
        tap, within = generator.taps(self.instruction, self.fill), exact_log2(self._width)
        self._depths.expect(gemm_tap_stages=tap.number)
        wanted = ~tap.empty | tap.closes | tap.fault
        m.submodules.spans = backlog = Backlog(tap, generator.room, self._depths.tap_fifo, wanted)
        skipped = Mux(tap.empty, 0, tap.first[within:])
        spans = backlog.stream(
            *("closes", "final", "accumulate", *pacing(self._config)),
            address=fit(tap.address + skipped.shift_left(within), len(tap.address)),
            weight=fit(tap.weight + skipped.shift_left(self._tile_bits), len(tap.weight)),
            first=tap.first[:within],
            last=tap.last[:within],
            count=Mux(tap.empty, 0, tap.last[within:] - tap.first[within:])[: len(skipped)],
        )
        loops, piece = pieces(m, spans, advance)
        span, step = loops.item, Const(1 << self._tile_bits)
        s = backlog.follow(loops.stepping, loops.coming, loops.stepping & loops.final)
        return s.bring(**fields(span) | piece).bring(
            weight=loops.affine("weight", len(span.weight), lambda span: span.weight, [step]),
            closes=span.closes & loops.final,
            final=span.final & loops.final,
            emits=Const(1),
        )

    def _read(self, m: Module, s: Stage, weights: FilledBuffer) -> Stage:
        """GEMM comes first at the scratchpad, so its reads are never refused."""
        request = self.sources[0].request
        access = scratchpad.read_access(self._config, s, s.address, s.first, s.last, ~s.empty)
        s = s.after(ACCESS_STAGES)
        m.d.comb += [request.valid.eq(s.valid), *s.drive(request.payload, **access)]
        s = s.after(NOTICE)
        self._depths.expect(gemm_stages=s.number)
        m.d.comb += self.status.step.eq(s.valid)
        return self._arrival(m, s, weights, _WEIGHTS_LEAD)

    def _read_pixels(self, m: Module, s: Stage, room: Signal, weights: FilledBuffer) -> Stage:
        """As `_read`, with `inputs` by pixel and then by plane."""
        s, stalled = pixels.gather(m, self._config, s, room, self.sources)
        m.d.comb += [self.status.step.eq(s.before(s.number).valid), self.status.stalled.eq(stalled)]
        vectors = [(each, mask) for planes, mask in zip(s.stored, s.inside) for each in planes]
        return self._operands(m, s, weights, _WEIGHTS_LEAD, vectors)

    def _sum(self, m: Module, s: Stage) -> list[list[Value]]:
        """Each output's sum so far, one cycle after `s`."""
        bits, early = self._config.acc_bits, s.before(1)
        continues = Signal()
        with m.If(early.valid):
            m.d.sync += continues.eq(~early.closes)
        sums: list[list[Value]] = []
        for vector, terms in enumerate(s.terms):
            stepping = s.spread(lambda s: s.valid, len(terms), bits)
            going_on = s.spread(lambda _: continues, len(terms), bits)
            sums.append([])
            for lane, term in enumerate(terms):
                total = Signal(signed(bits), name=f"sum_{vector}_{lane}", reset_less=True)
                with m.If(stepping[lane]):
                    m.d.sync += total.eq(plus(term, Mux(going_on[lane], total, 0)))
                sums[-1].append(total)
        return sums
