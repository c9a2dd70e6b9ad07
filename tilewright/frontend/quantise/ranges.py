"""What a tensor held during calibration, in fixed memory, and the range that suits it best."""

import math
from functools import cached_property

import numpy as np

from tilewright.ops.ir import Array
from tilewright.ops.numerics import blocks

_BINS = 4096
_CANDIDATES = 96
_LEVELS = 255


class Histogram:
    """Counts over `[-reach, reach)`. The reach doubles as needed, so one pass is enough."""

    def __init__(self) -> None:
        self.low = self.high = 0.0
        self.finite = True
        self._reach = 2.0**-64
        self._counts = np.zeros(_BINS, np.float32)

    def add(self, values: Array) -> None:
        low, high = float(values.min()), float(values.max())
        self.finite &= math.isfinite(low) and math.isfinite(high) and high - low < 1e30
        if not self.finite:
            return
        self.low, self.high = min(self.low, low), max(self.high, high)
        self._widen(2.0 ** math.frexp(max(-self.low, self.high, self._reach / 2))[1])
        values = values.ravel()
        for block in blocks(values):
            self._count(values[block])

    def _count(self, values: Array) -> None:
        bins = values * np.float32(_BINS / 2 / self._reach)
        np.floor(bins, bins)
        bins += _BINS // 2
        counts = np.bincount(bins.astype(np.intp), minlength=_BINS)
        # Zero is stored exactly in any range, and after a ReLU it is half of all values.
        counts[_BINS // 2] -= np.count_nonzero(values == 0)
        self._counts += counts

    def _widen(self, reach: float) -> None:
        if reach > self._reach:
            merged = np.floor((np.arange(_BINS) - _BINS // 2) * (self._reach / reach)).astype(int)
            self._counts = np.bincount(merged + _BINS // 2, self._counts, _BINS).astype(np.float32)
            self._reach = reach

    def best_range(self) -> tuple[float, float]:
        """The range with the least squared error, from rounding and from clipping together."""
        return self._best[:2]

    def error(self) -> float:
        """The mean of that error's square, over the values that are not zero."""
        return self._best[2]

    def variance(self) -> float:
        """Of the same values. It is never zero."""
        counts, centres = self._filled
        mean = counts @ centres / max(counts.sum(), 1)
        return max(
            float(counts @ np.square(centres - mean) / max(counts.sum(), 1)), self.error(), 1e-30
        )

    @property
    def _filled(self) -> tuple[Array, Array]:
        used = np.flatnonzero(self._counts)
        centres = np.clip((used - _BINS / 2 + 0.5) * (2 * self._reach / _BINS), self.low, self.high)
        return self._counts[used].astype(np.float64), centres

    @cached_property
    def _best(self) -> tuple[float, float, float]:
        """Once all values are in."""
        counts, centres = self._filled
        fractions = np.geomspace(1, 1 / 16, _CANDIDATES)
        lows, highs = self.low * fractions, self.high * fractions
        below = np.square(np.maximum(lows[:, None] - centres, 0)) @ counts
        above = np.square(np.maximum(centres - highs[:, None], 0)) @ counts
        rounding = counts.sum() * np.square((highs - lows[:, None]) / _LEVELS) / 12
        errors = below[:, None] + above + rounding
        low, high = divmod(int(errors.argmin()), _CANDIDATES)
        return float(lows[low]), float(highs[high]), float(errors.min() / max(counts.sum(), 1))
