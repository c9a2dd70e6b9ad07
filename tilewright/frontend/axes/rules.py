"""For each kind of operator: where its result lies, and what the padding of its inputs must hold.

A rule raises `Unfit` unless it can vouch for every element of the small result.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from tilewright.frontend.axes import windows
from tilewright.frontend.axes.embed import Embedding, Need, Step, Varying
from tilewright.frontend.axes.runs import (
    Dim,
    Layout,
    Misaligned,
    Run,
    Unfit,
    closed,
    is_open,
    merged,
    only,
    regroup,
    with_zeros,
)
from tilewright.ops import Trait, by_kind, definition, has
from tilewright.ops.edit import results
from tilewright.ops.ir import Graph, Tensor
from tilewright.ops.registry import by_rows

Rule = Callable[[Step], Sequence[Dim] | None]
"""It gives None to leave the operator to the host, without its padding."""


def embed(
    small: Graph,
    large: Graph,
    varying: Varying,
    dims: Sequence[Sequence[str | None]],
    starts: Mapping[str, int],
) -> Embedding:
    """`dims` names the inputs' open axes."""
    embedding = Embedding(small, large, varying, starts)
    for ours, theirs, names in zip(small.inputs, large.inputs, dims, strict=True):
        # The runtime pads with the first zero point.
        zeros = not theirs.quant or theirs.quant.per_tensor
        runs = (
            (Run(room, starts[name], count, name, 1, zeros),)
            if name and name in starts
            else closed(room)
            for room, count, name in zip(theirs.shape, ours.shape, names)
        )
        embedding.place(theirs, list(runs))
    for number, pair in enumerate(zip(small.ops, large.ops, strict=True)):
        try:
            _take(Step(*pair, number, embedding))
        except Unfit as unfit:
            unfit.args = (f"{pair[1].origin or pair[1].kind} {pair[1].name!r}: {unfit}",)
            raise
    for tensor in results(large):
        embedding.layout(tensor)
    return embedding


def _take(step: Step) -> None:
    op, embedding = step.large, step.embedding
    grows = any(embedding.follows(y, at) for y in op.outputs for at in range(len(y.shape)))
    if not grows and not any(is_open(*layout) for layout in step.given):
        step.same_attributes()
        for y in op.outputs:
            embedding.place(y, list(map(closed, y.shape)))
    elif len(op.outputs) == 1 and (layout := _rule(step)(step)) is not None:
        embedding.place(op.output, layout)
    else:
        _on_host(step)


def _rule(step: Step) -> Rule:
    op = step.large
    if op.kind in _PLACING:
        return _PLACING[op.kind]
    if has(op, Trait.CONVOLVES | Trait.POOLS):
        return windows.sliding
    step.same_attributes()
    if op.kind in _RULES:
        return _RULES[op.kind]
    if has(op, Trait.ELEMENTWISE):
        return _elementwise
    return _by_rows if definition(op).apart is by_rows else lambda _: None


def _on_host(step: Step) -> None:
    step.same_attributes()
    if has(step.large, Trait.PLUGIN | Trait.PRODUCT):
        raise Unfit("padding would change its result")
    step.need(Need.ABSENT)
    (x, *_), first = step.large.inputs, step.given[0]
    for number, y in enumerate(step.large.outputs):
        layout = [
            first[at]
            if x.shape[at : at + 1] == (size,)
            and step.small.inputs[0].shape[at] == step.small.outputs[number].shape[at]
            and step.embedding.follows(x, at) == step.embedding.follows(y, at)
            else step.guess(at, number)
            for at, size in enumerate(y.shape)
        ]
        step.embedding.place(y, _dirty(layout))


def _dirty(layout: Sequence[Dim]) -> Layout:
    return tuple(with_zeros(dim, False) for dim in layout)


def _broadcast(layouts: Sequence[Sequence[Dim]]) -> Layout:
    dims = []
    for back in range(max(map(len, layouts)), 0, -1):
        found = {layout[-back] for layout in layouts if len(layout) >= back} - {closed(1)}
        if len(found) > 1:
            raise Unfit("its operands' elements do not line up")
        dims.append(found.pop() if found else closed(1))
    return _dirty(dims)


def _elementwise(step: Step) -> Layout:
    return step.given[0] if has(step.large, Trait.CONVERTS) else _broadcast(step.given)


def _by_rows(step: Step) -> Layout | None:
    (*rows, last), *others = step.given
    if is_open(last) or any(is_open(*layout) for layout in others):
        return None
    return *_dirty(rows), closed(step.large.output.shape[-1])


def _softmax(step: Step, zeros: bool) -> Layout | None:
    *rows, last = step.given[0]
    if not is_open(last) or step.large.inputs[0].dtype.kind != "f":
        return _by_rows(step)
    if step.large.attrs.get("beta", 1) <= 0:
        return None
    step.need(Need.HIDDEN, [len(rows)])
    return *_dirty(rows), with_zeros(last, zeros)


