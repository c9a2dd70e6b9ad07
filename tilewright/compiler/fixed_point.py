"""Taking float norms and softmaxes of integer tensors into fixed point, for the vector unit.

The conversions on either side go with them. A result that is wanted in float leaves as int32.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.jit.vector.real import MOST_OCTAVES, OCTAVE_BITS
from tilewright.ops import Trait, by_kind, evaluate, has, numerics
from tilewright.ops.edit import Names, remove_dead_code
from tilewright.ops.ir import Array, Graph, Op, Quant, Shape, Tensor
from tilewright.ops.numerics import OPEN

MASK_STEP = math.log(2) / 2**OCTAVE_BITS
MASK_REACH = 2 * MOST_OCTAVES * math.log(2)
_HIDDEN = -1e4
"""A logit that is replaced by this or less is masked."""
_WIDE_BITS = 26
_FLOAT = np.dtype(np.float32)
_Masked = tuple[Tensor, float, Tensor]


def in_fixed_point(graph: Graph) -> Graph:
    """Every tensor that is still needed keeps its name."""
    rewriter = _Rewriter(graph)
    for op in graph.ops:
        rewriter.add(op)
    ops = tuple(rewriter.ops)
    return graph if ops == graph.ops else remove_dead_code(replace(graph, ops=ops))


def rewritable(op: Op) -> bool:
    """Whether it goes into fixed point, provided that it reads converted integers."""
    if op.kind not in _REWRITES or op.attrs.get("keep_float"):
        return False
    return op.output.dtype == _FLOAT and op.output.size > 0


def _masks(op: Op) -> bool:
    """Whether it is of a kind that adds to logits, or replaces some."""
    return op.kind in _MASKS and op.attrs.get("activation", OPEN) == OPEN


def _masking(op: Op) -> Op:
    """So that reports say that the host prepares the mask, and not that it runs `op`."""
    return replace(op, origin="MASK")


def _wide(reach: float) -> Tensor:
    """The int32 format for values of up to this size."""
    scale = 2.0 ** (math.frexp(max(reach, 1e-20))[1] - _WIDE_BITS)
    return Tensor("", (), np.dtype(np.int32), Quant((scale,), (0,)))


class _Rewriter:
    def __init__(self, graph: Graph) -> None:
        self.ops: list[Op] = []
        self._names = Names.of(graph)
        self._writers = {tensor: op for op in graph.ops for tensor in op.outputs}
        self._made: dict[tuple[object, ...], Tensor] = {}

    def add(self, op: Op) -> None:
        quantises = has(op, Trait.CONVERTS) and op.inputs[0].dtype == _FLOAT and op.output.quant
        real = self._writer(op.inputs[0]) if quantises else op
        writer, made = self._writers.get(op.inputs[0]), None
        if op.kind == "ROW_QUANTIZE" and writer and writer.kind == "SOFTMAX" and rewritable(writer):
            made = self._softmax(writer, op.output, by_peak=True)
        elif real and rewritable(real):
            made = _REWRITES[real.kind](self, real, op.output if quantises else None)
        if made and op.output.quant:
            op = replace(op, kind="RESHAPE", inputs=(made,), attrs={})
        elif made:
            op = Op("DEQUANTIZE", op.name, (made,), op.outputs, {})
        self.ops.append(op)

    def _writer(self, tensor: Tensor) -> Op | None:
        """Seen through reshapes."""
        op = self._writers.get(tensor)
        while op and op.kind == "RESHAPE":
            op = self._writers.get(op.inputs[0])
        return op

    def _emit(
        self, op: Op, kind: str, inputs: Sequence[Tensor], like: Tensor, **attrs: Any
    ) -> Tensor:
        """What several operators need alike, such as their mask, is made once."""
        key = kind, *inputs, like.shape, like.dtype, like.quant, *attrs.items()
        if key not in self._made:
            output = replace(like, name=self._names.fresh(f"{op.name}/{kind.lower()}"), data=None)
            made = Op(kind, op.name, tuple(inputs), (output,), attrs, op.origin or op.kind)
            if all(each.data is not None for each in inputs):
                arrays = list(map(numerics.constant_values, inputs))
                output = replace(output, data=evaluate(made, arrays)[0])
            else:
                self.ops.append(made)
            self._made[key] = output
        return self._made[key]

    def _constant(self, op: Op, values: Array | float) -> Tensor:
        data = np.asarray(values, _FLOAT, order="C")
        key = data.shape, data.tobytes()
        if key not in self._made:
            name = self._names.fresh(f"{op.name}/constant")
            self._made[key] = Tensor(name, data.shape, _FLOAT, data=data)
        return self._made[key]

    def _reshaped(self, op: Op, x: Tensor, shape: Shape) -> Tensor:
        return x if x.shape == shape else self._emit(op, "RESHAPE", [x], replace(x, shape=shape))

    def _transposed(self, op: Op, x: Tensor, order: Shape) -> Tensor:
        if list(order) == sorted(order):
            return x
        like = replace(x, shape=tuple(x.shape[axis] for axis in order))
        return self._emit(op, "TRANSPOSE", [x], like, perm=order)

    def _stored(self, op: Op, real: Tensor) -> Tensor | None:
        """The integers that a float tensor is converted from, if it is."""
        writer = self._writer(real)
        x = writer.inputs[0] if writer and writer.kind == "DEQUANTIZE" else None
        if x is None or x.data is not None or not (x.quant and x.quant.per_tensor):
            return None
        return self._reshaped(op, x, real.shape)

    # A softmax, with the masks that are added to its logits or that replace some.

    def _softmax(self, op: Op, like: Tensor | None, by_peak: bool = False) -> Tensor | None:
        real, beta, masks = op.inputs[0], op.attrs.get("beta", 1.0), []
        while (x := self._stored(op, real)) is None:
            writer = self._writers.get(real)
            if not writer or not _masks(writer) or not (parts := _MASKS[writer.kind](self, writer)):
                return None
            real, factor, mask = parts
            if beta != 1:
                mask = self._float(op, "MUL", mask, self._constant(op, beta), activation=OPEN)
            masks.append(mask)
            beta *= factor
        inputs = [x, self._mask(op, masks)] if masks else [x]
        like = replace(like or _wide(1), shape=x.shape)
        return self._emit(op, "FIXED_SOFTMAX", inputs, like, beta=beta, by_peak=by_peak)

    # Each gives the logits that `op` masks, their factor, and what it as good as adds to them.

    def _added(self, op: Op) -> _Masked | None:
        return next(((logits, 1, other) for logits, other in self._sides(op)), None)

    def _subtracted(self, op: Op) -> _Masked | None:
        logits, other = op.inputs
        if (logits, other) not in self._sides(op):
            return None
        return logits, 1, self._float(op, "MUL", other, self._constant(op, -1), activation=OPEN)

    def _scaled_and_added(self, op: Op) -> _Masked | None:
        logits, scale, offset = op.inputs
        factors = {*numerics.constant_values(scale).flat} if scale.data is not None else set()
        return (logits, float(factors.pop()), offset) if len(factors) == 1 else None

    def _replaced(self, op: Op) -> _Masked | None:
        for logits, other in self._sides(op):
            if other.data is not None and (other.data <= _HIDDEN).all():
                choices = [self._constant(op, 0) if t is logits else t for t in op.inputs[1:]]
                return logits, 1, self._float(op, "SELECT_V2", op.inputs[0], *choices)
        return None

    def _sides(self, op: Op) -> Iterator[tuple[Tensor, Tensor]]:
        """Its last two inputs, in each order in which the first may be logits."""
        for logits, other in op.inputs[-2:], op.inputs[:-3:-1]:
            writer = self._writer(logits)
            leads_on = writer and (writer.kind == "DEQUANTIZE" or _masks(writer))
            if leads_on and logits.shape == op.output.shape:
                yield logits, other

    def _float(self, op: Op, kind: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        shape = np.broadcast_shapes(*(each.shape for each in inputs))
        return self._emit(_masking(op), kind, inputs, Tensor("", shape, _FLOAT), **attrs)

    def _mask(self, op: Op, masks: list[Tensor]) -> Tensor:
        """Their sum, in the units of the logits. The host prepares one that is not constant."""
        total = masks[0]
        for mask in masks[1:]:
            total = self._float(op, "ADD", total, mask, activation=OPEN)
        for kind, limit in ("MAXIMUM", -MASK_REACH), ("MINIMUM", MASK_REACH):
            total = self._float(op, kind, total, self._constant(op, limit))
        like = Tensor("", total.shape, np.dtype(np.int32), Quant((MASK_STEP,), (0,)))
        return self._emit(_masking(op), "QUANTIZE_LINEAR", [total], like)

    # A norm over any axes, which are brought together at the end.

    def _norm(self, op: Op, like: Tensor | None) -> Tensor | None:
        real, *terms = op.inputs
        x = self._stored(op, real)
        if x is None or any(t.data is None or not np.isfinite(t.data).all() for t in terms):
            return None
        axes = sorted({axis % len(x.shape) for axis in op.attrs["axes"]})
        order = (*(axis for axis in range(len(x.shape)) if axis not in axes), *axes)
        arrays = [np.array(numerics.constant_values(term), ndmin=len(order)) for term in terms]
        largest = math.sqrt(math.prod(x.shape[axis] for axis in axes))
        reach = float(largest * np.abs(arrays[0]).max() + np.abs(arrays[1]).max())
        x = self._transposed(op, x, order)
        result = self._emit(
            op,
            "FIXED_NORM",
            [x, *(self._constant(op, array.transpose(order)) for array in arrays)],
            replace(like or _wide(reach), shape=x.shape),
            **{**op.attrs, "axes": tuple(range(len(order) - len(axes), len(order)))},
        )
        return self._transposed(op, result, tuple(map(order.index, range(len(order)))))


_REWRITES: dict[str, Callable[[_Rewriter, Op, Tensor | None], Tensor | None]] = by_kind(
    {"SOFTMAX": _Rewriter._softmax, "NORMALISE": _Rewriter._norm}
)
_MASKS = by_kind(
    {
        "ADD": _Rewriter._added,
        "SUB": _Rewriter._subtracted,
        "AFFINE": _Rewriter._scaled_and_added,
        "SELECT_V2": _Rewriter._replaced,
    }
)
