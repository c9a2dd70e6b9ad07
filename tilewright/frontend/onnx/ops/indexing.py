"""Operators that pick, join, pad or repeat elements, in whatever layout they find them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from tilewright.frontend.onnx.builder import MAX_EXTENT, Builder, check_shape
from tilewright.frontend.onnx.node import Node
from tilewright.frontend.onnx.ops.elementwise import labelled
from tilewright.frontend.onnx.ops.views import listed
from tilewright.frontend.onnx.registry import Place, converts, given
from tilewright.frontend.onnx.value import Value, permuted
from tilewright.ops.checks import require
from tilewright.ops.ir import Op, Shape
from tilewright.ops.registry import infer


def _resized(x: Value, extents: Mapping[int, int]) -> Shape:
    return tuple(extents.get(axis, extent) for axis, extent in enumerate(x.shape))


def sliced(b: Builder, x: Value, ranges: Mapping[int, range]) -> Value:
    """`x` cut down to `ranges`, which are by axis and lie inside it."""
    if all(each == range(x.shape[axis]) for axis, each in ranges.items()):
        return x
    shape = _resized(x, {axis: len(each) for axis, each in ranges.items()})
    if 0 in shape:
        return b.literal(np.zeros(shape, x.dtype))
    every = [ranges.get(axis, range(x.shape[axis])) for axis in x.order]
    begin = tuple(each.start for each in every)
    step = tuple(each.step if len(each) > 1 else 1 for each in every)
    stored = permuted(shape, x.order)
    return Value(
        b.emit("STRIDED_SLICE", [b.stored(x)], stored, begin=begin, step=step), shape, x.order
    )


def taken(b: Builder, x: Value, picks: Mapping[int, Sequence[int]]) -> Value:
    """`x` with the listed indices along each axis of `picks`."""
    ranges = {axis: each for axis in picks if (each := _as_range(picks[axis])) is not None}
    x = sliced(b, x, ranges)
    pending = [axis for axis in x.order if axis in picks and axis not in ranges]
    # Any axis, or two neighbours, can be viewed as the rows and columns of an image.
    while pending:
        axes, place = pending[:2], x.order.index(pending[0])
        axes = axes if tuple(axes) == x.order[place : place + 2] else axes[:1]
        pending = pending[len(axes) :]
        stored = permuted(x.shape, x.order)
        rows, cols = [tuple(picks[axis]) for axis in axes] + [(0,)] * (2 - len(axes))
        outer, inner = math.prod(stored[:place]), math.prod(stored[place + len(axes) :])
        view = b.laid_out(x, x.order, (outer, *(*permuted(x.shape, axes), 1)[:2], inner))
        shape = (outer, len(rows), len(cols), inner)
        result = b.emit("RESIZE_NEAREST_NEIGHBOR", [view], shape, rows=rows, cols=cols)
        x = Value(result, _resized(x, {axis: len(picks[axis]) for axis in axes}), x.order)
    return x


def _as_range(indices: Sequence[int]) -> range | None:
    steps = {second - first for first, second in pairwise(indices)} or {1}
    if len(steps) > 1 or (step := min(steps)) <= 0:
        return None
    return range(indices[0], indices[-1] + 1, step) if indices else range(0)


def pad_with(b: Builder, x: Value, paddings: Sequence[tuple[int, int]], fill: float) -> Value:
    if not any(map(any, paddings)):
        return x
    shape = tuple(extent + sum(ends) for extent, ends in zip(x.shape, paddings, strict=True))
    stored = tuple(paddings[axis] for axis in x.order)
    result = b.emit("PAD", [b.stored(x)], permuted(shape, x.order), paddings=stored, value=fill)
    return Value(result, shape, x.order)


@converts("Slice", Place.ACCELERATOR, "starts ends axes", "constant bounds")
def _slice(
    b: Builder,
    node: Node,
    x: Value,
    starts: Value | None = None,
    ends: Value | None = None,
    axes: Value | None = None,
    steps: Value | None = None,
) -> Value:
    firsts, lasts = listed(b, node, "starts", starts), listed(b, node, "ends", ends)
    where = [x.axis(axis) for axis in listed(b, node, "axes", axes) or range(len(firsts))]
    strides = listed(b, node, "steps", steps) or [1] * len(firsts)
    require(
        len(firsts) == len(lasts) == len(where) == len(set(where)) == len(strides) and all(strides),
        "its starts, ends, axes and steps do not agree",
    )
    ranges = {}
    for axis, first, last, step in zip(where, firsts, lasts, strides, strict=True):
        # Unlike Python, ONNX moves a start before the front to the first element.
        ranges[axis] = range(x.shape[axis])[max(first, -x.shape[axis]) : last : step]
    return sliced(b, x, ranges)


@converts("Split", Place.ACCELERATOR, "axis split num_outputs")
def _split(b: Builder, node: Node, x: Value, split: Value | None = None) -> list[Value]:
    axis, parts = x.axis(node.integer("axis", 0)), len(node.outputs)
    extent, equal = x.shape[axis], -(-x.shape[axis] // parts)
    sizes = listed(b, node, "split", split) or [equal] * (parts - 1) + [
        extent - equal * (parts - 1)
    ]
    require(
        len(sizes) == parts and sum(sizes) == extent and min(sizes) >= 0,
        f"it cannot split {extent} into {parts} parts",
    )
    return [sliced(b, x, {axis: range(*ends)}) for ends in pairwise(accumulate(sizes, initial=0))]


def joined(b: Builder, parts: Sequence[Value], axis: int) -> Value:
    first = parts[0]
    require(
        all(x.dtype == first.dtype for x in parts)
        and len({(x.rank, _resized(x, {axis: 0})) for x in parts}) == 1,
        f"it cannot join {[f'{x.dtype}{list(x.shape)}' for x in parts[:8]]} on axis {axis}",
    )
    parts = [x for x in parts if x.shape[axis]] or [first]
    if len(parts) == 1:
        return parts[0]
    straight = tuple(range(first.rank))
    lead = max(parts, key=lambda x: (not x.is_constant, not x.is_stored_in(straight), x.size))
    tensors = [b.laid_out(x, lead.order) for x in parts]
    quant = None if lead.is_float else lead.tensor.quant
    if quant:
        tensors = [
            replace(each, quant=quant)
            if each.data is not None
            else labelled(b, Value.of(each), quant).tensor
            for each in tensors
        ]
    shape = _resized(first, {axis: sum(x.shape[axis] for x in parts)})
    like = replace(lead.tensor, shape=permuted(shape, lead.order), dtype=lead.dtype, quant=quant)
    (result,) = b.emit_as("CONCATENATION", tensors, [like], axis=lead.order.index(axis))
    return Value(result, shape, lead.order)


@converts("Concat", Place.ACCELERATOR, "axis")
def _concat(b: Builder, node: Node, *inputs: Value | None) -> Value:
    parts = given(node, inputs)
    return joined(b, parts, parts[0].axis(node.integer("axis")))


@converts("Pad", Place.ACCELERATOR, "mode pads value", "constant pads")
def _pad(
    b: Builder,
    node: Node,
    x: Value,
    pads: Value | None = None,
    fill: Value | None = None,
    axes: Value | None = None,
) -> Value:
    where = [x.axis(axis) for axis in listed(b, node, "axes", axes)] or list(range(x.rank))
    amounts = listed(b, node, "pads", pads)
    require(len(amounts) == 2 * len(where), f"it has {len(amounts)} pads for {len(where)} axes")
    require(max(map(abs, amounts), default=0) <= MAX_EXTENT, f"a pad is larger than {MAX_EXTENT}")
    ends = {axis: (amounts[i], amounts[i + len(where)]) for i, axis in enumerate(where)}
    kept = {a: range(max(-lo, 0), x.shape[a] + min(hi, 0)) for a, (lo, hi) in ends.items()}
    require(all(kept.values()), "it crops the whole input away")
    x = sliced(b, x, kept)
    paddings = [(max(lo, 0), max(hi, 0)) for lo, hi in (ends.get(a, (0, 0)) for a in range(x.rank))]
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode == "constant":
        number = b.scalar(fill, "value") if fill and fill.size else node.number("value", 0.0)
        return pad_with(b, x, paddings, x.dtype.type(number).item())
    require(max(x.shape) <= MAX_EXTENT, f"an axis is longer than {MAX_EXTENT}")
    picks = {a: np.pad(np.arange(n), paddings[a], mode).tolist() for a, n in enumerate(x.shape)}  # type: ignore[call-overload]
    return taken(b, x, picks)


def _repeated(b: Builder, x: Value, repeats: Sequence[int]) -> Value:
    shape = [extent * times for extent, times in zip(x.shape, repeats, strict=True)]
    check_shape(shape)
    if x.is_constant:
        b.spend(math.prod(shape) * x.dtype.itemsize)
        return b.literal(np.tile(b.array(x, "input"), repeats))
    grown = [axis for axis, times in enumerate(repeats) if times != 1]
    require(all(shape[a] <= MAX_EXTENT for a in grown), f"an axis grows past {MAX_EXTENT}")
    return taken(b, x, {axis: list(range(x.shape[axis])) * repeats[axis] for axis in grown})


@converts("Tile", Place.ACCELERATOR, limits="constant repeats")
def _tile(b: Builder, node: Node, x: Value, repeats: Value) -> Value:
    require(repeats.size == x.rank, "it needs one repeat for each axis")
    return _repeated(b, x, b.integers(repeats, "repeats"))


@converts("Expand", Place.ACCELERATOR, limits="constant shape")
def _expand(b: Builder, node: Node, x: Value, shape: Value) -> Value:
    extents = b.integers(shape, "shape")
    check_shape(extents)
    target = np.broadcast_shapes(x.shape, tuple(extents))
    x = b.reshaped(x, (1,) * (len(target) - x.rank) + x.shape)
    return _repeated(
        b, x, [new if old == 1 else 1 for old, new in zip(x.shape, target, strict=True)]
    )


@converts("Gather", Place.ACCELERATOR, "axis", "computed indices need the vector unit")
def _gather(b: Builder, node: Node, x: Value, indices: Value) -> Value:
    return looked_up(b, x, indices, x.axis(node.integer("axis", 0)))


def looked_up(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    shape, extent = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.shape[axis]
    check_shape(shape)
    require(indices.dtype.kind == "i", "its indices must be integers")
    if not indices.is_constant:
        return Value.of(b.emit("GATHER", [b.plain(x), b.plain(indices)], shape, axis=axis))
    picks = b.integers(indices, "indices")
    require(all(-extent <= pick < extent for pick in picks), f"an index is not below {extent}")
    return b.reshaped(taken(b, x, {axis: [pick % extent for pick in picks]}), shape)


def by_rule(b: Builder, kind: str, *values: Value, **attrs: int) -> Value:
    """A kind that is ONNX's operator as it stands, so its rule checks it and gives its shape."""
    tensors = list(map(b.plain, values))
    # A quantised constant stands for floats.
    typed = tuple(replace(each, dtype=x.dtype) for each, x in zip(tensors, values, strict=True))
    (shape,) = infer(Op(kind, b.node.name, typed, typed[:1], attrs))
    return Value.of(b.emit(kind, tensors, shape, **attrs))


@converts("GatherElements", Place.HOST, "axis")
def _gather_elements(b: Builder, node: Node, x: Value, indices: Value) -> Value:
    return by_rule(b, "GATHER_ELEMENTS", x, indices, axis=x.axis(node.integer("axis", 0)))


@converts("GatherND", Place.HOST, "batch_dims", "batch_dims 0")
def _gather_nd(b: Builder, node: Node, x: Value, indices: Value) -> Value:
    require(not node.integer("batch_dims", 0), "batch_dims is not supported")
    return by_rule(b, "GATHER_ND", x, indices)
