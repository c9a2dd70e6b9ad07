"""Passes that remove work which need not be done."""

from dataclasses import replace

from tilewright.frontend.folding import Folder
from tilewright.frontend.passes.editor import is_open, number
from tilewright.frontend.passes.rewrite import Producers, each_op, rewrite
from tilewright.ops import Trait, definition, has
from tilewright.ops.ir import Graph, Op, Tensor


def fold_constants(graph: Graph) -> Graph:
    """Compute the operators whose inputs are all constant."""
    folder = Folder()
    return rewrite(graph, lambda op, _: folder.fold(op) or op)


@each_op
def remove_identities(op: Op, _: Producers) -> Op | tuple[Tensor, ...]:
    """Bypass the operators whose output is their input, with the same shape and scale."""
    if len(op.outputs) != 1 or not (len(op.inputs) == 1 or _adds_zero(op)):
        return op
    x, y = op.inputs[0], op.output
    alike = (x.shape, x.dtype, x.quant) == (y.shape, y.dtype, y.quant)
    return (x,) if alike and (len(op.inputs) > 1 or definition(op).idle(op)) else op


def _adds_zero(op: Op) -> bool:
    """As the mask of a model that hides nothing does."""
    in_float = has(op, Trait.ADDS) and op.output.dtype.kind == "f" and not op.inputs[1].quant
    return in_float and is_open(op) and bool(op.inputs[1].size) and number(op.inputs[1]) == 0


@each_op
def trim_windows(op: Op, _: Producers) -> Op:
    """Drop the rows and columns of a pool's window that only ever lie in the padding."""
    if not has(op, Trait.POOLS):
        return op
    kernel, padding = list(op.attrs["kernel"]), list(op.attrs["padding"])
    for side, margin in enumerate(op.attrs["padding"]):
        axis = side // 2
        outputs, stride = op.output.shape[1 + axis], op.attrs["stride"][axis]
        padded = op.inputs[0].shape[1 + axis] + sum(op.attrs["padding"][2 * axis :][:2])
        travel = padded - op.attrs["kernel"][axis] if side % 2 else (outputs - 1) * stride
        unused = max(margin - travel, 0)
        kernel[axis] -= unused
        padding[side] -= unused
    return replace(op, attrs={**op.attrs, "kernel": tuple(kernel), "padding": tuple(padding)})
