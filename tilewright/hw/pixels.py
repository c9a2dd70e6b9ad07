"""What lets GEMM work on several pixels at once: reading for all, and writing for one at a time.

The scratchpad and the accumulators stay as wide as one pixel needs, and so does the ISA.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw import scratchpad
from tilewright.hw.backlog import Backlog
from tilewright.hw.bits import Expr, fit, select, span_mask, words
from tilewright.hw.depths import (
    ACCESS_STAGES,
    LEAD,
    NOTICE,
    READ_LATENCY,
    SCALING_CYCLES,
    SETTLE,
    depths,
)
from tilewright.hw.loops import Loops
from tilewright.hw.pipeline import Pipeline, Stage
from tilewright.hw.streams import Fifo, Port, at_least, lasting, moves, stream_of
from tilewright.hw.taps import pacing


def gather(
    m: Module, config: Config, s: Stage, room: Signal, sources: Sequence[Port]
) -> tuple[Stage, Value]:
    """Read a piece of two vectors for each pixel. Returns a stage that gives one vector a cycle.

    That stage has `stored[pixel][plane]` and `inside[pixel]`. Also whether a pixel waits for a
    bank. Since a read feeds two cycles, a pixel that loses its bank to another has a cycle to
    spare, and the other engines find the banks free half of the time.
    """
    s, places = _accesses(config, s.then()), depths(config).pixel_fifo
    depths(config).expect(gemm_stages=s.number)
    # Nothing after this can overflow, since the array takes its pieces from the first stream.
    m.submodules.reads = backlog = Backlog(s, room, places)
    pieces, _ = backlog.head(
        *("accumulate", "outputs", "final", *pacing(config)),
        upper=s.first[-1],
        single=s.empty | s.first[-1] | ~s.last[-1],
        # A fault is reported where outputs are written, behind those of earlier instructions.
        closes=s.closes | s.fault,
    )
    head, turn = backlog.head("clashes", turns=True)
    m.submodules.arrivals = arrivals = Pipeline()
    serving, asking, queues = take_turns(m, head, config.pixels), turn.then(), []
    for n, (source, access) in enumerate(zip(sources, asking.accesses, strict=True)):
        asked = arrivals.start(serving[n]).then()
        m.submodules[f"pixel{n}"] = queue = Fifo(len(Cat(source.data)), places, s.number + 1)
        m.d.comb += [
            source.request.valid.eq(asked.valid),
            source.request.payload.eq(access),
            queue.i.valid.eq(asked.after(NOTICE + READ_LATENCY).valid),
            queue.i.payload.eq(Cat(source.data)),
        ]
        queues.append(queue.o)
    whole = arrivals.start(moves(head)).after(NOTICE + READ_LATENCY)
    depths(config).expect(pixel_latency=whole.number + 1)
    arrived = at_least(m, 1, places + s.number + 1, whole.valid, pieces.ready, "arrived")
    return _vectors(m, config, backlog, pieces, arrived, queues), head.valid & ~head.ready


def clashes(accesses: Sequence[Mapping[str, Value]]) -> Expr:
    """For each pixel, a bit for each: whether that one comes first and wants another row."""
    return Cat(
        scratchpad.clash(own, other) if before < n else Const(0)
        for n, own in enumerate(accesses)
        for before, other in enumerate(accesses)
    )


def take_turns(m: Module, pieces: Port, pixels: int) -> Expr:
    """The pixels that read in this cycle. A piece, with its `clashes`, leaves once all have."""
    served = Signal(pixels)
    losing = Cat((each & ~served).any() for each in words(pieces.payload.clashes, pixels)) & ~served
    m.d.comb += pieces.ready.eq(~losing.any())
    with m.If(pieces.valid):
        m.d.sync += served.eq(Mux(pieces.ready, 0, ~losing))
    return Mux(pieces.valid, ~served & ~losing, 0)


def _accesses(config: Config, s: Stage) -> Stage:
    """Each pixel's request for its part of a piece, and which earlier ones it clashes with."""
    within = len(s.first)
    piece = s.address[within:]
    addresses, firsts, lasts, empties = zip(*s.pixels, strict=True)
    s = s.then(
        addresses=[fit(each + s.address, len(s.address)) for each in addresses],
        firsts=[Mux(each[within:] == piece, each[:within], 0) for each in firsts],
        lasts=[Mux(each[within:] == piece, each, -1)[:within] for each in lasts],
        wanted=[
            ~empty & (first[within:] <= piece) & (piece <= last[within:])
            for first, last, empty in zip(firsts, lasts, empties, strict=True)
        ],
    )
    accesses = [
        scratchpad.read_access(config, s, *each)
        for each in zip(s.addresses, s.firsts, s.lasts, s.wanted, strict=True)
    ]
    return s.after(ACCESS_STAGES).then(
        accesses=[Cat(each.values()) for each in accesses],
        clashes=clashes(accesses),
    )


