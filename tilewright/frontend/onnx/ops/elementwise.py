"""Operators that treat each element alone, with broadcasting."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from tilewright.frontend.onnx.builder import FLOAT, Builder, check_shape
from tilewright.frontend.onnx.node import Node
from tilewright.frontend.onnx.registry import Place, converts, given
from tilewright.frontend.onnx.tensors import numpy_type, working_type
from tilewright.frontend.onnx.value import Value, permuted
from tilewright.ops import OPERATORS, Trait
from tilewright.ops.checks import require
from tilewright.ops.ir import Quant, Tensor
from tilewright.ops.numerics import OPEN, is_byte

_BOOL = np.dtype(np.bool_)
_UNSCALED = Quant((1.0,), (0,))

_KINDS = {
    "Abs": "ABS",
    "And": "LOGICAL_AND",
    "Ceil": "CEIL",
    "Cos": "COS",
    "Equal": "EQUAL",
    "Exp": "EXP",
    "Floor": "FLOOR",
    "Greater": "GREATER",
    "GreaterOrEqual": "GREATER_EQUAL",
    "HardSwish": "HARD_SWISH",
    "Less": "LESS",
    "LessOrEqual": "LESS_EQUAL",
    "Log": "LOG",
    "Neg": "NEG",
    "Or": "LOGICAL_OR",
    "Round": "ROUND",
    "Sigmoid": "LOGISTIC",
    "Sign": "SIGN",
    "Sin": "SIN",
    "Sqrt": "SQRT",
    "Tanh": "TANH",
    "Xor": "NOT_EQUAL",
}
"""The operators that are a kind as it stands. Its definition tells the rest."""
FUNCTION_DEFAULTS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf")},
    **{name: {} for name in ("Mish", "Reciprocal", "Sinh", "Softplus", "Softsign", "Tan")},
    "Celu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
    "Selu": {"alpha": 1.6732631921768188, "gamma": 1.0507010221481323},
    "Swish": {"alpha": 1.0},
    "ThresholdedRelu": {"alpha": 1.0},
}
"""The functions of the host's FUNCTION kind, each with its attributes and their defaults."""


def unary(
    b: Builder,
    kind: str,
    x: Value,
    dtype: np.dtype[Any] | None = None,
    quant: Quant | None = None,
    **attrs: Any,
) -> Value:
    like = Tensor("", x.tensor.shape, dtype or x.dtype, quant)
    return replace(x, tensor=b.emit_as(kind, [x.tensor], [like], **attrs)[0])


def labelled(b: Builder, x: Value, quant: Quant) -> Value:
    """The same stored numbers, read with `quant`."""
    return x if x.tensor.quant == quant else unary(b, "RESHAPE", x, quant=quant)


def through_floats(b: Builder, x: Value, function: Callable[[Value], Value]) -> Value:
    """Apply to bytes a float operator that commutes with scaling. It becomes integer again."""
    require(is_byte(x.tensor) and not x.is_constant, f"it does not support {x.dtype} input")
    quant = x.tensor.quant or _UNSCALED
    result = function(unary(b, "DEQUANTIZE", labelled(b, x, quant), FLOAT))
    return unary(b, "QUANTIZE_LINEAR", result, x.dtype, quant)


def cast(b: Builder, x: Value, dtype: np.dtype[Any]) -> Value:
    if x.dtype == dtype:
        return x
    if dtype == FLOAT and is_byte(x.tensor) and not x.is_constant:
        return unary(b, "DEQUANTIZE", labelled(b, x, _UNSCALED), FLOAT)
    return unary(b, "CAST", x, dtype)


