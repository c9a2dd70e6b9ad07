"""Everything that a run starts afresh: fetch, the queues, the engines and their SRAM."""

from typing import Any, TypeVar

from amaranth.hdl import Cat, ClockDomain, DomainRenamer, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from tilewright.config import Config
from tilewright.hw import bus
from tilewright.hw.alu import AluEngine
from tilewright.hw.custom import AttachedEngine
from tilewright.hw.fanout import resets
from tilewright.hw.fetch import Dispatcher, Prefetcher
from tilewright.hw.fill import FillEngine
from tilewright.hw.gemm import GemmEngine
from tilewright.hw.load import LoadEngine
from tilewright.hw.move import MoveEngine
from tilewright.hw.post import PostEngine
from tilewright.hw.scratchpad import Scratchpad, shared_reader
from tilewright.hw.store import StoreEngine
from tilewright.hw.streams import Port
from tilewright.hw.supervisor import VERDICT, Supervisor
from tilewright.hw.tokens import Queue, Tokens
from tilewright.hw.vector import VectorEngine
from tilewright.isa.custom import custom_kinds, instructions
from tilewright.isa.formats import ADDRESS_BITS, Engine, Fault, Segment, engines
from tilewright.isa.registers import Activity

_Unit = TypeVar("_Unit")

JOB = wiring.Signature(
    {
        "sizes": Out(ADDRESS_BITS).array(len(Segment)),
        "stream_offset": Out(ADDRESS_BITS),
        "stream_bytes": Out(ADDRESS_BITS),
    }
)
"""Steady from two cycles before the reset ends until the verdict."""


def bus_readers(config: Config) -> list[tuple[int, ...]]:
    """Each port's clients, in the order of `Core.reads`: fetch, LOAD and FILL, then FILL alone."""
    first = len(engines(config)), Engine.LOAD, Engine.FILL
    return [first, *[(Engine.FILL,)] * (config.core_ports - 1)]


