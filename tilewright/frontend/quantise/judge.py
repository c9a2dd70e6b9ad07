"""Whether a quantised graph kept its float graph's answers, and where it lost them if not."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice

import numpy as np

from tilewright.frontend.precision import Width
from tilewright.frontend.quantise import kinds
from tilewright.frontend.quantise.gates import Gate, Gates
from tilewright.frontend.quantise.keys import scorings
from tilewright.frontend.quantise.report import (
    Pair,
    compared,
    layer_errors,
    pairs,
    run_both,
    width_of,
)
from tilewright.frontend.quantise.samples import Samples
from tilewright.frontend.quantise.snr import Ratio, Tally
from tilewright.ops import Trait, has, numerics
from tilewright.ops.edit import readers
from tilewright.ops.ir import Array, Graph, Op, Tensor
from tilewright.ops.registry import macs

LEAST_DB = 15
"""Of an output, over the calibration data."""
LEAST_PART_DB = 10
"""Of a slice of it, or of one input's output. A part is often somewhat worse than the whole."""

_BLAME_SAMPLES = 32
_CLEAN_DB = 45
"""About the most that a byte holds."""
_RECOVERY_DB = 10
_SHOWN_RUNS = 4


@dataclass(frozen=True)
class Shortfall:
    """A tensor, or its slices along one axis, with a ratio under `least`."""

    ratio: Ratio
    least: float

    def __str__(self) -> str:
        figure = f"an SNR of {round(self.ratio.least, 1) + 0.0:.1f} dB"
        if self.ratio.axis is None:
            return figure
        indices = np.flatnonzero(self.ratio.db < self.least).tolist()
        if len(indices) == 1:
            return f"{figure} in slice {indices[0]} of axis {self.ratio.axis}"
        return f"{figure} in the worst of slices {_runs(indices)} of axis {self.ratio.axis}"


def _shortfall(
    whole: Ratio, slices: Iterable[Ratio], least: float, part: float
) -> Shortfall | None:
    if whole.least < least:
        return Shortfall(whole, least)
    worst = min(slices, key=lambda ratio: ratio.least, default=None)
    return Shortfall(worst, part) if worst and worst.least < part else None


def _runs(indices: Sequence[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(indices), lambda p: p[1] - p[0])]
    shown = (f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs[:_SHOWN_RUNS])
    rest = sum(map(len, runs[_SHOWN_RUNS:]))
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


class _Watch:
    """Tallies some pairs by slices."""

    def __init__(self, float_graph: Graph, chosen: Iterable[Pair]) -> None:
        self._pairs = {pair.tensor: pair for pair in chosen}
        self._attended = {softmax.output.shape[-1] for _, softmax in scorings(float_graph)}
        self.tallies = {tensor: self.new_tally(pair) for tensor, pair in self._pairs.items()}
        self._gates = Gates(float_graph, (pair.original for pair in self._pairs.values()))

    def new_tally(self, pair: Pair) -> Tally:
        return Tally(pair.original.shape, self._attended)

    @property
    def watched(self) -> Iterable[Tensor]:
        return (*self._gates.watched, *(pair.original for pair in self._pairs.values()))

    def expect(self, values: dict[Tensor, Array]) -> None:
        self._gates.add(values)

    def see(self, tensor: Tensor, stored: Array, expected: dict[Tensor, Array]) -> None:
        if pair := self._pairs.get(tensor):
            self.tallies[tensor].add(*pair.real(stored, expected[pair.original]))

    @cached_property
    def gates(self) -> dict[Tensor, Gate | None]:
        """Once all the samples are in."""
        found = self._gates.result()
        return {tensor: found.get(pair.original) for tensor, pair in self._pairs.items()}

    def ratios(self, tensor: Tensor) -> tuple[Ratio, list[Ratio]]:
        tally, gate = self.tallies[tensor], self.gates[tensor]
        return tally.whole(gate), tally.slices(gate)

    @property
    def least_db(self) -> float:
        """The worst output's ratio. A slice's counts with the allowance that its limit has."""
        figures = [math.inf]
        for whole, slices in map(self.ratios, self.tallies):
            figures += whole.least, *(each.least + LEAST_DB - LEAST_PART_DB for each in slices)
        return min(figures)


