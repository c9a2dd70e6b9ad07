"""Functional coverage: named corners, and which of them a job reaches."""

import dataclasses
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from tilewright.check.random_streams import scaled_coverage, vector_coverage
from tilewright.check.random_streams.parallel import PARALLEL_BINS, group_corners, share_corners
from tilewright.config import Config
from tilewright.isa import buffers, custom
from tilewright.isa.formats import (
    BLOCK_SUM_BITS,
    SHIFT_BITS,
    Alu,
    Buffer,
    Engine,
    Fill,
    Gemm,
    Instruction,
    Mode,
    Post,
    Rounding,
    Segment,
    Transfer,
    Uop,
    Window,
    built_in_engines,
    coordinate_bits,
)
from tilewright.isa.layout import Layout, decode, layout
from tilewright.isa.registers import SEGMENT_ALIGNMENT
from tilewright.isa.vector import Move, Vector, VectorUop
from tilewright.runtime.backend import Job
from tilewright.sim import spec
from tilewright.sim.spec_numbers import Ints, wrap
from tilewright.sim.spec_vector import Stages

_TRANSFER = (
    "one byte",
    "odd offset with an even size",
    "whole beats",
    "crosses a page",
    "longer than a burst",
    "runs overlap in DRAM",
    "runs overlap in the scratchpad",
    "last byte of the scratchpad",
)
_WINDOW = (
    "top padding",
    "bottom padding",
    "left padding",
    "right padding",
    "vector partly in padding",
    "output wholly in padding",
    "ring wraps",
    "coordinates wrap",
    "same row back to back",
    "last accumulator row",
)
_VALUE_BINS = frozenset(
    [
        *(f"{engine}: accumulator overflows" for engine in ("GEMM", "ALU")),
        *(f"POST: {sign} tie, {r.name}" for r in Rounding for sign in ("positive", "negative")),
        "POST: bias overflows",
        "POST: clamped low",
        "POST: clamped high",
    ]
)
"""These depend on the data, so finding them takes a run of the specification."""


def _field_bins(config: Config) -> Iterator[str]:
    """Of each field, and of the tokens between each pair of engines."""
    for kind in (*custom.built_in(config), *[VectorUop] * bool(config.vector_lanes)):
        found: Layout[Any] = layout(kind, config)
        for field in found.present:
            if field.enum:
                yield from (f"{found.name}: {field.name} {value.name}" for value in field.members)
            else:
                yield f"{found.name}: {field.name} varies"
    every = built_in_engines(config)
    yield from (f"token: {giver.name} to {taker.name}" for giver in every for taker in every)


_PLAIN_FIELDS = tuple(_field_bins(Config()))
VECTOR_BINS = (
    *(name for name in _field_bins(Config(vector_lanes=1)) if name not in _PLAIN_FIELDS),
    "FILL: offsets from DATA",
    *vector_coverage.CORNER_BINS,
    *vector_coverage.VECTOR_VALUE_BINS,
)
SCALED_BINS = (
    *(
        name
        for name in _field_bins(Config(vector_lanes=1, block_scales=1))
        if name not in (*_PLAIN_FIELDS, *VECTOR_BINS)
    ),
    "FILL: part of a SCALES row",
    *scaled_coverage.CORNER_BINS,
    scaled_coverage.SUM_WRAPS,
)
BINS: tuple[str, ...] = (
    *_PLAIN_FIELDS,
    *(f"{engine}: {corner}" for engine in ("LOAD", "STORE") for corner in _TRANSFER),
    *(f"{engine}: {corner}" for engine in ("GEMM", "ALU") for corner in _WINDOW),
    *(f"FILL: part of a {b.name} row" for b in (Buffer.WEIGHTS, Buffer.TAPS, Buffer.PARAMS)),
    "FILL: crosses a page",
    "FILL: more micro-ops than the cache holds",
    "GEMM: run ends inside a tile",
    "GEMM: run of several tiles",
    "ALU: tail shorter than a block",
    "POST: channels end inside a group of lanes",
    "POST: several blocks",
    *(f"POST: shift {shift}" for shift in range(1 << SHIFT_BITS)),
    *sorted(_VALUE_BINS),
    *PARALLEL_BINS,
    *VECTOR_BINS,
    *SCALED_BINS,
)
"""Every bin. Some need several planes, pixels or ports, a small cache, or an optional unit."""


