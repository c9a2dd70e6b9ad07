"""Laying out a layer's weights, parameters and micro-ops as the engines read them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.compiler.context import Context
from tilewright.compiler.sizes import ceil_div
from tilewright.compiler.units.window.layer import PerLane, Product
from tilewright.compiler.units.window.tiling import Chunk, Slab, Tiling
from tilewright.compiler.views import View
from tilewright.isa import buffers
from tilewright.isa.formats import Buffer, Segment, Uop
from tilewright.jit.builder import Kernel
from tilewright.jit.fields import param_rows
from tilewright.jit.memory import Block

Weights = NDArray[np.int8]


@dataclass(frozen=True)
class Code:
    """All that one chunk's instructions share, whichever pixels they compute."""

    kernel: Kernel
    weights: Block | None
    """None if MOVE makes them, or if they have scales."""
    weight_step: int
    span: int
    """GEMM's `run`, or the ALU's `taps`."""


def chunk_code(
    tiling: Tiling, reduction: Product | PerLane, slab: Slab, chunk: Chunk, context: Context
) -> Code:
    if isinstance(reduction, Product):
        return _product_code(tiling, reduction, slab, chunk, context)
    return _lane_code(tiling, reduction, slab, chunk, context)


def tap_steps(tiling: Tiling, chunk: Chunk) -> tuple[int, int]:
    """Bytes on chip from one kernel row to the next, and from one kernel column to the next."""
    (y_step, x_step), (_, cols, channels) = tiling.steps(chunk), tiling.input_shape(chunk)
    layer = tiling.layer
    return layer.y.dilation // y_step * cols * channels, layer.x.dilation // x_step * channels


def _product_code(
    tiling: Tiling, product: Product, slab: Slab, chunk: Chunk, context: Context
) -> Code:
    config, run, depth = tiling.config, tiling.run(chunk), tiling.weight_rows(chunk)
    if product.scales:
        return Code((Uop(),), None, depth, run)
    dy, dx = tap_steps(tiling, chunk)
    cols = len(chunk.kx) * len(chunk.channels) // run
    tiles, blocks = ceil_div(run, config.block_in), tiling.blocks(slab)
    kernel = tuple(
        Uop(dy=y * dy, dx=x * dx, weight=(y * cols + x) * tiles)
        for y in range(len(chunk.ky))
        for x in range(cols)
    )
    if product.moved:
        return Code(kernel, None, depth, run)
    if isinstance(product.weights, View):
        # Unless `weights_as_tiled`, a slab has one block or one chunk, and both orders agree.
        first = (slab.channels.start // config.block_out, blocks * tiling.starts[chunk])
        _, offset = context.address(product.weights.slice((*first, 0, 0), (1, 1, 1, 1)))
        beats = buffers.shape(Buffer.WEIGHTS, config).beats
        block = Block(offset, blocks * depth, beats, Segment.DATA, product.weights.storage)
        return Code(kernel, block, depth, run)
    padded = np.zeros((blocks * config.block_out, len(kernel), tiles * config.block_in), np.int8)
    weights = _dense_weights(product, product.weights, slab, chunk)
    padded[: len(slab.channels), :, :run] = weights.reshape(len(slab.channels), len(kernel), run)
    rows = padded.reshape(blocks, config.block_out, depth, config.block_in).transpose(0, 2, 3, 1)
    block = context.builder.constants.block(
        buffers.pack_weights(rows.reshape(blocks * depth, -1), Buffer.WEIGHTS, config)
    )
    return Code(kernel, block, depth, run)


def _dense_weights(product: Product, weights: Weights, slab: Slab, chunk: Chunk) -> Weights:
    """A chunk's weights, with the zero point between an output and other groups' inputs."""
    outputs, inputs = len(weights) // product.groups, weights.shape[3]
    taps = weights[:, chunk.ky.start : chunk.ky.stop, chunk.kx.start : chunk.kx.stop]
    shape = (len(slab.channels), *taps.shape[1:3], len(chunk.channels))
    result = np.full(shape, product.zero, np.int8)
    rows, cols = slab.channels, chunk.channels
    for group in range(rows.start // outputs, ceil_div(rows.stop, outputs)):
        top, bottom = max(group * outputs, rows.start), min((group + 1) * outputs, rows.stop)
        left, right = max(group * inputs, cols.start), min((group + 1) * inputs, cols.stop)
        if left < right:
            part = taps[top:bottom, :, :, left - group * inputs : right - group * inputs]
            into = result[top - rows.start : bottom - rows.start]
            into[..., left - cols.start : right - cols.start] = part
    return result


def _lane_code(
    tiling: Tiling, reduction: PerLane, slab: Slab, chunk: Chunk, context: Context
) -> Code:
    config, (taps, spans) = tiling.config, tiling.spans(chunk)
    dy, pixel = tap_steps(tiling, chunk)[0], tiling.input_shape(chunk)[2]
    uops = [(y, column, columns) for y in range(len(chunk.ky)) for column, columns in spans]
    if reduction.weights is None:
        # All blocks share a row of ones for each pattern of taps.
        patterns = list(dict.fromkeys(frozenset(columns) for _, columns in spans))
        addresses = [patterns.index(frozenset(columns)) for _, _, columns in uops]
        used = [[tap in pattern for tap in range(config.alu_taps)] for pattern in patterns]
        rows, step = np.repeat(np.array(used, np.int8), config.block_out, axis=1), 0
    else:
        addresses, step, blocks = list(range(len(uops))), len(uops), tiling.blocks(slab)
        wide = np.full((step, config.alu_taps, blocks * config.block_out), reduction.zero, np.int8)
        weights = reduction.weights[chunk.ky.start :, :, slab.channels.start : slab.channels.stop]
        for row, (y, _, columns) in zip(wide, uops):
            row[list(columns), : len(slab.channels)] = weights[y, list(columns.values())]
        rows = wide.reshape(step, config.alu_taps, blocks, -1).transpose(2, 0, 1, 3)
        rows = rows.reshape(blocks * step, -1)
    kernel = tuple(
        Uop(dy=y * dy, dx=column * pixel, weight=address)
        for (y, column, _), address in zip(uops, addresses)
    )
    block = context.builder.constants.block(buffers.pack_rows(rows, config))
    return Code(kernel, block, step, taps)


def param_block(tiling: Tiling, slab: Slab, context: Context) -> Block | None:
    """A slab's biases, followed in each row by its scales if they differ by channel."""
    config, finish = tiling.config, tiling.layer.finish
    if finish.bias is None and finish.scales is None:
        return None
    part = slice(slab.channels.start, slab.channels.stop)
    bias = np.zeros(len(slab.channels), np.int64) if finish.bias is None else finish.bias[part]
    scales = finish.scales and (finish.scales[0][part], finish.scales[1][part])
    return context.builder.constants.block(param_rows(bias, scales, config))


def table_block(tiling: Tiling, context: Context) -> Block | None:
    table = tiling.layer.finish.table
    if table is None:
        return None
    return context.builder.constants.block(buffers.pack_rows(table.astype("<i4"), tiling.config))