def broadcast(
    b: Builder, kind: str, operands: Sequence[Value], dtype: np.dtype[Any], **attrs: Any
) -> Value:
    """Apply `kind` in the layout of the largest operand, so that only smaller ones move."""
    shapes = [list(x.shape) for x in operands]
    rank = max(x.rank for x in operands)
    operands = [b.reshaped(x, (1,) * (rank - x.rank) + x.shape) for x in operands]
    columns = [set(extents) - {1} for extents in zip(*(x.shape for x in operands), strict=True)]
    require(all(len(each) < 2 for each in columns), f"the shapes {shapes} do not broadcast")
    shape = tuple(min(each, default=1) for each in columns)
    check_shape(shape)
    straight = tuple(range(rank))
    lead = max(operands, key=lambda x: (not x.is_constant, x.size, not x.is_stored_in(straight)))
    forms = [_form_beside(x, lead) for x in operands]
    if lead.shape == shape and None not in forms:
        stored = lead.tensor.shape
    else:
        stored, forms = permuted(shape, lead.order), [None] * len(operands)
    tensors = [b.laid_out(x, lead.order, form) for x, form in zip(operands, forms, strict=True)]
    (result,) = b.emit_as(kind, tensors, [Tensor("", stored, dtype)], **attrs)
    return Value(result, shape, lead.order)


def _form_beside(x: Value, lead: Value) -> tuple[int, ...] | None:
    """The shape in which `x` broadcasts against `lead`'s tensor as it is, if there is one."""
    stored = lead.tensor.shape
    if x.shape == lead.shape:
        return stored
    if x.size == 1:
        return (1,) * len(stored)
    innermost = [axis for axis in lead.order if lead.shape[axis] != 1][-1:]
    if innermost and x.size == x.shape[innermost[0]] == stored[-1]:
        return (1,) * (len(stored) - 1) + (x.size,)
    # One image's channels, or rows, beside a tensor that only has more axes of extent 1.
    extents = iter(x.shape[axis] for axis in lead.order if lead.shape[axis] != 1)
    if [n for n in stored if n != 1] == [n for n in permuted(lead.shape, lead.order) if n != 1]:
        return tuple(1 if n == 1 else next(extents) for n in stored)
    return None


def binary(b: Builder, kind: str, x: Value, y: Value) -> Value:
    require(x.dtype == y.dtype, f"its operands are {x.dtype} and {y.dtype}")
    fused = {"activation": OPEN} if "activation" in OPERATORS[kind].attrs else {}
    return broadcast(b, kind, (x, y), x.dtype, **fused)


def _of_one(b: Builder, node: Node, x: Value) -> Value:
    kind = _KINDS[node.op_type]
    require(x.is_float or "int32" in OPERATORS[kind].types, f"its input is {x.dtype}")
    return unary(b, kind, x, _BOOL if Trait.COMPARES in OPERATORS[kind].traits else None)


def _of_two(b: Builder, node: Node, x: Value, y: Value) -> Value:
    kind = _KINDS[node.op_type]
    if Trait.COMPARES in OPERATORS[kind].traits:
        return broadcast(b, kind, (x, y), _BOOL)
    return binary(b, kind, x, y)


for _name, _kind in _KINDS.items():
    _place = Place.TABLE if Trait.CURVE in OPERATORS[_kind].traits else Place.HOST
    converts(_name, _place)(_of_one if OPERATORS[_kind].inputs == 1 else _of_two)


def function(name: str, b: Builder, node: Node, x: Value) -> Value:
    require(x.is_float, f"its input is {x.dtype}, not float")
    parameters = tuple(node.number(*each) for each in FUNCTION_DEFAULTS[name].items())
    return unary(b, "FUNCTION", x, function=name, parameters=parameters)


for _name, _defaults in FUNCTION_DEFAULTS.items():
    converts(_name, Place.TABLE, " ".join(_defaults))(partial(function, _name))


@converts("Gelu com.microsoft.Gelu", Place.TABLE, "approximate")
def _gelu(b: Builder, node: Node, x: Value) -> Value:
    require(x.is_float, f"its input is {x.dtype}, not float")
    return unary(b, "GELU", x, approximate=node.choice("approximate", "none", "tanh") == "tanh")


def _clamp(b: Builder, x: Value, low: float | None, high: float | None) -> Value:
    low, high = (None if n is None or abs(n) >= 3e38 else n for n in (low, high))
    require(not any(n is not None and math.isnan(n) for n in (low, high)), "a limit is NaN")
    if low is not None and high is not None:
        low = min(low, high)
    if x.is_float or x.is_constant or not is_byte(x.tensor):
        return unary(b, "CLAMP", x, activation=(low, high))
    quant = x.tensor.quant or _UNSCALED
    limits = tuple(None if n is None else (n - quant.zero) * quant.scale for n in (low, high))
    return through_floats(b, x, lambda real: unary(b, "CLAMP", real, activation=limits))