def bins_hit(job: Job, config: Config, wanted: Collection[str] = BINS) -> set[str]:
    """Those of the `wanted` bins that a legal job hits. Call it before the job has run.

    It is much quicker once the bins that depend on data are no longer wanted.
    """
    hits = set(_stream_bins(job, config))
    valued = _VALUE_BINS.union(vector_coverage.VECTOR_VALUE_BINS if config.vector_lanes else ())
    valued |= {scaled_coverage.SUM_WRAPS} if config.block_scales else set()
    if not valued.isdisjoint(wanted):
        watcher = _Watcher(config)
        watcher.run(dataclasses.replace(job, data=job.data.copy()))
        hits |= watcher.hits
    return hits.intersection(wanted)


def _stream_bins(job: Job, config: Config) -> Iterator[str]:
    cache, filled = [Uop()] * config.uop_depth, 0
    program = [VectorUop()] * config.program_depth
    previous: dict[Engine, Instruction] = {}
    for i in decode(job.stream, config):
        corners = _field_corners(i, config)
        if isinstance(i, Transfer):
            corners |= _transfer_corners(i, config)
            corners |= vector_coverage.indexed_corners(i)
        elif isinstance(i, Move):
            corners |= vector_coverage.move_corners(i, previous.get(i.engine), config)
        elif isinstance(i, Vector):
            uops = program[i.uop :][: i.uops]
            corners |= vector_coverage.vector_corners(i, uops, previous.get(i.engine), config)
            for uop in uops:
                yield from (
                    f"VECTORUOP: {k}" for k, hit in _field_corners(uop, config).items() if hit
                )
        elif isinstance(i, Window):
            corners |= _window_corners(i, cache[i.uop :][: i.uops], config)
            before = previous.get(i.engine)
            if isinstance(i, Gemm):
                corners |= group_corners(i, cache[i.uop :][: i.uops], config)
                corners |= scaled_coverage.scaled_corners(i, before, config)
            corners["same row back to back"] = (
                isinstance(before, Window)
                and i.accumulate
                and i.acc == before.acc + before.acc_rows - 1
            )
        elif isinstance(i, Post):
            corners["channels end inside a group of lanes"] = i.channels % config.lanes != 0
            corners["several blocks"] = i.channels > config.block_out
            corners[f"shift {i.shift}"] = not i.per_channel
        elif isinstance(i, Fill):
            start, width = i.beat * config.bus_bytes, i.beats * config.bus_bytes
            corners |= share_corners(i, config)
            whole = buffers.shape(i.buffer, config).beats
            corners[f"part of a {i.buffer.name} row"] = i.beats < whole
            corners["crosses a page"] = _crosses_page(start, i.rows * width)
            corners["offsets from DATA"] = (i.buffer, i.segment) == (Buffer.OFFSETS, Segment.DATA)
            rows = (job.constants, job.data)[i.segment][start:][: i.rows * width].reshape(
                i.rows, -1
            )
            if i.buffer == Buffer.PROGRAM:
                program[i.row : i.row + i.rows] = buffers.unpack_uops(rows, VectorUop, config)
            if i.buffer == Buffer.UOPS:
                cache[i.row : i.row + i.rows] = buffers.unpack_uops(rows, Uop, config)
                filled += i.rows
                corners["more micro-ops than the cache holds"] = filled > config.uop_depth
        previous[i.engine] = i
        yield from (f"{i.engine.name}: {corner}" for corner, hit in corners.items() if hit)
        takers = (each for each in built_in_engines(config) if i.signal >> each & 1)
        yield from (f"token: {i.engine.name} to {each.name}" for each in takers)


def _field_corners(i: Instruction | VectorUop, config: Config) -> dict[str, bool]:
    corners = {}
    for field in layout(type(i), config).present:
        value = getattr(i, field.name)
        if field.enum:
            corners[f"{field.name} {value.name}"] = True
        else:
            corners[f"{field.name} varies"] = value != field.bias
    return corners


def _crosses_page(start: int, length: int) -> bool:
    return start % SEGMENT_ALIGNMENT + length > SEGMENT_ALIGNMENT


