"""Covering a box of operands with VECTOR instructions, each of which has only rows and columns."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import NamedTuple

from tilewright.compiler.context import Place
from tilewright.compiler.sizes import ceil_div
from tilewright.compiler.units.vector.folding import Fold, fold_of
from tilewright.compiler.units.vector.layer import VectorLayer
from tilewright.config import Config
from tilewright.isa import rates
from tilewright.isa.vector import STRIP, Extent, Operand, Vector
from tilewright.jit.builder import StreamBuilder

Steps = tuple[int, ...]
"""A number of bytes for each operand: the sources, and then the targets."""


class Loop(NamedTuple):
    turns: int
    steps: Steps


class Run(NamedTuple):
    """One instruction."""

    offsets: Steps
    rows: Loop
    columns: Loop


class Cover(NamedTuple):
    """The same few instructions, at each turn of some loops."""

    cycles: int
    runs: tuple[Run, ...]
    around: tuple[Loop, ...] = ()
    fold: Fold | None = None
    """What takes the place of each instruction, which then has one row."""

    def instructions(self) -> Iterator[Run]:
        for turn, run in product(product(*(range(x.turns) for x in self.around)), self.runs):
            offsets = run.offsets
            for count, loop in zip(turn, self.around):
                offsets = _advanced(offsets, loop.steps, count)
            yield run._replace(offsets=offsets)


def _advanced(offsets: Steps, steps: Steps, count: int) -> Steps:
    return tuple(offset + count * step for offset, step in zip(offsets, steps, strict=True))


@dataclass(frozen=True)
class Coverer:
    layer: VectorLayer
    config: Config
    _known: dict[tuple[tuple[Loop, ...], float], Cover] = field(default_factory=dict)

    def cover(self, *loops: Loop, spare: float = math.inf) -> Cover:
        """The quickest way through loops over the rows, the columns and the channels of a box.

        It needs at most `spare` bytes of the scratchpad besides.
        """
        if (key := (loops, spare)) not in self._known:
            options = (x for x in self._options(loops) if not x.fold or x.fold.spare_bytes <= spare)
            self._known[key] = min(options, key=lambda each: each.cycles)
        return self._known[key]

    def push(
        self,
        cover: Cover,
        places: Sequence[Place],
        planes: int,
        builder: StreamBuilder,
        spare: int = 0,
    ) -> None:
        """The instructions for a box whose sources, and then targets, lie at these places.

        `spare` is the address of the room that a fold needs.
        """
        where = {} if cover.fold else builder.program(self.layer.program)
        for plane, run in product(range(planes), cover.instructions()):
            addresses = [at.address + offset for at, offset in zip(places, run.offsets)]
            whole = self.instruction(run, addresses, plane=plane, **where)
            if not cover.fold:
                builder.push(whole)
                continue
            for program, i in cover.fold.parts(whole, spare):
                builder.push(replace(i, **builder.program(program)))

    def instruction(self, run: Run, addresses: Sequence[int], **fields: int) -> Vector:
        """`fields` are its plane, and where its program is cached."""
        layer, (_, rows, columns), count = self.layer, run, len(self.layer.sources)
        extents = (Extent.ROW if x or columns.turns == 1 else Extent.ONE for x in columns.steps)
        operands = list(map(Operand, addresses, rows.steps, layer.elements, extents))
        fields |= {"rows": rows.turns, "length": columns.turns}
        return layer.program.instruction(operands[:count], operands[count:], **fields)

    def _options(self, loops: Sequence[Loop]) -> Iterator[Cover]:
        *outer, columns = self._merged(loops)
        start = (0,) * len(columns.steps)
        for rows in range(len(outer)):
            others = outer[:rows] + outer[rows + 1 :]
            yield self._repeated([Run(start, outer[rows], columns)], others)
        for runs in self._folds(start, columns):
            yield self._repeated(runs, outer)
        line, rows = Run(start, Loop(1, start), columns), math.prod(loop.turns for loop in outer)
        if 2 * rows <= STRIP and (fold := fold_of(self.layer.program, columns.turns, self.config)):
            cycles = fold.cycles(self.instruction(line, start), self.config)
            yield Cover(rows * cycles, (line,), tuple(outer), fold)

    def _merged(self, loops: Sequence[Loop]) -> list[Loop]:
        """A loop joins the one inside it, if it only continues that one in every operand."""
        merged, sizes = (
            [loops[-1]],
            [view.itemsize for view in self.layer.reads + self.layer.writes],
        )
        for loop in (each for each in reversed(loops[:-1]) if each.turns > 1):
            inner, free = merged[0], len(merged) > 1 or self.layer.elementwise
            side_by_side = all(step in (0, size) for step, size in zip(loop.steps, sizes))
            if free and inner.turns == 1 and self.layer.length == 1 and side_by_side:
                merged[0] = loop
            elif free and loop.steps == tuple(inner.turns * step for step in inner.steps):
                merged[0] = Loop(loop.turns * inner.turns, inner.steps)
            else:
                merged.insert(0, loop)
        return merged

    def _folds(self, start: Steps, line: Loop) -> Iterator[list[Run]]:
        """One long row as it is or, if its elements are independent, as a strip and the rest."""
        none, lanes = (0,) * len(start), self.config.vector_lanes
        yield [Run(start, Loop(1, none), line)]
        if not self.layer.elementwise or line.turns < 2 * lanes:
            return
        for chunks in {max(line.turns // (STRIP * lanes), 1), ceil_div(line.turns, STRIP * lanes)}:
            length = chunks * lanes
            rows, left = divmod(line.turns, length)
            down = Loop(rows, _advanced(none, line.steps, length))
            strip = Run(start, down, Loop(length, line.steps))
            rest = self._folds(_advanced(start, down.steps, rows), Loop(left, line.steps))
            yield [strip, *(min(rest, key=self._cycles) if left else ())]

    def _cycles(self, runs: Sequence[Run]) -> int:
        made = (self.instruction(run, run.offsets) for run in runs)
        uops = self.layer.program.uops
        return sum(rates.vector_cycles(uops, i.rows, i.length, self.config, i) for i in made)

    def _repeated(self, runs: Sequence[Run], around: Sequence[Loop]) -> Cover:
        cycles = self._cycles(runs)
        for loop in around:
            cycles *= loop.turns
        return Cover(cycles, tuple(runs), tuple(around))
