"""The sizes of a model's open axes that one program serves, and where they lie in its tensors.

A program is compiled for one size of each axis. A smaller input is laid into its tensor with
padding around it, masks tell the streams which elements count, and the outputs are cut out again.
`frontend/axes/` proves that the padding then reaches no result.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tilewright.ops.ir import Array, Graph, Shape, Tensor

Turns = Sequence[int]
"""For each open axis, the number of its size among those of a band."""


@dataclass(frozen=True)
class Span:
    """A tensor's dimension, or a factor of one that merges several, as heads and tokens."""

    dim: int
    room: int
    axis: int | None = None
    """The open axis that it follows. It then has a start and a count for each of its sizes."""
    starts: tuple[int, ...] = ()
    counts: tuple[int, ...] = ()

    def part(self, turns: Turns) -> slice:
        if self.axis is None:
            return slice(0, self.room)
        start = self.starts[turns[self.axis]]
        return slice(start, start + self.counts[turns[self.axis]])


@dataclass(frozen=True)
class Frame:
    """A tensor's spans, from the outermost on. The elements that count are a box in those."""

    spans: tuple[Span, ...]

    def shape(self, turns: Turns) -> Shape:
        """Of the elements that count."""
        shape = [1] * (self.spans[-1].dim + 1 if self.spans else 0)
        for span in self.spans:
            shape[span.dim] *= len(range(span.room)[span.part(turns)])
        return tuple(shape)

    def along(self, dims: Container[int]) -> "Frame":
        """That of a tensor which has size 1 in the other dimensions."""
        by_dim = groupby(self.spans, lambda span: span.dim)
        kept = (spans if dim in dims else [Span(dim, 1)] for dim, spans in by_dim)
        return Frame(tuple(span for spans in kept for span in spans))

    def box(self, whole: Array, turns: Turns) -> Array:
        """A view of them in a dense array, which may hold several such tensors."""
        items = whole.reshape(-1, *(span.room for span in self.spans))
        return items[(slice(None), *(span.part(turns) for span in self.spans))]


@dataclass(frozen=True)
class Mask:
    """An input that the runtime makes."""

    tensor: Tensor
    frame: Frame
    inside: int
    outside: int

    def value(self, turns: Turns) -> Array:
        value = np.full(self.tensor.shape, self.outside, self.tensor.dtype)
        self.frame.box(value, turns)[...] = self.inside
        return value


@dataclass(frozen=True)
class Band:
    names: tuple[str, ...]
    sizes: tuple[tuple[int, ...], ...]
    """Of each axis, in rising order. The last is the one that the program was compiled for."""
    inputs: tuple[Frame, ...]
    """Each has one span for each dimension."""
    outputs: tuple[Frame, ...]
    masks: tuple[Mask, ...] = ()

    @property
    def stored(self) -> dict[str, int]:
        return {name: sizes[-1] for name, sizes in zip(self.names, self.sizes, strict=True)}

    @property
    def volume(self) -> int:
        return math.prod(sizes[-1] for sizes in self.sizes)

    def named(self, frame: Frame) -> tuple[str | None, ...]:
        """The open axis of each span."""
        return tuple(None if s.axis is None else self.names[s.axis] for s in frame.spans)

    def feed(self, turns: Turns | None = None) -> list[tuple[Tensor, Array]]:
        """The masks' values, by default for the stored sizes."""
        return [(mask.tensor, mask.value(turns or [-1] * len(self.names))) for mask in self.masks]

    def turns(self, wanted: Sequence[int]) -> Turns | None:
        """None unless it serves these sizes."""
        pairs = list(zip(self.sizes, wanted, strict=True))
        served = all(size in sizes for sizes, size in pairs)
        return [sizes.index(size) for sizes, size in pairs] if served else None


@dataclass(frozen=True)
class Stored:
    """What one program is compiled from."""

    graph: Graph
    """Its last inputs are the band's masks."""
    band: Band
    packed: bool
    """Whether others serve all of its sizes too, so that C can do without it."""
    losses: tuple[str, ...] = ()
    """Warnings about smaller sizes, which hold for the whole model."""
