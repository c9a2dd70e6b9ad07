"""Giving a model at any size the constants, and the quantisation, of its largest."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.errors import ModelError
from tilewright.frontend.axes.runs import Run, Unfit, regroup
from tilewright.ops.edit import results, substituted
from tilewright.ops.ir import Graph, Op, Shape, Tensor
from tilewright.ops.registry import infer
from tilewright.ops.validate import validate


def numbered(graph: Graph) -> list[Tensor]:
    """In an order that graphs of one structure share."""
    given = *graph.inputs, *(state.tensor for state in graph.states)
    used = (tensor for op in graph.ops for tensor in (*op.inputs, *op.outputs))
    return list(dict.fromkeys((*given, *used, *results(graph))))


def _structure(graph: Graph) -> object:
    numbers = {tensor: number for number, tensor in enumerate(numbered(graph))}
    return (
        [(op.kind, [numbers[t] for t in (*op.inputs, *op.outputs)]) for op in graph.ops],
        [numbers[tensor] for tensor in results(graph)],
        [(t.dtype, len(t.shape), t.data is None) for t in numbers],
    )


def sharing(graph: Graph, top: Graph) -> Graph:
    """`graph`, with the very constants of `top` wherever they are equal."""
    if _structure(graph) != _structure(top):
        raise Unfit("the model has other operators than at its largest size")
    pairs = zip(numbered(graph), numbered(top), strict=True)
    return substituted(graph, {ours: theirs for ours, theirs in pairs if _equal(ours, theirs)})


def _equal(a: Tensor, b: Tensor) -> bool:
    if a.data is None or b.data is None or (a.shape, a.quant) != (b.shape, b.quant):
        return False
    return a.data is b.data or np.array_equal(a.data, b.data)


def resized(quantised: Graph, top: Graph, graph: Graph) -> Graph:
    """What `quantised` is to `top`, for a `graph` that is `sharing` with that.

    Whatever differs between the two is carried over by the names of operators and tensors. A
    constant may differ only by being the start of the larger one, as a table of positions is.
    """
    return _Resizer(top, graph).resized(quantised)


class _Resizer:
    def __init__(self, top: Graph, graph: Graph) -> None:
        self._graph = graph
        self._shapes: dict[tuple[str, Shape], Shape] = {}
        self._attrs: dict[tuple[str, str], dict[str, tuple[Any, Any]]] = {}
        self._tables: dict[tuple[str, Shape], Shape] = {}
        for large, small in zip(top.ops, graph.ops, strict=True):
            self._learn(large, small)
        self._unused: set[object] = {*self._attrs, *self._tables}
        self._tensors: dict[Tensor, Tensor] = {}

    def _learn(self, large: Op, small: Op) -> None:
        for before, after in zip(large.outputs, small.outputs, strict=True):
            self._shapes[before.name, before.shape] = after.shape
            self._shapes.setdefault((large.name, before.shape), after.shape)
        keys = large.attrs.keys() | small.attrs.keys()
        pairs = {key: (large.attrs.get(key), small.attrs.get(key)) for key in keys}
        if changed := {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}:
            self._attrs[large.name, large.kind] = changed
        for before, after in zip(large.inputs, small.inputs, strict=True):
            if before.data is not None and before is not after:
                if not _equal(_start(before, after.shape), after):
                    raise Unfit(f"its constant {before.name!r} has other values at each size")
                self._tables[large.name, before.shape] = after.shape

    def resized(self, quantised: Graph) -> Graph:
        for ours, theirs in zip(quantised.inputs, self._graph.inputs, strict=True):
            self._tensors[ours] = replace(ours, shape=theirs.shape)
        try:
            ops = tuple(map(self._op, quantised.ops))
            graph = substituted(replace(quantised, ops=()), self._tensors)
            validate(graph := replace(graph, ops=ops, macs=self._graph.macs))
        except ModelError as error:
            raise Unfit(f"its quantisation does not carry over ({error})") from None
        if self._unused or _shapes(results(graph)) != _shapes(results(self._graph)):
            raise Unfit("quantising merged something that depends on the size")
        return graph

    def _op(self, op: Op) -> Op:
        attrs = dict(op.attrs)
        for key, (before, after) in self._attrs.get((op.name, op.kind), {}).items():
            if attrs.get(key) != before:
                raise Unfit(f"quantising changed the {key} of {op.name!r}")
            attrs[key] = after
            self._unused.discard((op.name, op.kind))
        new = replace(op, inputs=tuple(self._input(op, x) for x in op.inputs), attrs=attrs)
        for number, y in enumerate(op.outputs):
            known = self._shapes.get((y.name, y.shape)) or self._shapes.get((op.name, y.shape))
            if op.kind == "RESHAPE" and not (known and math.prod(known) == new.inputs[0].size):
                known = _reshaped(op.inputs[0].shape, new.inputs[0].shape, y.shape)
            self._tensors[y] = replace(y, shape=known or infer(new)[number])
        return replace(new, outputs=tuple(self._tensors[y] for y in op.outputs))

    def _input(self, op: Op, x: Tensor) -> Tensor:
        if x.data is not None and (key := (op.name, x.shape)) in self._tables:
            self._unused.discard(key)
            return self._tensors.setdefault(x, _start(x, self._tables[key]))
        return self._tensors.get(x, x)


def _shapes(tensors: Sequence[Tensor]) -> list[Shape]:
    return [tensor.shape for tensor in tensors]


def _start(constant: Tensor, shape: Shape) -> Tensor:
    assert constant.data is not None
    data = np.array(constant.data[tuple(map(slice, shape))])
    return replace(constant, shape=data.shape, data=data)


def _reshaped(before: Shape, after: Shape, wanted: Shape) -> Shape:
    """What a reshape from `before` to `wanted` makes of `after`."""
    dims = [(Run(room, 0, n, "" if n == room else "open"),) for room, n in zip(before, after)]
    return tuple(math.prod(run.count for run in dim) for dim in regroup(dims, wanted))
