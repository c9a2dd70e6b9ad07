"""Reading .npy and .npz files. Nothing is ever unpickled."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tilewright.errors import InputError
from tilewright.ops.ir import Array

MAX_MEMBER_BYTES = 8 << 30


def first_bytes(path: Path, count: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def is_archive(path: Path) -> bool:
    return not path.is_dir() and first_bytes(path, 2) == b"PK"


def read_array(path: Path) -> Array:
    """Mapped into memory, so a header that claims more than the file holds costs nothing."""
    if first_bytes(path, len(np.lib.format.MAGIC_PREFIX)) != np.lib.format.MAGIC_PREFIX:
        what = "an .npz archive" if is_archive(path) else "not a .npy file"
        raise InputError(f"{path} is {what}; write one array with numpy.save")
    with _decoding(str(path), "numpy.save"):
        array: Array = np.load(path, mmap_mode="r", allow_pickle=False)
    return array


def members(path: Path) -> list[str]:
    """The names of an .npz file's arrays, in its order."""
    with _decoding(str(path), "numpy.savez"), zipfile.ZipFile(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise InputError(
            f"{path} is an archive with no NumPy array in it; write it with numpy.savez, "
            "or unpack it if it holds pictures"
        )
    return names


def read_member(path: Path, name: str) -> Array:
    with _decoding(f"{name!r} in {path}", "numpy.savez"), zipfile.ZipFile(path) as archive:
        if archive.getinfo(f"{name}.npy").file_size > MAX_MEMBER_BYTES:
            raise InputError(
                f"{name!r} in {path} unpacks to over {MAX_MEMBER_BYTES >> 30} GiB; "
                "give fewer samples, or a .npy file"
            )
        with archive.open(f"{name}.npy") as file:
            array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array


@contextmanager
def _decoding(what: str, writer: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # NumPy's header parser raises whatever its tokenizer does.
        raise InputError(
            f"{what} is damaged or holds Python objects ({error}); "
            f"write an array of numbers with {writer}"
        ) from None
