"""The LOAD engine."""

from amaranth.hdl import Module, Signal
from amaranth.lib.wiring import Out

from tilewright.config import Config
from tilewright.hw import bus, scratchpad
from tilewright.hw.backlog import Backlog
from tilewright.hw.bits import fit
from tilewright.hw.depths import ACCESS_STAGES
from tilewright.hw.dma import DmaEngine
from tilewright.hw.loops import pieces
from tilewright.hw.pipeline import Pipeline, fields
from tilewright.hw.streams import Port, moves
from tilewright.isa.formats import Load


class LoadEngine(DmaEngine):
    """Each bus beat becomes one unaligned write to the scratchpad."""

    result: Port

    def __init__(self, config: Config) -> None:
        ports = {
            "bus": Out(bus.read_port(config)),
            "result": Out(scratchpad.write_port(config, config.bus_bytes)),
        }
        super().__init__(config, Load, ports)

    def elaborate(self, platform: object) -> Module:
        m, config, beat = Module(), self._config, self.bus.beat
        m.submodules.pipeline = pipeline = Pipeline()
        bus_error = Signal()
        # A run's note is queued before its first burst is, so it is there for every beat.
        loops, piece = pieces(m, self._strided(m, bus_error), moves(beat))
        s = pipeline.start(moves(beat), **loops.values(**piece, **fields(beat.payload)))
        s.bring(planes=fit(1 << s.plane, config.batch), final=loops.item.final & s.closing)
        values = [s.then().data] * config.batch
        access = scratchpad.write_access(config, s, s.address, s.first, s.last, values)
        s = s.after(ACCESS_STAGES).bring(**access)
        self._depths.expect(load_stages=s.number)
        m.submodules.writes = backlog = Backlog(s, beat.ready)
        head, s = backlog.head("banks", "error", "final")
        m.d.comb += s.drive(self.result.payload)
        m.d.comb += [
            self.result.valid.eq(head.valid & ~s.error),
            head.ready.eq(self.result.ready & ~s.error),
            bus_error.eq(head.valid & s.error),
            self.status.step.eq(moves(beat)),
            self.status.done.eq(s.valid & s.final),
        ]
        return m
