"""What a user, and the hardware, ask of the quantiser."""

import difflib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatchcase
from numbers import Real

from tilewright.errors import InputError

TARGET_DB = 20.0
"""A cosine of 0.995."""
NEAR_DB = 1
"""This near to a target will do, or to the best where the target is out of reach."""


class Width(Enum):
    """How a layer takes its input."""

    INT8 = "int8"
    ROWS = "int8-rows"
    """Bytes, with a scale for each row that is found at run time."""
    INT16 = "int16"
    FLOAT = "float"


@dataclass(frozen=True)
class Precision:
    wide_hardware: bool = False
    """Whether the accelerator takes 16 bits. If not, the host does, so no product gets them."""
    target_db: float | None = None
    layers: Mapping[str, str] = field(default_factory=dict, hash=False)
    """A `Width`'s value for names, or for patterns of them. A later entry wins."""

    def __post_init__(self) -> None:
        target, words = self.target_db, [width.value for width in Width]
        if target is not None and (not isinstance(target, Real) or math.isnan(target)):
            raise InputError(f"the target SNR is {target!r:.40}; give decibels, such as 25")
        if not isinstance(self.layers, Mapping):
            raise InputError(f'precision is {self.layers!r:.60}; pass {{"LAYER": "int16"}}')
        for name, word in self.layers.items():
            if not isinstance(name, str) or word not in words:
                raise InputError(
                    f"the precision of {name!r:.60} is {word!r:.40}; give a layer's name, and one "
                    f"of {', '.join(words)}"
                )

    @property
    def is_asked(self) -> bool:
        return self.target_db is not None or bool(self.layers)

    @property
    def target(self) -> float:
        return TARGET_DB if self.target_db is None else self.target_db

    @property
    def is_plain(self) -> bool:
        """With no target, nothing is done for accuracy's sake but what `layers` ask."""
        return self.target <= 0

    def by_name(self, names: Iterable[str]) -> dict[str, Width]:
        known, chosen = list(dict.fromkeys(names)), dict[str, Width]()
        for pattern, word in self.layers.items():
            found = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
            if not found:
                # A PyTorch submodule's path starts the names of its layers.
                close = [
                    f"{pattern}{mark}*"
                    for mark in "/."
                    if any(name.startswith(pattern + mark) for name in known)
                ] or difflib.get_close_matches(pattern, known, n=1)
                hint = f"did you mean {close[0]!r}?" if close else "the table of errors lists them"
                raise InputError(
                    f"no layer is called {pattern!r:.80}, to set its precision; {hint}"
                )
            chosen |= dict.fromkeys(found, Width(word))
        return chosen
