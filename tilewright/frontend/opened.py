"""A model's file, parsed once, which can then be imported with any shapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tilewright.ops.ir import Graph, InputShapes

Dims = tuple[int | str, ...]
"""An open axis has its name, or the empty one."""


@dataclass(frozen=True)
class Declared:
    """An input, as the file has it."""

    name: str
    dims: Dims | None
    alias: str | None = None

    def __str__(self) -> str:
        return f"{self.name} [{', '.join(str(dim or '?') for dim in self.dims or ())}]"


@dataclass(frozen=True)
class Opened:
    inputs: Sequence[Declared]
    graph: Callable[[InputShapes | None], Graph]
    label: str = ""
    """What messages call the model."""
