"""The instructions that take the place of one with a single long row, which it reduces."""

from collections.abc import Iterator
from typing import NamedTuple

from tilewright.compiler.sizes import ceil_div
from tilewright.config import Config
from tilewright.isa import rates
from tilewright.isa.vector import STRIP, Element, Extent, Operand, Vector
from tilewright.jit.vector import Program
from tilewright.jit.vector.folds import PIECES, Pass, Source, Target, Word, folded

_WORD_BYTES = 4
_LEAST_CHUNKS = 8
"""A shorter row would lose more by the further instructions than it gains."""


class Fold(NamedTuple):
    passes: tuple[Pass, ...]
    pieces: int

    @property
    def spare_bytes(self) -> int:
        words = (x.number + 1 for each in self.passes for x in each.outputs if isinstance(x, Word))
        return max(self.pieces, *words) * _WORD_BYTES

    def parts(self, whole: Vector, spare: int) -> Iterator[tuple[Program, Vector]]:
        """`spare` is the address of `spare_bytes`."""
        width = whole.length // self.pieces

        def operand(place: Source | Target | Word, by_piece: bool) -> Operand:
            if isinstance(place, Word):
                each = place.number == PIECES.number
                extent = Extent.ROW if each and not by_piece else Extent.ONE
                at = spare + place.number * _WORD_BYTES
                return Operand(at, _WORD_BYTES * (each and by_piece), Element.INT32, extent)
            own = (whole.inputs if isinstance(place, Source) else whole.outputs)[place[0]]
            return own._replace(step=own.row_bytes(width) * (own.extent == Extent.ROW))

        for program, inputs, outputs, by_piece in self.passes:
            rows, length = (self.pieces, width) if by_piece else (1, self.pieces)
            sides = ([operand(place, by_piece) for place in side] for side in (inputs, outputs))
            yield program, program.instruction(*sides, rows=rows, length=length, plane=whole.plane)

    def cycles(self, whole: Vector, config: Config) -> int:
        parts = self.parts(whole, 0)
        return sum(rates.vector_cycles(x.uops, i.rows, i.length, config, i) for x, i in parts)


def fold_of(program: Program, length: int, config: Config) -> Fold | None:
    """Into the equal pieces that take the fewest turns, if the row has any."""
    lanes = config.vector_lanes
    if length < _LEAST_CHUNKS * lanes or not any(uop.reduce for uop in program.uops):
        return None
    counts = (n for n in range(1, 2 * STRIP + 1) if length % n == 0)
    pieces = min(counts, key=lambda n: ceil_div(n, STRIP) * ceil_div(length // n, lanes))
    passes = folded(program, pieces, length // pieces) if pieces > 1 else ()
    return Fold(passes, pieces) if passes else None
