"""Quantising a model once for all of its sizes, from samples of any size."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright import frontend
from tilewright.errors import InputError
from tilewright.frontend.axes.source import OpenModel, Sizes, show
from tilewright.frontend.passes import optimise
from tilewright.frontend.precision import Precision
from tilewright.ops.ir import Array, Graph, Tensor

if TYPE_CHECKING:
    from tilewright.frontend.quantise import Judgement

_SHORTENED = 4
"""One in so many samples is also taken at the least sizes."""

Names = Sequence[str | None]


@dataclass(frozen=True)
class Quantiser:
    model: OpenModel
    calibration: Any
    """An input's samples may also be a list of arrays that differ in size."""
    weight_bits: int
    precision: Precision
    min_snr: float | None

    def judged(self, graph: Graph) -> "tuple[Graph, Judgement | None]":
        """`frontend.judged`, for a graph of any sizes."""
        return frontend.judged(
            graph,
            self._samples(graph) if self.model.axes else self.calibration,
            self.model.label,
            weight_bits=self.weight_bits,
            precision=self.precision,
        )

    def losses(self, sizes: Sizes, quantised: Graph) -> list[str]:
        """`frontend.check_signal`, for sizes that borrowed the quantisation."""
        from tilewright.frontend.quantise import Judgement

        try:
            judgement = Judgement(
                optimise(self.model.at(sizes)), quantised, self._samples(quantised)
            )
        except InputError:
            return []  # So little of each sample is left that all are the same.
        label = f"{self.model.label} with {show(sizes)}"
        return frontend.check_signal(judgement, self.min_snr, label, f"with {show(sizes)}, ")

    def _samples(self, graph: Graph) -> Any:
        """Repeated or cut to the graph's sizes. The quantiser refuses what is malformed."""
        given = self.calibration
        arrays = [given] if isinstance(given, np.ndarray) else given
        if not isinstance(arrays, list | tuple) or not arrays:
            return given
        if len(graph.inputs) == 1 < len(arrays):
            arrays = [arrays]
        if len(arrays) != len(graph.inputs):
            return given
        return list(map(self._fitted, arrays, graph.inputs, self.model.dims))

    def _fitted(self, samples: Any, tensor: Tensor, names: Names) -> Array:
        whole = {name: size for name, size in zip(names, tensor.shape) if name}
        if isinstance(samples, list | tuple):
            each = [_repeated(np.asarray(sample), names, whole, 0) for sample in samples]
            if len(shapes := {sample.shape for sample in each}) != 1:
                raise InputError(
                    f"the calibration samples for {tensor.name!r} have {len(shapes)} shapes; "
                    "give some, which differ only along the open axes"
                )
            array = np.stack(each)
        else:
            array = _repeated(np.asarray(samples), names, whole, 1)
        least = {name: sizes[0] for name, sizes in self.model.axes.items()}
        if not array.ndim or all(
            size >= self.model.largest[name] / 2 for name, size in least.items()
        ):
            return array
        # A mean, or attention, varies more over a few elements than over many. A short piece that
        # is repeated shows that at the largest size.
        pieces = _repeated(array[::_SHORTENED], names, least, 1)
        return np.concatenate([array, _repeated(pieces, names, whole, 1)])


def _repeated(array: Array, names: Names, sizes: Sizes, first: int) -> Array:
    """Its last axes are those of `names`. Any before the `first` counts samples."""
    for back, name in enumerate(names[::-1], 1):
        axis = array.ndim - back
        if name and axis >= first and 0 < array.shape[axis] != sizes[name]:
            array = array.take(range(sizes[name]), axis, mode="wrap")
    return array
