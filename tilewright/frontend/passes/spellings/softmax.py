"""Softmaxes that are spelled out, and the guards that give zeros for a row masked throughout."""

import math
from dataclasses import replace
from functools import reduce

import numpy as np

from tilewright.frontend.passes.editor import FLOAT, Editor, is_open, number
from tilewright.ops import Trait, by_kind, has
from tilewright.ops.ir import Graph, Op, Tensor
from tilewright.ops.masks import DEEPEST, makes_logits, maskings
from tilewright.ops.numerics import constant_values

_LOWEST = float(np.finfo(FLOAT).min)
_COMBINING: dict[str, np.ufunc] = by_kind({"ADD": np.add, "SUB": np.subtract, "MUL": np.multiply})


def find_softmaxes(graph: Graph) -> Graph:
    """`exp(x) / sum(exp(x))` along the last axis, with or without the row's largest taken off."""
    editor = Editor(graph)
    for op in graph.ops:
        if op.kind != "DIV" or op.output.dtype != FLOAT or not is_open(op):
            continue
        exp, shape = editor.writer(op.inputs[0], "EXP"), op.output.shape
        if not exp or _of_rows(editor, op, "SUM") is not exp.output:
            continue
        x = exp.inputs[0]
        shift = editor.writer(x, "SUB")
        if shift and shift.output.shape[-1:] == shape[-1:]:
            largest = _of_rows(editor, shift, "REDUCE_MAX")
            x = largest if largest is editor.source(shift.inputs[0]) else x
        y = editor.emit(op, "SOFTMAX", [editor.reshaped(op, x, shape)], beta=1.0)
        editor.replace(op, y, "Softmax")
    return editor.edited()


def _of_rows(editor: Editor, op: Op, kind: str) -> Tensor | None:
    """The tensor whose rows give `op` its second input, one number for each, through `kind`."""
    shape, reduced = op.output.shape, op.inputs[1]
    if op.inputs[0].shape != shape or reduced.shape != (*shape[:-1], 1):
        return None
    # JAX starts its maximum from minus infinity.
    if floor := editor.writer(reduced, "MAXIMUM"):
        reduced = next((t for t in floor.inputs if number(t) != -math.inf), reduced)
        if sum(number(t) == -math.inf for t in floor.inputs) != 1:
            return None
    return _rows_reduced(editor, reduced, kind, shape[-1])


def _rows_reduced(editor: Editor, reduced: Tensor, kind: str, length: int) -> Tensor | None:
    op = editor.writer(reduced, kind)
    if op is None or (x := op.inputs[0]).shape[-1:] != (length,):
        return None
    return editor.source(x) if tuple(op.attrs["axes"]) == (len(x.shape) - 1,) else None


def drop_nan_guards(graph: Graph) -> Graph:
    """Take `where(isnan(p), 0, p)` from between a softmax `p` and the product that reads it.

    A softmax of finite logits is NaN only in a row whose mask is minus infinity throughout. Where
    a mask can have such a row, it is made finite, and the product's row is multiplied by zero.
    """
    guards = _Guards(Editor(graph))
    for op in graph.ops:
        if op.kind == "SELECT_V2" and op.output.dtype == FLOAT:
            guards.drop(op)
        elif op.kind == "BATCH_MATMUL":
            guards.move_past(op)
    return guards.editor.edited()


