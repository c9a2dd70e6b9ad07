"""Where a small graph's tensor lies in a large graph's: a box in the factors of its dimensions."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from tilewright.ops.ir import Shape


class Unfit(Exception):
    """Why one size cannot borrow another's graph."""


class Misaligned(Unfit):
    """It might, if its input lay `shift` elements further on."""

    def __init__(self, run: "Run", steps: int) -> None:
        super().__init__("its windows or slices fall on other elements")
        self.shift = max(math.ceil(steps * run.pitch), 1)


@dataclass(frozen=True)
class Run:
    """Of a factor with `room` places, `count` from `start` on are the small tensor's."""

    room: int
    start: int
    count: int
    axis: str = ""
    """The open axis that it follows, if any."""
    pitch: float = field(default=1, compare=False)
    """The input's elements along that axis for each of its own."""
    zeros: bool = field(default=False, compare=False)
    """Whether the other places hold real zeros."""

    @property
    def stop(self) -> int:
        return self.start + self.count

    def times(self, inner: int) -> "Run":
        room, start, count = (inner * n for n in (self.room, self.start, self.count))
        return replace(self, room=room, start=start, count=count, pitch=self.pitch / inner)

    def over(self, inner: int) -> "Run":
        if self.room % inner or self.count % inner:
            raise Unfit("it cuts an open axis into pieces")
        if self.start % inner:
            raise Misaligned(self, -self.start % inner)
        room, start, count = (n // inner for n in (self.room, self.start, self.count))
        return replace(self, room=room, start=start, count=count, pitch=self.pitch * inner)


Dim = tuple[Run, ...]
Layout = tuple[Dim, ...]


def closed(size: int) -> Dim:
    return (Run(size, 0, size),)


def is_open(*dims: Dim) -> bool:
    return any(run.axis for dim in dims for run in dim)


def along(layout: Layout, axis: str) -> list[Run]:
    return [run for dim in layout for run in dim if run.axis == axis]


def only(dim: Dim) -> Run:
    if len(dim) > 1:
        raise Unfit("it works along a dimension in which an open axis is merged with another")
    return dim[0]


def with_zeros(dim: Dim, zeros: bool) -> Dim:
    return tuple(run if run.zeros == zeros else replace(run, zeros=zeros) for run in dim)


def merged(runs: Iterable[Run]) -> Dim:
    """One dimension of these factors, in the one form that equal dimensions share."""
    dim: list[Run] = []
    for run in (run for run in runs if run.room > 1):
        dim.append(dim.pop().times(run.room) if dim and not run.axis else run)
    return tuple(dim) or closed(1)


def regroup(layout: Sequence[Dim], shape: Shape) -> Layout:
    """The same elements in the same order, for the large tensor's new shape."""
    left, dims = list(merged(run for dim in layout for run in dim)), []
    for size in shape[::-1]:
        dim: list[Run] = []
        while size > 1:
            run = left.pop()
            if size % run.room:
                left.append(run.over(size))
                (run,) = closed(size)
            dim.insert(0, run)
            size //= run.room
        dims.append(merged(dim))
    return tuple(dims[::-1])
