"""The format of each tensor, from what calibration saw and what a plan widens."""

from collections.abc import Iterator

from tilewright.frontend.quantise import kinds
from tilewright.frontend.quantise.formats import Format
from tilewright.frontend.quantise.keys import scorings
from tilewright.frontend.quantise.observe import Observed
from tilewright.frontend.quantise.plan import Plan
from tilewright.ops import Trait, has
from tilewright.ops.edit import readers
from tilewright.ops.ir import Graph, Op, Tensor
from tilewright.ops.masks import Masking, maskings

_HOST_HEADROOM = 4
"""An int16 result for the host covers this many times the largest value that calibration saw."""
_UNLIKE = 8
"""Parts of an output whose ranges differ this much keep their own scales."""
_HIDDEN = -100
"""A logit below this is masked."""


class Choices:
    def __init__(self, graph: Graph, seen: Observed, plan: Plan) -> None:
        self.seen, self.plan = seen, plan
        self._histograms = seen.histograms
        self._readers = readers(graph)
        self._writers = {tensor: op for op in graph.ops for tensor in op.outputs}
        self._ends: dict[Tensor, set[Op | None]] = {}
        """What reads each tensor, seen through reshapes. The caller is None."""
        self._final: set[Tensor] = set()
        """Those whose extremes reach the caller or a softmax, and so must not be clipped."""
        for product, _ in scorings(graph):
            self._final.update(product.inputs, product.outputs)
        for op in reversed(graph.ops):
            for tensor in op.outputs:
                self._ends[tensor] = set().union(*map(self._seen, self._readers[tensor]))
                if any(map(self._is_final, self._readers[tensor])):
                    self._final.add(tensor)
        self._deep: set[Tensor] = set()
        """The tensors that depend on a product."""
        for op in graph.ops:
            if has(op, Trait.PRODUCT) or not self._deep.isdisjoint(op.inputs):
                self._deep.update(op.outputs)
        softmaxes = (op for op in graph.ops if op.kind == "SOFTMAX")
        self._in_float = {tensor for op in softmaxes for tensor in self._masked(op)}

    def _seen(self, op: Op | None) -> set[Op | None]:
        return self._ends[op.output] if op and op.kind == "RESHAPE" else {op}

    def _is_final(self, op: Op | None) -> bool:
        if op is None or has(op, Trait.RANKS):
            return True
        return kinds.is_selecting(op) and op.output in self._final

    def format(self, tensor: Tensor) -> Format | None:
        writer = self._writers.get(tensor)
        if tensor in self._in_float or (writer and self.plan.parts and self._joins_unlike(writer)):
            return None
        if tensor in self.plan.wide:
            return self.wide_format(tensor)
        if self._is_for_host(tensor):
            return self.wide_format(tensor, _HOST_HEADROOM)
        return self.byte_format(tensor)

    def byte_format(self, tensor: Tensor) -> Format | None:
        histogram, writer = self._histograms[tensor], self._writers.get(tensor)
        if not histogram.finite:
            return None
        if tensor in self._final or writer is None or writer.kind == "SOFTMAX":
            return Format.spanning(histogram.low, histogram.high)
        return Format.spanning(*histogram.best_range())

    def wide_format(self, tensor: Tensor, headroom: float = 2) -> Format | None:
        histogram = self._histograms[tensor]
        largest = max(-histogram.low, histogram.high)
        return Format.wide(largest, headroom) if histogram.finite else None

    def _joins_unlike(self, op: Op) -> bool:
        """Boxes beside scores, on their way out. The host then joins them, in float."""
        if not kinds.is_selecting(op) or not self._is_leaving(op.output):
            return False
        if op.kind != "CONCATENATION":
            writer = self._writers.get(op.inputs[0])
            return writer is not None and self._joins_unlike(writer)
        parts = [self._histograms[tensor] for tensor in op.inputs if tensor.data is None]
        spans = [part.high - part.low for part in parts if part.high > part.low]
        return bool(spans) and max(spans) > _UNLIKE * min(spans)

    def _is_leaving(self, tensor: Tensor) -> bool:
        ends = filter(None, self._readers[tensor])
        return all(kinds.is_selecting(op) and self._is_leaving(op.output) for op in ends)

    def _masked(self, softmax: Op) -> Iterator[Tensor]:
        """The logits from their first mask on, which no byte can span, and no table either.

        A term that comes from the inputs counts even if it hid nothing during calibration.
        """
        steps = maskings(softmax, self._writers)
        while steps and not self._hides(steps[-1]):
            steps.pop()
        for tensor in (softmax.inputs[0], *(step.logits for step in steps))[: len(steps)]:
            while (writer := self._writers[tensor]).kind == "RESHAPE":
                yield tensor
                tensor = writer.inputs[0]
            yield tensor

    def _hides(self, step: Masking) -> bool:
        if (term := step.term) is None:
            return False
        given = term.data is None and term not in self._deep
        after = self._histograms[step.op.output]
        return bool(step.condition) or given or not after.finite or after.low < _HIDDEN

    def _is_for_host(self, tensor: Tensor) -> bool:
        """A dense layer that only the host reads gives int16, which costs next to nothing."""
        ends = filter(None, self._ends.get(tensor, ()))
        if any(kinds.is_integer(op) or kinds.is_pointwise(op) for op in ends):
            return False
        writer = self._writers.get(tensor)
        if writer and writer.kind == "RESHAPE":
            writer = self._writers.get(writer.inputs[0])
            return bool(
                writer and writer.kind == "FULLY_CONNECTED" and self._is_for_host(writer.output)
            )
        return writer is not None and writer.kind == "FULLY_CONNECTED"
