"""The ISA as C++ types, and the numbers that fit those types to one config.

The types depend only on which engines there are, so one build of a model serves most configs.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum, IntFlag
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.config import Config
from tilewright.isa import buffers, custom, formats, registers, vector
from tilewright.isa.formats import INSTRUCTIONS, Buffer, Instruction, Post, Transfer, Uop, Window
from tilewright.isa.header import ENUMS, VECTOR_ENUMS
from tilewright.isa.layout import layout
from tilewright.isa.vector import VECTOR_INSTRUCTIONS, Vector, VectorUop

_Format = type[Instruction | Uop | VectorUop]
_INSTRUCTIONS = (*INSTRUCTIONS, *VECTOR_INSTRUCTIONS)
_FORMATS: tuple[_Format, ...] = (*_INSTRUCTIONS, Uop, VectorUop)
_RENAMED = {"unsigned": "is_unsigned", "register": "reg"}
"""Fields whose names C++ reserves."""
_CONSTANTS = {
    "kWordBytes": formats.WORD_BITS // 8,
    "kOpcodeBits": formats.OPCODE_BITS,
    "kTokenBits": formats.TOKEN_BITS,
    "kAddShift": formats.ADD_SHIFT,
    "kBlockSumBits": formats.BLOCK_SUM_BITS,
    "kScaleShift": formats.SCALE_SHIFT,
    "kScaleSets": formats.SCALE_SETS,
    "kPageBytes": registers.SEGMENT_ALIGNMENT,
    "kRegisters": vector.REGISTERS,
    "kInputs": vector.INPUTS,
    "kOutputs": vector.OUTPUTS,
    "kVectorStrip": vector.STRIP,
    "kFractionBits": vector.FRACTION_BITS,
    "kShiftBits": formats.SHIFT_BITS,
    "kUserEngines": len(formats.UserEngine),
    "kFirstUserOpcode": custom.FIRST_OPCODE,
    "kAluOps": len(formats.AluOp),
    "kBuffers": len(Buffer),
    "kActivities": len(registers.Activity),
    "kFormats": len(_FORMATS),
    "kMostFields": max(len(dataclasses.fields(kind)) for kind in _FORMATS),
}


class Engines(NamedTuple):
    """All that a build depends on. Users' engines are numbered after the built-in ones."""

    built_in: int = len(formats.Engine)
    users: int = 0

    @classmethod
    def of(cls, config: Config) -> "Engines":
        return cls(len(formats.built_in_engines(config)), len(formats.user_engines(config)))


def struct(name: str, members: Iterable[str]) -> str:
    """A C++ struct of numbers, which an int64 array in the same order can stand for."""
    return f"struct {name} {{ int64_t {', '.join(members)}; }};"


def _sizes(config: Config) -> Mapping[str, int]:
    params, post = buffers.param_dtype(config).fields, layout(Post, config).fields
    assert params is not None
    return dataclasses.asdict(config) | {
        "post_lanes": config.lanes,
        "engines": len(formats.engines(config)),
        "core_ports": config.core_ports,
        "port_share": buffers.port_share(config),
        "bus_bytes": config.bus_bytes,
        "act_bytes": config.act_bytes,
        "move_bytes": config.move_bytes,
        "vector_bytes": config.vector_bytes,
        "vector_port_bytes": config.vector_port_bytes,
        "coordinate_bits": formats.coordinate_bits(config),
        "table_bits": buffers.table_bits(config),
        "multiplier_mask": post["multiplier"].high,
        "shift_mask": post["shift"].high,
        **{f"param_{name}": found[1] for name, found in params.items()},
    }


