"""The address side of LOAD, FILL and STORE."""

from typing import Any

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from tilewright.config import Config
from tilewright.hw.bits import select
from tilewright.hw.buffers import FilledBuffer, fill_port
from tilewright.hw.bus import Splitter
from tilewright.hw.depths import BUFFER_LATENCY, depths
from tilewright.hw.engine import engine_ports
from tilewright.hw.loops import Loops, span_fields
from tilewright.hw.pipeline import Pipeline, Relay, Stage
from tilewright.hw.streams import Fifo, Port, at_least
from tilewright.isa.formats import (
    ADDRESS_BITS,
    OFFSET_DEPTH,
    Buffer,
    Fault,
    Fill,
    Load,
    Segment,
    Store,
    act_bits,
)


class DmaEngine(wiring.Component):
    """Turns runs of bytes into bursts, while earlier runs and instructions still move their data.

    `sizes` holds each segment's bytes. With the vector unit, LOAD and STORE each hold a copy of
    OFFSETS, which they hear of on `fill`.
    """

    instruction: Port
    status: Port
    sizes: list[Signal]
    bus: Port
    buses: list[Port]
    fill: Port

    def __init__(
        self, config: Config, kind: type[Load | Store | Fill], ports: dict[str, wiring.Member]
    ) -> None:
        self._config = config
        self._depths = depths(config)
        self._kind = kind
        sizes = {"sizes": In(ADDRESS_BITS).array(len(Segment))}
        if config.vector_lanes and kind is not Fill:
            ports["fill"] = In(fill_port(config))
        super().__init__(engine_ports(kind, config) | sizes | ports)
        self.buses = [getattr(self, name) for name in ports if name.startswith("bus")]

    def _request(self, m: Module, run: Relay, note: data.Layout, bus_error: Signal) -> list[Port]:
        """Drive the fault; return each port's stream of the runs' `note`s.

        A run has `count` + 1 beats from `beat` on, up to byte `dram_last` of a `segment`. It is out
        of range on the SRAM side if `refused`, which is checked first, or if it `overruns`, which
        is checked last. Before the DRAM side comes an offset that is `beyond` its limit.
        """
        s = run.then(outside=run.dram_last >= select(run.segment, self.sizes))
        self._depths.expect(
            **{"fill_stages" if self._kind is Fill else "transfer_stages": s.number}
        )
        notes = [Fifo(note, self._depths.notes) for _ in self.buses]
        for number, queue in enumerate(notes):
            m.submodules[f"notes{number or ''}"] = queue
            m.d.comb += [*s.drive(queue.i.payload), queue.i.valid.eq(s.leaving)]
        runs = self._send(m, s)
        room = Cat(queue.i.ready for queue in notes).all() & runs.ready
        m.d.comb += [
            s.ready.eq(room & ~s.outside & ~s.refused & ~s.beyond & ~s.overruns),
            runs.valid.eq(s.leaving),
            self.status.stalled.eq(1),
        ]

        # A run at fault stays here, until its instruction is the oldest in flight.
        most = self._depths.in_flight
        older = at_least(m, 1, most, s.leaving & s.final, self.status.done, "older")
        fault = Mux(s.outside, Fault.DRAM_RANGE, Mux(s.overruns, Fault.SRAM_RANGE, Fault.NONE))
        fault = Mux(s.refused, Fault.SRAM_RANGE, Mux(s.beyond, Fault.INDEX_RANGE, fault))
        with m.If(bus_error):
            m.d.comb += self.status.fault.eq(Fault.BUS_ERROR)
        with m.Elif(s.valid & ~older):
            m.d.comb += self.status.fault.eq(fault)
        return [queue.o for queue in notes]

    def _send(self, m: Module, run: Stage) -> Port:
        """A stream that takes the run to the bus. Only its handshake is left to drive."""
        m.submodules.splitter = splitter = Splitter(self._config, len(run.count))
        wiring.connect(m, splitter.o, wiring.flipped(self.bus.burst))
        m.d.comb += run.drive(splitter.i.payload, first=run.beat)
        return splitter.i

    def _offer(
        self, m: Module, pipeline: Pipeline, loops: Loops, advance: Signal, values: dict[str, Any]
    ) -> Relay:
        """Stage 0 of the runs: the loops' `values`, and whether they are already at fault.

        An indexed run waits in the loops for its offset, so that plain ones lose no cycle.
        """
        if not self._config.vector_lanes:
            return pipeline.relay(loops.valid, advance, **values, refused=Const(0), beyond=Const(0))
        m.submodules.offsets = offsets = FilledBuffer(self._config, Buffer.OFFSETS)
        i, dram, asked, summed = loops.item, values["dram"], Signal(), Signal()
        s = pipeline.start(loops.valid & i.indexed & ~asked)
        row = loops.affine("entry", len(i.index), lambda i: i.index, [Const(0), Const(1)])
        m.d.comb += [*offsets.listen(self.fill), offsets.read.eq(s.valid), offsets.address.eq(row)]
        s = s.after(BUFFER_LATENCY)
        arrived = s.valid
        s = s.then(
            dram=dram + offsets.row,
            beyond=offsets.row > i.limit,
            refused=i.index + i.cols >= OFFSET_DEPTH,
        )
        self._depths.expect(offset_stages=s.number)
        ready, valid = Signal(), loops.valid & (summed | ~i.indexed)
        m.d.comb += advance.eq(valid & ready)
        m.d.sync += [
            asked.eq(loops.valid & ~advance),
            summed.eq(arrived | summed & ~ready),
        ]
        values |= {
            "dram": Mux(i.indexed, s.dram, dram),
            "beyond": i.indexed & s.beyond,
            "refused": i.indexed & s.refused,
        }
        return pipeline.relay(valid, ready, **values)

    def _strided(self, m: Module, bus_error: Signal) -> Port:
        """Request a LOAD's or STORE's runs. The notes are spans of bus beats."""
        config = self._config
        m.submodules.runs = pipeline = Pipeline()
        advance = Signal()
        loops = Loops(m, self.instruction, advance, lambda i: [i.rows, i.cols])
        i, within = loops.item, exact_log2(config.bus_bytes)
        # One more bit is enough to see the first run that is out of range.
        values = loops.values(
            dram=loops.affine("dram", len(i.dram) + 1, lambda i: i.dram, [i.dram_y, i.dram_x]),
            sram=loops.affine("sram", len(i.sram) + 1, lambda i: i.sram, [i.sram_y, i.sram_x]),
            segment=i.segment if self._kind is Load else Const(Segment.DATA),
        )
        s = self._offer(m, pipeline, loops, advance, values)
        first = s.dram[:within]
        reach = first + s.length
        s = s.then(
            beat=s.dram[within:],
            dram_last=s.dram + s.length,
            refused=(s.plane >= config.batch) | s.refused,
            overruns=(s.sram + s.length)[act_bits(config) :].any(),
            address=(s.sram - first)[: act_bits(config)],
            first=first,
            last=reach[:within],
            count=reach[within:],
        )
        span = span_fields(act_bits(config), len(i.length), config.bus_bytes)
        note = data.StructLayout(span | {"plane": len(i.plane), "final": 1})
        return self._request(m, s, note, bus_error)[0]
