"""The proof that a small size's graph is part of a large one's, once that has some masks.

The two have the same operators. If each input of one holds the small tensor in a box, its rule
finds the box in which its result does, and says what the padding must hold for that.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from tilewright.frontend.axes.resize import numbered
from tilewright.frontend.axes.runs import Dim, Layout, Run, Unfit, closed, is_open
from tilewright.ops.ir import Graph, Op, Tensor

Varying = Mapping[tuple[int, int], frozenset[str]]
"""The open axes that change each dimension of each tensor, by their numbers."""


class Need(Enum):
    ZERO = auto()
    LOWEST = auto()
    HIGHEST = auto()
    HIDDEN = auto()
    """From a softmax."""
    ABSENT = auto()
    """No value will do, so the host runs the operator without the padding."""


Needs = dict[tuple[int, int, Need], set[int]]
"""For an operator's number and an input's: the dimensions whose padding must hold something."""


class Embedding:
    def __init__(
        self, small: Graph, large: Graph, varying: Varying, starts: Mapping[str, int]
    ) -> None:
        """`starts` has the axes that are padded, each with the padding in front of the inputs."""
        self._varying, self._axes, self.starts = varying, frozenset(starts), starts
        self.tensors = numbered(large)
        self.numbers = {tensor: number for number, tensor in enumerate(self.tensors)}
        self._small = dict(zip(self.numbers, numbered(small), strict=True))
        self.layouts: dict[Tensor, Layout] = {}
        self.needs: Needs = {}
        self._born: dict[Run, Run] = {}

    def place(self, tensor: Tensor, layout: Sequence[Dim]) -> None:
        """Say where the small tensor lies in a large one."""
        small = self._small[tensor]
        runs = [run for dim in layout for run in dim]
        rooms = tuple(math.prod(run.room for run in dim) for dim in layout)
        counts = tuple(math.prod(run.count for run in dim) for dim in layout)
        if (rooms, counts) != (tensor.shape, small.shape) or tensor.quant != small.quant:
            raise Unfit("its result is no part of the larger size's")
        if any(run.start < 0 or run.stop > run.room for run in runs):
            raise Unfit("its result does not fit in the larger size's")
        self.layouts[tensor] = tuple(
            dim if count < room or (room > 1 and self.follows(tensor, at)) else closed(room)
            for at, (dim, room, count) in enumerate(zip(layout, rooms, counts))
        )
        for run in (run for run in runs if run.axis):
            self._born.setdefault(replace(run, start=0), run)

    def follows(self, tensor: Tensor, dim: int) -> frozenset[str]:
        return self._varying.get((self.numbers[tensor], dim), frozenset()) & self._axes

    def guess(self, tensor: Tensor, dim: int) -> Dim:
        """For a dimension that comes from no input's: where those of its size lay before."""
        room, axes = tensor.shape[dim], self.follows(tensor, dim)
        if not axes or room == 1:
            return closed(room)
        if len(self._varying[self.numbers[tensor], dim]) > 1:
            raise Unfit("it makes a dimension of two open axes")
        run = Run(room, 0, self._small[tensor].shape[dim], min(axes))
        return (replace(self._born.get(run, run), zeros=False),)

    def layout(self, tensor: Tensor) -> Layout:
        if tensor not in self.layouts:
            small = self._small[tensor]
            self.place(tensor, [self.guess(tensor, at) for at in range(len(tensor.shape))])
            box = tuple(slice(run.start, run.stop) for (run,) in self.layouts[tensor])
            if tensor.data is None or small.data is None:
                same = not is_open(*self.layouts[tensor])
            else:
                same = small is tensor or np.array_equal(tensor.data[box], small.data)
            if not same:
                raise Unfit(f"{tensor.name!r} has other values at each size")
        return self.layouts[tensor]


@dataclass(frozen=True)
class Step:
    """What a rule is given: an operator at both sizes, with its inputs' layouts."""

    small: Op
    large: Op
    number: int
    embedding: Embedding

    @cached_property
    def given(self) -> list[Layout]:
        return list(map(self.embedding.layout, self.large.inputs))

    def guess(self, dim: int, output: int = 0) -> Dim:
        return self.embedding.guess(self.large.outputs[output], dim)

    def need(self, need: Need, dims: Sequence[int] = (), operand: int = 0) -> None:
        self.embedding.needs.setdefault((self.number, operand, need), set()).update(dims)

    def clear(self, dims: Sequence[int], operand: int = 0) -> None:
        """Need zeros along those of these dimensions that may hold something else."""
        layout = self.given[operand]
        if dirty := [at for at in dims if any(run.axis and not run.zeros for run in layout[at])]:
            self.need(Need.ZERO, dirty, operand)

    def same_attributes(self, *but: str) -> None:
        ours, theirs = self.small.attrs, self.large.attrs
        for key in sorted((ours.keys() | theirs.keys()).difference(but)):
            if ours.get(key) != theirs.get(key):
                raise Unfit(f"its {key} depends on the size")
