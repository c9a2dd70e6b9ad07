"""Matrix products whose left operand takes a scale for each row at run time."""

from collections.abc import Mapping

import numpy as np

from tilewright.frontend.quantise.formats import Format
from tilewright.frontend.quantise.observe import Observed
from tilewright.frontend.quantise.values import Values
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Op, Quant, Tensor
from tilewright.ops.numerics import OPEN
from tilewright.ops.plugins import noted

_SIGNED = Format(np.dtype(np.int8), Quant((1 / 127,), (0,)))
_POSITIVE = Format.spanning(0, 1)
_SHARE = Format(np.dtype(np.int32), Quant((2.0**-24,), (0,)))


class RowScaler:
    def __init__(self, values: Values, seen: Observed, writers: Mapping[Tensor, Op]) -> None:
        self._values, self._seen, self._writers = values, seen, writers
        self._made: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def operand(self, op: Op) -> Tensor:
        """The bytes that `op` multiplies."""
        return self._split(op)[0]

    def product(self, op: Op, inputs: list[Tensor], bias: Array, result: Format) -> Tensor:
        """`op` on `inputs`, the first of which is `operand`, and then the scales and the bias."""
        values, reach = self._values, self._seen.rows[op].reach
        sums = values.scratch(op, Format.wide(reach).tensor("", ()), op.output.shape)
        attrs = noted(op, "int8-rows: a scale for each row, found at run time").attrs
        values.emit(op, op.kind, inputs, sums, **{**attrs, "activation": OPEN})
        factor = values.reshaped(op, self._split(op)[1], (*sums.shape[:-1], 1))
        data = np.asarray(bias, np.float32)
        offset = Tensor(values.names.fresh(f"{op.name}/bias"), data.shape, data.dtype, data=data)
        output, activation = values.twin(op.output, result), op.attrs.get("activation", OPEN)
        return values.emit(
            op,
            "ROW_RESCALE",
            [sums, factor, offset],
            output,
            activation=activation,
            **{key: op.attrs[key] for key in ("gains", "centred") if key in op.attrs},
        )

    def _split(self, op: Op) -> tuple[Tensor, Tensor]:
        """The operand's bytes, and each row's factor."""
        values, x = self._values, op.inputs[0]
        if x not in self._made:
            writer = self._writers.get(x)
            shares = writer is not None and writer.kind == "SOFTMAX"
            source = values.real(x) if shares else values.stored(x, values.wide_format(x))
            form = _POSITIVE if self._is_positive(writer) else _SIGNED
            rows = values.scratch(op, form.tensor("", ()), x.shape)
            values.emit(op, "ROW_QUANTIZE", [source], rows)
            form = _SHARE if shares else Format(_SHARE.dtype, numerics.quant(source))
            factor = values.scratch(op, form.tensor("", ()), (*x.shape[:-1], 1))
            values.emit(op, *(("ROW_SHARE", [rows]) if shares else ("ROW_PEAK", [source])), factor)
            self._made[x] = rows, factor
        return self._made[x]

    @staticmethod
    def _is_positive(writer: Op | None) -> bool:
        """Whatever the model is given, and not only in calibration."""
        if writer is None:
            return False
        return writer.kind == "SOFTMAX" or writer.attrs.get("activation", OPEN)[0] == 0
