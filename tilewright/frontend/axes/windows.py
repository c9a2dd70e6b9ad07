"""The rules of operators that slide across a picture."""

from dataclasses import replace

from tilewright.frontend.axes.embed import Need, Step
from tilewright.frontend.axes.runs import (
    Layout,
    Misaligned,
    Run,
    Unfit,
    closed,
    is_open,
    only,
    with_zeros,
)
from tilewright.ops import Trait, has


def touches(run: Run, before: int, after: int) -> bool:
    """Whether reaching so far past the small tensor's ends meets the large one's padding."""
    return (before > 0 and run.start > 0) or (after > 0 and run.stop < run.room)


def _picture(step: Step) -> list[Run]:
    (_, *picture, channels), *others = step.given
    if is_open(channels) or any(is_open(*layout) for layout in others):
        raise Unfit("its channels or its weights have an open axis")
    return list(map(only, picture))


def _result(step: Step, runs: list[Run], starts: list[int], pitches: list[float]) -> Layout:
    shapes, dims = (step.large.output.shape, step.small.output.shape), []
    for at, (run, start, pitch) in enumerate(zip(runs, starts, pitches), 1):
        if not run.axis and (start or shapes[0][at] != shapes[1][at]):
            raise Unfit("its window depends on the size")
        dims.append((Run(shapes[0][at], start, shapes[1][at], run.axis, run.pitch * pitch),))
    return with_zeros(step.given[0][0], False), *dims, closed(shapes[0][3])


def sliding(step: Step) -> Layout:
    """The small picture's windows must be among the large one's.

    `SAME` padding with a stride starts them at a place that depends on the size. So the small
    picture may have to lie a little way into the large one.
    """
    op, runs, starts = step.large, _picture(step), []
    averages = has(op, Trait.AVERAGES)
    step.same_attributes(*() if averages else ["padding"])
    kernel = op.attrs["kernel"] if has(op, Trait.POOLS) else op.inputs[1].shape[1:3]
    for axis, run in enumerate(runs):
        stride, dilation = op.attrs["stride"][axis], op.attrs.get("dilation", (1, 1))[axis]
        before = step.small.attrs["padding"][2 * axis]
        ahead = run.start - before + op.attrs["padding"][2 * axis]
        if ahead < 0 or ahead % stride:
            raise Misaligned(run, max(-ahead, -ahead % stride))
        starts.append(ahead // stride)
        last = (step.small.output.shape[1 + axis] - 1) * stride + (kernel[axis] - 1) * dilation
        if not touches(run, before, last - before + 1 - run.count):
            continue
        if has(op, Trait.CONVOLVES):
            step.clear([1 + axis])
        else:
            step.need(Need.ABSENT if averages else Need.LOWEST, [1 + axis])
    return _result(step, runs, starts, op.attrs["stride"])


def transposed(step: Step) -> Layout:
    step.same_attributes("padding")
    runs, strides, starts = _picture(step), step.large.attrs["stride"], []
    step.clear([1, 2])
    for axis, run in enumerate(runs):
        ours, theirs = (op.attrs["padding"][2 * axis] for op in (step.small, step.large))
        starts.append(run.start * strides[axis] + ours - theirs)
        if starts[-1] < 0:
            raise Misaligned(run, 1)
    return _result(step, runs, starts, [1 / stride for stride in strides])


def nearest(step: Step) -> Layout:
    runs, starts, pitches = [], [], []
    for at, (key, run) in enumerate(zip(("rows", "cols"), _picture(step)), 1):
        sources = list(step.large.attrs[key])
        wanted = [run.start + source for source in step.small.attrs[key]]
        first = sources.index(wanted[0]) if wanted[0] in sources else 0
        if sources[first : first + len(wanted)] != wanted:
            raise Unfit("which pixels it repeats depends on the size")
        runs.append(run if run.axis else replace(step.guess(at)[0], start=0))
        starts.append(first)
        pitches.append(run.room / len(sources))
    return _result(step, runs, starts, pitches)
