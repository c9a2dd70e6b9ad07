"""Attention's keys. What all of them have in common moves every logit of a row alike.

A softmax ignores that, so it can leave the layer's bias, and the keys' steps get finer.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ops import Trait, evaluate, has
from tilewright.ops.ir import Array, Graph, Op, Tensor
from tilewright.ops.masks import maskings, unshaped
from tilewright.ops.numerics import OPEN

Reading = Mapping[Tensor, list[Op | None]]


@dataclass(frozen=True, eq=False)
class Keys:
    layer: Op
    channels: Array
    """Those of the layer that are keys. A fused projection has queries and values too."""
    product: Op
    tensors: tuple[Tensor, ...]
    """All that change with them."""


def scorings(graph: Graph) -> Iterator[tuple[Op, Op]]:
    """Each product of queries and keys, with its softmax."""
    writers = {tensor: op for op in graph.ops for tensor in op.outputs}
    for softmax in (op for op in graph.ops if op.kind == "SOFTMAX"):
        steps = maskings(softmax, writers)
        product = unshaped(steps[-1].logits if steps else softmax.inputs[0], writers)
        if product and product.kind == "BATCH_MATMUL":
            yield product, softmax


def find_keys(graph: Graph, reading: Reading) -> Iterator[Keys]:
    """Those that a dense layer gives, and of which nothing but a softmax sees the difference."""
    writers = {tensor: op for op in graph.ops for tensor in op.outputs}
    for product, softmax in scorings(graph):
        logits = [product.output]
        while (after := reading[logits[-1]]) != [softmax] and len(after) == 1 and after[0]:
            logits.append(after[0].outputs[0])
        rows = all(tensor.shape[-1:] == product.output.shape[-1:] for tensor in logits)
        replaces = any(step.condition and not step.hides for step in maskings(softmax, writers))
        layer = writers.get(product.inputs[1])
        while layer and _only_moves(layer):
            layer = writers.get(layer.inputs[0])
        if after != [softmax] or not rows or replaces or not layer or not _has_bias(layer):
            continue
        channels = _channels(layer, reading)
        keys = channels[product.inputs[1]]
        first = keys.take([0], -2 if product.attrs["adj_y"] else -1)
        changed = [tensor for tensor, held in channels.items() if np.isin(first, held).any()]
        ends = [op for t in changed for op in reading[t] if not (op and _only_moves(op))]
        if ends == [product] and first.size < keys.size and (keys == first).all():
            yield Keys(layer, np.unique(first), product, (*changed, *logits))


def _has_bias(op: Op) -> bool:
    if op.kind != "FULLY_CONNECTED" or op.attrs["activation"] != OPEN:
        return False
    return op.inputs[2].data is not None and op.output.dtype == np.float32


def _only_moves(op: Op) -> bool:
    return has(op, Trait.PERMUTES) or op.kind == "STRIDED_SLICE" or _picks(op)


def _picks(op: Op) -> bool:
    return op.kind == "GATHER" and op.inputs[1].data is not None


def _channels(layer: Op, reading: Reading) -> dict[Tensor, Array]:
    """For the layer's result, and all that is moved from it, the channel of each element."""
    y, word = layer.output, np.dtype(np.int32)
    found, pending = {y: np.broadcast_to(np.arange(y.shape[-1], dtype=word), y.shape)}, [y]
    for tensor in pending:
        for op in reading[tensor]:
            if op and _only_moves(op):
                move = replace(op, outputs=(replace(op.output, dtype=word),))
                rest = (each.data for each in op.inputs[1:] if each.data is not None)
                (found[op.output],) = evaluate(move, [found[tensor], *rest])
                pending.append(op.output)
    return found
