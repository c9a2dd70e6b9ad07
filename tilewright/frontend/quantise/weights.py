"""Weights and biases in the integer form that the accelerator takes."""

from dataclasses import dataclass

import numpy as np

from tilewright.frontend.quantise.fold import real_values
from tilewright.frontend.quantise.formats import Format
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Quant, Tensor

_SUM_BITS = {1: 32, 2: 40}
"""Of an accumulator, by the bytes of an activation."""
_TINY = 1e-20
_GLANCE = 256
"""Among so many weights that were bytes, some two are one step apart."""
_SLACK = 1e-4
"""Of a step: what float32 arithmetic may have moved a rounded weight by."""
_CLIPS = np.linspace(1, 0.3, 29)
"""The shares of a channel's largest weight that narrow steps may be made to reach."""


@dataclass(frozen=True, eq=False)
class Steps:
    """Weights as whole numbers around zero, with one scale or one for each channel of `axis`."""

    steps: Array
    scales: Array
    axis: int

    def stored(self, name: str) -> Tensor | None:
        """As int8 with one zero point, if the steps span no more than a byte."""
        low, high = int(self.steps.min(initial=0)), int(self.steps.max(initial=0))
        if high - low > 255:
            return None
        zero = 0 if low >= -128 and high <= 127 else -128 - low
        axis = self.axis if len(self.scales) > 1 else 0
        quant = Quant(tuple(self.scales.tolist()), (zero,) * len(self.scales), axis)
        data = (self.steps + zero).astype(np.int8)
        return Tensor(name, data.shape, data.dtype, quant, data)

    def fit(self, bits: int) -> bool:
        return int(self.steps.max(initial=0)) - int(self.steps.min(initial=0)) < 1 << bits

    def parts(self) -> list[Array]:
        """Arrays that each fit int8, and that add up to the steps."""
        parts, rest = [], self.steps
        while rest.any():
            parts.append(np.clip(rest, -128, 127))
            rest = rest - parts[-1]
        return parts

    def real(self) -> Array:
        along = (-1,) + (1,) * (self.steps.ndim - 1 - self.axis)
        return np.asarray(self.steps * self.scales.astype(np.float32).reshape(along))


def existing_steps(w: Tensor, axis: int) -> Steps | None:
    """The steps of weights that came quantised to 8 bits, by tensor or by output channel."""
    if w.data is None or w.quant is None or not (w.quant.per_tensor or w.quant.axis == axis):
        return None
    steps = numerics.centred(w, w.data)
    if np.abs(steps).max() > 255:
        return None
    return Steps(steps.astype(np.int16), np.array(w.quant.scales), axis)


def rounded_steps(real: Array, axis: int, floor: Array | float, bits: int = 8) -> Steps:
    """Steps around zero for each channel, whose scale is at least `floor`.

    Bytes reach the largest weight, and keep the values of weights that were bytes before.
    Narrower steps clip where that gives the least squared error.
    """
    others = tuple(each for each in range(real.ndim) if each != axis)
    largest = np.abs(real).max(others).astype(np.float64)
    # A channel of zeros borrows a scale, so that its multiplier stays an ordinary one.
    largest = np.where(largest < _TINY, max(largest.max(), 1e-3), largest)
    high = (1 << bits - 1) - 1

    def steps(scales: Array) -> Array:
        return np.asarray(np.clip(np.rint(real / np.expand_dims(scales, others)), -high - 1, high))

    def error(scales: Array) -> Array:
        residue = steps(scales) * np.expand_dims(scales, others) - real
        return np.asarray(np.square(residue).sum(others, np.float64))

    tried = np.outer(_CLIPS, largest) / high
    tried[0] = _on_lattice(np.moveaxis(real, axis, 0).reshape(len(largest), -1), tried[0])
    tried = np.maximum(tried, floor).astype(np.float32)
    best = np.argmin([error(each) for each in tried], 0) if bits < 8 else 0
    scales = tried[best, np.arange(len(largest))]
    return Steps(steps(scales).astype(np.int16), scales.astype(np.float64), axis)


def _on_lattice(channels: Array, finest: Array) -> Array:
    """`finest`, or for a channel that was rounded before, the next scale that loses nothing."""
    sizes = np.abs(channels)
    gaps = np.diff(np.sort(sizes[:, :_GLANCE]), prepend=0)
    gaps, scales = gaps.min(1, initial=np.inf, where=gaps > 0), finest.copy()
    for index in np.flatnonzero(np.isfinite(gaps) & (gaps > 0.99 * finest)):
        largest = float(sizes[index].max())
        unit = largest / round(largest / gaps[index])
        steps, parts = sizes[index] / unit, int(unit / finest[index] + _SLACK)
        if parts and np.abs(steps - np.rint(steps)).max() < _SLACK:
            scales[index] = unit / parts
    return scales


def scale_floor(bias: Tensor, source: Format) -> Array:
    """The smallest weight scales at which the bias leaves half of the accumulator's range."""
    limit = 1 << _SUM_BITS[source.dtype.itemsize] - 2
    return np.abs(real_values(bias).astype(np.float64)) / (source.quant.scale * limit)


def stored_bias(name: str, real: Array, weights: Steps, source: Format) -> Tensor | None:
    scales, bits = weights.scales * source.quant.scale, _SUM_BITS[source.dtype.itemsize]
    steps = np.rint(real / scales)
    # A float32 bias near the end of int32's range may have been rounded just past it.
    if not (np.abs(steps) <= 2 ** (bits - 1) + 256).all():
        return None
    dtype: type[np.integer] = np.int32 if bits == 32 else np.int64
    data = numerics.saturate(steps, dtype).astype(dtype)
    quant = Quant(tuple(scales.tolist()), (0,) * len(scales))
    return Tensor(name, data.shape, data.dtype, quant, data)