def _grounds(float_graph: Graph, quantised: Graph) -> dict[Tensor, list[Pair]]:
    """Between near ties, a sound model may choose otherwise, so choices are not compared."""
    writers = {tensor: op for op in quantised.ops for tensor in op.outputs}
    chosen: set[Tensor] = set()
    for op in quantised.ops:
        if has(op, Trait.CHOOSES):
            chosen.update(op.outputs[op.kind == "TOPK_V2" :])
        elif not has(op, Trait.PRODUCT) and not chosen.isdisjoint(op.inputs):
            chosen.update(op.outputs)
    known = {
        pair.tensor: pair
        for pair in pairs(float_graph, quantised).values()
        if pair.tensor not in chosen
    }
    grounds: dict[Tensor, list[Pair]] = {}
    for output, original in zip(quantised.outputs, float_graph.outputs, strict=True):
        real = output.dtype.kind == "f" or numerics.is_quantised(output)
        if output.data is not None or original.data is not None or not output.size:
            grounds[output] = []
        elif real and output not in chosen:
            grounds[output] = [Pair(output, original)]
        else:
            grounds[output] = [known[tensor] for tensor in _nearest(output, known, writers)]
    return grounds


def _nearest(
    tensor: Tensor, among: Mapping[Tensor, object], writers: Mapping[Tensor, Op]
) -> list[Tensor]:
    """Those that `tensor` is computed from with none of the others between."""
    found: list[Tensor] = []
    seen, pending = {tensor}, [tensor]
    while pending:
        writer = writers.get(pending.pop())
        for each in writer.inputs if writer else ():
            if each not in seen:
                seen.add(each)
                (found if each in among else pending).append(each)
    return found


def least_db(float_graph: Graph, quantised_graph: Graph, samples: Samples) -> float:
    """The ratio of the worst output, on these samples."""
    grounds = _grounds(float_graph, quantised_graph).values()
    watch = _Watch(float_graph, (pair for each in grounds for pair in each))
    run_both(float_graph, quantised_graph, iter(samples), [watch])
    return watch.least_db