def _row_scale(step: Step, whole: bool) -> Layout:
    """Zeros change neither a row's largest magnitude nor its sum."""
    *rows, last = step.given[0]
    step.clear([len(rows)])
    return *_dirty(rows), with_zeros(last, True) if whole else closed(1)


def _normalise(step: Step) -> Layout | None:
    along = (step.given[0][at] for at in step.large.attrs["axes"])
    return None if is_open(*along) else _broadcast(step.given)


def _reduce(step: Step, need: Need | None) -> Layout | None:
    op, (layout,) = step.large, step.given
    axes = [at % len(layout) for at in op.attrs.get("axes", [op.attrs.get("axis")])]
    if padded := [at for at in axes if is_open(layout[at])]:
        # A position is counted from the padding's start, and of equals the first wins.
        moved = has(op, Trait.CHOOSES) and any(layout[at][1:] or layout[at][0].start for at in axes)
        if need is None or moved or op.inputs[0].dtype.kind == "b":
            return None
        step.clear(padded) if need == Need.ZERO else step.need(need, padded)
    if len(op.output.shape) == len(layout):
        return _dirty([closed(1) if at in axes else dim for at, dim in enumerate(layout)])
    return _dirty([dim for at, dim in enumerate(layout) if at not in axes])


def _cumulative(step: Step) -> Layout:
    attrs, (layout,) = step.large.attrs, step.given
    if attrs["reverse"] or only(layout[attrs["axis"]]).start:
        step.clear([attrs["axis"] % len(layout)])
    return _dirty(layout)


