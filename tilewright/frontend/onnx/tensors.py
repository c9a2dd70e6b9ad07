"""Decoding the tensors that a model stores, inside its file or beside it."""

import math
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tilewright.errors import ModelError
from tilewright.ops.checks import ANY, require
from tilewright.ops.ir import Array, Shape

MAX_STORED_BYTES = 4 << 30


def text(value: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def numpy_type(code: int) -> np.dtype[Any]:
    known = code in TensorProto.DataType.values()
    name = TensorProto.DataType.Name(code).lower() if known else str(code)
    if name not in (*ANY, "uint64", "float", "double"):
        raise ModelError(f"element type {name} is not supported; use float32, int8 or uint8")
    return helper.tensor_dtype_to_np_dtype(code)


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """All floating-point work is done in float32."""
    return np.dtype(np.float32) if dtype.kind == "f" else dtype


class TensorReader:
    """Reads one model's tensors, and never a file outside the model's folder."""

    def __init__(self, model: Path | None) -> None:
        # A download cache links both the model and its data into a second folder.
        self._folders: tuple[Path, ...] = (
            (model.absolute().parent.resolve(), model.resolve().parent) if model else ()
        )
        self.bytes_read = 0

    def read(self, proto: onnx.TensorProto) -> Array:
        try:
            array = self._decode(proto)
        except (ModelError, ValueError, TypeError, OverflowError) as error:
            raise ModelError(f"tensor {text(proto.name)!r}: {error}") from error
        with np.errstate(over="ignore", invalid="ignore"):
            return array.astype(working_type(array.dtype), copy=False)

    def read_sparse(self, proto: onnx.SparseTensorProto) -> Array:
        """Its indices are flat positions, or else rows of coordinates."""
        values, indices, shape = self.read(proto.values), self.read(proto.indices), (*proto.dims,)
        try:
            self._count(shape, values.dtype)
            dense = np.zeros(shape, values.dtype)
            frame = shape if indices.ndim == 2 else (dense.size,)
            places = np.ravel_multi_index(tuple(np.atleast_2d(indices.T)), frame)
            dense.reshape(-1)[places] = values.reshape(places.shape)
        except (ModelError, ValueError, TypeError) as error:
            raise ModelError(f"sparse tensor {text(proto.values.name)!r}: {error}") from error
        return dense

    def _count(self, shape: Shape, dtype: np.dtype[Any]) -> int:
        if any(extent < 0 for extent in shape):
            raise ModelError(f"its shape {list(shape)} has a negative extent")
        size = math.prod(shape) * dtype.itemsize
        self.bytes_read += size
        if self.bytes_read > MAX_STORED_BYTES:
            raise ModelError(
                f"its shape {list(shape)} takes the model past the limit of "
                f"{MAX_STORED_BYTES >> 30} GiB of constants"
            )
        return size

    def _decode(self, proto: onnx.TensorProto) -> Array:
        dtype, shape = numpy_type(proto.data_type), tuple(proto.dims)
        size = self._count(shape, dtype)
        if proto.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(proto)
        entries = {text(entry.key): text(entry.value) for entry in proto.external_data}
        data = self._external(entries.get("location", ""), int(entries.get("offset", 0)), size)
        if int(entries.get("length", size)) != size:
            raise ModelError(f"its external data's length is not the {size} bytes of its shape")
        return np.frombuffer(data, dtype.newbyteorder("<")).astype(dtype, copy=False).reshape(shape)

    def _external(self, location: str, offset: int, size: int) -> bytes:
        require(self._folders, "it has external data, but the model is in no folder")
        # Windows' rules split at both kinds of slash, and know both kinds of root.
        relative = PureWindowsPath(location)
        try:
            path = self._folders[0].joinpath(*relative.parts).resolve()
            if relative.anchor or not any(map(path.is_relative_to, self._folders)):
                raise ModelError(
                    f"its external data path {location!r} leaves the model's folder; "
                    "save the data beside the model"
                )
            if not path.is_file():
                raise ModelError(
                    f"its external data file {location!r} is missing; copy it beside the model"
                )
            if not 0 <= offset <= path.stat().st_size - size:
                raise ModelError(f"its external data file {location!r} is too short")
            with path.open("rb") as file:
                file.seek(offset)
                return file.read(size)
        except (OSError, RuntimeError) as error:
            raise ModelError(f"cannot read its external data {location!r}: {error}") from error
