"""Sorting units into the host's calls and the accelerator's streams, with the fewest streams."""

from collections import defaultdict
from collections.abc import Iterable

from tilewright.compiler.schedule.unit import Unit
from tilewright.compiler.schedule.workload import Phase
from tilewright.compiler.views import Storage


def partition(units: Iterable[Unit]) -> list[Phase]:
    """The host and the accelerator take turns, and each unit takes the earliest that it can.

    No order does with fewer streams, since every change of side lies on a chain of dependences.
    """
    written: dict[Storage, int] = defaultdict(int)  # The turn in which each is complete.
    turns: dict[int, list[Unit]] = defaultdict(list)
    for unit in units:
        # A turn keeps its units in order, so a unit may share one with the writers of its reads.
        turn = max((written[view.storage] for view in unit.reads), default=0)
        hosts_turn = turn % 2 == 0
        if unit.on_host != hosts_turn:
            turn += 1
        turns[turn].append(unit)
        for view in unit.writes:
            # Several units may each write a part, as of a concatenation.
            written[view.storage] = max(written[view.storage], turn)
    # Turns alternate, so each even one is the host's and the next is the stream that it starts.
    firsts = range(0, max(turns, default=-1) + 1, 2)
    return [Phase(turns[turn], _wholes_first(turns[turn + 1])) for turn in firsts]


def _wholes_first(stream: list[Unit]) -> list[Unit]:
    """What a layer needs whole comes before what it needs by rows, which can then share its bands.

    So keys and values come before queries. Each goes with only the units that it depends on.
    """
    writers: dict[Storage, list[Unit]] = defaultdict(list)
    needs: dict[Unit, list[Unit]] = {}
    urgent: list[Unit] = []
    for unit in stream:
        needs[unit] = [writer for view in unit.reads for writer in writers[view.storage]]
        urgent += (writer for view in unit.wholes for writer in writers[view.storage])
        for view in unit.writes:
            writers[view.storage].append(unit)
    ordered: dict[Unit, None] = {}
    places = {unit: place for place, unit in enumerate(stream)}
    for unit in urgent:
        wanted, unseen = set[Unit](), [unit]
        while unseen:
            if (each := unseen.pop()) not in wanted and each not in ordered:
                wanted.add(each)
                unseen += needs[each]
        ordered |= dict.fromkeys(sorted(wanted, key=places.__getitem__))
    return list(ordered | dict.fromkeys(stream))