class Core(wiring.Component):
    """Runs one stream, from a cycle after it leaves reset. SRAM keeps its contents throughout."""

    job: Port
    reads: list[Port]
    write: Port
    timeout: Signal
    suspect: Signal
    verdict: Port
    trace: Port

    def __init__(self, config: Config, clock: Signal) -> None:
        self._config, self._clock = config, clock
        count = len(engines(config))
        trace = {"start": Out(count), "finish": Out(count), "activity": Out(Activity).array(count)}
        super().__init__(
            {
                "job": In(JOB),
                "reads": Out(bus.read_port(config)).array(sum(map(len, bus_readers(config)))),
                "write": Out(bus.write_port(config)),
                "timeout": In(1),
                "suspect": In(range(count + 1)),
                "verdict": Out(VERDICT),
                "trace": Out(wiring.Signature(trace)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        units = self._engines(m)
        supervisor = self._add(m, "supervisor", Supervisor(len(units)))
        tokens = self._add(m, "tokens", Tokens(engines=len(units)))
        dispatcher = self._fetch(m, supervisor)
        for kind in instructions(self._config):
            engine = kind.engine
            queue = self._add(m, f"{engine.name.lower()}_queue", Queue(self._config, kind))
            connect(m, dispatcher.queues[kind], queue.i)
            connect(m, queue.o, units[engine].instruction)
            connect(m, units[engine].status, queue.status)
            connect(m, queue.tokens, tokens.ports[engine])
            connect(m, queue.progress, supervisor.engines[engine])
            m.d.comb += [
                self.trace.start[engine].eq(queue.started),
                self.trace.finish[engine].eq(queue.finished),
                self.trace.activity[engine].eq(queue.activity),
            ]
        connect(m, supervisor.verdict, flipped(self.verdict))
        m.d.comb += [
            supervisor.tokens_left.eq(Cat(port.held for port in tokens.ports).any()),
            supervisor.timeout.eq(self.timeout),
            supervisor.suspect.eq(self.suspect),
        ]
        return m

    def _add(self, m: Module, name: str, unit: _Unit) -> _Unit:
        """Add a submodule with a copy of the reset to itself.

        A reset may last only two cycles, so the supervisor's verdict has no time for a second copy.
        """
        domain = ClockDomain(name, local=True)
        domain.clk, (domain.rst,) = self._clock, resets(m, 1, 1)
        m.domains += domain
        m.submodules[name] = DomainRenamer(name)(unit)
        return unit

    def _fetch(self, m: Module, supervisor: Supervisor) -> Dispatcher:
        prefetcher = self._add(m, "prefetcher", Prefetcher(self._config))
        dispatcher = self._add(m, "dispatcher", Dispatcher(self._config))
        connect(m, prefetcher.bus, flipped(self.reads[0]))
        connect(m, prefetcher.o, dispatcher.i)
        m.d.comb += [
            prefetcher.offset.eq(self.job.stream_offset),
            prefetcher.length.eq(self.job.stream_bytes),
            prefetcher.size.eq(self.job.sizes[Segment.CONST]),
            dispatcher.length.eq(self.job.stream_bytes),
            supervisor.fetched.eq(dispatcher.count),
            supervisor.fetch_halted.eq(dispatcher.halted | prefetcher.outside),
            supervisor.fetch_fault.eq(Mux(prefetcher.outside, Fault.DRAM_RANGE, dispatcher.fault)),
        ]
        return dispatcher

    def _engines(self, m: Module) -> dict[Engine, Any]:
        """The engines, connected to the bus, to the scratchpad and to each other."""
        config = self._config
        load = self._add(m, "load", LoadEngine(config))
        fill = self._add(m, "fill", FillEngine(config))
        gemm = self._add(m, "gemm", GemmEngine(config))
        alu = self._add(m, "alu", AluEngine(config))
        post = self._add(m, "post", PostEngine(config))
        store = self._add(m, "store", StoreEngine(config))
        own = []
        for kind in custom_kinds(config):
            own.append(self._add(m, kind.engine.name.lower(), AttachedEngine(config, kind)))

        readers = [*gemm.sources, post.operand, *alu.sources]
        writers = [post.result, load.result]
        listeners = [gemm.fill, alu.fill, post.fill]
        units = [load, fill, gemm, alu, post, store]
        if config.vector_lanes:
            vector = self._add(m, "vector", VectorEngine(config))
            move = self._add(m, "move", MoveEngine(config))
            readers += [vector.source, shared_reader(m, store.source, move.source)]
            writers += [vector.result, move.result]
            listeners += [load.fill, store.fill, vector.fill]
            units += [vector, move]
            connect(m, move.weights, fill.moved)
        else:
            readers.append(store.source)
        readers += [each.source for each in own]
        writers += [each.result for each in own]
        scratchpad = Scratchpad(
            config,
            [len(port.data[0]) // 8 for port in readers],
            [len(port.payload.rotated) // config.batch // 8 for port in writers],
            agreed=config.pixels,
            prompt=len(own),
        )
        self._add(m, "scratchpad", scratchpad)
        for client, port in zip(readers, scratchpad.reads, strict=True):
            connect(m, client, port)
        for client, port in zip(writers, scratchpad.writes, strict=True):
            connect(m, client, port)

        connect(m, post.gemm, gemm.drain)
        connect(m, post.alu, alu.drain)
        connect(m, fill.result, *listeners)
        # Short rows all come through FILL's first bus, so that gets the port farthest from LOAD's.
        for client, port in zip([load.bus, *fill.buses[::-1]], self.reads[1:], strict=True):
            connect(m, client, flipped(port))
        connect(m, store.bus, flipped(self.write))
        for mover in (load, fill, store):
            m.d.comb += [mover.sizes[segment].eq(self.job.sizes[segment]) for segment in Segment]
        return dict(zip(engines(config), (*units, *own), strict=True))
