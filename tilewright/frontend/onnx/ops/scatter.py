"""Operators that write into a copy of a tensor, as assignments to its elements are exported."""

import math
from collections.abc import Sequence
from itertools import groupby, product

import numpy as np

from tilewright.frontend.onnx.builder import Builder, check_shape
from tilewright.frontend.onnx.node import Node
from tilewright.frontend.onnx.ops.elementwise import binary, cast
from tilewright.frontend.onnx.ops.indexing import by_rule, joined, pad_with, sliced, taken
from tilewright.frontend.onnx.registry import Place, converts
from tilewright.frontend.onnx.value import Value
from tilewright.ops.checks import require

MOST_PIECES = 16
MOST_TAPS = 1024

_INDEX = np.dtype(np.int64)
_LIMITS = "no reduction; a concatenation, on the accelerator, if it replaces a few constant slices"


def _spliced(b: Builder, x: Value, updates: Value, axis: int, rows: Sequence[int]) -> Value | None:
    """`x` with `updates` as these of its `rows` along `axis`, if that takes few pieces."""
    extent = x.shape[axis]
    if updates.shape != (*x.shape[:axis], len(rows), *x.shape[axis + 1 :]):
        return None
    if x.dtype != updates.dtype or not all(-extent <= row < extent for row in rows):
        return None
    # For each row that is replaced, how far from it its update lies.
    shifts = {row % extent: index - row % extent for index, row in enumerate(rows)}
    runs = [(shift, list(run)) for shift, run in groupby(range(extent), shifts.get)]
    if len(runs) > MOST_PIECES:
        return None
    pieces = [
        sliced(b, x, {axis: range(run[0], run[-1] + 1)})
        if shift is None
        else sliced(b, updates, {axis: range(run[0] + shift, run[-1] + shift + 1)})
        for shift, run in runs
    ]
    return joined(b, pieces, axis)


@converts("ScatterND", Place.HOST, "reduction", _LIMITS)
def _scatter_nd(b: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    node.choice("reduction", "none")
    are_rows = indices.is_constant and indices.shape[1:] == (1,) and x.rank
    spliced = are_rows and _spliced(b, x, updates, 0, b.integers(indices, "indices"))
    return spliced or by_rule(b, "SCATTER_UPDATES", x, indices, updates)


@converts("ScatterElements", Place.HOST, "axis reduction", _LIMITS)
def _scatter_elements(b: Builder, node: Node, x: Value, indices: Value, updates: Value) -> Value:
    node.choice("reduction", "none")
    axis = x.axis(node.integer("axis", 0))
    require(
        indices.dtype.kind == "i" and indices.rank == x.rank, "its indices do not fit its input"
    )
    if indices.is_constant and indices.size:
        rows = np.moveaxis(b.array(indices, "indices"), axis, -1).reshape(-1, indices.shape[axis])
        if (rows == rows[0]).all() and (spliced := _spliced(b, x, updates, axis, rows[0].tolist())):
            return spliced
    check_shape((*indices.shape, x.rank))
    grid = np.indices((*indices.shape, 1), _INDEX, sparse=True)[:-1]
    places = [b.literal(np.broadcast_to(each, (*indices.shape, 1))) for each in grid]
    places[axis] = b.reshaped(cast(b, indices, _INDEX), (*indices.shape, 1))
    return by_rule(b, "SCATTER_UPDATES", x, joined(b, places, x.rank), updates)


@converts("Col2Im", Place.ACCELERATOR, "dilations pads strides", "constant shapes")
def _columns_to_image(b: Builder, node: Node, x: Value, image: Value, block: Value) -> Value:
    """The sum of one image for each tap of the block, with zeros where that tap never lands."""
    sizes, taps = b.integers(image, "image shape"), b.integers(block, "block shape")
    rank = len(sizes)
    dilations, strides = (node.attrs.get(name, (1,) * rank) for name in ("dilations", "strides"))
    pads = node.attrs.get("pads", (0,) * 2 * rank)
    require(min(*taps, *dilations, *strides) > 0, "a block's size, dilation or stride is under 1")
    require(math.prod(taps) <= MOST_TAPS, f"its block has more than {MOST_TAPS} elements")
    check_shape(sizes)
    counts = [
        (sizes[n] + pads[n] + pads[rank + n] - dilations[n] * (taps[n] - 1) - 1) // strides[n] + 1
        for n in range(rank)
    ]
    batch, channels = x.shape[0], x.shape[1] // math.prod(taps)
    columns, total = b.reshaped(x, (batch, channels, math.prod(taps), *counts)), None
    for index, tap in enumerate(product(*map(range, taps))):
        part = b.reshaped(
            sliced(b, columns, {2: range(index, index + 1)}), (batch, channels, *counts)
        )
        picks = {}
        for n in range(rank):
            at, gap = np.divmod(np.arange(sizes[n]) + pads[n] - tap[n] * dilations[n], strides[n])
            picks[2 + n] = np.where(
                (gap == 0) & (at >= 0) & (at < counts[n]), at, counts[n]
            ).tolist()
        spread = taken(b, pad_with(b, part, [(0, 0)] * 2 + [(0, 1)] * rank, 0), picks)
        total = binary(b, "ADD", total, spread) if total else spread
    assert total is not None
    return total
