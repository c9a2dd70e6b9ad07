"""A file that a user gave for one of a model's inputs, or for several."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tilewright.errors import InputError
from tilewright.frontend.data.arrays import is_archive, members, read_array, read_member
from tilewright.frontend.data.folders import read_folder
from tilewright.frontend.data.pictures import is_image
from tilewright.frontend.data.pixels import Frame, Scaling, not_a_picture
from tilewright.ops.ir import Array, Tensor
from tilewright.support import progress


@dataclass(frozen=True)
class Given:
    name: str | None
    """The input that it is for, if that was said."""
    path: Path
    member: str | None = None
    """One array of an .npz file."""

    @classmethod
    def parse(cls, text: str) -> "Given":
        """`PATH` or `NAME=PATH`. Either may hold `=`, so the longest path that exists decides."""
        cuts = [at for at, character in enumerate(text) if character == "=" and at]
        if os.path.lexists(text) or not cuts:
            return cls(None, Path(text))
        for at in cuts:
            if os.path.lexists(text[at + 1 :]):
                return cls(text[:at], Path(text[at + 1 :]))
        raise InputError(f"cannot read {text[cuts[0] + 1 :]} or {text}: neither file exists")

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path) if self.member is None else f"{self.member} in {self.path}"

    def array(self) -> Array:
        return read_array(self.path) if self.member is None else read_member(self.path, self.member)

    def value(self, tensor: Tensor, scaling: Scaling | None) -> Array:
        """As the input `tensor`. A picture is resized and scaled, and a notice says how."""
        if not is_image(self.path):
            return self.array()
        frame = Frame(tensor, scaling, self.path)
        values, was = frame.read(self.path)
        if values.size != tensor.size:
            raise not_a_picture(self.path, tensor)
        progress.notice(f"{self.path}: {was} {frame}")
        return values.reshape(tensor.shape)

    def samples(self, tensor: Tensor, scaling: Scaling | None) -> Array:
        """As calibration data for the input `tensor`."""
        if self.path.is_dir():
            return read_folder(self.path, tensor, scaling)
        if is_image(self.path):
            raise InputError(f"{self.path} is one picture; to calibrate, give a folder of them")
        return self.array()


def unpacked(given: Sequence[Given], inputs: Sequence[Collection[str]] | None) -> list[Given]:
    """With each .npz file as those of its arrays that are for `inputs`, which lists their names.

    None takes every array.
    """
    alone = len(given) == 1
    return [
        part
        for each in given
        for part in (_parts(each, inputs, alone) if is_archive(each.path) else [each])
    ]


def _parts(given: Given, inputs: Sequence[Collection[str]] | None, alone: bool) -> Iterator[Given]:
    path, held = given.path, members(given.path)
    known = set(held) if inputs is None else set[str]().union(*inputs)
    wanted = [name for name in held if name in known and given.name in (None, name)]
    by_position = held == [f"arr_{n}" for n in range(len(held))]  # As `numpy.savez` names them.
    if given.name is None and by_position and not (inputs and wanted):
        yield from (Given(None, path, name) for name in held)
    elif wanted:
        yield from (Given(name, path, name) for name in wanted)
        if given.name is None and (unused := [name for name in held if name not in wanted]):
            progress.warn(f"{path}: no input is named {_listed(unused)}, so that is left out")
    elif len(held) == 1 and (given.name or not alone or len(inputs or ()) == 1):
        yield Given(given.name, path, held[0])
    else:
        names = [given.name] if given.name else sorted(known)
        raise InputError(
            f"{path} holds {_listed(held)}, but the model takes {_listed(names)}; save each array "
            "under its input's name, as in numpy.savez(path, **{name: array})"
        )


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"{name!r:.80}" for name in names[:16]) + ", ..." * (len(names) > 16)
