"""Sparing the search for groups its work on blocks that repeat, as a transformer's do.

A run of layers is searched in full the first few times that it is met. After that, only those
numbers of bands are tried which were then the best way to some state. Once whole blocks have
been searched so, only the groups are tried that the best way through them took.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tilewright.compiler.schedule.flow import Flow
from tilewright.compiler.schedule.spec import Schedule
from tilewright.compiler.schedule.workload import outline

_IN_FULL = 2
"""The first block finds its input in DRAM, so it is not like the others."""
_CONTEXT = 8
"""Units that tell a place in a block from the others."""
_SEASONED = 64
"""Units that are searched before a way through them is followed. No group has over half as many."""


class Repeats:
    def __init__(self, flow: Flow, wanted: Sequence[Schedule]) -> None:
        kinds: dict[object, int] = {}
        self._kinds = []
        """For each unit, a number that equal units with equal wiring share."""
        for index, unit in enumerate(flow.units):
            writers = (n for view in unit.reads for n in flow.writers.get(view.storage, ()))
            # What all blocks share, such as a mask, is ever further off.
            sources = [min(index - n, _SEASONED // 2) for n in writers]
            lifetimes = [max(flow.last_reader(view.storage) - index, 0) for view in unit.writes]
            key = repr((outline([unit]), sources, lifetimes, wanted[index]))
            self._kinds.append(kinds.setdefault(key, len(kinds)))
        self._open: dict[int, list[range]] = defaultdict(list)
        self._met = Counter[tuple[int, ...]]()
        self._useful: dict[tuple[int, ...], set[int]] = defaultdict(set)
        self._ways: dict[int, set[tuple[tuple[int, ...], int]]] = defaultdict(set)
        """For each kind of first unit: the kinds of a group that won, and its bands or else 0."""
        places: dict[tuple[int, ...], list[int]] = defaultdict(list)
        self.familiar = []
        """Whether each unit is at a place in a block that has been searched enough."""
        for index in range(len(flow.units)):
            met = places[self._key(range(index, index + _CONTEXT))]
            self.familiar.append(len(met) >= _IN_FULL and index - met[0] >= _SEASONED)
            met.append(index)

    def learn(self, way: Iterable[tuple[range, int]]) -> None:
        """Give the groups of the best way so far, each with its bands."""
        for span, steps in way:
            self._ways[self._kinds[span.start]].add((self._key(span), steps))

    def known(self, start: int) -> list[tuple[range, int]]:
        """Those of them that could start at a unit."""
        ways = sorted(self._ways[self._kinds[start]])
        found = ((range(start, start + len(key)), key, steps) for key, steps in ways)
        return [(span, steps) for span, key, steps in found if self._key(span) == key]

    def _key(self, span: range) -> tuple[int, ...]:
        return tuple(self._kinds[span.start : span.stop])

    def steps(self, span: range) -> list[int] | None:
        """The numbers of bands to try, or None for all. A layer alone must always find a way."""
        if len(span) > 1 and self._met[self._key(span)] >= _IN_FULL:
            return sorted(self._useful[self._key(span)])
        return None

    def searched(self, span: range) -> None:
        """Say that these layers can be a group, in some number of bands."""
        self._open[span.stop].append(span)

    def settled(self, stop: int, best: Iterable[tuple[range, int]]) -> None:
        """Give the last group and its bands, of the best way to each state after so many units."""
        self._met.update(map(self._key, self._open.pop(stop, ())))
        for span, steps in best:
            self._useful[self._key(span)].add(steps)
