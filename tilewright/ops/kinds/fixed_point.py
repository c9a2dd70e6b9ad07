"""Norms and softmaxes between integer tensors, which no reference kernel defines to the bit.

Each stands for a float operator with the conversions around it, and its kernel is just that. The
vector unit's result is within one step of it.
"""

from dataclasses import replace

import numpy as np

from tilewright.ops import checks, numerics
from tilewright.ops.checks import BYTES, FLOAT
from tilewright.ops.ir import Array, Op, Shape, Tensor
from tilewright.ops.registry import Trait, define, evaluate

_STORED = (*BYTES, "int16", "int32")


def _rule(op: Op) -> Shape:
    checks.has_axis(op.inputs[0], 0)
    checks.has_type(op.output, _STORED)
    checks.has_scale(op.inputs[0], op.output)
    return checks.broadcast_inputs(op)


def _norm_rule(op: Op) -> Shape:
    checks.has_axes(op.inputs[0], op.attrs["axes"])
    for term in op.inputs[1:]:
        checks.has_type(term, FLOAT)
    return _rule(op)


def _in_float(op: Op, kind: str, *inputs: Array, **attrs: object) -> Array:
    tensors = tuple(Tensor("", x.shape, x.dtype) for x in inputs)
    real = replace(op, kind=kind, inputs=tensors, outputs=tensors[:1], attrs={**op.attrs, **attrs})
    return numerics.quantise_to_even(op.output, evaluate(real, inputs)[0])


@define(
    "FIXED_SOFTMAX", _rule, Trait.RANKS | Trait.SQUASHES, "beta by_peak", inputs=None, types=_STORED
)
def _softmax(op: Op, *inputs: Array) -> Array:
    """Along the last axis, of `beta` times the first input plus a second, if there is one.

    `by_peak` divides by the largest exponential, and not by their sum.
    """
    x, *mask = map(numerics.dequantise, op.inputs, inputs)
    logits = sum(mask, x.astype(np.float64) * op.attrs["beta"])
    if op.attrs["by_peak"]:
        return numerics.quantise_to_even(op.output, np.exp(logits - logits.max(-1, keepdims=True)))
    return _in_float(op, "SOFTMAX", logits, beta=1.0)


def _mask_rule(op: Op) -> Shape:
    checks.has_axis(op.output, 0)
    checks.has_type(op.output, ("int32",))
    checks.has_scale(op.output)
    checks.has_shape(op.inputs[0], (*op.output.shape[:-1], 1))
    return op.output.shape


@define("CAUSAL_MASK", _mask_rule, attrs="hidden", types=("int32",))
def _causal_mask(op: Op, positions: Array) -> Array:
    """For a softmax: zero up to each row's position, and `hidden` in the columns after it."""
    later = np.arange(op.output.shape[-1]) > positions
    return numerics.quantise_to_even(op.output, later * op.attrs["hidden"])


@define("FIXED_NORM", _norm_rule, attrs="axes centre epsilon", inputs=3, types=_STORED)
def _norm(op: Op, x: Array, scale: Array, offset: Array) -> Array:
    """Over `axes`, which are the last ones."""
    return _in_float(op, "NORMALISE", numerics.dequantise(op.inputs[0], x), scale, offset)
