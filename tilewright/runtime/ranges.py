"""The range that a model keeps of a float input, and noticing data that lies far outside it."""

from collections.abc import Callable, Iterable

import numpy as np

from tilewright.ops import Trait, has
from tilewright.ops.ir import Array, Op, Tensor
from tilewright.runtime.inputs import Port
from tilewright.runtime.program import HostStep, Program

_MOST_FAR_OUT = 0.1
_ENDLESS = 1e30
"""Larger values are meant to saturate, as those of a mask are."""


def quantised_range(
    ops: Iterable[Op], tensor: Tensor, place: Callable[[Tensor], object] = id
) -> tuple[float, float] | None:
    """The real values that a float tensor keeps when one of `ops` quantises it, if one does.

    Tensors with the same `place` are views of each other.
    """
    for op in ops if tensor.dtype.kind == "f" else ():
        if op.inputs and place(op.inputs[0]) == place(tensor) and len(op.outputs) == 1:
            quant = op.output.quant
            if has(op, Trait.CONVERTS) and quant and quant.per_tensor:
                stored = np.iinfo(op.output.dtype)
                low, high = (quant.scale * (end - quant.zero) for end in (stored.min, stored.max))
                return low, high
            if has(op, Trait.PERMUTES):
                tensor = op.output
        elif place(tensor) in map(place, op.outputs):
            break
    return None


def input_range(program: Program, tensor: Tensor) -> tuple[float, float] | None:
    # A program has no step for a reshape: its two sides lie at one offset.
    offsets = {each: at.offset for each, at in program.placements.items() if not at.constant}
    ops = (step.op for step in program.steps if isinstance(step, HostStep))
    return quantised_range(ops, tensor, offsets.get)


def clipping(port: Port, value: Array, low: float, high: float) -> str | None:
    """A warning, if many values are further from the range than it is wide."""
    least, most = 2 * low - high, 2 * high - low
    if least <= value.min(initial=low) and value.max(initial=high) <= most:
        return None
    far = ((value < least) | (value > most)) & (np.abs(value) < np.float64(_ENDLESS))
    if far.mean() <= _MOST_FAR_OUT:
        return None
    return (
        f"input {port.label} is quantised for {low:.3g} to {high:.3g}, and many of its values lie "
        "far outside that, so they are clipped; scale them as the calibration data was scaled"
    )
