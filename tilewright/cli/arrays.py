"""Reading class names, and writing .npz files."""

import io
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tilewright.errors import InputError
from tilewright.frontend.data.arrays import first_bytes
from tilewright.ops.ir import Array
from tilewright.support.files import write_atomically

MAX_LABEL_BYTES = 1 << 24


def write_arrays(path: Path, names: Sequence[str], arrays: Sequence[Array]) -> None:
    """An .npz file in the given order. `numpy.savez` would take some names for its arguments."""
    content, taken = io.BytesIO(), set()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in zip(names, arrays, strict=True):
            name = name.replace("\0", "_")[:4096]
            while name in taken:
                name += "_"
            taken.add(name)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)
    write_atomically(path, content.getvalue())


def read_labels(path: Path) -> list[str]:
    """One class name a line."""
    raw = first_bytes(path, MAX_LABEL_BYTES + 1)
    if len(raw) > MAX_LABEL_BYTES:
        raise InputError(f"{path} is over {MAX_LABEL_BYTES >> 20} MiB; give one class name a line")
    encoding = "utf-16" if raw.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    return [line.strip() for line in raw.decode(encoding, errors="replace").rstrip().splitlines()]