def _vectors(
    m: Module, config: Config, backlog: Backlog, pieces: Port, arrived: Value, read: Sequence[Port]
) -> Stage:
    """The halves of each piece that hold a byte inside the input, for any pixel."""
    piece, second, step = pieces.payload, Signal(), Signal()
    ending = piece.single | second
    closes, final = ending & piece.closes, ending & piece.final
    # Outputs are written in turn, so the next group must not close before they all are.
    last, rest, repeated, longest = piece.outputs, Const(0), final, config.pixels
    if config.block_scales:
        last = Mux(piece.scaled, last.shift_left(exact_log2(SCALING_CYCLES)), last)
        rest, repeated = Mux(piece.scaled, SCALING_CYCLES - 1, 0), final | closes & piece.alone
        longest *= SCALING_CYCLES
    unwritten = lasting(m, step & closes, last | rest, longest - 1, "unwritten")
    unsettled = lasting(m, step & repeated, last + SETTLE, longest - 1 + SETTLE, "unsettled")
    m.d.comb += step.eq(arrived & ~(closes & (unwritten | piece.accumulate & unsettled)))
    m.d.comb += pieces.ready.eq(step & ending)
    with m.If(step):
        m.d.sync += second.eq(~ending)

    s = backlog.follow(step, pieces.valid, pieces.ready)
    half = piece.upper | second
    s.bring(accumulate=piece.accumulate, outputs=piece.outputs, half=half)
    s = s.then(weight=fit(s.weight + half, len(s.weight)), closes=closes, final=final)
    m.d.comb += [queue.ready.eq(s.where(lambda _: ending).valid) for queue in read]

    def chosen(both: Value) -> Expr:
        (upper,) = s.spread(lambda s: s.half, 1, 1)
        return select(upper, words(both, len(both) // 2))

    masks = [span_mask(*each, config.read_bytes) for each in zip(s.firsts, s.lasts, strict=True)]
    return s.then(
        stored=[list(map(chosen, words(q.payload, 8 * config.read_bytes))) for q in read],
        inside=[Mux(on, chosen(mask), 0) for mask, on in zip(masks, s.wanted, strict=True)],
    )


def scatter(
    m: Module, config: Config, summed: Stage, sums: list[list[Value]]
) -> tuple[Stage, list[list[Value]]]:
    """A stage with the outputs in turn, and their values by plane. The first follows `summed`.

    `sums` are by pixel and then by plane, and whole when `summed` closes a group.
    """
    early = summed.before(LEAD - 1)
    names = ["acc", "outputs", "accumulate", "final", "fault"]
    names += ("scaled", "scale") if config.block_scales else ()
    groups: Any = stream_of({name: getattr(early, name).shape() for name in names}).create()
    m.d.comb += [groups.valid.eq(early.valid & early.closes), *early.drive(groups.payload)]
    resting = Signal() if config.block_scales else Const(0)
    loops = Loops(m, groups, ~resting, lambda group: [group.outputs], gapless=True)
    (pixel,), group = loops.index, loops.item
    going_on = ~loops.final
    if config.block_scales:
        # A scaled output keeps the multipliers for one more cycle.
        m.d.sync += resting.eq(loops.stepping & group.scaled)
        going_on = resting | going_on & ~group.scaled
    s = early.then().led_by(groups.valid | loops.valid & going_on)
    s.bring(
        **loops.values(
            pixel=pixel, closes=Const(1), emits=Const(1), final=group.final & loops.final
        )
    )
    s = s.then(acc=fit(group.acc + pixel, len(group.acc))).after(LEAD - 3)
    # The first pixel goes at once. The others wait here, while their sums start again.
    waiting = summed.where(lambda s: s.closes).then(sums=sums[config.batch :]).sums
    every, values = sums[: config.batch] + waiting, []
    for plane in range(config.batch):
        turns = s.spread(lambda s: s.pixel, config.block_out, 2 * config.acc_bits)
        lanes = zip(*every[plane :: config.batch], strict=True)
        values.append(list(map(select, turns, lanes)))
    s = s.then(values=values)
    return s, s.values
