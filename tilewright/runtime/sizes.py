"""Running a model whose axes are open: choosing a program for the inputs, padding and cropping."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from tilewright.errors import InputError
from tilewright.ops.band import Band, Frame, Turns
from tilewright.ops.ir import Array, Tensor
from tilewright.runtime import batches
from tilewright.runtime.inputs import Port, input_ports
from tilewright.runtime.program import Program

_MOST_LISTED = 8


@dataclass(frozen=True)
class Fit:
    """A program, for inputs of given sizes. With no open axes, it changes nothing."""

    program: Program
    turns: Turns = ()

    @property
    def ports(self) -> list[Port]:
        """The inputs, with the shapes that the caller must give."""
        ports, band = input_ports(self.program), self.program.band
        if not band:
            return ports
        return [
            replace(port, tensor=replace(port.tensor, shape=frame.shape(self.turns)))
            for port, frame in zip(ports, band.inputs, strict=True)
        ]

    def padded(self, values: Sequence[Array]) -> Sequence[Array]:
        band = self.program.band
        return list(map(self._pad, self.program.inputs, band.inputs, values)) if band else values

    def cropped(self, values: Sequence[Array]) -> Sequence[Array]:
        band = self.program.band
        return list(map(self._crop, self.program.outputs, band.outputs, values)) if band else values

    def _pad(self, tensor: Tensor, frame: Frame, value: Array) -> Array:
        count = value.size // int(np.prod(frame.shape(self.turns)))
        zero = tensor.quant.zeros[0] if tensor.quant else 0
        whole = np.full(batches.stacked(tensor.shape, count), zero, tensor.dtype)
        box = frame.box(whole, self.turns)
        box[...] = value.reshape(box.shape)
        return whole

    def _crop(self, tensor: Tensor, frame: Frame, value: Array) -> Array:
        box, shape = frame.box(np.ascontiguousarray(value), self.turns), frame.shape(self.turns)
        if len(box) > 1:
            joined = value.ndim == len(shape)
            shape = batches.stacked(shape, len(box)) if joined else (len(box), *shape)
        return np.ascontiguousarray(box).reshape(shape)


def open_axes(programs: Sequence[Program]) -> dict[str, tuple[int, ...]]:
    """Every size of each."""
    bands = [program.band for program in programs if program.band]
    return {
        name: tuple(sorted({size for band in bands for size in band.sizes[axis]}))
        for axis, name in enumerate(bands[0].names if bands else ())
    }


def describe(sizes: Sequence[int]) -> str:
    steps = {after - before for before, after in pairwise(sizes)}
    if len(steps) == 1 and len(sizes) > 2:
        step = steps.pop()
        return f"{sizes[0]} to {sizes[-1]}" + f" in steps of {step}" * (step > 1)
    *others, last = map(str, sizes)
    shown = others if len(others) < _MOST_LISTED else [*others[: _MOST_LISTED - 1], "..."]
    return f"{', '.join(shown)} or {last}" if shown else last


def fit(programs: Sequence[Program], values: Sequence[Array]) -> Fit:
    """The smallest of the programs that serves these inputs."""
    if not (band := programs[0].band):
        return Fit(programs[0])
    wanted, fits = _sizes(input_ports(programs[0]), band, values), []
    for program in programs:
        if program.band and (turns := program.band.turns(wanted)) is not None:
            fits.append((program.band.volume, Fit(program, turns)))
    if fits:
        return min(fits, key=lambda each: each[0])[1]
    axes = open_axes(programs)
    wrong = {name: size for name, size in zip(axes, wanted) if size not in axes[name]}
    problems = (
        f"the axis {name!r} has size {size}, but the model takes {describe(axes[name])}"
        for name, size in (wrong or dict(zip(axes, wanted))).items()
    )
    raise InputError(
        f"{', and '.join(problems)}; cut or pad the input to such a size, or compile the model "
        "with this one among its --axis sizes"
    )


def _sizes(ports: Sequence[Port], band: Band, values: Sequence[Array]) -> list[int]:
    found: dict[int, tuple[int, Port]] = {}
    for port, frame, value in zip(ports, band.inputs, values, strict=True):
        if value.ndim != len(frame.spans):
            dims = (name or str(span.room) for name, span in zip(band.named(frame), frame.spans))
            short = value.ndim == len(frame.spans) - 1
            raise InputError(
                f"input {port.label} has shape {list(value.shape)}, but the model takes "
                f"[{', '.join(dims)}]; {'add the batch axis' if short else 'pass that shape'}"
            )
        for span, size in zip(frame.spans, value.shape):
            if span.axis is not None:
                first, where = found.setdefault(span.axis, (size, port))
                if first != size:
                    raise InputError(
                        f"the axis {band.names[span.axis]!r} has size {first} in input "
                        f"{where.label} and {size} in input {port.label}; give it one size"
                    )
    return [found[axis][0] for axis in range(len(band.names))]
