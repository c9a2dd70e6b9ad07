"""The layout of a bundle. The writer, the reader and the C runtime's constants follow from it.

After the header come blobs: a length, then that many bytes. A reference is a blob's offset in the
file, and 0 stands for an empty one. A record is a blob of words. Fields may be appended to a record
without a new version if a reader that ignores them still gets the right result.
"""

import struct
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from tilewright.errors import TilewrightError

MAGIC = b"\x89TWB\r\n\x1a\n"
"""As in PNG, a transfer in text mode changes it."""
VERSION = 1
"""Of a bundle with one program and no open axes, whose header refers to a `Root`."""
FAMILY_VERSION = 2
"""Of any other. Its header refers to a `FamilyRecord`."""

HEADER = struct.Struct("<8s4I")
"""The magic, then the words of `Header`."""
CHECKED_FROM = 16
"""The checksum is the CRC-32 of the file from here on."""

MAX_FILE_BYTES = (1 << 31) - 1
MAX_DATA_BYTES = 1 << 30
MAX_RANK = 8
MAX_ELEMENTS = 1 << 28
MAX_RECORDS = 1 << 20
"""In one list."""
MAX_JSON_BYTES = 1 << 26
MAX_PROGRAMS = 256
MAX_SPANS = 2 * MAX_RANK
"""In one frame."""
MAX_UNPACKED_BYTES = 1 << 28

TYPES = tuple(
    np.dtype(name)
    for name in (
        *("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
        *("float16", "float32", "float64", "bool"),
    )
)
"""A tensor's type is an index into these."""
QUANT_PAIR = struct.Struct("<dq")
"""A scale and a zero point."""


class BundleError(TilewrightError):
    """A bundle is damaged, or this release cannot run it."""


class Place(IntEnum):
    VALUE = 0
    """In no segment: a constant that only host operators read."""
    CONST = 1
    DATA = 2


class Routine(IntEnum):
    """How the C runtime takes a step."""

    NONE = 0
    STREAM = 1
    TABLE = 2
    SOFTMAX = 3
    FLOAT_SOFTMAX = 4
    QUANTISE = 5
    QUANTISE_EVEN = 6
    TRANSPOSE = 7
    ARG_MAX = 8
    ARG_MIN = 9
    MEAN = 10


class Header(NamedTuple):
    version: int
    checksum: int
    file_bytes: int
    root: int


class Root(NamedTuple):
    identity: int
    bus_bytes: int
    data_bytes: int
    constants: int
    tensors: int
    inputs: int
    outputs: int
    states: int
    steps: int
    notes: int


ROOT_WARNINGS = len(Root._fields)
"""The word after those. Only a bundle with warnings or banks has it."""
ROOT_BANKS = ROOT_WARNINGS + 1
"""The next word refers to a `BanksRecord`, if the state can stay on the device."""
ROOT_BAND = ROOT_BANKS + 1
"""In a family, the next refers to a `BandRecord`, if the model has open axes."""
BANKS_VERSION = 1
"""A reader ignores a record of another version, and carries the state through the host."""


class FamilyRecord(NamedTuple):
    constants: int
    programs: int
    packed: int


class BandRecord(NamedTuple):
    names: int
    sizes: int
    inputs: int
    outputs: int
    masks: int


class SpanRecord(NamedTuple):
    dim: int
    room: int
    axis: int
    starts: int
    counts: int


class MaskRecord(NamedTuple):
    tensor: int
    frame: int
    values: int


class BanksRecord(NamedTuple):
    version: int
    bytes: int
    twins: int


class TensorRecord(NamedTuple):
    name: int
    type: int
    shape: int
    quant: int
    quant_axis: int
    place: int
    offset: int
    strides: int
    value: int


class StateRecord(NamedTuple):
    tensor: int
    update: int
    initial: int


class StepRecord(NamedTuple):
    routine: int
    parameters: int
    layers: int
    kind: int = 0
    origin: int = 0
    name: int = 0
    inputs: int = 0
    outputs: int = 0
    attributes: int = 0
