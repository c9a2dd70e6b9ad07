"""The buffers that FILL writes and one engine reads."""

import functools
from collections.abc import Sequence
from operator import attrgetter

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from tilewright.config import Config
from tilewright.hw.bits import Expr, words
from tilewright.hw.pipeline import Pipeline, Stage
from tilewright.hw.streams import Port
from tilewright.isa.buffers import Shape, port_share, shape
from tilewright.isa.formats import WORD_BITS, Buffer, Fill, Part, filled_buffers
from tilewright.isa.layout import layout
from tilewright.isa.rams import in_block_ram

_NIBBLE = Part.LOW.mask.bit_length()


def fill_port(config: Config) -> wiring.Signature:
    """One beat of one row, broadcast to every buffer. Bit `n` of `buffers` selects buffer `n`.

    Each member has a part for each memory port, which brings its own share of every row. Where
    MOVE is narrower than a beat, WEIGHTS leaves the pieces of it that are `kept` as they were.
    """
    fields, ports, pieces = layout(Fill, config).fields, config.core_ports, _pieces(config)
    return wiring.Signature(
        ({"kept": Out(ports * pieces)} if pieces > 1 else {})
        | {
            "buffers": Out(ports * len(filled_buffers(config))),
            "row": Out(ports * fields["row"].width),
            "beat": Out(ports * fields["beats"].width),
            "data": Out(ports * config.bus_bits),
        }
    )


def weights_port(config: Config) -> wiring.Signature:
    """One piece of a beat of WEIGHTS, for the part of the fill port whose bit of `ports` is set."""
    fields = layout(Fill, config).fields
    return wiring.Signature(
        {
            "ports": Out(config.core_ports),
            "row": Out(fields["row"].width),
            "beat": Out(fields["beats"].width),
            "piece": Out(range(_pieces(config))),
            "data": Out(8 * config.move_bytes),
        }
    )


def _pieces(config: Config) -> int:
    return config.bus_bytes // config.move_bytes if config.vector_lanes else 1


class FilledBuffer(wiring.Component):
    """One copy of a buffer. A row appears BUFFER_LATENCY cycles after `read`.

    Bits that are set in `invert`, a pattern for one bus beat, are stored inverted. `lags` cuts
    a row into equal parts, and gives the cycles by which each appears later still. A beat is
    written in the cycle after it is on the fill port.

    If it is `masked`, bits outside the `part` of each byte are read as if zero had been written.
    """

    fill: Port
    read: Signal
    address: Signal
    part: Signal
    words: list[Signal]

    def __init__(
        self, config: Config, buffer: Buffer, invert: int = 0, lags: Sequence[int] = (0,)
    ) -> None:
        self._config, self._buffer, self._lags = config, buffer, lags
        self._shape, self._share = self._layout()
        self._invert = invert
        self.masked = buffer == Buffer.WEIGHTS and bool(config.block_scales)
        self._part_bits = self._shape.bits // len(lags)
        self._piece_bits = config.bus_bits // (_pieces(config) if buffer == Buffer.WEIGHTS else 1)
        self._word_bits = min(
            self._piece_bits, self._part_bits if any(lags) else WORD_BITS, WORD_BITS
        )
        super().__init__(
            {
                "fill": In(fill_port(config)),
                "read": In(1),
                "address": In(range(self._shape.depth)),
                "words": Out(self._word_bits).array(-(-self._shape.bits // self._word_bits)),
            }
            | ({"part": In(Part)} if self.masked else {})
        )

    def _layout(self) -> tuple[Shape, int]:
        """The shape of its memories, and the beats of their rows that each port brings."""
        return shape(self._buffer, self._config), port_share(self._config)

    def _place(self, row: Value, beat: Value) -> tuple[Value, Value]:
        """Where a beat of FILL's lies in those."""
        return row, beat

    def listen(self, fill: Port) -> list[object]:
        """Assignments that make this buffer one of the listeners of a fill port."""
        return [getattr(self.fill, n).eq(getattr(fill, n)) for n in fill.signature.members]

    @property
    def row(self) -> Expr:
        """All bits of the row that was read."""
        return Cat(self.words)[: self._shape.bits]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.pipeline = pipeline = Pipeline()
        ports = [self._port(pipeline, n) for n in range(self._config.core_ports)]
        reads = [pipeline.start(self.read, address=self.address)]
        reads[0].bring(**{"part": self.part} if self.masked else {})
        while len(reads) <= max(self._lags) + 1:
            reads.append(reads[-1].then())
        # Distributed RAM has a cell for every few bits, which all load its addresses. So it takes
        # the first cycle of a read for copies of the address, where a block takes it for itself.
        count, depth = len(self.words), self._shape.depth
        rows = functools.cache(lambda s: s.spread(attrgetter("row"), count, self._word_bits))
        places = functools.cache(
            lambda s: s.spread(attrgetter("address"), count, self._word_bits + 3)
        )
        parts = functools.cache(lambda s: s.spread(attrgetter("part"), count, self._word_bits // 2))
        for number, word in enumerate(self.words):
            start = number * self._word_bits
            beat, offset = divmod(start, self._config.bus_bits)
            writing = ports[beat // self._share]
            asking, reading = reads[self._lags[start // self._part_bits] :][:2]
            width = min(self._word_bits, self._shape.bits - start)
            in_blocks = in_block_ram(depth, width, registered=True)
            ram = memory.Memory(shape=width, depth=depth, init=[])
            m.submodules[f"word{number}"] = ram
            read, write = ram.read_port(domain="sync" if in_blocks else "comb"), ram.write_port()
            wanted = writing.valid & (writing.beat == beat)
            if self._piece_bits < self._config.bus_bits:
                wanted &= ~writing.kept[offset // self._piece_bits]
            m.d.comb += [
                write.en.eq(wanted),
                write.addr.eq(writing.row if in_blocks else rows(writing)[number]),
                write.data.eq(writing.data[offset:]),
                read.addr.eq(asking.address if in_blocks else places(reading)[number]),
            ]
            if self.masked:
                m.d.comb += word.eq(self._masked(m, read.data, parts(reading)[number], offset))
            else:
                m.d.comb += word.eq(reading.then(word=read.data).word)
            if in_blocks:
                m.d.comb += read.en.eq(asking.valid)
        return m

    def _masked(self, m: Module, data: Value, part: Value, offset: int) -> Signal:
        """The register after a memory. Its sets and resets do the masking, which takes no LUT."""
        word = Signal(len(data), name="word", reset_less=True)
        low, high = words(Value.cast(part), 1)  # LOW and HIGH each have a bit to themselves.
        for at in range(0, len(data), _NIBBLE):
            dropped = high if at % 8 == 0 else low
            zero = self._invert >> offset + at & Part.LOW.mask
            m.d.sync += word[at:][:_NIBBLE].eq(Mux(dropped, zero, data[at:][:_NIBBLE]))
        return word

    def _port(self, pipeline: Pipeline, number: int) -> Stage:
        """A port's beats for this buffer, from registers that can lie beside its memories."""
        wholes = {name: getattr(self.fill, name) for name in self.fill.signature.members}
        part = {n: words(v, len(v) // self._config.core_ports)[number] for n, v in wholes.items()}
        part["data"] ^= self._invert
        part["row"], part["beat"] = self._place(part["row"], part["beat"])
        return pipeline.start(part["buffers"][self._buffer], **part).then()