class Judgement:
    """Runs both graphs on the calibration data.

    `layers` holds each layer's error, and `grounds` what each output is judged by: itself, or the
    real values that decide it.
    """

    def __init__(
        self, float_graph: Graph, quantised_graph: Graph, calibration: Array | Sequence[Array]
    ) -> None:
        self.float_graph, self._quantised = float_graph, quantised_graph
        self.calibration = calibration
        self._pairs = pairs(float_graph, quantised_graph)
        self._writers = {tensor: op for op in quantised_graph.ops for tensor in op.outputs}
        self.grounds = _grounds(float_graph, quantised_graph)
        self._watch = _Watch(float_graph, (p for each in self.grounds.values() for p in each))
        self.layers = layer_errors(float_graph, quantised_graph, calibration, self._watch)

    @property
    def least_db(self) -> float:
        """The ratio of the worst output, which a target is held against."""
        return self._watch.least_db

    @property
    def summary(self) -> str:
        """What was chosen, and what it costs."""
        reached = f"The outputs reach {self.least_db:.1f} dB"
        counts = Counter(layer.precision for layer in self.layers)
        chosen = ", ".join(f"{counts[w.value]} in {w.value}" for w in Width if counts[w.value])
        products = [op for op in self._quantised.ops if has(op, Trait.PRODUCT)]
        doubled = sum(macs(op) for op in products if width_of(op) == Width.INT16)
        share = doubled / max(sum(map(macs, products)), 1)
        cost = f" The 16-bit products add {share:.0%} to the array's work." if doubled else ""
        return f"{reached}, with layers: {chosen or 'none'}.{cost}"

    def losses(self, least_db: float | None = None) -> list[str]:
        """A sentence for each output that is under `least_db`, or else the usual limits."""
        limits = (LEAST_DB, LEAST_PART_DB) if least_db is None else (least_db, least_db)
        sentences = []
        for output, grounds in self.grounds.items():
            found = ((p, _shortfall(*self._watch.ratios(p.tensor), *limits)) for p in grounds)
            for pair, shortfall in islice(((p, short) for p, short in found if short), 1):
                subject = f"output {output.name!r}"
                if pair.tensor is not output:
                    subject += f" is decided by {self.origin(pair.tensor)}, which"
                sentences.append(
                    f"{subject} has {shortfall} against the float model, on the calibration data; "
                    f"the signal is lost {self._blame(pair.tensor, shortfall)}"
                )
        return sentences

    def one_input(self, pair: Pair, stored: Array, expected: Array) -> tuple[bool, str]:
        """Whether one of the `grounds` is near what a float runtime gave, and how near."""
        tally, gate = self._watch.new_tally(pair), self._watch.gates[pair.tensor]
        wanted, found = pair.real(stored, expected.reshape(pair.original.shape))
        tally.add(wanted, found)
        if gate:
            # What is usually on may be off for this input.
            gate = Gate(np.maximum(gate.off, np.abs(wanted) < gate.full / 128), gate.full)
        if not tally.worst:
            return True, "no error"
        usual = self._watch.tallies[pair.tensor]
        whole = tally.whole(gate, usual.power)
        shortfall = _shortfall(whole, tally.slices(gate, usual), LEAST_PART_DB, LEAST_PART_DB)
        detail = f"SNR {whole.least:.1f} dB end to end, largest error {tally.worst:.4g}"
        if shortfall and shortfall.ratio is not whole:
            detail += f", but {shortfall}"
        return shortfall is None, detail

    def origin(self, tensor: Tensor) -> str:
        """What a user would call the source of a tensor of the quantised graph."""
        op = self._writers[tensor]
        while kinds.is_unnamed(op) and op.inputs[0] in self._writers:
            op = self._writers[op.inputs[0]]
        if kinds.is_unnamed(op):
            return f"input {op.inputs[0].name!r}"
        return f"layer {op.name!r} ({op.origin or op.kind})"

    @cached_property
    def _inside(self) -> _Watch:
        """Slicing every layer is slow, so it waits for a loss, and takes only some samples."""
        watch = _Watch(self.float_graph, self._pairs.values())
        samples = compared(self.float_graph, self.calibration)
        run_both(self.float_graph, self._quantised, iter(samples.few(_BLAME_SAMPLES)), [watch])
        return watch

    def _blame(self, tensor: Tensor, shortfall: Shortfall) -> str:
        """Follow the worst operand back while it is about as bad, and name the steepest fall."""

        def figure(each: Tensor) -> float:
            whole, slices = self._inside.ratios(each)
            ratios = [whole] if shortfall.ratio.axis is None else [whole, *slices]
            return float(np.clip(min(ratio.least for ratio in ratios), -_CLEAN_DB, _CLEAN_DB))

        path = [(max(shortfall.ratio.least, -_CLEAN_DB), tensor)]
        falls: list[tuple[float, Tensor, Tensor | None]] = []
        while not falls or path[-1][0] < shortfall.least + _RECOVERY_DB:
            after, at = path[-1]
            operands = [(figure(t), t) for t in _nearest(at, self._inside.tallies, self._writers)]
            before, source = min(operands, key=lambda each: each[0], default=(_CLEAN_DB, None))
            falls.append((before - after, at, source))
            if source is None:
                break
            path.append((before, source))
        _, at, source = max(falls, key=lambda fall: fall[0])
        if source and not at.quant and self.origin(source) != self.origin(at):
            # A layer in float rounds nothing, but a norm or a softmax magnifies an error.
            return f"{self._place(source, None)}, and it shows at {self.origin(at)}"
        return self._place(at, source)

    def _place(self, tensor: Tensor, source: Tensor | None) -> str:
        place = f"at {self.origin(tensor)}"
        if tensor.quant and tensor.quant.per_tensor:
            place += f", in steps of {tensor.quant.scale:.3g}"
            for reader in readers(self._quantised)[tensor]:
                if reader and reader.kind == "CONCATENATION":
                    return f"{place} that it shares with the rest of {self.origin(reader.output)}"
        if source is None or self.origin(source) == self.origin(tensor):
            return place
        place += f". It reads {self.origin(source)}"
        # A layer may only bring to light what its operand's small channels had lost.
        whole, slices = self._inside.ratios(source)
        hidden = _shortfall(whole, slices, -np.inf, LEAST_PART_DB)
        return f"{place}, which has {hidden or Shortfall(whole, LEAST_DB)}"
