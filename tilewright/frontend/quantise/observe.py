"""What a float graph's tensors hold on the calibration data, in memory of a fixed size."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from tilewright.errors import InputError
from tilewright.frontend.quantise import kinds
from tilewright.frontend.quantise.feedback import Correlations
from tilewright.frontend.quantise.fold import real_values
from tilewright.frontend.quantise.ranges import Histogram
from tilewright.frontend.quantise.samples import Samples, Tracer
from tilewright.ops import Trait, has
from tilewright.ops.edit import readers
from tilewright.ops.ir import Array, Graph, Op, Tensor

_FAINTEST = 1e-3
"""A row counts as having at least this share of the usual power."""


@dataclass
class Rows:
    """Of a matrix product's left operand. Each row counts alike, however large it is."""

    weakness: float = 0.0
    """The mean of one over a row's mean square."""
    crest: float = 0.0
    """The mean of a row's largest square over its mean square."""
    reach: float = 0.0
    """The largest result, without its bias, for a row whose peak is one."""


class Observed:
    def __init__(self, graph: Graph, samples: Samples, weight_bits: int) -> None:
        self.histograms: dict[Tensor, Histogram] = defaultdict(Histogram)
        self.means: dict[Tensor, Array] = {}
        """By channel, of the tensors that meet weights."""
        self.correlations = {
            op.inputs[1]: Correlations(op.inputs[1].size // op.inputs[1].shape[0])
            for op in graph.ops
            if weight_bits < 8 and Correlations.suit(op)
        }
        self.rows = {op: Rows() for op in graph.ops if kinds.has_rows(op)}
        self._count, self._reading = len(samples), readers(graph)
        self._peaks: dict[Op, Array] = {}
        self._writers = {tensor: op for op in graph.ops for tensor in op.outputs}
        tracer = Tracer(graph)
        for index, inputs in enumerate(samples.tracked("Calibrating")):
            for tensor, values in tracer.run(inputs):
                if kinds.is_real(tensor):
                    self._see(tensor, values, index)

    def _see(self, tensor: Tensor, values: Array, index: int) -> None:
        writer = self._writers.get(tensor)
        if writer and has(writer, Trait.PERMUTES) and writer.inputs[0] in self.histograms:
            self.histograms[tensor] = self.histograms[writer.inputs[0]]
        else:
            self.histograms[tensor].add(values)
        takers = [op for op in self._reading[tensor] if op and op.inputs[0] is tensor]
        if layers := list(filter(kinds.is_layer, takers)):
            if not self.histograms[tensor].finite:
                raise InputError(
                    f"on calibration sample {index}, the input of {layers[-1].name!r} "
                    "is not finite; scale the data as the model expects it"
                )
            mean = values.reshape(-1, tensor.shape[-1]).mean(0, np.float64) / self._count
            self.means[tensor] = self.means.get(tensor, 0) + mean
            for op in filter(Correlations.suit, layers if self.correlations else ()):
                self.correlations[op.inputs[1]].add(op, values)
        if self.histograms[tensor].finite:
            if writer in self._peaks:
                self._see_result(writer, values)
            if products := [op for op in takers if op in self.rows]:
                self._see_rows(products, values)

    def _see_rows(self, products: list[Op], values: Array) -> None:
        rows = values.reshape(-1, values.shape[-1])
        power = np.einsum("ij,ij->i", rows, rows, dtype=np.float64) / rows.shape[1]
        peaks = np.square(np.abs(rows).max(1), dtype=np.float64)
        power = np.maximum(power, max(_FAINTEST * float(np.median(power)), 1e-30))
        for op in products:
            self.rows[op].weakness += float(np.mean((peaks > 0) / power)) / self._count
            self.rows[op].crest += float(np.mean(peaks / power)) / self._count
            self._peaks[op] = np.sqrt(peaks)

    def _see_result(self, op: Op, values: Array) -> None:
        peaks = self._peaks.pop(op)
        bias = real_values(op.inputs[2]) if kinds.is_layer(op) else 0
        largest = np.abs(values.reshape(len(peaks), -1) - bias).max(1)
        # In a faint row, the bias's rounding or a clamp outweighs the products.
        sound = peaks > _FAINTEST * peaks.max()
        reach = (largest[sound] / peaks[sound]).max(initial=0)
        self.rows[op].reach = max(self.rows[op].reach, float(reach))
