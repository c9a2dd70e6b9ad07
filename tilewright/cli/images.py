"""Noticing that a picture's pixels were scaled otherwise than its model expects."""

from collections.abc import Sequence

from tilewright.api import match_files
from tilewright.frontend.data.given import Given
from tilewright.frontend.data.pictures import is_image
from tilewright.frontend.data.pixels import SCALINGS, Scaling, takes_reals
from tilewright.ops import numerics
from tilewright.ops.ir import Graph, Tensor
from tilewright.runtime.inputs import input_ports
from tilewright.runtime.program import Program
from tilewright.runtime.ranges import input_range, quantised_range
from tilewright.support import progress

_LEAST_OVERLAP = 0.4
_MOST_SHORTFALL = 0.25
"""Of the overlap that the best scaling has."""


def check_pixels(
    model: Graph | Program, given: Sequence[Given] | None, scaling: Scaling | None
) -> None:
    """Warn if a picture's values would fall on few steps of an input of reals, or outside them."""
    ports, chosen = input_ports(model), scaling or SCALINGS["unit"]
    for each, port in zip(match_files(given, ports) if given else (), ports):
        if is_image(each.path) and (known := _range(model, port.tensor)):
            overlaps = {other: _overlap(other, *known) for other in (chosen, *SCALINGS.values())}
            best = max(overlaps, key=overlaps.__getitem__)
            if overlaps[chosen] < max(_LEAST_OVERLAP, overlaps[best] - _MOST_SHORTFALL):
                progress.warn(
                    f"input {port.label} is quantised for {known[0]:.3g} to "
                    f"{known[1]:.3g}, which does not suit --pixels {chosen.name}; "
                    f"the nearest is --pixels {best.name}"
                )


def _range(model: Graph | Program, tensor: Tensor) -> tuple[float, float] | None:
    if tensor.quant and takes_reals(tensor):
        low, high = numerics.dequantise(tensor, numerics.every_byte(tensor)[[0, -1]]).tolist()
        return low, high
    if isinstance(model, Graph):
        return quantised_range(model.ops, tensor)
    return input_range(model, tensor)


def _overlap(scaling: Scaling, low: float, high: float) -> float:
    """The share of two ranges' union that both cover."""
    least, most = scaling.ends
    return (min(most, high) - max(least, low)) / (max(most, high) - min(least, low))
