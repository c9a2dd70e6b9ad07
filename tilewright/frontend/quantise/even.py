"""Evening out channels: a layer's weak channels are scaled up, and its readers' weights down.

One step then serves them all. Attention's keys lose their mean, to the same end.
The float graph gives the same results, up to rounding.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tilewright.frontend.quantise import kinds
from tilewright.frontend.quantise.fold import new_constant, real_values, scaled_weights
from tilewright.frontend.quantise.keys import Keys, find_keys
from tilewright.frontend.quantise.samples import Tracer
from tilewright.ops import Trait, definition, has
from tilewright.ops.edit import Names, readers, substituted
from tilewright.ops.ir import Array, Graph, Op, Tensor
from tilewright.ops.kinds.products import is_per_lane
from tilewright.ops.numerics import OPEN
from tilewright.ops.plugins import noted

EVENED_SUFFIX = "/evened"
_UNEVEN = 8
"""Channels are left alone unless the largest is this many times a usual weak one."""
_WEAK = 0.25
"""The quantile that stands for those."""
_MOST = 1024
_HEADROOM = 2
"""What a channel keeps below the largest, since a few samples may not show its range."""


@dataclass(frozen=True)
class _Link:
    """A layer, and the layers that alone read its result, perhaps through a pool or a pad."""

    source: Op
    tensors: tuple[Tensor, ...]
    sinks: tuple[Op, ...]


def evened(graph: Graph, samples: Iterable[Sequence[Array]]) -> Graph:
    """A tensor whose values change gets a new name. Its layer says how, in `gains` or `centred`."""
    reading = readers(graph)
    links = {op.output: link for op in graph.ops if (link := _link(op, reading))}
    keys = list(find_keys(graph, reading))
    seen = _survey(graph, samples, {*links, *(each.layer.output for each in keys)})
    names, ops, changed = Names.of(graph), {op: op for op in graph.ops}, list[Tensor]()
    for each in keys:
        if (offsets := _offsets(seen[each.layer.output], each)) is not None:
            ops[each.layer] = _centred(ops[each.layer], offsets, names)
            ops[each.product] = replace(
                each.product, attrs={**each.product.attrs, "centred": (-1,)}
            )
            changed += each.tensors
    for tensor, link in links.items():
        if (gains := _gains(seen[tensor].peaks(), link)) is None:
            continue
        note = f"its channels are evened out, by up to {gains.max():.0f} times"
        ops[link.source] = noted(_amplified(ops[link.source], gains, names), note)
        ops |= {sink: _attenuated(ops[sink], gains, names) for sink in link.sinks}
        changed += link.tensors
    renamed = {
        t: replace(t, name=names.fresh(t.name + EVENED_SUFFIX)) for t in dict.fromkeys(changed)
    }
    return substituted(replace(graph, ops=tuple(ops.values())), renamed) if renamed else graph


class _Channels:
    def __init__(self, count: int) -> None:
        self.low, self.high = np.full(count, np.inf), np.full(count, -np.inf)
        self.total, self.rows = np.zeros(count), 0

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, len(self.total))
        self.low, self.high = np.minimum(self.low, rows.min(0)), np.maximum(self.high, rows.max(0))
        self.total, self.rows = self.total + rows.sum(0, np.float64), self.rows + len(rows)

    def peaks(self, centres: Array | float = 0) -> Array:
        return np.asarray(np.maximum(self.high - centres, centres - self.low), np.float32)


def _survey(
    graph: Graph, samples: Iterable[Sequence[Array]], tensors: set[Tensor]
) -> dict[Tensor, _Channels]:
    seen, tracer = {tensor: _Channels(tensor.shape[-1]) for tensor in tensors}, Tracer(graph)
    for inputs in samples if seen else ():
        for tensor, values in tracer.run(inputs):
            if tensor in seen:
                seen[tensor].add(values)
    return seen


def _offsets(seen: _Channels, keys: Keys) -> Array | None:
    """The keys' means, if they take less room without."""
    offsets = np.zeros_like(seen.total)
    offsets[keys.channels] = seen.total[keys.channels] / seen.rows
    before, after = (seen.peaks(each)[keys.channels].max() for each in (0, offsets))
    return offsets if after < before else None


def _centred(op: Op, offsets: Array, names: Names) -> Op:
    x, w, bias = op.inputs
    bias = new_constant(names, bias.name, real_values(bias) - offsets)
    attrs = {**op.attrs, "centred": tuple(range(len(op.output.shape) - 1))}
    return replace(op, inputs=(x, w, bias), attrs=attrs)


def _has_terms(op: Op) -> bool:
    return all(tensor.data is not None for tensor in op.inputs[1:]) and kinds.is_real(op.output)


def _link(source: Op, reading: dict[Tensor, list[Op | None]]) -> _Link | None:
    # A clamp's other limit is never reached by a channel that is scaled up.
    if (
        not has(source, Trait.BIASED)
        or not _has_terms(source)
        or source.attrs.get("activation", OPEN)[0]
    ):
        return None
    tensors, sinks = [source.output], []
    for tensor in tensors:
        for op in reading[tensor]:
            if op is None or op.inputs[0] is not tensor or not tensor.shape:
                return None
            if has(op, Trait.POOLS) and op.attrs.get("activation", OPEN) == OPEN:
                tensors.append(op.output)
            elif kinds.is_layer(op) and _has_terms(op) and _takes_channels(op):
                sinks.append(op)
            else:
                return None
    return _Link(source, tuple(tensors), tuple(sinks)) if sinks else None


def _takes_channels(op: Op) -> bool:
    """Whether each weight's input channel is plain from its place, and it may be rounded anew."""
    x, w = op.inputs[:2]
    return _is_depthwise(op) or (w.shape[-1] == x.shape[-1] and not w.quant)


def _is_depthwise(op: Op) -> bool:
    return has(op, Trait.CONVOLVES) and is_per_lane(op)


def _gains(peaks: Array, link: _Link) -> Array | None:
    """A depthwise reader has a scale for each channel. Any other pays with its weights."""
    live = peaks > peaks.max() / _MOST**2
    if not np.isfinite(peaks).all() or not live.any():
        return None
    if peaks.max() < _UNEVEN * np.quantile(peaks[live], _WEAK):
        return None
    room = np.where(live, peaks.max() / _HEADROOM / np.where(live, peaks, 1), 1)
    gains = room
    if dense := [real_values(op.inputs[1]) for op in link.sinks if not _is_depthwise(op)]:
        weights = np.max([np.abs(w).reshape(-1, len(peaks)).max(0) for w in dense], 0)
        strongest = max(float(weights[peaks.argmax()]), 1e-30)
        gains = np.minimum(np.sqrt(room * _HEADROOM * weights / strongest), room)
    gains = np.clip(gains, 1, _MOST)
    return gains if np.quantile(gains[live], 1 - _WEAK) >= 2 else None


def _amplified(op: Op, gains: Array, names: Names) -> Op:
    x, w, bias = op.inputs
    if (axis := definition(op).weights_axis) is not None:
        w = scaled_weights(w, axis, gains, names)
    else:
        w = new_constant(names, w.name, real_values(w) * gains)
    bias = new_constant(names, bias.name, real_values(bias) * gains)
    return replace(op, inputs=(x, w, bias), attrs={**op.attrs, "gains": tuple(gains.tolist())})


def _attenuated(op: Op, gains: Array, names: Names) -> Op:
    x, w, bias = op.inputs
    axis = definition(op).weights_axis if _is_depthwise(op) else len(w.shape) - 1
    assert axis is not None
    return replace(op, inputs=(x, scaled_weights(w, axis, 1 / gains, names), bias))
