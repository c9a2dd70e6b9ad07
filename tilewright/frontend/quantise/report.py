"""How far each layer of a quantised graph is from the float graph that it came from."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from tilewright.frontend.precision import Width
from tilewright.frontend.quantise.even import EVENED_SUFFIX
from tilewright.frontend.quantise.kinds import commutes, is_real, is_unnamed
from tilewright.frontend.quantise.samples import Samples, Tracer, affordable
from tilewright.frontend.quantise.values import TWIN_SUFFIX
from tilewright.ops import Trait, has, numerics
from tilewright.ops.edit import readers
from tilewright.ops.ir import Array, Graph, Op, Tensor

_COMPARED_MACS = 3e10
_LEAST_COMPARED = 4


@dataclass(frozen=True)
class LayerError:
    """One layer's error over all samples. It includes what the layers before it passed on."""

    name: str
    kind: str
    snr_db: float
    """The power of the float values over that of the error, in decibels."""
    max_error: float
    step: float | None
    """The scale of its result, or None if that is float."""
    precision: str = ""
    """A `Width`'s value: of a product's input, and of any other layer's result."""


@dataclass(frozen=True, eq=False)
class Pair:
    """A tensor of the quantised graph, and the one of the float graph that it stands for."""

    tensor: Tensor
    original: Tensor
    saturates: bool = False
    """A clamp or pool follows and chose the range, so what lies outside it is no error."""
    gains: tuple[float, ...] = ()
    """What its channels are scaled up by, if they are evened out."""
    centred: tuple[int, ...] = ()
    """The axes along which it may have moved by a constant, as keys and their logits do."""

    def real(self, stored: Array, expected: Array) -> tuple[Array, Array]:
        """The expected and the actual real values."""
        tensor, expected = self.tensor, numerics.dequantise(self.original, expected)
        expected = expected * np.array(self.gains, np.float32) if self.gains else expected
        if self.saturates and tensor.quant and not self.centred:
            limits = np.iinfo(tensor.dtype)
            ends = numerics.dequantise(tensor, np.array([limits.min, limits.max]))
            expected = np.clip(expected, *ends)
        actual = numerics.dequantise(tensor, stored).reshape(expected.shape)
        if self.centred:
            expected, actual = (x - x.mean(self.centred, keepdims=True) for x in (expected, actual))
        return expected, actual


def pairs(float_graph: Graph, quantised_graph: Graph) -> dict[Op, Pair]:
    """For the operators of the quantised graph, in its order, whose result has a float twin."""
    written = (tensor for op in float_graph.ops for tensor in op.outputs)
    originals = {t.name: t for t in (*float_graph.inputs, *written) if is_real(t)}
    reading, found = readers(float_graph), {}
    for op in quantised_graph.ops:
        tensor = op.outputs[0]
        gains, centred = (op.attrs.get(key, ()) for key in ("gains", "centred"))
        suffix = EVENED_SUFFIX if gains or centred else ""
        name = tensor.name.removesuffix(TWIN_SUFFIX).removesuffix(suffix)
        original = originals.get(tensor.name) or originals.get(name)
        if original and original.size == tensor.size > 0:
            saturates = all(each and commutes(each) for each in reading[original])
            found[op] = Pair(tensor, original, saturates, gains, centred)
    return found


class Watcher(Protocol):
    """Sees each sample: first some tensors of the float graph, then all of the quantised one."""

    @property
    def watched(self) -> Iterable[Tensor]: ...

    def expect(self, values: dict[Tensor, Array]) -> None: ...

    def see(self, tensor: Tensor, stored: Array, expected: dict[Tensor, Array]) -> None: ...


def run_both(
    float_graph: Graph,
    quantised_graph: Graph,
    samples: Iterator[list[Array]],
    watchers: Sequence[Watcher],
) -> None:
    """On the host, one sample at a time."""
    wanted = {tensor for watcher in watchers for tensor in watcher.watched}
    reference, subject = Tracer(float_graph), Tracer(quantised_graph)
    for inputs in samples:
        expected = {tensor: array for tensor, array in reference.run(inputs) if tensor in wanted}
        for watcher in watchers:
            watcher.expect(expected)
        for tensor, stored in subject.run(inputs):
            for watcher in watchers:
                watcher.see(tensor, stored, expected)


@dataclass
class Noise:
    """The error of some values, wherever those expected are finite."""

    signal: float = 0.0
    noise: float = 0.0
    worst: float = 0.0

    def add(self, expected: Array, actual: Array) -> None:
        expected, actual = expected.ravel(), actual.ravel()
        for block in numerics.blocks(expected):
            finite = np.isfinite(expected[block])
            wide = expected[block][finite].astype(np.float64)
            error = actual[block][finite] - wide
            self.signal += float(wide @ wide)
            self.noise += float(error @ error)
            self.worst = max(self.worst, float(np.abs(error).max(initial=0)))

    @property
    def snr_db(self) -> float:
        if self.signal and self.noise:
            return 10 * (math.log10(self.signal) - math.log10(self.noise))
        return -math.inf if self.noise else math.inf


class _Layers:
    def __init__(self, float_graph: Graph, quantised_graph: Graph) -> None:
        self.layers = {
            pair.tensor: (op, pair, Noise())
            for op, pair in pairs(float_graph, quantised_graph).items()
            if not is_unnamed(op)
            or (pair.tensor.name.endswith(TWIN_SUFFIX) and op.kind != "QUANTIZE")
        }

    @property
    def watched(self) -> Iterable[Tensor]:
        return (pair.original for _, pair, _ in self.layers.values())

    def expect(self, values: dict[Tensor, Array]) -> None:
        pass

    def see(self, tensor: Tensor, stored: Array, expected: dict[Tensor, Array]) -> None:
        if tensor in self.layers:
            _, pair, noise = self.layers[tensor]
            noise.add(*pair.real(stored, expected[pair.original]))


def compared(float_graph: Graph, calibration: Array | Sequence[Array]) -> Samples:
    """All the samples of a small model, and some of a large one."""
    samples = Samples(float_graph.inputs, calibration)
    return samples.few(affordable(float_graph, _COMPARED_MACS, _LEAST_COMPARED))


def layer_errors(
    float_graph: Graph,
    quantised_graph: Graph,
    calibration: Array | Sequence[Array],
    *others: Watcher,
) -> list[LayerError]:
    """Compare the layers of the second graph, in its order. `others` watch the same runs."""
    watch = _Layers(float_graph, quantised_graph)
    samples = compared(float_graph, calibration).tracked("Comparing with the float model")
    run_both(float_graph, quantised_graph, samples, [watch, *others])
    errors = []
    for tensor, (op, _, noise) in watch.layers.items():
        step = tensor.quant.scale if tensor.quant else None
        figures = noise.snr_db, noise.worst, step, width_of(op).value
        errors.append(LayerError(op.name, op.origin or op.kind, *figures))
    return errors


def width_of(op: Op) -> Width:
    tensor = op.inputs[0] if has(op, Trait.PRODUCT) else op.outputs[0]
    if op.kind == "ROW_RESCALE" or not tensor.quant:
        return Width.ROWS if tensor.quant else Width.FLOAT
    return Width.INT8 if numerics.is_byte(tensor) else Width.INT16
