"""The tables that `compiler.flags` makes, of integers of any width."""

import numpy as np

from tilewright.compiler.operators.gather import as_words, saturated
from tilewright.compiler.operators.rows import add_program, lowers_to_vector, rowwise
from tilewright.compiler.operators.scope import Scope
from tilewright.compiler.units.vector.layer import Typed
from tilewright.jit.vector import Value
from tilewright.ops.ir import Op

_WORD = np.dtype(np.int32)


@lowers_to_vector("FLAG_TABLE")
def flag_table(op: Op, scope: Scope) -> None:
    (flags, starts), low, high = op.inputs, int(op.attrs["low"]), int(op.attrs["high"])
    column = 1, flags.size, 1, 1
    entries = scope.partial("entries", flags.shape, _WORD).reshape(column)
    assert entries, "a new tensor takes any shape"

    def entry(*words: Value) -> Value:
        return saturated(*words).clamp(low, high) - low

    given = as_words(scope.read(op, flags, column), flags.dtype)
    add_program(op, scope, entry, given, [Typed(entries, _WORD)])
    operands = scope.partials[op][-1], starts
    rowwise(op, scope, lambda x, start: (x + start).lookup(op.attrs["table"]), operands)