def _transfer_corners(i: Transfer, config: Config) -> dict[str, bool]:
    runs = [(y, x) for y in range(i.rows) for x in range(i.cols)]
    dram = sorted(i.dram + y * i.dram_y + x * i.dram_x for y, x in runs)
    sram = sorted(i.sram + y * i.sram_y + x * i.sram_x for y, x in runs)
    hits = (
        i.length == 1,
        i.dram % 2 == 1 and i.length % 2 == 0,
        i.dram % config.bus_bytes == i.length % config.bus_bytes == 0,
        any(_crosses_page(start, i.length) for start in dram),
        i.length > config.burst_beats * config.bus_bytes,
        bool((np.diff(dram) < i.length).any()),
        bool((np.diff(sram) < i.length).any()),
        sram[-1] + i.length == config.act_bytes,
    )
    return dict(zip(_TRANSFER, hits, strict=True))


def _window_corners(i: Window, uops: list[Uop], config: Config) -> dict[str, bool]:
    if isinstance(i, Alu):
        run, cols, depth = i.tail, i.cols + i.taps - 1, config.alu_depth
        corners = {"tail shorter than a block": run < config.block_out}
    else:
        assert isinstance(i, Gemm)
        run, cols, depth = i.run, i.cols, config.acc_depth
        corners = {
            "run ends inside a tile": run % config.block_in != 0,
            "run of several tiles": run > config.block_in,
        }
    dy, dx = np.array([(uop.dy, uop.dx) for uop in uops]).T
    wide_y = i.y + dy + np.arange(i.rows)[:, None, None] * i.y_step
    wide_x = i.x + dx + np.arange(cols)[:, None] * i.x_step
    y, x = wrap(wide_y, coordinate_bits(config)), wrap(wide_x, coordinate_bits(config))
    rows, columns = (y >= 0) & (y < i.height), (x + run > 0) & (x < i.width)
    inside = rows & columns
    moved = i.src + y >= i.ring_end
    hits = (
        (y < 0).any() and inside.any(),
        (y >= i.height).any() and inside.any(),
        (x < 0).any() and inside.any(),
        (x + run > i.width).any() and inside.any(),
        (inside & ((x < 0) | (x + run > i.width))).any(),
        not inside.any(axis=-1).all(),
        i.ring_size and (inside & moved).any() and (inside & ~moved).any(),
        (y != wide_y).any() or (x != wide_x).any(),
        False,
        i.acc + i.acc_rows == depth,
    )
    return corners | dict(zip(_WINDOW, map(bool, hits), strict=True))


class _Watcher(spec.Machine):
    """The specification, noting the corners that values reach."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.hits: set[str] = set()

    def _note(self, name: str, where: spec.Mask) -> None:
        if where.any():
            self.hits.add(name)

    def _watch(self, i: Vector, uop: VectorUop, stages: Stages) -> None:
        self.hits.update(
            f"VECTOR: {each}" for each in vector_coverage.value_corners(i, uop, stages)
        )

    def _wrap(self, i: Instruction, sums: Ints) -> Ints:
        wrapped = super()._wrap(i, sums)
        what = "bias" if isinstance(i, Post) else "accumulator"
        self._note(f"{i.engine.name}: {what} overflows", wrapped != sums)
        return wrapped

    def _scaled(self, i: Gemm, block: int, sums: Ints) -> Ints:
        self._note(scaled_coverage.SUM_WRAPS, wrap(sums, BLOCK_SUM_BITS) != sums)
        return super()._scaled(i, block, sums)

    def _requantise(self, i: Post, x: Ints, multiplier: Ints | int, shift: Ints | int) -> Ints:
        value = super()._requantise(i, x, multiplier, shift)
        first = np.minimum(shift, 31) if i.rounding == Rounding.TWICE else shift
        half = 1 << np.maximum(first, 1) - 1
        tie = (first > 0) & (x * multiplier & half + (half - 1) == half)
        self._note(f"POST: positive tie, {i.rounding.name}", tie & (x > 0))
        self._note(f"POST: negative tie, {i.rounding.name}", tie & (x < 0))
        if i.mode != Mode.INT32:
            self._note("POST: clamped low", value < i.low)
            self._note("POST: clamped high", value > i.high)
        return value
