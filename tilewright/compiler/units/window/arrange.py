"""Reshaping a layer, without changing its result, so that it suits the hardware."""

from dataclasses import replace

import numpy as np

from tilewright.compiler.units.window.layer import Axis, Layer, PerLane, Product
from tilewright.compiler.views import View
from tilewright.config import Config
from tilewright.isa import rates
from tilewright.isa.formats import Mode

_MOST_PIXELS_FOLDED = 8
_WORTHWHILE = 0.8
"""Folding pixels makes the weights larger, so it must cut the cycles at least to this."""


def arrange(layer: Layer, config: Config) -> Layer:
    """Fill the vectors of a layer with few channels, and deal its images out to the planes."""
    if isinstance(layer.reduction, Product):
        layer = _fold_pixels(layer, layer.reduction, config)
    elif layer.dst.shape[3] % config.block_out:
        layer = _fold_row(layer, layer.reduction)
    return _split_planes(layer, config)


def _reshaped(layer: Layer, src: tuple[int, ...], dst: tuple[int, ...]) -> Layer | None:
    other = None
    if layer.other:
        splat = layer.finish.post.other_splat
        other = layer.other.reshape((*dst[:-1], 1) if splat else dst)
    views = layer.src.reshape(src), layer.dst.reshape(dst)
    if not views[0] or not views[1] or bool(other) != bool(layer.other):
        return None
    if not all(view.packed for view in (*views, other) if view):
        return None
    return replace(layer, src=views[0], dst=views[1], other=other)


def _fold_row(layer: Layer, reduction: PerLane) -> Layer:
    """An elementwise layer can take a whole row as the channels of one pixel."""
    finish = layer.finish
    per_channel = reduction.weights is not None or finish.bias is not None or finish.scales
    if per_channel or finish.post.other_splat or layer.x != Axis():
        return layer
    src, dst = ((*v.shape[:2], 1, v.shape[2] * v.shape[3]) for v in (layer.src, layer.dst))
    return (src[3] == dst[3] and _reshaped(layer, src, dst)) or layer


def _fold_pixels(layer: Layer, product: Product, config: Config) -> Layer:
    """Compute neighbouring pixels as the channels of one, with a wider kernel."""
    weights, x = product.weights, layer.x
    if isinstance(weights, View) or product.groups > 1 or layer.finish.post.other_splat:
        return layer
    if product.low or product.scales:
        return layer
    outputs, rows, cols, inputs = weights.shape
    images, height, width, _ = layer.dst.shape

    def cycles(pixels: int) -> float:
        vectors = rows * -(-x.extent(pixels) * inputs // config.block_in)
        group = rates.gemm_cycles(config.pixels, vectors, config)
        array = group * -(-pixels * outputs // config.block_out) / config.pixels
        # The mode is left out: stored tuning logs know a layer by the shape that this gives it.
        return max(array, rates.post_cycles(1, pixels * outputs, Mode.INT8, config)) / pixels

    pixels = min((n for n in range(1, _MOST_PIXELS_FOLDED + 1) if width % n == 0), key=cycles)
    if x.dilation > 1 or cycles(pixels) > _WORTHWHILE * cycles(1):
        return layer
    folded = _reshaped(layer, layer.src.shape, (images, height, width // pixels, pixels * outputs))
    if not folded:
        return layer
    wide = np.full((pixels, outputs, rows, x.extent(pixels), inputs), product.zero, np.int8)
    for pixel in range(pixels):
        wide[pixel, :, :, pixel * x.stride :][:, :, :cols] = weights
    bias, scales = layer.finish.bias, layer.finish.scales
    return replace(
        folded,
        reduction=replace(product, weights=wide.reshape(-1, *wide.shape[2:])),
        x=replace(x, kernel=x.extent(pixels), stride=pixels * x.stride),
        finish=replace(
            layer.finish,
            bias=None if bias is None else np.tile(bias, pixels),
            scales=scales and (np.tile(scales[0], pixels), np.tile(scales[1], pixels)),
        ),
    )


def _split_planes(layer: Layer, config: Config) -> Layer:
    """Each plane takes an equal run of images. Where rows are independent, images merge."""
    images = layer.dst.shape[0]
    # The planes share their weights.
    most = 1 if layer.weights_vary else config.batch
    planes = max(n for n in range(1, most + 1) if images % n == 0)
    if layer.y == Axis() and layer.src.shape[1] == layer.dst.shape[1] and not layer.weights_vary:
        rows = images // planes * layer.dst.shape[1]
        src, dst = ((planes, 1, rows, *view.shape[2:]) for view in (layer.src, layer.dst))
        if merged := _reshaped(layer, src, dst):
            return merged
    src, dst = ((planes, images // planes, *view.shape[1:]) for view in (layer.src, layer.dst))
    split = _reshaped(layer, src, dst)
    assert split, "splitting an axis never takes a copy"
    return split
