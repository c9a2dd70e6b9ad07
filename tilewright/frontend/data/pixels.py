"""Turning a picture into a model's input: its size, its layout and the scale of its pixels."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tilewright.errors import InputError
from tilewright.frontend.data.pictures import decode
from tilewright.ops import numerics
from tilewright.ops.ir import Array, Tensor


@dataclass(frozen=True)
class Scaling:
    """`mean` is subtracted from a pixel of 0 to 255, and `deviation` divides the rest."""

    name: str
    description: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]

    @classmethod
    def parse(cls, text: str) -> "Scaling":
        """A name, or `MEAN/STD` for pixels of 0 to 1, as torchvision's Normalize takes them."""
        if text in SCALINGS:
            return SCALINGS[text]
        try:
            mean, deviation = (
                [255 * float(n) for n in part.split(",")] for part in text.split("/")
            )
        except ValueError:
            mean = deviation = []
        fits = {len(mean), len(deviation)} <= {1, 3} and all(each > 0 for each in deviation)
        if not fits or not all(abs(each) <= 255 for each in (*mean, *deviation)):
            raise InputError(f"--pixels {text!r:.60} is not a scaling; use {CHOICES}")
        return cls(text, "that mean and deviation", tuple(mean), tuple(deviation))

    @property
    def ends(self) -> tuple[float, float]:
        """The least and the greatest value that it gives."""
        values = (np.array([[0], [255]]) - self.mean) / self.deviation
        return values.min(), values.max()


SCALINGS = {
    each.name: each
    for each in (
        Scaling("bytes", "0 to 255", (0,), (1,)),
        Scaling("unit", "0 to 1", (0,), (255,)),
        Scaling("signed", "-1 to 1", (127.5,), (127.5,)),
        Scaling(
            "imagenet",
            "ImageNet's mean and deviation",
            (123.675, 116.28, 103.53),
            (58.395, 57.12, 57.375),
        ),
    )
}
CHOICES = (
    ", ".join(f"{each.name} ({each.description})" for each in SCALINGS.values())
    + ", or MEAN/STD for pixels of 0 to 1, such as 0.49,0.48,0.45/0.25,0.24,0.26"
)


def takes_reals(tensor: Tensor) -> bool:
    """Pixels stored as they are would use few of a 16-bit input's steps."""
    return tensor.dtype.kind == "f" or (numerics.is_16_bit(tensor) and tensor.quant is not None)


class Frame:
    """The pictures that an input takes. `source` is where they come from, for messages."""

    def __init__(self, tensor: Tensor, scaling: Scaling | None, source: Path) -> None:
        has_batch = len(tensor.shape) > 3 or (len(tensor.shape) > 2 and tensor.shape[0] == 1)
        self.shape = tensor.shape[has_batch:]
        """Of one picture, in the input's layout."""
        shape = (*self.shape, 1) if len(self.shape) == 2 else self.shape
        if len(shape) != 3 or not {shape[0], shape[2]} & {1, 3}:
            raise not_a_picture(source, tensor)
        self._is_planar = shape[2] not in (1, 3)
        self._height, self._width, self._channels = (
            (*shape[1:], shape[0]) if self._is_planar else shape
        )
        self._tensor = tensor
        self._scaling = scaling = scaling or SCALINGS["unit" if takes_reals(tensor) else "bytes"]
        if max(len(scaling.mean), len(scaling.deviation)) > self._channels:
            raise InputError(
                f"--pixels {scaling.name} needs a colour input; choose another scaling"
            )
        is_stored = (
            scaling.name == "bytes" and tensor.dtype.kind in "iu" and not takes_reals(tensor)
        )
        self._offset = 128 * (tensor.dtype == np.int8) if is_stored else None
        if not (is_stored or tensor.dtype.kind == "f" or numerics.is_quantised(tensor)):
            raise InputError(f"input {tensor.name!r} has no scale, so use --pixels bytes")

    def __str__(self) -> str:
        how = f"scaled to {self._scaling.description}"
        if self._offset is not None:
            how = f"stored as {-self._offset} to {255 - self._offset}"
        elif self._tensor.dtype.kind != "f":
            how += ", then quantised"
        return (
            f"resized to {self._width}x{self._height} {'RGB' if self._channels == 3 else 'grey'} "
            f"(bilinear, no crop); pixels {how} (--pixels {self._scaling.name})"
        )

    def read(self, path: Path) -> tuple[Array, str]:
        """The picture's values, and what it was like."""
        from PIL.Image import Resampling

        image, notes = decode(path)
        resized = image.convert("RGB" if self._channels == 3 else "L").resize(
            (self._width, self._height), Resampling.BILINEAR
        )
        values = self._scaled(np.asarray(resized).reshape(self._height, self._width, -1))
        laid_out = values.transpose(2, 0, 1) if self._is_planar else values
        return laid_out.reshape(self.shape), "; ".join([*notes, f"{image.width}x{image.height}"])

    def _scaled(self, pixels: Array) -> Array:
        tensor, scaling = self._tensor, self._scaling
        if self._offset is not None:
            return (pixels.astype(np.int16) - self._offset).astype(tensor.dtype)
        real = (pixels - np.array(scaling.mean, np.float32)) / np.array(
            scaling.deviation, np.float32
        )
        return (
            real.astype(tensor.dtype)
            if tensor.dtype.kind == "f"
            else numerics.quantise(tensor, real)
        )


def not_a_picture(source: Path, tensor: Tensor) -> InputError:
    return InputError(
        f"{source} {'is a folder of pictures' if source.is_dir() else 'is an image'}, but input "
        f"{tensor.name!r} has shape {list(tensor.shape)}, which is not one grey or colour picture; "
        "pass a .npy file"
    )
