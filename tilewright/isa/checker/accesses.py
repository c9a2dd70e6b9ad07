"""What each instruction reads and writes. Refuses any access that is out of range."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.config import Config
from tilewright.isa import buffers, custom
from tilewright.isa.assembly import disassemble
from tilewright.isa.checker import programs, windows
from tilewright.isa.checker.order import Unsafe
from tilewright.isa.checker.runs import Runs, first_shared, grid, merged
from tilewright.isa.formats import (
    Alu,
    Buffer,
    Custom,
    Fill,
    Gemm,
    Instruction,
    Load,
    Mode,
    Post,
    Segment,
    Source,
    Store,
)
from tilewright.isa.vector import (
    INPUT_NAMES,
    OUTPUT_NAMES,
    Extent,
    Move,
    Operand,
    Vector,
    VectorUop,
)

SCRATCHPAD = "the scratchpad"
ALL_PLANES = -1
MAX_RUNS = 1 << 24
"""Of one transfer. More than this write the same scratchpad bytes over and over."""

_BUFFERS = [f"the {buffer.name} buffer" for buffer in Buffer]
_SEGMENTS = [f"the {segment.name} segment" for segment in Segment]
_ACCUMULATORS = [f"the {source.name} accumulators" for source in Source]


class Access(NamedTuple):
    """Addresses from `start` up to `stop` that one instruction touches, perhaps with gaps."""

    instruction: int
    start: int
    stop: int
    planes: int
    exact: Callable[[], Runs]


class Tracer:
    """Follows a stream in an order that its tokens allow."""

    def __init__(self, constants: NDArray[np.uint8], data_bytes: int, config: Config) -> None:
        self.accesses: dict[tuple[str, bool], list[Access]] = defaultdict(list)
        """By memory, and by whether they write it."""
        self.unsound: Unsafe | None = None
        """The first read of SRAM that the stream had not written, or ill-formed program."""
        self._config, self._constants, self._index = config, constants, 0
        self._shapes = [buffers.shape(buffer, config) for buffer in Buffer]
        self._sizes = {SCRATCHPAD: config.act_bytes}
        self._sizes |= zip(_BUFFERS, (shape.depth for shape in self._shapes), strict=True)
        self._sizes |= zip(_ACCUMULATORS, (config.acc_depth, config.alu_depth), strict=True)
        self._written = {memory: bytearray(size) for memory, size in self._sizes.items()}
        self._whole = [bytearray(shape.depth) for shape in self._shapes]
        self._sizes |= zip(_SEGMENTS, (len(constants), data_bytes), strict=True)
        self._contents: dict[Buffer, buffers.Rows] = {
            each: np.zeros((shape.depth, shape.beats * config.bus_bytes), np.uint8)
            for each, shape in zip(Buffer, self._shapes, strict=True)
            if each in (Buffer.UOPS, Buffer.PROGRAM, Buffer.OFFSETS)
        }
        self._computed = np.zeros(self._shapes[Buffer.OFFSETS].depth, np.bool_)
        """The offsets that came from DATA, and are not known."""
        self._programs: dict[bytes, programs.Uses] = {}
        self._kernel = cache(partial(windows.Kernel, config=config))
        self._inputs = cache(partial(windows.input_runs, config=config))

    def trace(self, index: int, i: Instruction) -> None:
        self._index = index
        if isinstance(i, Gemm | Alu):
            self._window(i)
        elif isinstance(i, Load | Store):
            self._transfer(i)
        elif isinstance(i, Fill):
            self._fill(i)
        elif isinstance(i, Post):
            self._post(i)
        elif isinstance(i, Vector):
            self._vector(i)
        elif isinstance(i, Move):
            self._move(i)
        elif isinstance(i, Custom):
            self._custom(i)

    def _refusal(self, reason: str) -> Unsafe:
        return Unsafe(f"instruction {self._index} {reason}", self._index)

    def _add(self, memory: str, write: bool, access: Access) -> Access:
        _, start, stop, _, _ = access
        if start < 0 or stop > self._sizes[memory]:
            raise self._refusal(
                f"{'writes' if write else 'reads'} {start} to {stop - 1} of {memory}, "
                f"whose size is {self._sizes[memory]}"
            )
        self.accesses[memory, write].append(access)
        if write and memory in self._written and self._written[memory].find(0, start, stop) >= 0:
            self._written[memory][start:stop] = b"\1" * (stop - start)
        return access

    def _grid(
        self,
        memory: str,
        write: bool,
        start: int,
        length: int,
        *axes: tuple[int, int],
        planes: int = ALL_PLANES,
    ) -> Access:
        stop = start + length
        for count, step in axes:
            stop += (count - 1) * step
        exact = partial(grid, start, length, *axes)
        return self._add(memory, write, Access(self._index, start, stop, planes, exact))

    def _need_all(self, memory: str, read: Access, written: bytearray | None = None) -> None:
        written = written or self._written[memory]
        if self.unsound is None and written.find(0, read.start, read.stop) >= 0:
            for start, stop in zip(*read.exact(), strict=True):
                if (row := written.find(0, start, stop)) >= 0:
                    self.unsound = self._refusal(f"uses row {row} of {memory}, which is unwritten")
                    return

    def _need_any(self, memory: str, *reads: Access) -> None:
        written = self._written[memory]
        if self.unsound is None and all(written.find(1, r.start, r.stop) < 0 for r in reads):
            self.unsound = self._refusal(
                f"reads {reads[0].start} to {reads[0].stop - 1} of {memory}, which are unwritten"
            )

    def _distinct(self, write: Access, length: int, *axes: tuple[int, int]) -> None:
        """Refuses a grid of runs that meet."""
        total, extent, nested = length, length, True
        for count, step in sorted(axes, key=lambda axis: axis[1]):
            nested &= count == 1 or step >= extent
            total, extent = total * count, extent + (count - 1) * step
        if not nested and (total > extent or write.exact().size < total):
            raise self._refusal("has outputs that overlap each other")

    def _apart(self, write: Access, other: Access, what: str) -> None:
        if other.start < write.stop and write.start < other.stop:
            shared = first_shared(write.exact(), other.exact())
            if shared is not None:
                raise self._refusal(f"writes over {what}, at {shared}")

    def _micro_ops(self, buffer: Buffer, i: Gemm | Alu | Vector) -> buffers.Rows:
        memory = _BUFFERS[buffer]
        self._need_all(memory, self._grid(memory, False, i.uop, i.uops), self._whole[buffer])
        return self._contents[buffer][i.uop : i.uop + i.uops]

    def _plane(self, i: Load | Store | Vector | Move | Custom) -> int:
        if i.plane >= self._config.batch:
            raise self._refusal(f"uses plane {i.plane}, but batch is {self._config.batch}")
        return 1 << i.plane

    def _custom(self, i: Custom) -> None:
        planes = self._plane(i)
        reads, writes = ([span for span in spans if span] for spans in custom.accesses(i))
        for span in reads:
            read = self._grid(SCRATCHPAD, False, span.start, len(span), planes=planes)
            self._need_any(SCRATCHPAD, read)
        for number, span in enumerate(writes):
            self._grid(SCRATCHPAD, True, span.start, len(span), planes=planes)
            for other in (*reads, *writes[:number]):
                if (shared := max(span.start, other.start)) < min(span.stop, other.stop):
                    raise self._refusal(f"writes over its own operand, at {shared}")

    def _transfer(self, i: Load | Store) -> None:
        planes = self._plane(i)
        if i.rows * i.cols > MAX_RUNS:
            raise self._refusal(f"has more than {MAX_RUNS} runs; split it")
        load = isinstance(i, Load)
        segment = _SEGMENTS[i.segment if isinstance(i, Load) else Segment.DATA]
        if i.indexed:
            self._indexed(i, segment, write=not load)
        else:
            self._grid(segment, not load, i.dram, i.length, (i.rows, i.dram_y), (i.cols, i.dram_x))
        axes = (i.rows, i.sram_y), (i.cols, i.sram_x)
        sram = self._grid(SCRATCHPAD, load, i.sram, i.length, *axes, planes=planes)
        if not load:
            self._need_any(SCRATCHPAD, sram)

    def _indexed(self, i: Load | Store, segment: str, write: bool) -> None:
        """A computed offset may be any up to the limit."""
        memory, rows = _BUFFERS[Buffer.OFFSETS], slice(i.index, i.index + i.cols)
        self._need_all(memory, self._grid(memory, False, i.index, i.cols))
        computed = self._computed[rows]
        offsets = np.where(computed, 0, self._contents[Buffer.OFFSETS].view("<u4")[rows, 0])
        if offsets.max() > i.limit:
            raise self._refusal(f"has the offset {offsets.max()}, above its limit of {i.limit}")
        starts = i.dram + np.arange(i.rows)[:, None] * i.dram_y + np.arange(i.cols) * i.dram_x
        starts += offsets
        stops = starts + i.length + computed * i.limit
        bounds = int(starts.min()), int(stops.max())
        exact = partial(merged, starts, stops)
        self._add(segment, write, Access(self._index, *bounds, ALL_PLANES, exact))

    def _fill(self, i: Fill) -> None:
        beats = self._shapes[i.buffer].beats
        if i.beats > beats:
            raise self._refusal(f"fills {i.beats} beats into rows of {beats}")
        start, width = i.beat * self._config.bus_bytes, i.beats * self._config.bus_bytes
        self._grid(_SEGMENTS[i.segment], False, start, i.rows * width)
        self._grid(_BUFFERS[i.buffer], True, i.row, i.rows)
        if i.beats == beats:
            self._whole[i.buffer][i.row : i.row + i.rows] = b"\1" * i.rows
        if i.buffer == Buffer.OFFSETS:
            self._computed[i.row : i.row + i.rows] = i.segment == Segment.DATA
        elif i.buffer in self._contents and i.segment == Segment.DATA:
            raise self._refusal("takes micro-ops from DATA, where they cannot be checked")
        if i.buffer in self._contents and i.segment == Segment.CONST:
            rows = self._constants[start : start + i.rows * width].reshape(i.rows, width)
            self._contents[i.buffer][i.row : i.row + i.rows, :width] = rows

    def _window(self, i: Gemm | Alu) -> None:
        config = self._config
        kernel = self._kernel(self._micro_ops(Buffer.UOPS, i).tobytes(), i.uops)
        if isinstance(i, Gemm):
            sums, memory = _ACCUMULATORS[Source.GEMM], _BUFFERS[Buffer.WEIGHTS]
            tiles = -(-i.run // config.block_in)
            if i.scaled:
                scales, rows = _BUFFERS[Buffer.SCALES], i.scale_rows
                read = self._grid(scales, False, rows.start, len(rows))
                self._need_all(scales, read, self._whole[Buffer.SCALES])
        else:
            sums, memory, tiles = _ACCUMULATORS[Source.ALU], _BUFFERS[Buffer.TAPS], 1
            if i.taps > config.alu_taps:
                raise self._refusal(f"has {i.taps} taps, but alu_taps is {config.alu_taps}")
        if i.accumulate:
            self._need_all(sums, self._grid(sums, False, i.acc, i.acc_rows))
        self._grid(sums, True, i.acc, i.acc_rows)

        start = i.weight + kernel.weights[0]
        stop = i.weight + kernel.weights[-1] + (i.blocks - 1) * i.weight_step + tiles
        exact = partial(windows.weight_runs, i, kernel, tiles)
        weights = self._add(memory, False, Access(self._index, start, stop, ALL_PLANES, exact))
        inputs = []
        for runs in self._inputs(windows.geometry(i, kernel, config)):
            start, stop = int(runs.starts[0]), int(runs.stops[-1])
            access = Access(self._index, start, stop, ALL_PLANES, partial(Runs, *runs))
            inputs.append(self._add(SCRATCHPAD, False, access))
        if inputs:
            self._need_all(memory, weights)
            self._need_any(SCRATCHPAD, *inputs)

    def _post(self, i: Post) -> None:
        config, memory = self._config, _ACCUMULATORS[i.source]
        blocks = -(-i.channels // config.block_out)
        sums = self._grid(memory, False, i.acc, blocks * i.rows * i.cols)
        if i.per_channel or i.multiplier:
            self._need_all(memory, sums)
        if i.biased or i.per_channel:
            memory = _BUFFERS[Buffer.PARAMS]
            params = self._grid(memory, False, i.param, -(-i.channels // config.lanes))
            self._need_all(memory, params, self._whole[Buffer.PARAMS] if i.per_channel else None)
        if i.mode in (Mode.TABLE, Mode.ADD):
            memory, entries = _BUFFERS[Buffer.TABLES], 1 << config.input_bits
            self._need_any(memory, self._grid(memory, False, i.table * entries, entries))
        other = None
        if i.mode.binary:
            axes = (i.rows, i.other_y), (i.cols, i.other_x)
            length = 1 if i.other_splat else i.channels
            other = self._grid(SCRATCHPAD, False, i.other, length, *axes)
            self._need_any(SCRATCHPAD, other)

        length = i.channels * i.mode.size
        dst = self._grid(SCRATCHPAD, True, i.dst, length, (i.rows, i.dst_y), (i.cols, i.dst_x))
        self._distinct(dst, length, (i.rows, i.dst_y), (i.cols, i.dst_x))
        if other:
            self._apart(dst, other, "its second operand")

    def _vector(self, i: Vector) -> None:
        planes, used = self._plane(i), self._program(i)
        if i.table + i.entries > self._config.curve_depth or (used.table and i.entries):
            memory = _BUFFERS[Buffer.CURVES]
            self._need_all(memory, self._grid(memory, False, i.table, i.entries))
        elif used.table:
            raise self._refusal("looks numbers up, but its table has no entries")

        def access(operand: Operand, loop: bool, write: bool) -> Access:
            length, axis = operand.row_bytes(i.length if loop else 1), (i.rows, operand.step)
            found = self._grid(SCRATCHPAD, write, operand.address, length, axis, planes=planes)
            if write:
                self._distinct(found, length, axis)
            return found

        inputs, touched = i.inputs, {}
        for n, loop in used.inputs.items():
            if inputs[n].extent != Extent.NONE:
                touched[INPUT_NAMES[n]] = read = access(inputs[n], loop, write=False)
                self._need_any(SCRATCHPAD, read)
        for n, output in enumerate(i.outputs):
            loop = (n, True) in used.outputs and output.extent == Extent.ROW
            if loop or ((n, False) in used.outputs and output.extent != Extent.NONE):
                write = access(output, loop, write=True)
                for name, other in touched.items():
                    self._apart(write, other, f"{name} with {OUTPUT_NAMES[n]}")
                touched[OUTPUT_NAMES[n]] = write

    def _program(self, i: Vector) -> programs.Uses:
        rows = self._micro_ops(Buffer.PROGRAM, i)
        if (key := rows.tobytes()) not in self._programs:
            program = buffers.unpack_uops(rows, VectorUop, self._config)
            try:
                self._programs[key] = programs.uses(program)
            except programs.IllFormed as error:
                # These may not be the micro-ops that were meant: a race or an unwritten row is
                # the better reason, so this one waits for its turn as theirs do.
                number, reason = error.args
                self.unsound = self.unsound or self._refusal(
                    f"has an ill-formed program: micro-op {number} {reason} "
                    f"({disassemble(program[number])})"
                )
                return programs.Uses({}, set(), table=False)
        return self._programs[key]

    def _move(self, i: Move) -> None:
        config, planes = self._config, self._plane(i)
        axes = (i.matrices, i.src_z), (i.rows, i.src_y)
        src = self._grid(SCRATCHPAD, False, i.src, i.cols << i.size, *axes, planes=planes)
        self._need_any(SCRATCHPAD, src)
        rows, cols = (i.cols, i.rows) if i.transpose else (i.rows, i.cols)
        if not i.to_weights:
            axes = (i.matrices, i.dst_z), (rows, i.dst_y)
            dst = self._grid(SCRATCHPAD, True, i.dst, cols << i.size, *axes, planes=planes)
            self._distinct(dst, cols << i.size, *axes)
            return self._apart(dst, src, "what it reads")
        if config.weight_bits != 8 or i.matrices > 1 or i.size:
            raise self._refusal("writes weights, which takes one matrix of bytes and weight_bits 8")
        tiles, blocks = -(-rows // config.block_in), -(-cols // config.block_out)
        if blocks > 1 and i.weight_step < tiles:
            raise self._refusal(
                f"has blocks of {tiles} tiles, but a weight_step of {i.weight_step}"
            )
        # Block by block, so that the rows between them do not count as written.
        for block in range(blocks):
            self._grid(_BUFFERS[Buffer.WEIGHTS], True, i.weight + block * i.weight_step, tiles)
