"""Programs as one file. `docs/bundle-format.md` describes it, and `format.py` defines it."""

from pathlib import Path

from tilewright.runtime.bundle.blobs import malformed
from tilewright.runtime.bundle.format import MAGIC, MAX_FILE_BYTES, BundleError
from tilewright.runtime.bundle.reader import decode, decode_all
from tilewright.runtime.bundle.writer import encode, encode_all

__all__ = [
    "BundleError",
    "decode",
    "decode_all",
    "encode",
    "encode_all",
    "is_bundle",
    "malformed",
    "read_bytes",
]

SUFFIX = ".twb"


def is_bundle(path: Path) -> bool:
    """Whether it is meant as one. The suffix counts too, so that damage is called damage."""
    try:
        start = _read(path, len(MAGIC))
    except BundleError:
        return path.suffix == SUFFIX
    # The other two are TFLite's mark and ONNX's first tag.
    other = start[4:] == b"TFL3" or start[:1] == b"\x08"
    return start[:4] == MAGIC[:4] or (path.suffix == SUFFIX and not other)


def read_bytes(path: Path) -> bytes:
    """A file that is no bundle is read only as far as `decode` needs to say so."""
    start = _read(path, len(MAGIC))
    return _read(path, -1) if start == MAGIC else start


def _read(path: Path, count: int) -> bytes:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise BundleError("this is not a regular file")
        if count < 0 and size > MAX_FILE_BYTES:
            raise BundleError(f"the file has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}")
        with path.open("rb") as file:
            return file.read(count)
    except OSError as error:
        raise BundleError(f"cannot read the file: {error.strerror}") from None
