"""The loops of a window instruction, which GEMM and the ALU each have a copy of."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw.backlog import Backlog
from tilewright.hw.bits import Expr, fit, ones, plus
from tilewright.hw.buffers import FilledBuffer
from tilewright.hw.depths import BUFFER_LATENCY, depths
from tilewright.hw.engine import decoded
from tilewright.hw.loops import Limit, Loops
from tilewright.hw.pipeline import Pipeline, Stage
from tilewright.hw.streams import Port
from tilewright.isa.formats import Alu, Buffer, Gemm, Uop, act_bits, coordinate_bits

_BLOCK, _ROW, _COLUMN = range(3)
_SPAN = "address", "first", "last", "empty"


def pacing(config: Config) -> tuple[str, ...]:
    """What decides how soon an output of GEMM may follow another, beside `accumulate`."""
    return ("scaled", "alone") if config.block_scales else ()


class TapGenerator:
    """One tap in each cycle with `room`, and a gap of one between instructions.

    A tap is one micro-op of one output. Bytes `first` to `last` from `address` on are inside the
    input, unless it is `empty`. The taps of a column go from one that `opens` it to one that
    `closes` it, and then accumulator row `acc` is due if the column `emits`. The instruction's
    settings travel along; `final` marks its last tap, and `fault` an access out of range.

    A `scaled` output has its own `scale` and `accumulate`, and may be `alone` in its block.

    With several pixels, a tap is one micro-op of up to that many consecutive outputs of a block,
    across rows: `outputs` more than the first. `pixels` then has those four values for each, and
    `first` to `last` spans them all.
    """

    def __init__(self, m: Module, config: Config, kind: type[Gemm | Alu]) -> None:
        self._m, self._config, self._kind = m, config, kind
        self._weight_depth = config.weight_depth if kind is Gemm else config.tap_depth
        self._acc_depth = config.acc_depth if kind is Gemm else config.alu_depth
        self._pixels = config.pixels if kind is Gemm else 1
        m.submodules.taps = self._pipeline = Pipeline()
        self.room = Signal()

    def taps(self, instruction: Port, fill: Port) -> Stage:
        m = self._m
        m.submodules.uops = uops = FilledBuffer(self._config, Buffer.UOPS)
        looping = self._loop(instruction)
        m.d.comb += uops.listen(fill)
        m.d.comb += [uops.read.eq(looping.valid), uops.address.eq(looping.uop)]
        uop = data.View(decoded(Uop, self._config), uops.row)
        s = looping.then(fault=looping.fault | (looping.uop >= self._config.uop_depth))
        s = s.after(BUFFER_LATENCY - 1)
        placed = s.then(weight=s.weight + uop.weight, ring_y=s.ring_end - s.src)
        bounded = placed.then(
            weight=fit(placed.weight, exact_log2(self._weight_depth)),
            fault=placed.fault | (placed.weight + placed.tiles >= self._weight_depth),
        )
        bits = coordinate_bits(self._config)
        spans = []
        for y, x, present in s.places:
            y, x = (fit(each, bits).as_signed() for each in (y + uop.dy, x + uop.dx))
            spans.append(self._bound(s.then(y=y, x=x, present=present), placed, bounded))
        s = bounded.then()
        own = [[getattr(span, name) for name in _SPAN] for span in spans]
        s.bring(**dict(zip(_SPAN, own[0], strict=True)), pixels=own)
        s = s.then(outside=Cat(map(self._outside, spans)))
        s.bring(fault=s.fault | s.outside.any(), acc=fit(s.acc, exact_log2(self._acc_depth)))
        return self._join(s) if self._pixels > 1 else s

    def _limits(self, i: data.View) -> list[Any]:
        """The ALU reads `taps` - 1 columns before the first output of each row."""
        cols = Limit(i.cols + i.taps, Cat(i.cols, i.taps) == 0) if self._kind is Alu else i.cols
        return [i.blocks, i.rows, cols] + [i.uops] * (self._pixels == 1)

    def _loop(self, instruction: Port) -> Stage:
        """One micro-op a cycle. `places` has each pixel's y and x, and whether it is present."""
        config, bits = self._config, coordinate_bits(self._config)
        walking = Signal() if self._pixels > 1 else self.room
        loops = Loops(self._m, instruction, walking, self._limits)
        i = loops.item
        emits = self._emits(loops) if self._kind is Alu else Const(1)
        # One bit more than the fields is enough to see the first row or tile out of range.
        acc = loops.register("acc", len(i.acc) + 1, lambda i: i.acc)
        scales = self._kind is Gemm and config.block_scales
        following = Mux(i.scaled & loops.inner_done(_BLOCK), i.acc, acc + 1) if scales else acc + 1
        loops.update(acc, loops.inner_done(_COLUMN) & emits, following)
        if self._kind is Gemm:
            run, tiles, illegal = i.run, i.run[exact_log2(config.block_in) :], Const(0)
        else:
            run = Mux(loops.at_limit[_BLOCK], i.tail, config.block_out - 1)
            tiles, illegal = Const(0), i.taps >= config.alu_taps
        y = loops.affine("y", bits, lambda i: i.y, [None, i.y_step])
        x = loops.affine("x", bits, lambda i: i.x, [i.block_step, None, i.x_step])
        s = loops.start(
            self._pipeline,
            weight=loops.affine("weight", len(i.weight) + 1, lambda i: i.weight, [i.weight_step]),
            acc=acc,
            run=run,
            tiles=tiles,
            emits=emits,
            fault=illegal | (acc >= self._acc_depth),
            places=[[y, x, Const(1)]],
        )
        if scales:
            self._scale(loops, s)
        if self._pixels > 1:
            loops, s = self._group(loops, s, walking)
        closes = loops.at_limit[-1]
        uop = loops.register("uop", len(i.uop) + 1, lambda i: i.uop)
        opens = loops.register("opens", 1, lambda _: Const(1))
        loops.update(uop, Const(1), Mux(closes, loops.item.uop, uop + 1))
        loops.update(opens, Const(1), closes)
        return s.bring(uop=uop, opens=opens, closes=closes)

    def _scale(self, loops: Loops, s: Stage) -> None:
        i = loops.item
        scale = loops.affine("scale", len(i.scale) + 1, lambda i: i.scale, [Const(1)])
        adding = loops.register("adding", 1, lambda i: i.accumulate)
        loops.update(adding, loops.inner_done(_BLOCK) & i.scaled, Const(1))
        s.bring(
            scale=scale[:-1],
            accumulate=adding,
            alone=i.scaled & (Cat(i.rows, i.cols) == 0),
            fault=s.fault | i.scaled & scale[-1],
        )

    def _emits(self, loops: Loops) -> Expr:
        early = loops.register("early", len(loops.item.taps), lambda i: i.taps)
        following = Mux(loops.at_limit[_COLUMN], loops.item.taps, early - early.any())
        loops.update(early, loops.inner_done(_COLUMN), following)
        return early == 0

    def _group(self, outputs: Loops, s: Stage, room: Signal) -> tuple[Loops, Stage]:
        """Collect an output a cycle. That is no limit, since they are written at the same rate."""
        m = self._m
        slot = outputs.register("slot", (self._pixels - 1).bit_length(), lambda _: Const(0))
        full = (slot == self._pixels - 1) | outputs.inner_done(_BLOCK)
        outputs.update(slot, Const(1), Mux(full, 0, slot + 1))

        def of_pixel(number: int, value: Value) -> Signal:
            held = Signal(len(value), name=f"held{number}", reset_less=True)
            with m.If(slot == number):
                m.d.sync += held.eq(value)
            return held

        ((y, x, _),), acc = s.places, of_pixel(0, s.acc)
        s = s.then(full=full, outputs=slot)
        places = [
            [of_pixel(n, y), of_pixel(n, x), s.outputs >= n if n else Const(1)]
            for n in range(self._pixels)
        ]
        depths(self._config).expect(group_stages=s.number)
        m.submodules.groups = groups = Backlog(s.bring(acc=acc, places=places), room, wanted=s.full)
        kernels = groups.stream("uop", "uops")
        loops = Loops(m, kernels, self.room, lambda group: [group.uops], gapless=True)
        s = groups.follow(loops.stepping, loops.coming, loops.stepping & loops.final)
        return loops, s.bring(final=s.final & loops.final)

    def _bound(self, s: Stage, placed: Stage, bounded: Stage) -> Stage:
        """Two stages that find a pixel's bytes inside the input. The others hold what all share."""
        s = s.then(
            inside=s.present & (s.y >= 0) & (s.y < placed.height) & placed.width.any(),
            wraps=s.y >= placed.ring_y,
            wrapped_y=s.y - placed.ring_size,
            column=placed.src + s.x,
            first=Mux(s.x < 0, -s.x, 0)[: len(placed.run)],
            before_start=(s.x + placed.run)[-1],
            room=placed.width + ~s.x,
        )
        s = s.then(
            reach=plus(s.column, Mux(s.wraps, s.wrapped_y, s.y)),
            last=Mux(s.room < bounded.run, s.room, bounded.run)[: len(bounded.run)],
            empty=~s.inside | s.before_start | s.room[-1],
        )
        return s.bring(address=s.reach[: act_bits(self._config)])

    def _outside(self, s: Stage) -> Expr:
        beyond = (s.reach + s.last)[act_bits(self._config) :].any()
        return ~s.empty & ((s.reach + s.first)[-1] | beyond)

    def _join(self, s: Stage) -> Stage:
        """The pixels' taps as one. A tree finds the first and last byte that any of them reads."""

        def both(one: list[Value], other: list[Value]) -> list[Value]:
            (first, last), (first2, last2) = one, other
            return [Mux(first < first2, first, first2), Mux(last > last2, last, last2)]

        early = s.before(1)
        ends = [
            [Mux(empty, ones(len(first)), first), Mux(empty, 0, last)]
            for _, first, last, empty in early.pixels
        ]
        s.bring(ends=early.then(ends=ends).ends, empty=Cat(each[-1] for each in s.pixels).all())
        while len(s.ends) > 1:
            odd = s.ends[len(s.ends) & ~1 :]
            s = s.then(ends=[*map(both, s.ends[::2], s.ends[1::2]), *odd])
        ((first, last),) = s.ends
        # The address counts from each pixel's own, which is added when it is read.
        return s.bring(address=Const(0, len(s.pixels[0][0])), first=first, last=last)
