"""Accidents that lie in the stream: one field of one instruction goes just too far."""

import bisect
import random
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tilewright.config import Config
from tilewright.isa.formats import Fault, Gemm, Instruction, Load, Store
from tilewright.isa.layout import decode, layout
from tilewright.isa.vector import INPUT_NAMES, OUTPUT_NAMES, Move, Vector
from tilewright.runtime.backend import DeviceFault, Job
from tilewright.sim.model import ModelDevice


class _Kind(NamedTuple):
    instruction: type[Instruction]
    fields: tuple[str, ...]
    fault: Fault
    """The fields of INDEX_RANGE fall, and the others rise."""


STRAYS: Mapping[str, _Kind] = {
    "index past its table": _Kind(Vector, ("entries",), Fault.INDEX_RANGE),
    "offset past its limit": _Kind(Load, ("limit",), Fault.INDEX_RANGE),
    "VECTOR reads past the end": _Kind(Vector, INPUT_NAMES, Fault.SRAM_RANGE),
    "VECTOR writes past the end": _Kind(Vector, OUTPUT_NAMES, Fault.SRAM_RANGE),
    "table past CURVES": _Kind(Vector, ("table",), Fault.SRAM_RANGE),
    "offsets past OFFSETS": _Kind(Load, ("index",), Fault.SRAM_RANGE),
    "STORE's offset past its limit": _Kind(Store, ("limit",), Fault.INDEX_RANGE),
    "STORE's offsets past OFFSETS": _Kind(Store, ("index",), Fault.SRAM_RANGE),
    "MOVE reads past the end": _Kind(Move, ("src",), Fault.SRAM_RANGE),
    "MOVE writes past the end": _Kind(Move, ("dst",), Fault.SRAM_RANGE),
    "tiles past WEIGHTS": _Kind(Move, ("weight",), Fault.SRAM_RANGE),
    "sets past SCALES": _Kind(Gemm, ("scale",), Fault.SRAM_RANGE),
}


class Stray(NamedTuple):
    job: Job
    fault: Fault
    culprit: int


def stray(accident: str, job: Job, config: Config, seed: int) -> Stray | None:
    """The job with the least change of that kind that faults, if it has such an instruction."""
    kind, fault = STRAYS[accident].instruction, STRAYS[accident].fault
    stream, found = list(decode(job.stream, config)), layout(kind, config)
    starts = np.cumsum([job.stream_offset, *(layout(type(i), config).bytes for i in stream)])
    model = ModelDevice(config)

    def changed(n: int, name: str, value: int) -> Job:
        constants = job.constants.copy()
        code = found.encode(replace(stream[n], **{name: value}))
        constants[starts[n] : starts[n + 1]] = np.frombuffer(code, np.uint8)
        return replace(job, constants=constants, data=job.data.copy())

    def faults(n: int, name: str, value: int) -> bool:
        try:
            model.compute(changed(n, name, value))
        except DeviceFault as stop:
            return (stop.fault, stop.index) == (fault, n)
        return False

    numbers = [n for n, i in enumerate(stream) if isinstance(i, kind)]
    places = [(n, name) for n in numbers for name in STRAYS[accident].fields]
    random.Random(f"stray {seed}").shuffle(places)
    for n, name in places:
        now, highest = getattr(stream[n], name), found.fields[name].high
        values = range(now, -1, -1) if fault == Fault.INDEX_RANGE else range(now, highest + 1)
        if faults(n, name, values[-1]):
            first = bisect.bisect(values, False, key=lambda value: faults(n, name, value))
            return Stray(changed(n, name, values[first]), fault, n)
    return None
