"""Reductions along axes, and operators that search or accumulate along one."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tilewright.frontend.onnx.builder import Builder
from tilewright.frontend.onnx.node import Node
from tilewright.frontend.onnx.ops.elementwise import binary, unary
from tilewright.frontend.onnx.ops.indexing import sliced
from tilewright.frontend.onnx.ops.views import listed
from tilewright.frontend.onnx.registry import Place, converts
from tilewright.frontend.onnx.value import Value, permuted
from tilewright.ops.checks import require
from tilewright.ops.ir import Tensor

_INDEX = np.dtype(np.int64)
_ATTRIBUTES = "axes keepdims noop_with_empty_axes"

_KINDS = {
    "ReduceMean": "MEAN",
    "ReduceMax": "REDUCE_MAX",
    "ReduceMin": "REDUCE_MIN",
    "ReduceProd": "REDUCE_PROD",
}
"""The other reductions are sums, some with a function before and one after."""
_BEFORE = {"ReduceL1": "ABS", "ReduceL2": "SQUARE", "ReduceSumSquare": "SQUARE"}
_AFTER = {"ReduceL2": "SQRT", "ReduceLogSum": "LOG"}


def reduced(b: Builder, kind: str, x: Value, axes: Iterable[int]) -> Value:
    """`x` with extent 1 along `axes`."""
    axes = set(axes)
    require(x.size, "its input is empty")
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    places = tuple(sorted(map(x.order.index, axes)))
    return Value(b.emit(kind, [b.stored(x)], permuted(shape, x.order), axes=places), shape, x.order)


def _axes(b: Builder, node: Node, x: Value, axes: Value | None) -> set[int]:
    where = set(map(x.axis, listed(b, node, "axes", axes)))
    return where if where or node.flag("noop_with_empty_axes") else set(range(x.rank))


def _dropped(b: Builder, node: Node, x: Value, axes: set[int]) -> Value:
    if node.flag("keepdims", True):
        return x
    return b.reshaped(x, [extent for axis, extent in enumerate(x.shape) if axis not in axes])


@converts("ReduceMean ReduceSum ReduceMax", Place.ACCELERATOR, _ATTRIBUTES)
@converts("ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum", Place.ACCELERATOR, _ATTRIBUTES)
@converts("ReduceMin ReduceProd", Place.HOST, _ATTRIBUTES)
def reduction(b: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    where = _axes(b, node, x, axes)
    before, after = _BEFORE.get(node.op_type), _AFTER.get(node.op_type)
    x = reduced(b, _KINDS.get(node.op_type, "SUM"), unary(b, before, x) if before else x, where)
    return _dropped(b, node, unary(b, after, x) if after else x, where)


@converts("ReduceLogSumExp", Place.HOST, _ATTRIBUTES)
def _log_sum_exp(b: Builder, node: Node, x: Value, axes: Value | None = None) -> Value:
    require(x.is_float, f"its input is {x.dtype}, not float")
    where = _axes(b, node, x, axes)
    # Kept finite, since a row may be masked throughout.
    largest = unary(b, "CLAMP", reduced(b, "REDUCE_MAX", x, where), activation=(-1e38, 1e38))
    total = reduced(b, "SUM", unary(b, "EXP", binary(b, "SUB", x, largest)), where)
    return _dropped(b, node, binary(b, "ADD", unary(b, "LOG", total), largest), where)


@converts("GlobalAveragePool GlobalMaxPool", Place.ACCELERATOR)
def global_pool(b: Builder, node: Node, x: Value) -> Value:
    require(x.rank > 2, "its input has no spatial axes")
    kind = "REDUCE_MAX" if node.op_type == "GlobalMaxPool" else "MEAN"
    return reduced(b, kind, x, range(2, x.rank))


@converts("ArgMax ArgMin", Place.HOST, "axis keepdims select_last_index")
def _arg(b: Builder, node: Node, x: Value) -> Value:
    axis, last = x.axis(node.integer("axis", 0)), node.flag("select_last_index")
    extent, shape = x.shape[axis], (*x.shape[:axis], 1, *x.shape[axis + 1 :])
    x = sliced(b, x, {axis: range(extent)[::-1]}) if last else x
    place, stored = x.order.index(axis), permuted(x.shape, x.order)
    like = Tensor("", stored[:place] + stored[place + 1 :], _INDEX)
    kind = "ARG_MAX" if node.op_type == "ArgMax" else "ARG_MIN"
    found = Value(b.emit_as(kind, [b.stored(x)], [like], axis=place)[0], shape, x.order)
    found = binary(b, "SUB", b.literal(extent - 1, _INDEX), found) if last else found
    return _dropped(b, node, found, {axis})


@converts("TopK", Place.HOST, "axis k largest sorted", "constant k")
def _top(b: Builder, node: Node, x: Value, k: Value | None = None) -> list[Value]:
    axis, count = x.axis(node.integer("axis", -1)), b.scalar(k, "k") if k else node.integer("k")
    require(isinstance(count, int) and 0 < count <= x.shape[axis], f"k = {count} is impossible")
    largest = node.flag("largest", True)
    require(largest or x.is_float, "largest=0 needs float input")
    order, shape = x.ending_with(axis), (*x.shape[:axis], count, *x.shape[axis + 1 :])
    source = b.laid_out(x if largest else unary(b, "NEG", x), order)
    stored = permuted(shape, order)
    like = replace(source, shape=stored, dtype=x.dtype, quant=None if x.is_float else source.quant)
    results = b.emit_as("TOPK_V2", [source], [like, Tensor("", stored, _INDEX)], k=count)
    values, indices = (Value(tensor, shape, order) for tensor in results)
    return [values if largest else unary(b, "NEG", values), indices]


@converts("CumSum", Place.HOST, "exclusive reverse")
def _cumulative_sum(b: Builder, node: Node, x: Value, axis: Value) -> Value:
    place, source = x.order.index(x.axis(b.scalar(axis, "axis"))), b.stored(x)
    flags = {name: node.flag(name) for name in ("exclusive", "reverse")}
    return replace(x, tensor=b.emit("CUMSUM", [source], source.shape, axis=place, **flags))