@lru_cache(maxsize=64)
def description(config: Config) -> NDArray[np.int64]:
    """The `Description` of stream.h."""
    numbers = list(_sizes(config).values())
    for buffer in Buffer:
        shape = buffers.shape(buffer, config)
        numbers += shape.depth * (buffer in formats.filled_buffers(config)), shape.beats
    for kind in _FORMATS:
        found = layout(kind, config)
        numbers.append(found.bytes)
        for field in found.fields.values():
            numbers += field.offset, field.width, field.low, field.high, field.bias
        numbers += [0] * 5 * (_CONSTANTS["kMostFields"] - len(found.fields))
    own = [layout(kind, config).bytes for kind in custom.custom_kinds(config)]
    numbers += own + [0] * (len(formats.UserEngine) - len(own))
    return np.array(numbers, np.int64)


def _enum(name: str, members: Iterable[IntEnum | IntFlag]) -> str:
    return f"enum class {name} {{ {', '.join(f'{each.name} = {int(each)}' for each in members)} }};"


def _operands(method: str, names: Iterable[str]) -> str:
    every = ", ".join(f"{{{', '.join(vector.operand_fields(name))}}}" for name in names)
    size = f"k{method.title()}"
    return f"  std::array<VectorOperand, {size}> {method}() const {{ return {{{{{every}}}}}; }}"


def _format(kind: _Format) -> Iterator[str]:
    base = kind.__mro__[1]
    inherited = len(dataclasses.fields(base)) if dataclasses.is_dataclass(base) else 0
    yield f"struct {kind.__name__}{f' : {base.__name__}' if inherited else ''} {{"
    if kind in _FORMATS:
        yield f"  static constexpr int kFormat = {_FORMATS.index(kind)};"
    if issubclass(kind, Instruction) and kind in _INSTRUCTIONS:
        yield f"  static constexpr int kOpcode = {kind.opcode};"
        yield f"  static constexpr Engine kEngine = Engine::{kind.engine.name};"
    enums = {_RENAMED.get(f.name, f.name): f.metadata.get("enum") for f in dataclasses.fields(kind)}
    for name, enum in list(enums.items())[inherited:]:
        yield f"  {enum.__name__ if enum else 'int64_t'} {name};"
    if kind is Vector:
        yield _operands("inputs", vector.INPUT_NAMES)
        yield _operands("outputs", vector.OUTPUT_NAMES)
    yield "  template <class Visit> void each_field(Visit &&visit) {"
    yield from (f"    visit({name});" for name in enums)
    yield "  }\n};"


def cpp_header(engines: Engines) -> str:
    """The text of isa.h."""
    lines = ["#pragma once", "#include <array>", "#include <cstdint>", "#include <variant>"]
    constants = _CONSTANTS | {
        "kEngines": sum(engines),
        "kBuiltInEngines": engines.built_in,
        "kVectorUnit": int(engines.built_in > formats.VECTOR),
    }
    lines += (f"constexpr int {name} = {value};" for name, value in constants.items())
    enums = {enum.__name__: [*enum.__members__.values()] for enum in (*ENUMS, *VECTOR_ENUMS)}
    enums["Engine"] += enums.pop("VectorEngine")
    lines += map(_enum, enums, enums.values())
    for kind, column in ("int", "size"), ("bool", "binary"):
        values = ", ".join(str(int(getattr(mode, column))) for mode in formats.Mode)
        lines.append(f"constexpr {kind} kMode{column.title()}[] = {{{values}}};")
    masks = ", ".join(str(part.mask) for part in formats.Part)
    lines.append(f"constexpr uint8_t kPartMask[] = {{{masks}}};")
    sizes = ", ".join(str(element.size) for element in vector.Element)
    lines.append(f"constexpr int kElementSize[] = {{{sizes}}};")
    lines.append("struct VectorOperand { int64_t address, step; Element element; Extent extent; };")
    lines.append(struct("Config", _sizes(Config())))
    for each in (Instruction, Transfer, Window, *_FORMATS):
        lines += _format(each)
    # Python decodes what a user's engine is given.
    lines.append("struct Custom { const uint8_t *bytes; int64_t size; };")
    names = ", ".join(each.__name__ for each in (*_INSTRUCTIONS, formats.Custom))
    return "\n".join([*lines, f"using AnyInstruction = std::variant<{names}>;", ""])
