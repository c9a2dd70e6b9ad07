"""Whether a layer's tiles fit the buffers. Hand schedules and the tuner's pass the same test."""

from collections.abc import Iterator

from tilewright.compiler.schedule.conflicts import Demand, overflow, refusal
from tilewright.compiler.schedule.spec import Schedule
from tilewright.compiler.schedule.unit import Setting
from tilewright.compiler.sizes import ceil_div, staged_tile_bytes
from tilewright.compiler.units.window.layer import Product
from tilewright.compiler.units.window.tiling import Tiling
from tilewright.compiler.views import View


def check_tiling(tiling: Tiling, setting: Setting, wanted: Schedule) -> None:
    layer, block = tiling.layer, tiling.config.block_out
    if wanted.channels and wanted.channels % block and wanted.channels < layer.dst.shape[4]:
        raise refusal(
            layer, f"channels = {wanted.channels} splits a block; use a multiple of {block}"
        )
    if wanted.chunk and not isinstance(layer.reduction, Product):
        raise refusal(layer, "chunk is for GEMM, and this layer runs on the ALU; leave it out")
    by_block = isinstance(layer.reduction.weights, View) and not layer.weights_as_tiled
    if by_block and not layer.wholes and min(len(tiling.slabs[0].chunks), tiling.widest) > 1:
        raise refusal(
            layer,
            "weights that are computed at run time and summed in chunks load a block at a time; "
            f"use channels = {block}, or a larger chunk",
        )
    for demand in _demands(tiling, setting, wanted):
        if demand.needed > demand.capacity:
            raise overflow(layer, demand)


def _demands(tiling: Tiling, setting: Setting, wanted: Schedule) -> Iterator[Demand]:
    layer, config, blocks = tiling.layer, tiling.config, tiling.widest
    channels = max(len(slab.channels) for slab in tiling.slabs)
    chunks = {chunk for slab in tiling.slabs for chunk in slab.chunks}
    pixels, smaller = tiling.rows * tiling.cols, "use fewer rows, cols or channels"
    gemm = isinstance(layer.reduction, Product)
    yield Demand(
        "the GEMM accumulators (acc_depth)" if gemm else "the ALU accumulators (alu_depth)",
        blocks * pixels * (wanted.buffers or 1),
        tiling.accumulators,
        "rows",
        smaller + ", or fewer buffers" * ((wanted.buffers or 1) > 1),
    )
    # With scales, each block of outputs has instructions of its own.
    weights = (1 if layer.scales else blocks) * max(map(tiling.weight_rows, chunks))
    if gemm:
        fix = "use fewer channels, or a smaller chunk"
        yield Demand("the weight buffer (weight_depth)", weights, config.weight_depth, "tiles", fix)
    fewer = "use fewer channels"
    if not gemm and layer.reduction.weights is not None:
        yield Demand("the tap buffer (tap_depth)", weights, config.tap_depth, "rows", fewer)
    if layer.finish.bias is not None or layer.finish.scales:
        rows = ceil_div(channels, config.lanes)
        yield Demand("the parameter buffer (param_depth)", rows, config.param_depth, "rows", fewer)
    if join := layer.finish.join:
        entries = channels * join.tables
        yield Demand("the curves (curve_depth)", entries, config.curve_depth, "entries", fewer)
    if each := setting.staged * layer.dst.itemsize + layer.scratch:
        size, room = pixels * channels * each, staged_tile_bytes(config)
        yield Demand("a slot of the staging buffer (act_kib)", size, room, "bytes", smaller)
    if setting.buffer:
        size = max(map(tiling.input_bytes, chunks)) * (wanted.input_buffers or 1)
        fix = f"{smaller}, a smaller chunk, or fewer input_buffers"
        yield Demand("the streaming buffer (act_kib)", size, setting.buffer, "bytes", fix)
