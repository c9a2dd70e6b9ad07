"""Keeping a recurrent model's state on the device, in two banks at the start of DATA.

An inference reads each state in one bank and writes its next value at the same place in the other.
Then the banks change roles, so nothing is copied, and a run that fails has changed no state.
A state that is its own next value, changed in place or not at all, has one place after the banks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tilewright.compiler.schedule.workload import Network
from tilewright.compiler.views import Storage, View
from tilewright.config import Config
from tilewright.isa.formats import Fill, Instruction, Segment, Transfer
from tilewright.isa.layout import decode, encode
from tilewright.jit.memory import ConstantPool
from tilewright.runtime.program import Stream, other_bank


@dataclass(frozen=True)
class Banks:
    size: int = 0
    """Of each."""
    offsets: Mapping[Storage, int] = field(default_factory=dict)
    """The states are in the first, and whatever holds their next values is in the second."""
    stop: int = 0
    """The end of the banks, and of the states that stay in one place."""


def plan_banks(network: Network) -> Banks:
    """A next value may be part of a larger tensor. Then all of that gets room in both banks.

    The host carries a state whose next value no run writes, or is also that of another state.
    """
    alignment = network.config.burst_beats * network.config.bus_bytes
    states = network.given[len(network.graph.inputs) :]
    updates = network.results[len(network.graph.outputs) :]
    old = {state.storage for state in states}
    slots: dict[Storage, int] = {}
    offsets: dict[Storage, int] = {}
    taken: list[View] = []
    size = 0
    for state, update in zip(states, updates, strict=True):
        home = update.storage
        unwritten = home.data is not None or home in old or not update.nbytes
        if unwritten or any(_overlap(update, other) for other in taken):
            continue
        if home not in slots:
            slots[home] = size
            size += home.size + -home.size % alignment
        offsets[state.storage] = slots[home] + update.offset
        taken.append(update)
    offsets |= {home: size + start for home, start in slots.items()}
    stop = 2 * size
    for state, update in zip(states, updates, strict=True):
        if update.storage is state.storage and update.whole:
            offsets[state.storage] = stop
            stop += state.storage.size + -state.storage.size % alignment
    return Banks(size, offsets, stop)


def _overlap(a: View, b: View) -> bool:
    """Of dense views."""
    apart = a.offset + a.nbytes <= b.offset or b.offset + b.nbytes <= a.offset
    return a.storage is b.storage and not apart


def with_twin(stream: Stream, banks: Banks, constants: ConstantPool, config: Config) -> Stream:
    """Add the stream's copy for the runs in which the banks have changed roles.

    The proof shows that each transfer stays within one storage, and so within one bank. So what
    it proves holds for the twin too, and the same tokens serve.
    """

    def mirrored(i: Instruction) -> Instruction:
        if getattr(i, "segment", None) == Segment.CONST:
            return i
        if isinstance(i, Fill):
            return replace(i, beat=other_bank(i.beat, banks.size // config.bus_bytes))
        return replace(i, dram=other_bank(i.dram, banks.size)) if isinstance(i, Transfer) else i

    if not banks.size:
        return stream
    code = bytes(constants.data[stream.offset : stream.offset + stream.size])
    twin = encode(list(map(mirrored, decode(code, config))), config)
    if twin == code:
        return replace(stream, twin=stream.offset)
    # At the same place within a burst, it is fetched in the same number of cycles.
    burst = config.burst_beats * config.bus_bytes
    lead = stream.offset % burst
    return replace(stream, twin=constants.add(bytes(lead) + twin, burst) + lead)
