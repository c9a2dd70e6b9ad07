"""A program for one long row, as several that take the row's pieces as their rows.

A strip takes as long for one row as for sixteen. So each reduction is made for all pieces at once,
and a short program reduces their results, and works out what later ones need of that. Sums wrap
and maxima are exact, so no result changes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tilewright.errors import StreamError
from tilewright.isa.vector import OUTPUTS
from tilewright.jit.vector.plan import in_order, merged, with_terms
from tilewright.jit.vector.program import Program, program
from tilewright.jit.vector.values import COLUMN, ROW, Input, Position, Total, Value, load


class Source(NamedTuple):
    """An input of the whole program."""

    operand: int


class Target(NamedTuple):
    """One of its outputs."""

    number: int


class Word(NamedTuple):
    """A 32-bit number in spare room. The pieces' results lie from word 0 on."""

    number: int


class Pass(NamedTuple):
    program: Program
    inputs: tuple[Source | Word, ...]
    outputs: tuple[Target | Word, ...]
    by_piece: bool
    """Its rows are the pieces. Otherwise it has one row, whose columns are their results."""


PIECES = Word(0)


@lru_cache(maxsize=256)
def folded(whole: Program, pieces: int, width: int) -> tuple[Pass, ...]:
    """Of a program that reduces, and does not read ROW. Nothing, if one pass would not fit."""
    try:
        return tuple(_Folder(merged(whole.outputs), pieces, width).passes())
    except StreamError:
        return ()


class _Folder:
    def __init__(self, outputs: Sequence[Value], pieces: int, width: int) -> None:
        self._outputs, self._width, self._free = outputs, width, pieces
        self._values = list(in_order(outputs, lambda _: True))
        self._totals = [each for each in self._values if isinstance(each, Total)]
        self._ready: dict[Value, int] = {}
        """After how many totals each value is known."""
        for value in self._values:
            own = self._totals.index(value) + 1 if isinstance(value, Total) else 0
            self._ready[value] = max([own, *(self._ready[term] for term in value.terms)])
        self._saved: dict[Value, Word] = {}

    def passes(self) -> Iterator[Pass]:
        targets = [(value, Target(number)) for number, value in enumerate(self._outputs)]
        for count, total in enumerate(self._totals, 1):
            yield self._pass([(total, PIECES)], None)
            words = {value: Word(self._free + n) for n, value in enumerate(self._passed_on(count))}
            results: list[tuple[Value, Target | Word]] = [*words.items()]
            results += (
                (value, target)
                for value, target in targets
                if not value.varies and max(self._ready[value], 1) == count
            )
            for first in range(0, len(results), OUTPUTS):
                yield self._pass(results[first : first + OUTPUTS], total)
            self._saved |= words
            self._free += len(words)
        if rows := [(value, target) for value, target in targets if value.varies]:
            yield self._pass(rows, None)

    def _passed_on(self, count: int) -> list[Value]:
        """The numbers that follow from so many totals, and that a later pass reads."""
        readers = (x for x in self._values if x.varies or self._ready[x] > count)
        terms = dict.fromkeys(term for reader in readers for term in reader.terms)
        return [term for term in terms if not term.varies and self._ready[term] == count]

    def _pass(self, results: Sequence[tuple[Value, Target | Word]], total: Total | None) -> Pass:
        """With a `total`, it is the one that reduces the pieces' results."""
        inputs: list[Source | Word] = []
        new: dict[Value, Value] = {}

        def loaded(place: Source | Word, varies: bool) -> Value:
            inputs.append(place)
            return load(len(inputs) - 1, per_row=not varies)

        def rewritten(value: Value) -> Value:
            if value in self._saved:
                return loaded(self._saved[value], False)
            if value is total:
                return replace(total, of=loaded(PIECES, True))
            if isinstance(value, Input):
                return loaded(Source(value.operand), value.varies)
            if isinstance(value, Position):
                return ROW * self._width + COLUMN
            return with_terms(value, new)

        roots = [value for value, _ in results]
        inner = list(in_order(roots, lambda each: each not in self._saved and each is not total))
        for value in (*(each for x in inner for each in (*x.terms, x)), *roots):
            if value not in new:
                new[value] = rewritten(value)
        made = program(*(new[root] for root in roots))
        return Pass(made, tuple(inputs), tuple(place for _, place in results), total is None)
