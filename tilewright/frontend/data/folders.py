"""A folder of pictures as calibration data."""

import math
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from tilewright.errors import InputError
from tilewright.frontend.data.pictures import FORMATS, is_image
from tilewright.frontend.data.pixels import CHOICES, Frame, Scaling
from tilewright.ops.ir import Array, Tensor
from tilewright.support import progress
from tilewright.support.dump import printable

MOST_PICTURES, MOST_BYTES = 256, 1 << 30
MAX_ENTRIES = 2_000_000
"""Files and folders, at any depth."""

_LITTER = "__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini"
"""What systems leave beside pictures, as they do names that start with a dot."""


def read_folder(folder: Path, tensor: Tensor, scaling: Scaling | None) -> Array:
    """Its pictures at any depth, one a row. Of very many, some that are spread evenly."""
    frame = Frame(tensor, scaling, folder)
    if scaling is None and tensor.dtype.kind == "f":
        raise InputError(
            f"{folder} is a folder of pictures, and a float model does not say how its pixels are "
            f"scaled; give the scaling that it was trained with as --pixels, or pixels=: {CHOICES}"
        )
    entries = list(islice(_walk(folder), MAX_ENTRIES + 1))
    if len(entries) > MAX_ENTRIES:
        raise InputError(f"{folder} holds over {MAX_ENTRIES:,} files; give one of its subfolders")
    files = sorted(entry for entry in entries if entry)
    size = math.prod(frame.shape) * tensor.dtype.itemsize
    most = max(min(MOST_PICTURES, MOST_BYTES // size), 1)
    pictures, others, damaged = list[Array](), list[Path](), list[str]()
    # The first picture in each equal stretch, so that a label's file beside each does no harm.
    stretches = np.array_split(np.arange(len(files)), min(most, len(files)) or 1)
    for stretch in progress.track(stretches, "Reading pictures"):
        for path in (Path(files[index]) for index in stretch):
            try:
                if is_image(path):
                    pictures.append(frame.read(path)[0])
                    break
                others.append(path)
            except InputError as error:
                damaged.append(str(error))
    strays = _strays(others, folder)
    if not pictures:
        found = "; ".join([*damaged[:1], *strays]) or "it is empty"
        raise InputError(f"{folder} holds no picture in {', '.join(FORMATS)} format: {found}")
    if damaged:
        progress.warn(f"{len(damaged)} file(s) in {folder} are left out; the first: {damaged[0]}")
    among = f", spread over its {len(files):,} files," * (len(files) > most)
    said = [f"{folder}: {len(pictures)} picture(s){among} {frame}", *strays]
    progress.notice(printable("; ".join(said)))
    return np.stack(pictures)


def _walk(folder: Path) -> Iterator[str | None]:
    """Each file's path, and None for each folder. Links are followed, but to no folder twice."""
    pending, seen = [str(folder)], set()
    while pending:
        yield None
        here = pending.pop()
        try:
            status = Path(here).stat()
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            with os.scandir(here) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name in _LITTER:
                        continue
                    if entry.is_dir():
                        pending.append(entry.path)
                    else:
                        yield entry.path
        except OSError as error:
            raise InputError(f"cannot read the folder {here}: {error.strerror}") from None


def _strays(files: Sequence[Path], folder: Path) -> list[str]:
    """One of each suffix is named, which shows up pictures in a format that is not read."""
    kinds = {path.suffix.lower(): str(path.relative_to(folder)) for path in reversed(files)}
    named = ", ".join(sorted(kinds.values())[:5])
    return [f"passed over {len(files)} other file(s), such as {named}"] * bool(files)
