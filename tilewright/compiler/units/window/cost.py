"""What a tiling asks of the engines and of the bus."""

from tilewright.compiler.context import Box
from tilewright.compiler.schedule.cost import Work
from tilewright.compiler.units.window.layer import Product
from tilewright.compiler.units.window.matrices import move_cycles
from tilewright.compiler.units.window.tiling import Tiling
from tilewright.compiler.views import rows_of
from tilewright.isa import rates
from tilewright.isa.formats import SCALE_SETS, Buffer


def work_of(tiling: Tiling) -> Work:
    layer, config = tiling.layer, tiling.config
    pixels = rows_of(layer.dst) * layer.dst.shape[3]
    cycles = pixels * tiling.total_blocks * tiling.cycles_per_output
    gemm = isinstance(layer.reduction, Product)
    mode = layer.finish.post.mode
    post = sum(rates.post_cycles(pixels, len(slab.channels), mode, config) for slab in tiling.slabs)
    engines = cycles * gemm, cycles * (not gemm), post * layer.sums
    vector = 0
    if join := layer.finish.join:
        tile = Box(0, range(tiling.rows), range(tiling.cols), tiling.slabs[0].channels)
        each = join.cycles(tile, join.taps, config)
        vector = each * layer.dst.shape[0] * tiling.places * len(tiling.slabs)
    if layer.wholes:
        moves, sets = sum(move_cycles(view, config) for view in layer.wholes), layer.dst.shape[1]
        return Work(*engines, tiling.weight_tiles, 0, 1, vector, moves, sets)
    beats = tiling.weight_tiles * rates.fill_cycles(Buffer.WEIGHTS, config)
    if scales := layer.scales:
        rows = tiling.total_blocks * scales.factors.shape[1] // SCALE_SETS
        beats += rows * rates.fill_cycles(Buffer.SCALES, config)
    return Work(*engines, tiling.weight_tiles, beats, layer.dst.shape[3] * gemm, vector)


def streamed_traffic(tiling: Tiling, buffer: int) -> tuple[int, float]:
    """For a streamed layer: its passes through the weights, and the beats of input it loads."""
    size = sum(map(tiling.input_bytes, tiling.slabs[0].chunks)) * len(tiling.layer.digits)
    shared = tiling.slabs[0].chunks == tiling.slabs[-1].chunks and 2 * size <= buffer
    loads = tiling.layer.dst.shape[0] * tiling.places * (1 if shared else len(tiling.slabs))
    # Its runs are short, so they get about half of the bus.
    return tiling.places // tiling.layer.weight_columns, 2 * rates.beats(
        loads * size, tiling.config
    )
