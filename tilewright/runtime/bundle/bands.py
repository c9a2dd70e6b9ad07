"""A program's band of sizes in a bundle: writing it, and reading one that fits its ports."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

import numpy as np

from tilewright.ops.band import Band, Frame, Mask, Span
from tilewright.ops.ir import Tensor
from tilewright.ops.limits import OPEN_AXES
from tilewright.runtime.bundle.blobs import Blobs, Draft, require
from tilewright.runtime.bundle.format import (
    MAX_SPANS,
    BandRecord,
    MaskRecord,
    SpanRecord,
)


def write_band(band: Band, draft: Draft, index: Callable[[Tensor], int]) -> int:
    def frame(each: Frame) -> int:
        return draft.words(
            draft.words(
                SpanRecord(
                    dim=span.dim,
                    room=span.room,
                    axis=0 if span.axis is None else span.axis + 1,
                    starts=draft.words(span.starts),
                    counts=draft.words(span.counts),
                )
            )
            for span in each.spans
        )

    def mask(each: Mask) -> int:
        values = np.array([each.inside, each.outside], each.tensor.dtype).tobytes()
        return draft.words(MaskRecord(index(each.tensor), frame(each.frame), draft.blob(values)))

    return draft.words(
        BandRecord(
            names=draft.words(map(draft.text, band.names)),
            sizes=draft.words(map(draft.words, band.sizes)),
            inputs=draft.words(map(frame, band.inputs)),
            outputs=draft.words(map(frame, band.outputs)),
            masks=draft.words(map(mask, band.masks)),
        )
    )


def read_band(
    blobs: Blobs,
    reference: int,
    ports: tuple[Sequence[Tensor], Sequence[Tensor]],
    written: Callable[[int], Tensor],
) -> Band:
    record = blobs.record(BandRecord, reference)
    names = tuple(map(blobs.text, blobs.words(record.names)))
    sizes = tuple(map(blobs.words, blobs.words(record.sizes)))
    require(0 < len(set(names)) == len(names) == len(sizes) <= OPEN_AXES, "its axes are miscounted")
    require(all(each and _rises((0, *each)) for each in sizes), "its sizes do not rise")

    def frames(listed: int, tensors: Sequence[Tensor]) -> tuple[Frame, ...]:
        references = blobs.words(listed)
        require(len(references) == len(tensors), "its frames do not go with its ports")
        return tuple(_frame(blobs, *pair, sizes) for pair in zip(references, tensors))

    def mask(each: MaskRecord) -> Mask:
        tensor, values = written(each.tensor), blobs.blob(each.values)
        whole = tensor.dtype.kind != "f" and len(values) == 2 * tensor.dtype.itemsize
        require(whole, "a mask lacks its two values")
        inside, outside = map(int, np.frombuffer(values, tensor.dtype))
        return Mask(tensor, _frame(blobs, each.frame, tensor, sizes), inside, outside)

    inputs, outputs = frames(record.inputs, ports[0]), frames(record.outputs, ports[1])
    opened = [span for frame in inputs for span in frame.spans if span.axis is not None]
    require(
        all(len(frame.spans) == len(x.shape) for frame, x in zip(inputs, ports[0]))
        and all(span.axis is None or span.counts == sizes[span.axis] for span in opened)
        and len({span.axis for span in opened}) == len(names),
        "its inputs do not have its axes",
    )
    masks = tuple(map(mask, blobs.records(MaskRecord, record.masks)))
    return Band(names, sizes, inputs, outputs, masks)


def _rises(numbers: Iterable[int]) -> bool:
    return all(before < after for before, after in pairwise(numbers))


def _frame(blobs: Blobs, reference: int, tensor: Tensor, sizes: Sequence[Sequence[int]]) -> Frame:
    problem = f"the frame of {tensor.name!r:.80} does not fit it"
    records, spans = blobs.records(SpanRecord, reference), []
    require(len(records) <= MAX_SPANS, problem)
    for dim, room, axis, *lists in records:
        starts, counts = map(blobs.words, lists)
        require(axis <= len(sizes), problem)
        require(len(starts) == len(counts) == (len(sizes[axis - 1]) if axis else 0), problem)
        require(all(0 < count <= room - start for start, count in zip(starts, counts)), problem)
        spans.append(Span(dim, room, axis - 1 if axis else None, starts, counts))
    dims = [span.dim for span in spans]
    require(dims == sorted(dims) and set(dims) == set(range(len(tensor.shape))), problem)
    for dim, size in enumerate(tensor.shape):
        require(math.prod(span.room for span in spans if span.dim == dim) == size, problem)
    return Frame(tuple(spans))
