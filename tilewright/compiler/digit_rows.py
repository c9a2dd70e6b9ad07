"""Giving block-scaled products rows of bytes to read, and sums that cannot overflow.

A 16-bit row becomes two rows of bytes, which meet each weight together. What parts them is shared
by all products of that row, and what joins their results fuses with the operators after it.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tilewright.compiler.operators.blocks import largest_results, unfit_hardware
from tilewright.config import Config
from tilewright.ops import numerics
from tilewright.ops.edit import Names
from tilewright.ops.ir import Graph, Op, Quant, Tensor
from tilewright.ops.numerics import quant
from tilewright.ops.registry import macs

_REACH = 1 << 30


def in_digits(graph: Graph, config: Config) -> Graph:
    names, parted = Names.of(graph), dict[Tensor, Tensor]()
    ops = [
        each
        for op in graph.ops
        for each in (_rewritten(op, parted, names) if _is_wide(op, config) else [op])
    ]
    return replace(graph, ops=tuple(ops)) if parted else graph


def _is_wide(op: Op, config: Config) -> bool:
    if op.kind != "BLOCK_DENSE" or op.inputs[0].dtype != np.int16:
        return False
    return (
        bool(op.output.quant) and op.inputs[3].data is not None and not unfit_hardware(op, config)
    )


def _rewritten(op: Op, parted: dict[Tensor, Tensor], names: Names) -> Iterator[Op]:
    (x, weights, scales, bias), out = op.inputs, op.output

    def tensor(of: Tensor, label: str, rows: int, dtype: type, scale: float) -> Tensor:
        shape = *of.shape[:-1], *[rows] * (rows > 0), of.shape[-1]
        name = names.fresh(f"{of.name}/{label}")
        return Tensor(name, shape, np.dtype(dtype), Quant((scale,), (0,)))

    def part(kind: str, inputs: tuple[Tensor, ...], result: Tensor, **attrs: object) -> Op:
        return Op(kind, op.name, inputs, (result,), attrs, op.origin or op.kind)

    if x not in parted:
        parted[x] = tensor(x, "digits", 2, np.int8, 256 * quant(x).scale)
        yield part("DIGITS", (x,), parted[x])
    # Both rows get the bias, and the second counts for a 256th.
    factors = numerics.constant_values(scales).astype(np.float64)
    totals = numerics.constant_values(weights).reshape(*scales.shape, -1).sum(-1, np.int32)
    offset = (128 - quant(x).zero) * quant(x).scale * (totals * factors).sum(1)
    added = ((numerics.constant_values(bias) + offset) * 256 / 257).astype(np.float32)
    largest = (largest_results(op, 128 * 256 * quant(x).scale) + np.abs(added)).max()
    step = float(largest) / _REACH or 1.0
    sums = tensor(out, "sums", 2, np.int32, step)
    shifted = replace(bias, name=names.fresh(bias.name), data=added)
    attrs = {**op.attrs, "macs": macs(op)}
    yield replace(op, inputs=(parted[x], weights, scales, shifted), outputs=(sums,), attrs=attrs)
    rank, halves = len(sums.shape), []
    for row in 0, 1:
        sliced, flat = (tensor(out, "sum", rows, np.int32, step) for rows in (1, 0))
        begin = *[0] * (rank - 2), row, 0
        yield part("STRIDED_SLICE", (sums,), sliced, begin=begin, step=(1,) * rank)
        yield part("RESHAPE", (sliced,), flat)
        halves.append(flat)
    yield part("FROM_DIGITS", tuple(halves), out)
