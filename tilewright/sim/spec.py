"""The executable specification of the ISA, in plain NumPy.

Every other back end must leave the same bytes in DRAM, and stop with the same fault. What a
faulting instruction has written by then is unspecified, but it never leaves its segment.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.config import Config
from tilewright.errors import StreamError
from tilewright.isa import buffers, custom
from tilewright.isa.formats import (
    ADD_SHIFT,
    BLOCK_SUM_BITS,
    SCALE_SHIFT,
    SCALED_BITS,
    TOKEN_BITS,
    Alu,
    AluOp,
    Buffer,
    Custom,
    Fault,
    Fill,
    Gemm,
    Instruction,
    Load,
    Mode,
    Part,
    Post,
    Rounding,
    Segment,
    Source,
    Store,
    Transfer,
    Uop,
    Window,
    coordinate_bits,
    engines,
    filled_buffers,
)
from tilewright.isa.layout import decode, layout
from tilewright.isa.vector import Move, Vector, VectorUop
from tilewright.runtime.backend import DeviceFault, Job
from tilewright.sim import spec_vector
from tilewright.sim.spec_numbers import Ints, Stop, require, scale, wrap

Mask = NDArray[np.bool_]


class Reduction(NamedTuple):
    """An ALU operation. It combines a term for each tap, which is `neutral` in the padding."""

    combine: np.ufunc
    neutral: int
    term: Callable[[Ints, Ints], Ints]
    """Of inputs and their weights, both less their zero points."""


REDUCTIONS = {
    AluOp.MAC: Reduction(np.add, 0, lambda x, weight: x * weight),
    AluOp.MAX: Reduction(np.maximum, -256, lambda x, weight: np.where(weight, x, -256)),
}


def token_order(job: Job, config: Config) -> Iterator[tuple[int, Instruction]]:
    """The instructions in an order that their tokens and the finite queues allow."""
    if job.stream_offset + job.stream_bytes > len(job.constants):
        raise DeviceFault(Fault.DRAM_RANGE, 0)
    queues: list[deque[tuple[int, Instruction]]] = [deque() for _ in engines(config)]
    tokens = np.zeros((len(queues), len(queues)), np.int64)
    bits = np.arange(len(queues))

    def run_ready() -> Iterator[tuple[int, Instruction]]:
        while ready := [
            queue[0]
            for engine, queue in enumerate(queues)
            if queue and np.all(tokens[:, engine] >= queue[0][1].wait >> bits & 1)
        ]:
            index, instruction = min(ready, key=lambda entry: entry[0])
            tokens[:, instruction.engine] -= instruction.wait >> bits & 1
            yield queues[instruction.engine].popleft()
            tokens[instruction.engine] += instruction.signal >> bits & 1
            if tokens.max() >> TOKEN_BITS:
                raise DeviceFault(Fault.TOKEN_OVERFLOW, index)

    fetched = 0
    try:
        for instruction in decode(job.stream, config):
            if len(queues[instruction.engine]) == config.queue_depth:
                break
            queues[instruction.engine].append((fetched, instruction))
            fetched += 1
            yield from run_ready()
    except StreamError:
        raise DeviceFault(Fault.ILLEGAL_INSTRUCTION, fetched) from None
    if any(queues):
        raise DeviceFault(Fault.MISSING_TOKEN, min(queue[0][0] for queue in queues if queue))
    if tokens.any():
        raise DeviceFault(Fault.UNUSED_TOKEN, fetched)


class Machine:
    """The accelerator's state. The leading axis of `act` and of `acc` is the plane."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.act = np.zeros((config.batch, config.act_bytes), np.uint8)
        self.acc = {
            source: np.zeros((config.batch, depth, config.block_out), np.int64)
            for source, depth in ((Source.GEMM, config.acc_depth), (Source.ALU, config.alu_depth))
        }
        shapes = {buffer: buffers.shape(buffer, config) for buffer in filled_buffers(config)}
        self.buffers = {
            buffer: np.zeros((shape.depth, shape.beats * config.bus_bytes), np.uint8)
            for buffer, shape in shapes.items()
        }

    def run(self, job: Job) -> None:
        self.dram = {Segment.CONST: job.constants, Segment.DATA: job.data}
        for index, instruction in token_order(job, self.config):
            try:
                if isinstance(instruction, Custom):
                    require(custom.execute(instruction, self.act))
                else:
                    getattr(self, f"_{instruction.engine.name.lower()}")(instruction)
            except Stop as stop:
                raise DeviceFault(stop.args[0], index) from None

    def _runs(self, i: Transfer, segment: Segment) -> Iterator[tuple[slice, slice]]:
        """Each run in DRAM and in the scratchpad. Where runs overlap, the later one wins."""
        require(i.plane < self.config.batch)
        for y in range(i.rows):
            for x in range(i.cols):
                offset = self._offset(i, x) if i.indexed else 0
                dram = i.dram + y * i.dram_y + x * i.dram_x + offset
                sram = i.sram + y * i.sram_y + x * i.sram_x
                require(dram + i.length <= len(self.dram[segment]), Fault.DRAM_RANGE)
                require(sram + i.length <= self.config.act_bytes)
                yield slice(dram, dram + i.length), slice(sram, sram + i.length)

    def _offset(self, i: Transfer, x: int) -> int:
        rows = self.buffers[Buffer.OFFSETS].view("<u4")[:, 0]
        require(i.index + i.cols <= len(rows))
        require(rows[i.index + x] <= i.limit, Fault.INDEX_RANGE)
        return int(rows[i.index + x])

    def _load(self, i: Load) -> None:
        for dram, sram in self._runs(i, i.segment):
            self.act[i.plane, sram] = self.dram[i.segment][dram]

    def _store(self, i: Store) -> None:
        for dram, sram in self._runs(i, Segment.DATA):
            self.dram[Segment.DATA][dram] = self.act[i.plane, sram]

    def _fill(self, i: Fill) -> None:
        rows, dram = self.buffers[i.buffer], self.dram[i.segment]
        start, width = i.beat * self.config.bus_bytes, i.beats * self.config.bus_bytes
        require(i.row + i.rows <= len(rows) and width <= rows.shape[1])
        require(start + i.rows * width <= len(dram), Fault.DRAM_RANGE)
        rows[i.row :][: i.rows, :width] = dram[start:][: i.rows * width].reshape(i.rows, width)

    def _vector(self, i: Vector) -> None:
        config = self.config
        require(i.plane < config.batch and i.uop + i.uops <= config.program_depth)
        require(i.table + i.entries <= config.curve_depth)
        rows = self.buffers[Buffer.PROGRAM][i.uop :][: i.uops]
        program = buffers.unpack_uops(rows, VectorUop, config)
        table = self.buffers[Buffer.CURVES].view("<i4")[i.table :, 0][: i.entries]
        spec_vector.run_program(i, program, table.astype(np.int64), self.act[i.plane], self._watch)

    def _watch(self, i: Vector, uop: VectorUop, stages: spec_vector.Stages) -> None:
        """For a subclass that measures coverage."""

    def _move(self, i: Move) -> None:
        require(i.plane < self.config.batch)
        spec_vector.move(i, self.act[i.plane], self.buffers[Buffer.WEIGHTS], self.config)

    def _operand(self, stored: NDArray[np.uint8], zero: int, unsigned: bool) -> Ints:
        """Bytes with their zero point taken off."""
        flip = 0 if unsigned else 1 << self.config.input_bits - 1
        return (stored.astype(np.int64) ^ flip) - (zero ^ flip)

    def _taps(self, i: Window, block: int, cols: int, run: int) -> Iterator[tuple[int, Ints, Mask]]:
        """Per micro-op: its weight address, the inputs by [plane, y, x, byte], and which count."""
        require(i.uop + i.uops <= self.config.uop_depth)
        bits = coordinate_bits(self.config)
        for row in self.buffers[Buffer.UOPS][i.uop :][: i.uops]:
            uop = layout(Uop, self.config).decode(row.tobytes())
            y = wrap(i.y + uop.dy + np.arange(i.rows) * i.y_step, bits)[:, None, None]
            x = wrap(i.x + uop.dx + block * i.block_step + np.arange(cols) * i.x_step, bits)
            x = x[:, None] + np.arange(run)
            inside = (y >= 0) & (y < i.height) & (x >= 0) & (x < i.width)
            start = i.src + y
            address = np.where(inside, start - i.ring_size * (start >= i.ring_end) + x, 0)
            require(address.min() >= 0 and address.max() < self.config.act_bytes)
            values = self._operand(self.act[:, address], i.src_zero, i.unsigned) * inside
            yield i.weight + block * i.weight_step + uop.weight, values, inside

    def _acc_rows(self, source: Source, first: int, blocks: int, i: Window | Post) -> Ints:
        """A view of consecutive accumulator rows, by [plane, block, y, x, lane]."""
        count = blocks * i.rows * i.cols
        require(first + count <= self.acc[source].shape[1])
        rows = self.acc[source][:, first : first + count]
        return rows.reshape(self.config.batch, blocks, i.rows, i.cols, -1)

    def _weights(
        self, buffer: Buffer, first: int, count: int, zero: int, part: Part = Part.WHOLE
    ) -> Ints:
        """The vectors of `count` rows, with their zero point taken off."""
        shape = buffers.shape(buffer, self.config)
        require(first + count <= shape.depth)
        rows = self.buffers[buffer][first : first + count, : shape.bits // 8] & part.mask
        bits = buffers.weight_bits(buffer, self.config)
        weights = wrap(rows[..., None] >> np.arange(0, 8, bits), bits)
        return weights.reshape(-1, self.config.block_out) - zero

    def _wrap(self, i: Instruction, sums: Ints) -> Ints:
        """Sums that overflow wrap around. The bias never enters an accumulator."""
        return wrap(sums, SCALED_BITS if isinstance(i, Post) else self.config.acc_bits)

    def _gemm(self, i: Gemm) -> None:
        out = self._acc_rows(Source.GEMM, i.acc, 1 if i.scaled else i.blocks, i)
        tiles = -(-i.run // self.config.block_in)
        if not i.accumulate:
            out[:] = 0
        for block in range(i.blocks):
            sums = np.zeros_like(out[:, 0])
            for weight, values, _ in self._taps(i, block, i.cols, i.run):
                weights = self._weights(Buffer.WEIGHTS, weight, tiles, i.weight_zero, i.part)
                # These sums stay far below 2**53, so floats are exact, and much faster.
                sums += (values.astype(np.float64) @ weights[: i.run]).astype(np.int64)
            if i.scaled:
                out[:, 0] += self._scaled(i, block, sums)
            else:
                out[:, block] += sums
        out[:] = self._wrap(i, out)

    def _scaled(self, i: Gemm, block: int, sums: Ints) -> Ints:
        sets = buffers.unpack_scales(self.buffers[Buffer.SCALES], self.config)
        require(i.scale + block < len(sets))
        narrow = wrap(sums, min(self.config.acc_bits, BLOCK_SUM_BITS))
        scaled: Ints = narrow * sets[i.scale + block] >> SCALE_SHIFT
        return scaled

    def _alu(self, i: Alu) -> None:
        require(i.taps <= self.config.alu_taps)
        out = self._acc_rows(Source.ALU, i.acc, i.blocks, i)
        combine, neutral, term = REDUCTIONS[i.op]
        out[:] = combine(out, neutral) if i.accumulate else neutral
        for block in range(i.blocks):
            run = i.tail if block == i.blocks - 1 else self.config.block_out
            sums = out[:, block, :, :, :run]
            for weight, values, inside in self._taps(i, block, i.cols + i.taps - 1, run):
                weights = self._weights(Buffer.TAPS, weight, 1, i.weight_zero)[:, :run]
                for tap in range(i.taps):
                    # As in a convolution, tap 0 meets the last column of the span.
                    span = slice(i.taps - 1 - tap, i.taps - 1 - tap + i.cols)
                    terms = term(values[:, :, span], weights[tap])
                    combine(sums, np.where(inside[:, span], terms, neutral), out=sums)
        out[:] = self._wrap(i, out)

    def _addresses(self, i: Post, start: int, y_step: int, x_step: int, length: int) -> Ints:
        y, x, byte = np.ogrid[: i.rows, : i.cols, :length]
        address: Ints = start + y * y_step + x * x_step + byte
        require(address.max() < self.config.act_bytes)
        return address

    def _look_up(self, table: int, index: Ints) -> Ints:
        require(table < self.config.tables)
        entries = self.buffers[Buffer.TABLES].view("<i4")[:, 0].reshape(self.config.tables, -1)
        found = entries[table, index % entries.shape[1]].astype(np.int64)
        return wrap(found, buffers.table_bits(self.config))

    def _requantise(self, i: Post, x: Ints, multiplier: Ints | int, shift: Ints | int) -> Ints:
        return scale(x, multiplier, shift, i.rounding) + i.zero

    def _post(self, i: Post) -> None:
        """Its outputs must overlap neither each other nor its second operand."""
        config = self.config
        sums = self._acc_rows(i.source, i.acc, -(-i.channels // config.block_out), i)
        x = np.moveaxis(sums, 1, 3).reshape(config.batch, i.rows, i.cols, -1)[..., : i.channels]
        bias: Ints | int = 0
        multiplier: Ints | int = i.multiplier
        shift: Ints | int = i.shift
        if i.biased or i.per_channel:
            dtype, count = buffers.param_dtype(config), -(-i.channels // config.lanes)
            require(i.param + count <= config.param_depth)
            rows = self.buffers[Buffer.PARAMS][i.param :][:count, : dtype.itemsize]
            params = {
                name: rows.copy().view(dtype)[name].ravel()[: i.channels].astype(np.int64)
                for name in ("bias", "multiplier", "shift")
            }
            bias = params["bias"] if i.biased else 0
            if i.per_channel:
                fields = layout(Post, config).fields
                multiplier = params["multiplier"] & fields["multiplier"].high
                shift = params["shift"] & fields["shift"].high
        value = self._requantise(i, self._wrap(i, x + bias), multiplier, shift)
        if i.mode != Mode.INT32:
            value = np.minimum(np.maximum(value, i.low), i.high)
        if i.mode == Mode.TABLE:
            value = self._look_up(i.table, value)
        elif i.mode.binary:
            value = scale(self._combine(i, value), i.multiplier2, i.shift2, Rounding.TWICE)
            value = np.minimum(np.maximum(value + i.zero2, i.low2), i.high2)
        address = self._addresses(i, i.dst, i.dst_y, i.dst_x, i.channels * i.mode.size)
        self.act[:, address] = value.astype(f"<u{i.mode.size}", order="C").view(np.uint8)

    def _combine(self, i: Post, value: Ints) -> Ints:
        length = 1 if i.other_splat else i.channels
        stored = self.act[:, self._addresses(i, i.other, i.other_y, i.other_x, length)]
        a = wrap(value - i.zero, self.config.input_bits + 1)
        b = self._operand(stored, i.other_zero, i.other_unsigned)
        if i.mode == Mode.ADD:
            index, linear = (value, b) if i.swap else (stored.astype(np.int64), a)
            return self._look_up(i.table, index) + ((-linear if i.negate else linear) << ADD_SHIFT)
        result: Ints = {Mode.MUL: np.multiply, Mode.MAX: np.maximum, Mode.MIN: np.minimum}[i.mode](
            a, b
        )
        return result