@converts("Relu", Place.ACCELERATOR)
def _relu(b: Builder, node: Node, x: Value) -> Value:
    return _clamp(b, x, 0.0, None)


@converts("Clip", Place.ACCELERATOR, "min max")
def _clip(
    b: Builder, node: Node, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    if not all(limit.is_constant for limit in (low, high) if limit):
        x = binary(b, "MAXIMUM", x, low) if low else x
        return binary(b, "MINIMUM", x, high) if high else x
    return _clamp(
        b,
        x,
        b.scalar(low, "minimum") if low else node.number("min", -math.inf),
        b.scalar(high, "maximum") if high else node.number("max", math.inf),
    )


@converts("Add Sub Mul", Place.ACCELERATOR)
def _arithmetic(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return binary(b, node.op_type.upper(), x, y)


@converts("Div", Place.ACCELERATOR, limits="on the host unless the divisor is constant")
def _div(b: Builder, node: Node, x: Value, y: Value) -> Value:
    if y.is_float and y.is_constant and not x.is_constant:
        return binary(b, "MUL", x, binary(b, "DIV", b.literal(1, FLOAT), y))
    return binary(b, "DIV", x, y)


@converts("Sum Mean Max Min", Place.ACCELERATOR)
def _variadic(b: Builder, node: Node, *inputs: Value | None) -> Value:
    kind = {"Max": "MAXIMUM", "Min": "MINIMUM"}.get(node.op_type, "ADD")
    result = reduce(partial(binary, b, kind), given(node, inputs))
    if node.op_type == "Mean":
        return binary(b, "MUL", result, b.literal(1 / len(inputs), FLOAT))
    return result


@converts("Pow", Place.TABLE, limits="on the host unless the exponent is one number")
def _pow(b: Builder, node: Node, x: Value, exponent: Value) -> Value:
    if x.dtype == exponent.dtype:
        return binary(b, "POW", x, exponent)
    return cast(b, binary(b, "POW", cast(b, x, FLOAT), cast(b, exponent, FLOAT)), x.dtype)


@converts("PRelu", Place.TABLE, limits="on the host unless there is one slope")
def _prelu(b: Builder, node: Node, x: Value, slope: Value) -> Value:
    return binary(b, "PRELU", x, slope)


@converts("Mod", Place.HOST, "fmod")
def _mod(b: Builder, node: Node, x: Value, y: Value) -> Value:
    return binary(b, "TRUNCATE_MOD" if node.flag("fmod") else "FLOOR_MOD", x, y)


@converts("Not", Place.HOST)
def _not(b: Builder, node: Node, x: Value) -> Value:
    return unary(b, "LOGICAL_NOT", x, _BOOL)


@converts("IsNaN", Place.HOST)
def is_nan(b: Builder, node: Node, x: Value) -> Value:
    return unary(b, "FUNCTION", x, _BOOL, function="IsNaN", parameters=())


@converts("IsInf", Place.HOST, "detect_negative detect_positive")
def _is_infinite(b: Builder, node: Node, x: Value) -> Value:
    require(x.is_float, f"its input is {x.dtype}, not float")
    negative, positive = (node.flag(f"detect_{sign}", True) for sign in ("negative", "positive"))
    # Nothing equals NaN.
    wanted = math.inf if positive else -math.inf if negative else math.nan
    x = unary(b, "ABS", x) if negative and positive else x
    return broadcast(b, "EQUAL", (x, b.literal(wanted, FLOAT)), _BOOL)


@converts("Where", Place.HOST)
def where(b: Builder, node: Node, condition: Value, x: Value, y: Value) -> Value:
    require(condition.dtype == _BOOL and x.dtype == y.dtype, "its inputs have the wrong types")
    return broadcast(b, "SELECT_V2", (condition, x, y), x.dtype)


@converts("Cast", Place.HOST, "to saturate round_mode", "float16 and float64 become float32")
def _cast(b: Builder, node: Node, x: Value) -> Value:
    return cast(b, x, working_type(numpy_type(node.integer("to"))))


@converts("CastLike", Place.HOST, "saturate round_mode")
def _cast_like(b: Builder, node: Node, x: Value, like: Value) -> Value:
    return cast(b, x, like.dtype)
