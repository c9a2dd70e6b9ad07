"""Taking float norms and softmaxes of integer tensors into fixed point, for the vector unit.

The conversions on either side go with them. A result that is wanted in float leaves as int32.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.jit.vector.real import MOST_OCTAVES, OCTAVE_BITS
from tilewright.ops import Trait, by_kind, evaluate, has, numerics
from tilewright.ops.edit import Names, remove_dead_code
from tilewright.ops.ir import Array, Graph, Op, Quant, Shape, Tensor
from tilewright.ops.masks import Masking, maskings, unshaped
from tilewright.ops.numerics import OPEN

MASK_STEP = math.log(2) / 2**OCTAVE_BITS
MASK_REACH = 2 * MOST_OCTAVES * math.log(2)
_WIDE_BITS = 26
_FLOAT = np.dtype(np.float32)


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
        self._results: dict[Op, Tensor] = {}
        """The integers that stand for each float result."""
        self._made: dict[tuple[object, ...], Tensor] = {}

    def add(self, op: Op) -> None:
        quantises = has(op, Trait.CONVERTS) and op.inputs[0].dtype == _FLOAT and op.output.quant
        real = unshaped(op.inputs[0], self._writers) if quantises else op
        writer, made = self._writers.get(op.inputs[0]), None
        if op.kind == "ROW_QUANTIZE" and writer and writer.kind == "SOFTMAX" and rewritable(writer):
            made = self._softmax(writer, op.output, by_peak=True)
        elif real and rewritable(real):
            made = _REWRITES[real.kind](self, real, op.output if quantises else None)
        elif op.kind == "STRIDED_SLICE" and (whole := unshaped(op.inputs[0], self._writers)):
            made = self._sliced(op, self._results[whole]) if whole in self._results else None
        if made and op.output.quant:
            op = replace(op, kind="RESHAPE", inputs=(made,), attrs={})
        elif made:
            self._results[op] = made
            op = Op("DEQUANTIZE", op.name, (made,), op.outputs, {})
        self.ops.append(op)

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

    def _sliced(self, op: Op, whole: Tensor) -> Tensor:
        """A part of a result, such as the class token, leaves as the whole does."""
        x = self._reshaped(op, whole, op.inputs[0].shape)
        return self._emit(op, op.kind, [x], replace(x, shape=op.output.shape), **op.attrs)

    def _stored(self, op: Op, real: Tensor) -> Tensor | None:
        """The integers that a float tensor is converted from, if it is."""
        writer = unshaped(real, self._writers)
        x = writer.inputs[0] if writer and writer.kind == "DEQUANTIZE" else None
        if x is None or x.data is not None or not (x.quant and x.quant.per_tensor):
            return None
        return self._reshaped(op, x, real.shape)

    # A softmax, with the masks that are added to its logits or that replace some.

    def _softmax(self, op: Op, like: Tensor | None, by_peak: bool = False) -> Tensor | None:
        padding = None
        if (writer := self._writers.get(op.inputs[0])) and writer.kind == "HIDE":
            op, padding = replace(op, inputs=writer.inputs[:1]), writer.inputs[1]
        steps = maskings(op, self._writers)
        x = self._stored(op, steps[-1].logits if steps else op.inputs[0])
        if x is None or any(step.condition and not step.hides for step in steps):
            return None
        beta, masks = op.attrs.get("beta", 1.0), []
        for step in steps:
            if mask := self._term(step, beta):
                masks.append(mask)
            beta *= step.factor
        inputs = [x, self._mask(op, masks)] if masks else [x]
        if padding:
            inputs[1:] = [self._with_padding(op, padding, *inputs[1:])]
        like = replace(like or _wide(1), shape=x.shape)
        made = self._emit(op, "FIXED_SOFTMAX", inputs, like, beta=beta, by_peak=by_peak)
        return self._reshaped(op, made, op.output.shape)

    def _with_padding(self, op: Op, padding: Tensor, mask: Tensor | None = None) -> Tensor:
        """The padding of an open axis lies even below a row that the model's own mask hides."""
        row = replace(padding, shape=padding.shape[-1:], quant=Quant((MASK_STEP,), (0,)))
        padding = self._emit(_masking(op), "RESHAPE", [padding], row)
        if mask is None:
            return padding
        like = replace(mask, shape=np.broadcast_shapes(mask.shape, row.shape))
        return self._emit(_masking(op), "HIDE", [mask, padding], like)

    def _term(self, step: Masking, beta: float) -> Tensor | None:
        """What it as good as adds to the logits, if anything."""
        op, term = step.op, step.term
        if term is None:
            return None
        if step.condition:
            choices = (term, self._constant(op, 0))[:: 1 if step.picks else -1]
            term = self._float(op, "SELECT_V2", step.condition, *choices)
        if (factor := beta * step.sign) != 1:
            term = self._float(op, "MUL", term, self._constant(op, factor), activation=OPEN)
        return term

    def _float(self, op: Op, kind: str, *inputs: Tensor, **attrs: Any) -> Tensor:
        shape = np.broadcast_shapes(*(each.shape for each in inputs))
        return self._emit(_masking(op), kind, inputs, Tensor("", shape, _FLOAT), **attrs)

    def _mask(self, op: Op, masks: list[Tensor]) -> Tensor:
        """Their sum, in the units of the logits."""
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
