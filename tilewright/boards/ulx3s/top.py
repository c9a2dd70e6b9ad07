"""The board's top level: clocks and reset, the accelerator, the SDRAM and the host link."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

from amaranth.hdl import ClockDomain, Instance, IOPort, Module, ResetInserter, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import ResetSynchronizer
from amaranth.lib.wiring import In, Out

from tilewright.boards.ulx3s import pins
from tilewright.boards.ulx3s.link import Link
from tilewright.hw import emit
from tilewright.hw.streams import Port
from tilewright.sim import verilate

CLOCKS = "ulx3s_clocks"
SDRAM = "ulx3s_sdram"


class Led(IntEnum):
    SDRAM_READY = 0
    HOST_SEEN = 1
    LINK_BUSY = 2
    RUNNING = 3
    DONE = 4


class Top(wiring.Component):
    """One clock for everything. The accelerator and the link leave reset once the SDRAM is up."""

    clk_25mhz: Signal
    button_f1: Signal
    serial_rx: Signal
    serial_tx: Signal
    led: Signal
    wifi_gpio0: Signal
    sdram_clk: Signal

    def __init__(
        self, accelerator: Sequence[verilate.Port], clock_hz: int, memory_bytes: int
    ) -> None:
        self._bus = [port for port in accelerator if port.name.startswith("m_axi_")]
        self._link = Link(clock_hz, memory_bytes, pins.WORD_BITS)
        flows = {"i": In, "o": Out}
        super().__init__(
            {
                name: flows[each.direction](each.width)
                for name, each in pins.PINS.items()
                if each.direction in flows
            }
        )

    def elaborate(self, platform: object) -> Module:
        m, link = Module(), self._link
        m.domains.sync = sync = ClockDomain()
        locked, ready, held = Signal(), Signal(), Signal(init=1)
        m.submodules.clocks = Instance(
            CLOCKS,
            i_crystal=self.clk_25mhz,
            i_reset=self.button_f1,
            o_locked=locked,
            o_clk=sync.clk,
            o_sdram_clk=self.sdram_clk,
        )
        m.submodules.reset = ResetSynchronizer(~locked)
        m.d.sync += held.eq(~ready)
        m.submodules.link = ResetInserter(held)(link)

        accelerator: dict[str, Any] = {"i_clk": sync.clk, "i_rst": held}
        sdram: dict[str, Any] = {"i_clk": sync.clk, "i_rst": sync.rst, "o_ready": ready}
        for direction, width, name in self._bus:
            wire, flow = Signal(width, name=name), In if direction == "input" else Out
            accelerator[_port(flow, name)] = wire
            sdram[_port(flow.flip(), name.removeprefix("m_"))] = wire
        accelerator |= _slave_of(link.registers, "s_axi") | {
            "o_trace_busy": self.led[Led.RUNNING],
            "o_irq": self.led[Led.DONE],
        }
        sdram |= _slave_of(link.memory, "host")
        for name in pins.SDRAM_PADS:
            each = pins.PINS[name]
            pad = IOPort(each.width, name=name) if each.direction == "io" else getattr(self, name)
            sdram[f"{each.direction}_{name}"] = pad
        m.submodules.accelerator = Instance(emit.TOP, **accelerator)
        m.submodules.sdram = Instance(SDRAM, **sdram)

        m.d.comb += [
            link.rx.eq(self.serial_rx),
            self.serial_tx.eq(link.tx),
            self.led[Led.SDRAM_READY].eq(~held),
            self.led[Led.HOST_SEEN].eq(link.greeted),
            self.led[Led.LINK_BUSY].eq(link.busy),
        ]
        return m


def _port(flow: wiring.Flow, name: str) -> str:
    return f"i_{name}" if flow == In else f"o_{name}"


def _slave_of(master: Port, prefix: str) -> dict[str, Any]:
    """The ports of an instance that faces `master`."""
    return {
        _port(member.flow.flip(), f"{prefix}_{name}"): getattr(master, name)
        for name, member in master.signature.members.items()
    }
