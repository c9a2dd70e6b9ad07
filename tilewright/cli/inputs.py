"""`--input`: which file goes to which of a model's inputs, and reading it."""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright import progress
from tilewright.cli.arrays import read_array
from tilewright.cli.images import read_image
from tilewright.cli.pictures import is_image
from tilewright.cli.text import printable
from tilewright.ir import Array
from tilewright.runtime.inputs import Port, arrange


@dataclass(frozen=True)
class Given:
    """One `--input`."""

    name: str | None
    path: Path

    @classmethod
    def parse(cls, text: str) -> "Given":
        """`PATH` or `NAME=PATH`. Either may hold `=`, so the longest path that exists decides."""
        if not os.path.lexists(text):
            for at in (at for at, character in enumerate(text) if character == "=" and at):
                if os.path.lexists(text[at + 1 :]):
                    return cls(text[:at], Path(text[at + 1 :]))
        return cls(None, Path(text))

    def __fspath__(self) -> str:
        return str(self.path)


def paths(arguments: argparse.Namespace, inputs: Sequence[Port]) -> list[Path]:
    """In the model's order, or none if no `--input` was given."""
    given = [(each.name, each.path) for each in arguments.input or ()]
    return arrange(inputs, given) if given else []


def show_swappable(arguments: argparse.Namespace, inputs: Sequence[Port]) -> None:
    """Converters reorder inputs, and nothing else would tell two of one shape and type apart."""
    unnamed = {each.path for each in arguments.input if each.name is None}
    pairs = [pair for pair in zip(paths(arguments, inputs), inputs) if pair[0] in unnamed]
    kinds = Counter((port.tensor.shape, port.tensor.dtype) for _, port in pairs)
    if max(kinds.values(), default=0) > 1:
        progress.notice("Inputs without a name go in the model's order; to choose, use NAME=FILE:")
        for path, port in pairs:
            progress.notice(printable(f"  {port.alias or port.tensor.name}={path}"))


def read_inputs(arguments: argparse.Namespace, inputs: Sequence[Port]) -> list[Array]:
    values = [
        read_image(path, port, arguments.pixels) if is_image(path) else read_array(path)
        for path, port in zip(paths(arguments, inputs), inputs, strict=True)
    ]
    show_swappable(arguments, inputs)
    return values
