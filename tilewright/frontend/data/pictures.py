"""Decoding a picture's file into what a viewer shows: upright, opaque, and eight bits deep."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from tilewright.errors import InputError
from tilewright.frontend.data.arrays import first_bytes

if TYPE_CHECKING:
    from PIL.Image import Image

FORMATS = {
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "BMP": rb"BM",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "GIF": rb"GIF8[79]a",
}
"""Pillow's name for each, and how its files start."""

_BITS_PER_SAMPLE, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_WHITE_IS_ZERO, _UNSIGNED = 0, 1


def is_image(path: Path) -> bool:
    start = first_bytes(path, 12)
    return any(re.match(pattern, start, re.DOTALL) for pattern in FORMATS.values())


def decode(path: Path) -> tuple["Image", list[str]]:
    """An RGB picture, and what was chosen on the user's behalf."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            # Given a name, Pillow maps a TIFF into memory, and garbles one that is on its side.
            with path.open("rb") as raw, Image.open(raw, formats=list(FORMATS)) as file:
                # Counting the frames would decode them all.
                notes = ["the first of its frames"] * getattr(file, "is_animated", False)
                _scale_colour_key(file)
                image = ImageOps.exif_transpose(file)
                if image.mode[0] in "IF":
                    image = _from_deep_grey(path, image, file)
                image = image.convert("RGBA")
    except InputError:
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        cause = "an unknown header" if isinstance(error, UnidentifiedImageError) else error
        raise InputError(f"cannot decode {path} ({cause}); save it again as PNG or JPEG") from None
    if np.min(image.getchannel("A").getextrema()) < 255:
        notes.append("transparent, so put on white")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB"), notes


def _scale_colour_key(file: "Image") -> None:
    """Pillow brings a PNG's pixels to 8 bits, but leaves its transparent colour as it was."""
    key = file.info.get("transparency")
    if file.format == "PNG" and key is not None:
        stored = vars(file)["tile"][0][3]
        if stored == "RGB;16B":
            file.info["transparency"] = tuple(each >> 8 for each in key)
        elif stored in ("L;2", "L;4") and key < 1 << int(stored[2]):
            file.info["transparency"] = key * 255 // ((1 << int(stored[2])) - 1)


def _from_deep_grey(path: Path, image: "Image", file: "Image") -> "Image":
    """Pillow would clip it to 255, and not scale it."""
    from PIL import Image

    tags = getattr(file, "tag_v2", {})
    bits, kind = tags.get(_BITS_PER_SAMPLE, (16,))[0], tags.get(_SAMPLE_FORMAT, (_UNSIGNED,))[0]
    if bits > 16 or kind != _UNSIGNED:
        raise InputError(
            f"{path} holds float, signed or 32-bit samples, which have no fixed black and white; "
            "save it with 8 or 16 unsigned bits, or scale it yourself and pass a .npy file"
        )
    values = np.asarray(image)
    grey = (values >> bits - 8).astype(np.uint8)
    if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
        grey = 255 - grey
    alpha = np.where(values == file.info.get("transparency", -1), 0, 255).astype(np.uint8)
    return Image.fromarray(np.dstack([grey, alpha]))