def _dense(step: Step) -> Layout | None:
    (x, *others), (units, depth) = step.given, step.large.inputs[1].shape
    rows, last = regroup(x, (step.large.inputs[0].size // depth, depth))
    if is_open(last) or any(is_open(*layout) for layout in others):
        return None
    return _dirty(regroup((rows, closed(units)), step.large.output.shape))


def _matmul(step: Step) -> Layout:
    (a, b), attrs = step.given, step.large.attrs
    inner = len(a) - 1 - attrs["adj_x"], len(b) - 2 + attrs["adj_y"]
    if a[inner[0]] != b[inner[1]]:
        raise Unfit("its operands' elements do not line up")
    # Zeros on one side do for integers. A float's padding may hold infinities.
    is_float = step.large.output.dtype.kind == "f"
    if is_float or not all(run.zeros for run in a[inner[0]] if run.axis):
        step.clear([inner[1]], 1)
    if is_float:
        step.clear([inner[0]], 0)
    rows, cols = a[-2 + attrs["adj_x"]], b[-1 - attrs["adj_y"]]
    return _dirty((*_broadcast([a[:-2], b[:-2]]), rows, cols))


def _moved(step: Step, layout: Sequence[Dim]) -> Layout:
    """Stored numbers move whatever their scales, so a zero may become something else."""
    zeros = {t.quant.zeros if t.quant else (0,) for t in (step.large.inputs[0], step.large.output)}
    return tuple(layout) if len(zeros) == 1 else _dirty(layout)


def _reshape(step: Step) -> Layout:
    return _moved(step, regroup(step.given[0], step.large.output.shape))


def _transpose(step: Step) -> Layout:
    return _moved(step, [step.given[0][at] for at in step.large.attrs["perm"]])


def _slice(step: Step) -> Layout:
    step.same_attributes("begin")
    small, large, dims = step.small, step.large, []
    for at, (dim, stride) in enumerate(zip(step.given[0], large.attrs["step"], strict=True)):
        ours, theirs = small.attrs["begin"][at], large.attrs["begin"][at]
        count, room = small.output.shape[at], large.output.shape[at]
        if len(dim) > 1 and (ours, theirs, stride, room) == (0, 0, 1, large.inputs[0].shape[at]):
            dims.append(dim)
            continue
        run = only(dim) if is_open(dim) else replace(step.guess(at)[0], start=0)
        ahead = run.start + ours - theirs
        if ahead % stride or ahead * stride < 0:
            raise Misaligned(run, max(-ahead, 1) if stride > 0 else 1)
        pitch = run.pitch * abs(stride)
        dims.append((Run(room, ahead // stride, count, run.axis, pitch),))
        if not run.axis and (ahead or room != count):
            raise Unfit("where it cuts depends on the size")
    return tuple(dims)


def _join(step: Step) -> Layout:
    given = step.given
    axis = step.large.attrs["axis"] % len(given[0])
    if len({(*layout[:axis], *layout[axis + 1 :]) for layout in given}) > 1:
        raise Unfit("its operands' elements do not line up")
    runs = [only(layout[axis]) for layout in given]
    opened = [run for run in runs if run.axis]
    gaps = any(a.stop < a.room or b.start for a, b in pairwise(runs))
    if gaps or len({run.axis for run in opened}) > 1:
        raise Unfit("padding would come between its parts")
    room, count = sum(run.room for run in runs), sum(run.count for run in runs)
    whole = replace((opened or runs)[0], room=room, start=runs[0].start, count=count)
    return _dirty((*given[0][:axis], (whole,), *given[0][axis + 1 :]))


def _pad(step: Step) -> Layout:
    step.same_attributes("paddings")
    dims = []
    for at, dim in enumerate(step.given[0]):
        ours, theirs = (op.attrs["paddings"][at] for op in (step.small, step.large))
        if not any((*ours, *theirs)):
            dims.append(dim)
            continue
        run = only(dim)
        if not run.axis and ours != theirs:
            raise Unfit("its paddings depend on the size")
        if (start := run.start + theirs[0] - ours[0]) < 0:
            raise Misaligned(run, -start)
        if windows.touches(run, *ours):
            need = _holding(step.large.inputs[0], step.large.attrs["value"])
            step.clear([at]) if need == Need.ZERO else step.need(need, [at])
        room, count = run.room + sum(theirs), run.count + sum(ours)
        dims.append((replace(run, room=room, start=start, count=count),))
    return _dirty(dims)


def _holding(x: Tensor, value: float) -> Need:
    if (value,) == (x.quant.zeros if x.quant else (0,)):
        return Need.ZERO
    if x.dtype.kind != "b" and value == (
        -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    ):
        return Need.LOWEST
    raise Unfit("it pads an open axis with a number other than zero")


def _gather(step: Step) -> Layout | None:
    (x, indices), op = step.given, step.large
    axis, known = op.attrs["axis"] % len(x), op.inputs[1].data
    from_front = known is not None and known.min() >= 0 and not (x[axis][1:] or x[axis][0].start)
    if op.attrs.get("batch_dims") or (is_open(x[axis]) and not from_front):
        return None
    if known is None:
        step.clear(range(len(indices)), 1)  # Any other number might lie outside the table.
    return _dirty((*x[:axis], *indices, *x[axis + 1 :]))


def _repeat(step: Step) -> Layout:
    """Of an operator whose result repeats its input along some dimensions."""
    shape = step.large.output.shape
    given = [closed(1)] * (len(shape) - len(step.given[0])) + list(step.given[0])
    return _dirty(
        [
            step.guess(at)
            if dim == closed(1)
            else merged((*closed(size // math.prod(run.room for run in dim)), *dim))
            for at, (dim, size) in enumerate(zip(given, shape))
        ]
    )


_PLACING: dict[str, Rule] = by_kind(
    {
        "STRIDED_SLICE": _slice,
        "PAD": _pad,
        "TILE": _repeat,
        "TRANSPOSE_CONV": windows.transposed,
        "RESIZE_NEAREST_NEIGHBOR": windows.nearest,
    }
)
"""These check their own attributes, some of which may depend on the size."""
_RULES: dict[str, Rule] = by_kind(
    {
        "RESHAPE": _reshape,
        "TRANSPOSE": _transpose,
        "BROADCAST_TO": _repeat,
        "CONCATENATION": _join,
        "GATHER": _gather,
        "FULLY_CONNECTED": _dense,
        "BATCH_MATMUL": _matmul,
        "SOFTMAX": partial(_softmax, zeros=True),
        "LOG_SOFTMAX": partial(_softmax, zeros=False),
        "NORMALISE": _normalise,
        "LOCAL_RESPONSE": _by_rows,
        "LOCAL_RESPONSE_NORMALIZATION": _by_rows,
        "ROW_QUANTIZE": partial(_row_scale, whole=True),
        "ROW_PEAK": partial(_row_scale, whole=False),
        "ROW_SHARE": partial(_row_scale, whole=False),
        "ROW_RESCALE": _elementwise,
        "AFFINE": _elementwise,
        "CAST": lambda step: _moved(step, step.given[0]),
        "ADD_N": _elementwise,
        "DECODE": lambda step: _dirty(step.given[0]),
        "CUMSUM": _cumulative,
        "SUM": partial(_reduce, need=Need.ZERO),
        "REDUCE_MAX": partial(_reduce, need=Need.LOWEST),
        "ARG_MAX": partial(_reduce, need=Need.LOWEST),
        "REDUCE_MIN": partial(_reduce, need=Need.HIGHEST),
        "ARG_MIN": partial(_reduce, need=Need.HIGHEST),
        "MEAN": partial(_reduce, need=None),
        "REDUCE_PROD": partial(_reduce, need=None),
        "REDUCE_ANY": partial(_reduce, need=None),
        "REDUCE_ALL": partial(_reduce, need=None),
    }
)