class _Guards:
    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._ranges: dict[Tensor, tuple[float, float]] = {}
        self._masks: dict[tuple[object, ...], tuple[Tensor, Tensor]] = {}
        """The layers of a model share their mask, and so what is made of it."""
        self._zeroed: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def drop(self, op: Op) -> None:
        editor, (condition, zero, weights) = self.editor, op.inputs
        softmax = editor.writer(weights, "SOFTMAX")
        if not softmax or number(zero) != 0 or softmax.output.shape != op.output.shape:
            return
        if softmax.attrs.get("beta", 1.0) != 1 or not self._tests(condition, softmax):
            return
        logits, masks = softmax.inputs[0], []
        for step in maskings(softmax, editor.writers):
            if step.op.output is not logits or not step.term or (step.factor, step.sign) != (1, 1):
                break
            logits = step.logits
            masks.append((step.term, step.condition, step.picks))
        if self._hides(logits):
            return
        lows = [self._range(mask)[0] for mask, _, _ in masks]
        if sum(min(low, 0) for low in lows) >= _LOWEST:
            editor.replace(op, weights)
        elif all(number(mask) == -math.inf for mask, where, _ in masks if where):
            mask, keep = self._finite(op, tuple(masks))
            masked = editor.emit(op, "ADD", [logits, mask])
            weights = editor.emit(op, "SOFTMAX", [masked], beta=1.0)
            if number(keep) != 1:
                self._zeroed[op.output] = weights, keep
                weights = editor.emit(op, "MUL", [weights, keep])
            editor.replace(op, weights, softmax.origin)

    def move_past(self, op: Op) -> None:
        if op.inputs[0] in self._zeroed and not op.attrs["adj_x"]:
            weights, keep = self._zeroed[op.inputs[0]]
            product = self.editor.emit(op, op.kind, [weights, op.inputs[1]], op.output, **op.attrs)
            self.editor.replace(op, self.editor.emit(op, "MUL", [product, keep]))

    def _tests(self, condition: Tensor, softmax: Op) -> bool:
        """Whether it says that the softmax is NaN, or that all of its row is minus infinity."""
        editor, shape = self.editor, softmax.output.shape
        if test := editor.writer(condition, "FUNCTION", "NOT_EQUAL"):
            tested = set(map(editor.source, test.inputs))
            is_nan = test.attrs.get("function", "IsNaN") == "IsNaN"
            return is_nan and tested == {softmax.output} and condition.shape == shape
        if condition.shape != (*shape[:-1], 1):
            return False
        each = _rows_reduced(editor, condition, "REDUCE_ALL", shape[-1])
        if none := editor.writer(condition, "LOGICAL_NOT"):
            others = _rows_reduced(editor, none.inputs[0], "REDUCE_ANY", shape[-1])
            negation = others and editor.writer(others, "LOGICAL_NOT")
            each = negation.inputs[0] if negation else None
        equal = editor.writer(each, "EQUAL") if each else None
        if not equal or number(equal.inputs[1]) != -math.inf:
            return False
        return editor.source(equal.inputs[0]) is editor.source(softmax.inputs[0])

    def _hides(self, logits: Tensor) -> bool:
        """Whether they are anything but a product that is scaled or capped, and so finite."""
        while op := self.editor.writer(logits, "MUL"):
            factors = [each for each in op.inputs if math.isfinite(number(each) or math.inf)]
            if len(factors) != 1:
                return True
            logits = op.inputs[op.inputs[0] is factors[0]]
        op = self.editor.writers.get(self.editor.source(logits))
        return not (op and makes_logits(op))

    def _range(self, tensor: Tensor, depth: int = DEEPEST) -> tuple[float, float]:
        if tensor not in self._ranges:
            self._ranges[tensor] = self._bounds(tensor, depth)
        return self._ranges[tensor]

    def _bounds(self, tensor: Tensor, depth: int) -> tuple[float, float]:
        if tensor.data is not None:
            values = constant_values(tensor)
            return float(values.min()), float(values.max())
        if tensor.dtype.kind != "f":
            stored = None if tensor.dtype == np.bool_ else np.iinfo(tensor.dtype)
            return (stored.min, stored.max) if stored else (0, 1)
        op = self.editor.writers.get(tensor)
        if op and depth and is_open(op):
            ranges = [self._range(each, depth - 1) for each in op.inputs]
            ends = []
            if op.kind == "CAST" or (
                has(op, Trait.MOVES) and len(ranges) == 1 and op.kind != "PAD"
            ):
                ends = [*ranges[0]]
            elif op.kind == "SELECT_V2":
                ends = [*ranges[1], *ranges[2]]
            elif combine := _COMBINING.get(op.kind):
                with np.errstate(all="ignore"):
                    ends = combine.outer(*np.array(ranges, FLOAT)).ravel().tolist()
            if ends and not any(map(math.isnan, ends)):
                return min(ends), max(ends)
        return -math.inf, math.inf

    def _finite(
        self, op: Op, masks: tuple[tuple[Tensor, Tensor | None, bool], ...]
    ) -> tuple[Tensor, Tensor]:
        """The masks as one finite term, and 1 for each row that they leave something of, or 0."""
        if masks not in self._masks:
            emit, zero = self.editor.emit, self.editor.constant(op, 0)
            terms = [
                emit(op, "SELECT_V2", [where, *(mask, zero)[:: 1 if picks else -1]])
                if where
                else mask
                for mask, where, picks in masks
            ]
            total = reduce(lambda a, b: emit(op, "ADD", [a, b]), terms)
            total = self.editor.reshaped(op, total, total.shape or (1,))
            rows = Tensor("", (*total.shape[:-1], 1), FLOAT)
            largest = emit(op, "REDUCE_MAX", [total], rows, axes=(len(total.shape) - 1,))
            lowest = self.editor.constant(op, _LOWEST)
            seen = emit(op, "GREATER_EQUAL", [largest, lowest], replace(rows, dtype=np.dtype(bool)))
            self._masks[masks] = (
                emit(op, "MAXIMUM", [total, lowest]),
                emit(op, "CAST", [seen], rows),
            )
        return self._masks[masks]
