"""Operators that the compiler evaluates, since every shape is known."""

import math

import numpy as np

from tilewright.errors import ModelError
from tilewright.frontend.onnx.builder import FLOAT, Builder, check_shape
from tilewright.frontend.onnx.node import Node
from tilewright.frontend.onnx.ops.elementwise import where
from tilewright.frontend.onnx.registry import Place, converts
from tilewright.frontend.onnx.tensors import numpy_type, working_type
from tilewright.frontend.onnx.value import Value
from tilewright.ops.checks import require


@converts(
    "Constant", Place.COMPILER, "sparse_value value value_float value_floats value_int value_ints"
)
def _constant(b: Builder, node: Node) -> Value:
    """The reader has already taken every well-formed one."""
    raise ModelError("it must have exactly one value, of a numeric type")


@converts("Shape", Place.COMPILER, "start end")
def _shape(b: Builder, node: Node, x: Value) -> Value:
    return b.literal(x.shape[node.integer("start", 0) : node.integer("end", x.rank)], np.int64)


@converts("Size", Place.COMPILER)
def _size(b: Builder, node: Node, x: Value) -> Value:
    return b.literal(x.size, np.int64)


@converts("ConstantOfShape", Place.COMPILER, "value")
def _constant_of_shape(b: Builder, node: Node, shape: Value) -> Value:
    fill, extents = node.attrs.get("value", np.zeros(1, FLOAT)), b.integers(shape, "shape")
    require(isinstance(fill, np.ndarray) and fill.size == 1, "its value must be one number")
    check_shape(extents)
    return b.literal(np.broadcast_to(fill.reshape(()), extents))


@converts("Range", Place.COMPILER, "stash_type", "constant inputs")
def _range(b: Builder, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    first, end, step = (b.scalar(each, "bound") for each in (start, limit, delta))
    require(step and all(map(math.isfinite, (first, end, step))), "it never reaches its limit")
    count = max(math.ceil((end - first) / step), 0)
    b.spend(8 * count)
    return b.literal(first + step * np.arange(count), start.dtype)


@converts("EyeLike", Place.COMPILER, "dtype k")
def _eye(b: Builder, node: Node, x: Value) -> Value:
    require(x.rank == 2, "it needs a matrix")
    dtype = working_type(numpy_type(node.integer("dtype"))) if "dtype" in node.attrs else x.dtype
    b.spend(x.size * dtype.itemsize)
    return b.literal(np.eye(x.shape[0], x.shape[1], node.integer("k", 0), dtype))


@converts("Trilu", Place.COMPILER, "upper", "on the host unless its input is constant")
def _triangle(b: Builder, node: Node, x: Value, diagonal: Value | None = None) -> Value:
    require(x.rank >= 2, "it needs a matrix")
    rows, cols = x.shape[-2:]
    b.spend(rows * cols)
    offset = min(max(b.scalar(diagonal, "diagonal") if diagonal else 0, -rows), cols)
    upper = node.flag("upper", True)
    below = np.tri(rows, cols, offset - upper, dtype=bool)
    return where(b, node, b.literal(~below if upper else below), x, b.literal(0, x.dtype))
