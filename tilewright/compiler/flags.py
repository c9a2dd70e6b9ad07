"""Tables for what a model computes in float from an input of flags, such as an attention mask.

However it is spelled, each element of such a tensor is a function of one element of the input.
Constants, such as a causal triangle, make that one of a few functions: its *variant*.
"""

from dataclasses import dataclass, replace

import numpy as np

from tilewright.ops import Trait, evaluate, has, numerics
from tilewright.ops.edit import Names, compacted, readers, remove_dead_code, substituted
from tilewright.ops.ir import Array, Graph, Op, Tensor

_LONGEST_CHAIN = 64
_NEAR = 64
"""Every flag this near to zero, or to a constant, is tried. So is every power of two."""
_MOST_VARIANTS = 256


@dataclass(frozen=True)
class _Function:
    """An element is `values[variant, n]`, where the flag at its `place` is the nth that is tried.

    Places count from one. Those of a constant are zero.
    """

    values: Array
    variants: Array
    places: Array


def with_flag_tables(graph: Graph, most_entries: int) -> Graph:
    """Each conversion of such a tensor to integers becomes a FLAG_TABLE of the input."""
    writers = {tensor: op for op in graph.ops for tensor in op.outputs}
    names, reading = Names.of(graph), readers(graph)
    ops, swaps = list[Op](), dict[Tensor, Tensor]()
    for op in graph.ops:
        chain = _chain(op, writers) if has(op, Trait.CONVERTS) and op.output.quant else None
        made = chain and _tabulated(*chain, names, most_entries)
        if made and made[-1].output.shape != op.output.shape:
            if all(_broadcasts(each, op.output) for each in reading[op.output]):
                swaps[op.output] = made[-1].output
            else:
                made = None
        ops += made or [op]
    if tuple(ops) == graph.ops:
        return graph
    graph = replace(graph, ops=tuple(ops))
    return remove_dead_code(substituted(graph, swaps) if swaps else graph)


def _broadcasts(op: Op | None, tensor: Tensor) -> bool:
    """Whether `op` would take less of `tensor`, since another operand has the result's shape."""
    if op is None or not (has(op, Trait.ELEMENTWISE) or op.kind == "FIXED_SOFTMAX"):
        return False
    return any(each is not tensor and each.shape == op.output.shape for each in op.inputs)


def _chain(last: Op, writers: dict[Tensor, Op]) -> tuple[Tensor, list[Op]] | None:
    """The one input that `last` depends on, and the operators from there, each after its own."""
    sources, chain, path = set[Tensor](), list[Op](), [last]
    while path and len(path) + len(chain) <= _LONGEST_CHAIN:
        op = path[-1]
        variables = [tensor for tensor in op.inputs if tensor.data is None]
        moves = has(op, Trait.MOVES) and not has(op, Trait.EMBEDS) and variables == [op.inputs[0]]
        if not (moves or has(op, Trait.ELEMENTWISE)) or any(each.quant for each in variables):
            return None
        sources.update(tensor for tensor in variables if tensor not in writers)
        missing = [writers[t] for t in variables if t in writers and writers[t] not in chain]
        if missing:
            path.append(missing[0])
        else:
            chain.append(path.pop())
    if path or len(sources) != 1 or not last.output.size:
        return None
    (source,) = sources
    return (source, chain) if source.dtype.kind in "bi" or source.dtype == np.uint8 else None


def _tabulated(source: Tensor, chain: list[Op], names: Names, most: int) -> list[Op] | None:
    tried, last = _tried(source, chain), chain[-1]
    every = np.arange(1, source.size + 1)
    variants = np.zeros(source.shape, np.intp)
    known = {source: _Function(tried[None], variants, every.reshape(source.shape))}
    for op in chain:
        found = _combined(op, known) if has(op, Trait.ELEMENTWISE) else _moved(op, known)
        if found is None:
            return None
        known[op.output] = found
    found = known[last.output]
    places, variants = compacted(found.places), compacted(found.variants)
    # The table leaves out the flags at either end that all give the same.
    changes = np.flatnonzero((found.values[:, 1:] != found.values[:, :-1]).any(0))
    kept = slice(changes[0], changes[-1] + 2) if changes.size else slice(1)
    flags, table = tried[kept].astype(np.int64), found.values[:, kept]
    if (np.diff(flags) != 1).any() or table.size > most or np.abs(flags / 2**30).max() > 1:
        return None
    if not np.array_equal(places.ravel(), every):
        return None
    shaped = replace(source, name=names.fresh(f"{last.name}/flags"), shape=places.shape)
    data = (variants * len(flags)).astype(np.int32)
    starts = Tensor(names.fresh(f"{last.name}/starts"), data.shape, data.dtype, data=data)
    output, shape = last.output, np.broadcast_shapes(places.shape, variants.shape)
    if shape != output.shape:
        output = replace(output, name=names.fresh(output.name), shape=shape)
    attrs = {"low": int(flags[0]), "high": int(flags[-1]), "table": tuple(table.ravel().tolist())}
    return [
        Op("RESHAPE", last.name, (source,), (shaped,), {}, "MASK"),
        Op("FLAG_TABLE", last.name, (shaped, starts), (output,), attrs, "MASK"),
    ]


def _tried(source: Tensor, chain: list[Op]) -> Array:
    if source.dtype == np.bool_:
        return np.array([False, True])
    limits = np.iinfo(source.dtype)
    constants = (each.data for op in chain for each in op.inputs if each.data is not None)
    single = (each.item() for each in constants if each.size == 1)
    centres = {0, *(int(each) for each in single if np.isfinite(each))}
    flags = {centre + n for centre in centres for n in range(-_NEAR, _NEAR + 1)}
    flags |= {limits.max, *(sign << n for sign in (-1, 1) for n in range(limits.bits))}
    return np.array(sorted(n for n in flags if limits.min <= n <= limits.max), source.dtype)


def _moved(op: Op, known: dict[Tensor, _Function]) -> _Function | None:
    function, rest = known[op.inputs[0]], list(map(numerics.constant_values, op.inputs[1:]))
    move = replace(op, outputs=(replace(op.output, dtype=np.dtype(np.intp)),))
    variants, places = (evaluate(move, [x, *rest])[0] for x in (function.variants, function.places))
    return _Function(function.values, variants, places) if places.all() else None


def _constant(tensor: Tensor) -> _Function:
    assert tensor.data is not None
    values, variants = np.unique(tensor.data, return_inverse=True)
    return _Function(values[:, None], variants.reshape(tensor.shape), np.zeros((), np.intp))


def _combined(op: Op, known: dict[Tensor, _Function]) -> _Function | None:
    operands = [known.get(tensor) or _constant(tensor) for tensor in op.inputs]
    counts = [len(each.values) for each in operands]
    places, *others = np.broadcast_arrays(*(each.places for each in operands if each.places.any()))
    if np.prod(counts, dtype=float) > _MOST_VARIANTS or any((x != places).any() for x in others):
        return None
    pairings = np.indices(counts).reshape(len(counts), -1)
    arrays = np.broadcast_arrays(*(each.values[rows] for each, rows in zip(operands, pairings)))
    *inputs, output = (replace(t, shape=arrays[0].shape) for t in (*op.inputs, op.output))
    (values,) = evaluate(replace(op, inputs=tuple(inputs), outputs=(output,)), arrays)
    variants = np.ravel_multi_index(np.broadcast_arrays(*(x.variants for x in operands)), counts)
    return _Function(values, *(np.broadcast_to(x, op.output.shape) for x in (variants, places)))
