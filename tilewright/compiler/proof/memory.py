"""The second half of the proof: one inference of the linked program, over a shadow of its DRAM.

The shadow says which storage each byte of the DATA segment was last written as. It starts empty, so
nothing that an earlier inference left can pass. Addresses come from the placements and the
instructions, as the runtime and the hardware take them.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache

import numpy as np

from tilewright.compiler.proof.shadow import WrongProgram, strided, through, title
from tilewright.compiler.schedule.unit import Unit
from tilewright.compiler.schedule.workload import Network
from tilewright.compiler.views import Storage, View
from tilewright.isa.formats import Fill, Instruction, Load, Segment, Store
from tilewright.ops.ir import Array, Tensor, dense_strides
from tilewright.runtime.program import HostStep, Program

_TRANSFERS = Load, Store, Fill

Trace = Sequence[tuple[Instruction, Unit]]
"""A stream's instructions in an order that its tokens allow, each with the unit that it serves.

The stream is free of races, so what holds in this order holds in all."""


def prove_memory(
    program: Program, traces: Sequence[Trace], network: Network, offsets: Mapping[Storage, int]
) -> None:
    """Raise WrongProgram unless each read finds the storage that it is meant to.

    `traces` has one for each of the program's streams.
    """
    _prove_banks(program, network, offsets)
    memory = _Memory(program, offsets)
    given = (*program.inputs, *(state.tensor for state in program.states))
    for tensor, view in zip(given, network.given, strict=True):
        memory.host_write(tensor, view, "the caller")
    calls = [call for phase in network.phases for call in phase.calls]
    assert len(program.steps) == len(calls) + len(traces)
    streams_left, calls_left = iter(traces), iter(calls)
    for step in program.steps:
        if not isinstance(step, HostStep):
            memory.stream(next(streams_left))
            continue
        call = next(calls_left)
        inputs = [tensor for tensor in step.op.inputs if tensor.data is None]
        for tensor, view in zip(inputs, call.reads, strict=True):
            memory.host_read(tensor, view, title(step.op))
        for tensor, view in zip(step.op.outputs, call.writes, strict=True):
            memory.host_write(tensor, view, title(step.op))
    results = (*program.outputs, *(state.update for state in program.states))
    for tensor, view in zip(results, network.results, strict=True):
        memory.host_read(tensor, view, "the caller")


def _prove_banks(program: Program, network: Network, offsets: Mapping[Storage, int]) -> None:
    """That the banks can change roles, and that a run writes nothing to the first."""
    states = {view.storage for view in network.given[len(program.inputs) :]}
    bank = program.bank_bytes
    for storage, start in offsets.items():
        if any(start < edge < start + storage.size for edge in (bank, 2 * bank)):
            raise WrongProgram(f"{storage.name!r} lies across the end of a bank")
        if start < bank and storage not in states:
            raise WrongProgram(f"{storage.name!r} lies in the bank of the states")


class _Memory:
    def __init__(self, program: Program, offsets: Mapping[Storage, int]) -> None:
        self._program, self._offsets = program, offsets
        self._tags = {storage: tag for tag, storage in enumerate(offsets, 1)}
        self._shadow = np.zeros(program.data_bytes, np.min_scalar_type(len(offsets)))

    def host_write(self, tensor: Tensor, view: View, who: str) -> None:
        """The host writes densely, whatever the placement's strides are."""
        strides = dense_strides(tensor.shape, tensor.dtype.itemsize)
        if tensor.size:
            self._placed(tensor, strides, view, who)[...] = self._tags[view.storage]

    def host_read(self, tensor: Tensor, view: View, who: str) -> None:
        at, data = self._program.placements[tensor], view.storage.data
        if data is not None:
            constants = self._program.constants
            found = strided(constants, at.offset, tensor.shape, at.strides, view.itemsize)
            meant = through(np.frombuffer(data, np.uint8), view)
            if not at.constant or not np.array_equal(found, meant):
                raise WrongProgram(f"{who} looks for the constant {tensor.name!r} in another place")
        elif tensor.size:
            self._require(self._placed(tensor, at.strides, view, who), view.storage, who)

    def _placed(self, tensor: Tensor, strides: Sequence[int], view: View, who: str) -> Array:
        """The shadow of a tensor's placement, which must be that of the view proved to hold it."""
        at, start = self._program.placements[tensor], self._offsets.get(view.storage)
        same_steps = all(n == 1 or a == b for n, a, b in zip(view.shape, view.strides, strides))
        same_start = not at.constant and at.offset - view.offset == start
        if not (same_start and same_steps and tensor.shape == view.shape):
            raise WrongProgram(f"{who} looks for {tensor.name!r} in another place than its own")
        return strided(self._shadow, at.offset, tensor.shape, strides, tensor.dtype.itemsize)

    def stream(self, trace: Trace) -> None:
        describe = cache(_describe)
        for i, unit in trace:
            if not isinstance(i, _TRANSFERS) or getattr(i, "segment", None) == Segment.CONST:
                continue
            who, reads, writes = describe(unit)
            if isinstance(i, Fill):
                self._fill(i, unit, reads, who)
                continue
            shape, strides = (i.rows, i.cols), (i.dram_y, i.dram_x)
            # An indexed run may lie anywhere up to its limit.
            reach = i.limit if i.indexed else 0
            storage = self._around(
                i.dram, i.dram_stop + reach, reads if isinstance(i, Load) else writes, who
            )
            if reach and not i.dram_x:
                shape = i.rows, 1
            entries = strided(self._shadow, i.dram, shape, strides, i.length + reach)
            if isinstance(i, Load) or i.indexed:  # What an indexed STORE misses must be sound too.
                self._require(entries, storage, who)
            else:
                entries[...] = self._tags[storage]

    def _fill(self, i: Fill, unit: Unit, reads: Sequence[Storage], who: str) -> None:
        bus = self._program.config.bus_bytes
        start, stop = i.beat * bus, (i.beat + i.rows * i.beats) * bus
        storage = self._around(start, stop, reads, who)
        entries = self._shadow[start:stop]
        parts = unit.unpadded
        if parts and parts[0].storage is storage and (entries != self._tags[storage]).any():
            counts = np.zeros(storage.size, np.bool_)
            for part in parts:
                through(counts, part)[...] = True
            entries = entries[counts[start - self._offsets[storage] :][: len(entries)]]
        self._require(entries, storage, who)

    def _around(self, start: int, stop: int, storages: Iterable[Storage], who: str) -> Storage:
        for storage in storages:
            base = self._offsets.get(storage)
            if base is not None and base <= start and stop <= base + storage.size:
                return storage
        raise WrongProgram(f"{who} moves DATA {start} to {stop - 1}, outside its own tensors")

    def _require(self, entries: Array, storage: Storage, who: str) -> None:
        wrong = entries != self._tags[storage]
        if wrong.any():
            tag = entries[wrong][0]
            other = f"hold {list(self._tags)[tag - 1].name!r}" if tag else "are not yet written"
            raise WrongProgram(f"{who} reads {storage.name!r} from bytes that {other}")


def _describe(unit: Unit) -> tuple[str, list[Storage], list[Storage]]:
    """A unit's name, the storages that it may load, and those that it may store."""
    reads, writes = (
        list(dict.fromkeys(view.storage for view in views))
        for views in (unit.loadable, unit.writes)
    )
    return title(unit.ops[0]), reads, writes
