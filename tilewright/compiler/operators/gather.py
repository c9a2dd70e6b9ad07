"""Reading and replacing rows of a table by their indices, as in an embedding and in a cache."""

import math
from dataclasses import replace

import numpy as np

from tilewright.compiler.operators.movement import unmovable
from tilewright.compiler.operators.registry import lowers
from tilewright.compiler.operators.rows import add_program, no_vector_unit
from tilewright.compiler.operators.scope import Scope, constant
from tilewright.compiler.units.gather import Gather
from tilewright.compiler.units.scatter import Scatter
from tilewright.compiler.units.vector.layer import Typed
from tilewright.compiler.views import View
from tilewright.config import Config
from tilewright.jit.vector import Value, select
from tilewright.jit.vector.values import HIGHEST
from tilewright.ops.ir import DType, Op

_WORD = np.dtype(np.int32)


def _batched(op: Op, config: Config) -> str | None:
    tables = math.prod(op.inputs[0].shape[: op.attrs.get("batch_dims", 0)])
    return "each entry of its batch has a table of its own" if tables > 1 else None


@lowers("GATHER", unless=[_batched, no_vector_unit, unmovable])
def gather(op: Op, scope: Scope) -> None:
    (x, indices), axis, out = op.inputs, op.attrs["axis"], op.output
    outer, entries, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    table = scope.read(op, x, (x.size,)).reshape((outer, entries, inner))
    assert table, "a packed run takes any shape"
    offsets = _offsets(op, scope, entries, inner * table.itemsize)
    pixels = (outer, indices.size) if outer > 1 else (indices.size, 1)
    scope.add(Gather((op,), table, offsets, scope.write(out, (1, 1, *pixels, inner))))


@lowers("SCATTER", unless=[no_vector_unit, unmovable])
def scatter(op: Op, scope: Scope) -> None:
    """A state that nothing else reads is changed in place. Any other table is copied first."""
    (x, indices, updates), axis, out = op.inputs, op.attrs["axis"], op.output
    outer, entries, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    if scope.next_values.get(x) is out and scope.only_readers.get(x) is op:
        scope.views[out] = scope.view(x)
    else:
        scope.copy(op, (scope.view(x), scope.define(out)))
    table = scope.views[out].reshape((outer, entries, inner))
    assert table, "a dense view takes any shape"
    rows = scope.read(op, updates, (1, 1, outer, indices.size, inner))
    scope.add(Scatter((op,), table, _offsets(op, scope, entries, inner * table.itemsize), rows))


def _offsets(op: Op, scope: Scope, entries: int, step: int) -> View:
    """Each in every word of a bus beat, since FILL brings OFFSETS a row for each beat."""
    indices = op.inputs[1]
    shape = 1, indices.size, 1, scope.config.bus_bytes // _WORD.itemsize
    if indices.data is not None:
        known = (indices.data.astype(np.int64) % entries * step).astype(_WORD)
        return constant(f"offsets of {op.name}", np.broadcast_to(known.reshape(-1, 1, 1), shape))

    key = indices, entries, step, op.attrs.get("from_end", True)
    if key in scope.offsets:
        scope.partials[op].append(scope.offsets[key])
        return scope.views[scope.offsets[key]]

    def recipe(*words: Value) -> Value:
        """A bad index ends up as -1 or `entries`, whose offsets are both above the limit."""
        index = saturated(*words)
        if op.attrs.get("from_end", True):
            index = index.less(0) * entries + index
        return index.clamp(-1, entries) * step

    given = as_words(scope.read(op, indices, (*shape[:-1], 1)), indices.dtype)
    offsets = scope.partial("offsets", shape, _WORD)
    add_program(op, scope, recipe, given, [Typed(offsets, _WORD)])
    scope.offsets[key] = scope.partials[op][-1]
    return offsets


def as_words(view: View, dtype: DType) -> list[Typed]:
    """Integers or booleans, one to a row, as what a lane can load."""
    if dtype.itemsize > _WORD.itemsize:
        return [Typed(replace(view, offset=view.offset + at, itemsize=4), _WORD) for at in (0, 4)]
    return [Typed(view, np.dtype(np.uint8) if dtype == np.bool_ else dtype)]


def saturated(low: Value, high: Value | None = None) -> Value:
    """The number that those words make, or the nearest of 32 bits."""
    if high is None:
        return low
    return select((high ^ low >> 31).bit_length().less(1), low, high >> 31 ^ HIGHEST)
