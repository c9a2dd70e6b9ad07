"""From the proofs for single axes to the frames that a runtime pads, masks and crops by."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.frontend.axes.embed import Embedding
from tilewright.frontend.axes.runs import Unfit, along, closed
from tilewright.ops.band import Frame, Span
from tilewright.ops.ir import Tensor


@dataclass
class Rung:
    """A stored size of one axis."""

    size: int
    served: dict[int, Embedding] = field(default_factory=dict)
    """Each size that it serves, if more than its own, with the other axes at their largest."""
    plain: bool = False
    """Whether C needs it."""

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(sorted({*self.served, self.size}))


class Frames:
    def __init__(self, rungs: Mapping[str, Rung], corner: Embedding | None) -> None:
        """`corner` embeds the least sizes that the rungs serve, if any is padded."""
        self._rungs, self._corner = rungs, corner
        self._axes = {name: axis for axis, name in enumerate(rungs)}
        for tensor, layout in corner.layouts.items() if corner else ():
            for name in (name for name, rung in rungs.items() if rung.served):
                ours = [(run.start, run.count) for run in along(layout, name)]
                if self._places(tensor, name, rungs[name].sizes[0]) != ours:
                    raise Unfit("its axes depend on each other")

    def _places(self, tensor: Tensor, name: str, size: int) -> list[tuple[int, int]]:
        """The start and the count of each run along one axis, at one of its sizes.

        A run takes in the closed factors after it, which were larger in that axis's own proof.
        """
        assert self._corner
        alone = self._rungs[name].served[size]
        ours = along(self._corner.layouts[tensor], name)
        theirs = along(alone.layouts[alone.tensors[self._corner.numbers[tensor]]], name)
        parts = [(a.room * b.start, a.room * b.count, b.room) for a, b in zip(ours, theirs)]
        if len(ours) != len(theirs) or any(x % by or y % by for x, y, by in parts):
            raise Unfit("its axes depend on each other")
        return [(start // by, count // by) for start, count, by in parts]

    def of(self, tensor: Tensor) -> Frame:
        layout = self._corner.layouts[tensor] if self._corner else map(closed, tensor.shape)
        seen, spans = Counter[str](), []
        for dim, run in ((at, run) for at, runs in enumerate(layout) for run in runs):
            if not (name := run.axis):
                spans.append(Span(dim, run.room))
                continue
            places = (self._places(tensor, name, n)[seen[name]] for n in self._rungs[name].sizes)
            spans.append(Span(dim, run.room, self._axes[name], *zip(*places)))
            seen[name] += 1
        return Frame(tuple(spans))

    def of_input(self, tensor: Tensor, names: Sequence[str | None]) -> Frame:
        """It names its axes even where they are not padded."""
        return Frame(
            tuple(
                Span(span.dim, span.room, self._axes[name], (0,), (span.room,))
                if name and span.axis is None
                else span
                for span, name in zip(self.of(tensor).spans, names, strict=True)
            )
        )
