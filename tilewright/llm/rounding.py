"""Rounding a matrix to blocks of 8 or 4 bits.

With 4 bits, what counts is the error of the layer's results on typical inputs, which their
`moments` (the sum of `x xᵀ`) describe. Each block's scale is searched for, and each weight's error
is made up for by those that are rounded later, as in GPTQ.
"""

import numpy as np

from tilewright.errors import ModelError
from tilewright.llm.llama import BLOCK, Floats, Matrix

_SHRINKAGE = 0.3
"""Added to the moments' diagonal, in proportion. A short text shows chance correlations."""
_PEAKS = -7, -7.5, -8, -8.5, -9, -9.7, 7.2
"""Where a block's largest weight may land. The side with eight steps usually suits it."""
_ROWS = 4096
"""At a time, to stay in the processor's cache."""


def to_eight_bits(weights: Floats) -> Matrix:
    """To the nearest step, with each block's largest weight at 127."""
    blocks = weights.reshape(len(weights), -1, BLOCK)
    scales = _halved(np.maximum(blocks.max(-1), -blocks.min(-1)) / 127)
    steps = blocks * _inverse(scales)[..., None]
    values = np.rint(steps, out=steps).clip(-127, 127, out=steps).astype(np.int8)
    return Matrix(values.reshape(weights.shape), scales, 8)


def balance(weights: Floats, energies: Floats) -> Floats:
    """A factor for each column, and divisor for its input, so that loud inputs get finer steps.

    A block's step grows with the sum of `(w s)²`, and it costs the sum of `energy / s²`. Their
    product is least where `s⁴ = energy / w²`.
    """
    squares = np.square(weights)
    usual = np.asarray(np.reciprocal(_floored(squares.mean(1))) @ squares, np.float32)
    factors = (_floored(energies) / _floored(usual)) ** 0.25
    return np.asarray(np.clip(factors / np.median(factors), 1 / 16, 16), np.float32)


def to_four_bits(weights: Floats, moments: Floats) -> Matrix:
    # The loudest inputs go first, while there are many others to make up for them.
    energies = _floored(np.diag(moments))
    backwards = np.argsort(energies)
    damped = moments[backwards].take(backwards, 1)
    np.fill_diagonal(damped, energies[backwards] * (1 + _SHRINKAGE))
    root, order = np.linalg.cholesky(damped)[::-1, ::-1], backwards[::-1]
    # Now moments = root rootᵀ with `root` upper triangular, so the error is a sum of squares, of
    # which the kth depends only on the first k columns.
    feedback = np.ascontiguousarray((root / np.diag(root)).T)
    costs = np.empty_like(energies)
    costs[order] = np.diag(root) ** 2
    values, scales = [], []
    for start in range(0, len(weights), _ROWS):
        columns = np.ascontiguousarray(weights[start : start + _ROWS].T)
        steps = _searched(columns, costs / costs.max())
        values.append(_fed_back(columns, steps, order, feedback).T)
        scales.append(steps.T)
    return Matrix(np.ascontiguousarray(np.vstack(values)), np.vstack(scales).copy(), 4)


def _searched(columns: Floats, costs: Floats) -> Floats:
    """For each block, the least-squares scale of the best of a few ways to round it."""
    scales, every = [], np.arange(columns.shape[1])
    for block, cost in zip(columns.reshape(-1, BLOCK, len(every)), costs.reshape(-1, BLOCK)):
        high, low = block.max(0), block.min(0)
        unit = block * _inverse(np.where(high > -low, high, low))
        fits, sizes = np.empty((2, len(_PEAKS), len(every)), np.float32)
        for number, peak in enumerate(_PEAKS):
            steps = unit * peak
            np.rint(steps, out=steps).clip(-8, 7, out=steps)
            fits[number], sizes[number] = cost @ (steps * block), cost @ (steps * steps)
        best = fits * _inverse(sizes)
        scales.append(best[(best * fits).argmax(0), every])
    return _halved(np.array(scales))


def _fed_back(columns: Floats, scales: Floats, order: np.ndarray, feedback: Floats) -> np.ndarray:
    values, inverses = np.empty(columns.shape, np.int8), _inverse(scales)
    errors = columns[order]
    # Most of the feedback reaches a run of columns as one matrix product.
    for start in range(0, len(order), BLOCK):
        run = slice(start, start + BLOCK)
        aims = errors[run] + feedback[run, :start] @ errors[:start]
        for k, (aim, column) in enumerate(zip(aims, order[run].tolist()), start):
            aim += feedback[k, start:k] @ errors[start:k]
            aim *= inverses[column // BLOCK]
            values[column] = np.rint(aim, out=aim).clip(-8, 7, out=aim)
            errors[k] -= aim * scales[column // BLOCK]
    return values


def _floored(energies: Floats) -> Floats:
    """So that a dead input, or a row of zeros, divides nothing by zero."""
    return np.maximum(energies, 1e-4 * float(np.median(energies)) or float(energies.max()) or 1)


def _inverse(numbers: Floats) -> Floats:
    return np.divide(1, numbers, out=np.zeros_like(numbers), where=np.abs(numbers) > 1e-30)


def _halved(scales: Floats) -> Floats:
    """As float16 holds them."""
    if not np.abs(scales).max() <= np.finfo(np.float16).max:
        raise ModelError("the model has weights too large for float16 scales; get the model again")
    return scales.astype(np.float16).astype(np.float32)
