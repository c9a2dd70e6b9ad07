"""Bit positions of every field for one config, and the encoder and decoder that follow."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, Generic, TypeVar

from tilewright.config import Config
from tilewright.errors import StreamError
from tilewright.isa.custom import instructions
from tilewright.isa.formats import OPCODE_BITS, WORD_BITS, Instruction, Uop
from tilewright.isa.vector import VectorUop

T = TypeVar("T", bound=Instruction | Uop | VectorUop)


@dataclass(frozen=True)
class Field:
    """`width` bits at `offset`, which hold the value minus `bias`."""

    name: str
    offset: int
    width: int
    doc: str
    signed: bool = False
    bias: int = 0
    enum: type[IntEnum] | None = None
    members: tuple[IntEnum, ...] = ()
    """Those of `enum` that this config has."""

    @property
    def low(self) -> int:
        return self.bias - (1 << self.width - 1 if self.signed else 0)

    @property
    def high(self) -> int:
        return max(self.members) if self.enum else self.low + (1 << self.width) - 1


class Layout(Generic[T]):
    """Where the fields of one format lie. An instruction's opcode takes the lowest bits."""

    def __init__(self, kind: type[T], config: Config) -> None:
        self.kind = kind
        self.name = kind.__name__.upper()
        self.opcode: int = getattr(kind, "opcode", 0)
        self.fields: dict[str, Field] = {}
        self.bits = OPCODE_BITS if self.opcode else 0
        for declared in dataclasses.fields(kind):
            traits = {**declared.metadata, "width": declared.metadata["width"](config)}
            traits["members"] = tuple(traits["members"](config)) if "enum" in traits else ()
            self.fields[declared.name] = Field(declared.name, self.bits, **traits)
            self.bits += traits["width"]
        self.present = [field for field in self.fields.values() if field.width]
        """Without those that belong to hardware which this config lacks."""
        self.bytes = -(-self.bits // WORD_BITS) * WORD_BITS // 8
        self._packing = [
            (f.name, f.low, f.high, f.bias, (1 << f.width) - 1, f.offset)
            for f in self.fields.values()
        ]

    def encode(self, item: T) -> bytes:
        word = self.opcode
        for name, low, high, bias, mask, offset in self._packing:
            value = int(getattr(item, name))
            if not low <= value <= high:
                raise StreamError(
                    f"{self.name}: {name} = {value} does not fit; this config takes {low} to {high}"
                )
            word |= (value - bias & mask) << offset
        return word.to_bytes(self.bytes, "little")

    def decode(self, data: bytes) -> T:
        word = int.from_bytes(data, "little")
        values: dict[str, Any] = {}
        for name, low, high, bias, mask, offset in self._packing:
            value = ((word >> offset) + bias - low & mask) + low
            if value > high:
                raise StreamError(f"{self.name}: {name} = {value} is not defined")
            enum = self.fields[name].enum
            values[name] = enum(value) if enum else value
        return self.kind(**values)


_cached_layout: Callable[..., Layout[Any]] = lru_cache(maxsize=256)(Layout)


def layout(kind: type[T], config: Config) -> Layout[T]:
    """The layout of an instruction class, or of a micro-op's."""
    return _cached_layout(kind, config)


def encode(stream: Iterable[Instruction], config: Config) -> bytes:
    """The bytes of a stream. A value that does not fit its field is refused."""
    layouts = {kind: layout(kind, config) for kind in instructions(config)}
    try:
        return b"".join(layouts[type(each)].encode(each) for each in stream)
    except KeyError as error:
        name = error.args[0].__name__
        raise StreamError(f"{name} is not an instruction of this config; make it anew") from None


def decode(stream: bytes, config: Config) -> Iterator[Instruction]:
    """The instructions of a stream, up to the first illegal one, which raises StreamError."""
    layouts = {kind.opcode: layout(kind, config) for kind in instructions(config)}
    at = 0
    while at < len(stream):
        opcode = stream[at] & (1 << OPCODE_BITS) - 1
        if opcode not in layouts:
            raise StreamError(f"illegal opcode {opcode} at byte {at}")
        found = layouts[opcode]
        if at + found.bytes > len(stream):
            raise StreamError(f"the stream ends inside the {found.name} at byte {at}")
        yield found.decode(stream[at : at + found.bytes])
        at += found.bytes
