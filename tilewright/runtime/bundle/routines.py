"""Host operators as routines of the C runtime, with all that depends on scales worked out."""

import struct
from dataclasses import replace

import numpy as np

from tilewright.ops import Trait, by_kind, has, numerics
from tilewright.ops.checks import REAL, SCALED
from tilewright.ops.ir import Op
from tilewright.ops.kinds.normalise import by_distance
from tilewright.ops.numerics import by_pattern, every_byte, is_16_bit, is_byte
from tilewright.ops.registry import tabulate
from tilewright.runtime.bundle.format import Routine

_ROUNDINGS = by_kind({"QUANTIZE": Routine.QUANTISE, "QUANTIZE_LINEAR": Routine.QUANTISE_EVEN})
_SEARCHES = by_kind({"ARG_MAX": Routine.ARG_MAX, "ARG_MIN": Routine.ARG_MIN})
MEAN_WHOLE = 1
"""The role of an axis that a mean takes whole. For one with a mask, add that input's number."""


def routine(op: Op) -> tuple[Routine, bytes]:
    """The routine and its parameters; NONE if the operator has none."""
    x, y = op.inputs[0], op.outputs[0]
    if op.kind == "TRANSPOSE":
        return Routine.TRANSPOSE, np.array(op.attrs["perm"], "<u4").tobytes()
    if op.kind in _SEARCHES and x.dtype.name in REAL:
        return _SEARCHES[op.kind], struct.pack("<I", op.attrs["axis"] % len(x.shape))
    if any(tensor.quant and not tensor.quant.per_tensor for tensor in (x, y)):
        return Routine.NONE, b""
    if op.kind == "UNPADDED" and op.attrs["inner"] == "MEAN":
        return _mean(op)
    tables = [tensor.data for tensor in op.inputs[1:] if tensor.data is not None]
    of_one = has(op, Trait.ELEMENTWISE) and len(op.inputs) == 1
    if op.kind == "DEQUANTIZE" and is_16_bit(x):
        return Routine.NONE, b""  # C knows it by its kind, which spares a table of 256 KiB.
    if x.dtype.name in SCALED and (of_one or (op.kind == "DECODE" and tables)):
        return Routine.TABLE, by_pattern(x, tabulate(op, [every_byte(x), *tables])).tobytes()
    if op.kind == "SOFTMAX" and is_byte(x):
        return Routine.SOFTMAX, by_distance(op)[2].astype("<u4").tobytes()
    if op.kind == "SOFTMAX" and x.dtype == np.float32:
        return Routine.FLOAT_SOFTMAX, struct.pack("<f", op.attrs.get("beta", 1.0))
    if op.kind in _ROUNDINGS and x.dtype == np.float32 and y.dtype.name in SCALED:
        quant = numerics.quant(y)
        return _ROUNDINGS[op.kind], struct.pack("<fi", quant.scale, quant.zero)
    return Routine.NONE, b""


def _mean(op: Op) -> tuple[Routine, bytes]:
    """C has it if every open axis is summed."""
    x, y = op.inputs[0], op.output
    roles = [MEAN_WHOLE * (axis in op.attrs["axes"]) for axis in range(len(x.shape))]
    for mask, (number, axis) in enumerate(op.attrs["cuts"], 1):
        if number or not roles[axis]:
            return Routine.NONE, b""
        roles[axis] += mask
    if not all(tensor.quant and tensor.dtype.name in SCALED for tensor in (x, y)):
        return Routine.NONE, b""
    m, shift = numerics.fixed_point(*numerics.real_factors(replace(op, kind="MEAN", inputs=(x,))))
    if not 0 <= shift <= 62:
        return Routine.NONE, b""
    return Routine.MEAN, np.array([m, shift, *roles], "<u4").tobytes()
