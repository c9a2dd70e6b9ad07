"""What lies between attention's logits and their softmax: masks, biases and factors."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from tilewright.ops import Trait, by_kind, has
from tilewright.ops.ir import Op, Tensor
from tilewright.ops.numerics import OPEN, constant_values

DEEPEST = 12
"""Operators between a softmax and its product, or its mask's constants."""
_HIDDEN = -1e4

Writers = Mapping[Tensor, Op]


@dataclass(frozen=True)
class Masking:
    """`op` gives `factor * logits + sign * term`.

    With a `condition`, it gives `term` where that equals `picks`, and the logits elsewhere.
    """

    op: Op
    logits: Tensor
    term: Tensor | None
    factor: float = 1
    sign: int = 1
    condition: Tensor | None = None
    picks: bool = False

    @property
    def hides(self) -> bool:
        """Whether its term is a constant so low that a softmax gives it nothing."""
        data = self.term.data if self.term else None
        return data is not None and bool((data <= _HIDDEN).all())


def maskings(softmax: Op, writers: Writers) -> list[Masking]:
    """From the softmax back to the logits. All have one shape, with the softmax's rows."""
    found: list[Masking] = []
    tensor = softmax.inputs[0]
    while (op := unshaped(tensor, writers)) and op.kind in _READINGS:
        shape = op.output.shape
        fits = shape == tensor.shape if found else shape[-1:] == tensor.shape[-1:]
        if not fits or op.output.dtype.kind != "f" or op.attrs.get("activation", OPEN) != OPEN:
            break
        readings = [each for each in _READINGS[op.kind](op) if each.logits.shape == shape]
        nearest = min(readings, key=lambda each: _distance(each.logits, writers), default=None)
        if nearest is None or _distance(nearest.logits, writers) == DEEPEST:
            break
        found.append(nearest)
        tensor = nearest.logits
    return found


def unshaped(tensor: Tensor, writers: Writers) -> Op | None:
    """Its writer, seen through reshapes."""
    op = writers.get(tensor)
    while op and op.kind == "RESHAPE":
        op = writers.get(op.inputs[0])
    return op


def makes_logits(op: Op) -> bool:
    """A product, its quantised result, or the tanh that caps it."""
    return has(op, Trait.PRODUCT | Trait.CONVERTS) or op.kind == "TANH"


def _distance(tensor: Tensor, writers: Writers) -> int:
    """The element-wise steps to it from a product, or DEEPEST if none leads there."""
    tensors = {tensor}
    for distance in range(DEEPEST):
        ops = [op for each in tensors if (op := unshaped(each, writers))]
        if any(map(makes_logits, ops)):
            return distance
        steps = (op for op in ops if has(op, Trait.ELEMENTWISE | Trait.SCALES))
        tensors = {each for op in steps for each in op.inputs if each.size == tensor.size}
    return DEEPEST


def _added(op: Op) -> Iterator[Masking]:
    yield Masking(op, op.inputs[0], op.inputs[1])
    yield Masking(op, op.inputs[1], op.inputs[0])


def _subtracted(op: Op) -> Iterator[Masking]:
    yield Masking(op, op.inputs[0], op.inputs[1], sign=-1)


def _scaled(op: Op) -> Iterator[Masking]:
    logits, scale = sorted(op.inputs[:2], key=lambda each: each.data is not None)
    values = constant_values(scale) if scale.data is not None and scale.size else None
    if values is not None and values.min() == values.max():
        yield Masking(op, logits, next(iter(op.inputs[2:]), None), float(values.max()))


def _replaced(op: Op) -> Iterator[Masking]:
    condition, chosen, otherwise = op.inputs
    yield Masking(op, chosen, otherwise, condition=condition)
    yield Masking(op, otherwise, chosen, condition=condition, picks=True)


_READINGS: dict[str, Callable[[Op], Iterator[Masking]]] = by_kind(
    {"ADD": _added, "SUB": _subtracted, "MUL": _scaled, "AFFINE": _scaled, "SELECT_V2": _replaced}
)
