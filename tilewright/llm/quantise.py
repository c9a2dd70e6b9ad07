"""From a checkpoint to a Llama whose every matrix has the bits that were chosen for it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase

import numpy as np

from tilewright.errors import InputError, ModelError
from tilewright.llm import rounding
from tilewright.llm.calibration import Reading
from tilewright.llm.checkpoint import MATRICES, NORMS, Checkpoint
from tilewright.llm.llama import BLOCK, Architecture, Floats, Layer, Llama, Matrix
from tilewright.runtime.bundle.format import MAX_FILE_BYTES
from tilewright.support import progress

Bits = int | Mapping[str, int]
_GROUPS = {
    "attention_norm": ("query", "key", "value"),
    "value": ("output",),
    "mlp_norm": ("gate", "up"),
    "up": ("down",),
}
"""The matrices that share an input, by what can scale each element of it at no cost."""


def patterns(bits: Bits) -> dict[str, int]:
    """A plain number is for the layers, and leaves the head at 8."""
    chosen = dict(bits) if isinstance(bits, Mapping) else {"layers.*": bits}
    for wanted in chosen.values():
        if wanted not in (4, 8):
            raise InputError(f"weights cannot have {wanted!r:.20} bits; choose 4 or 8")
    return {pattern: int(wanted) for pattern, wanted in chosen.items()}


def _narrow(bits: Bits, layers: int) -> set[str]:
    """The matrices that get 4 bits. The last pattern that matches one decides."""
    names = [*(f"layers.{n}.{part}" for n in range(layers) for part in MATRICES), "head"]
    chosen: dict[str, int] = {}
    for pattern, wanted in patterns(bits).items():
        if not (matched := [name for name in names if fnmatchcase(name, pattern)]):
            raise InputError(
                f"no matrix is named like {pattern!r:.60}; they are head and layers.N.PART, for N "
                f"from 0 to {layers - 1} and PART in {', '.join(MATRICES)}"
            )
        chosen |= dict.fromkeys(matched, wanted)
    return {name for name, wanted in chosen.items() if wanted == 4}


def quantise(checkpoint: Checkpoint, bits: Bits = 8) -> Llama:
    """What a file holds in blocks, with no more bits than were chosen, stays as it is."""
    sizes = checkpoint.architecture
    head_name = "head" if "head" in checkpoint.tensors else "embedding"
    narrow = {
        name
        for name in _narrow(bits, sizes.layers)
        if checkpoint.tensors[head_name if name == "head" else name].bits != 4
    }
    _require_room(checkpoint, narrow, head_name)
    reading, layers = Reading(checkpoint) if narrow else None, []
    for number in progress.track(range(sizes.layers), "Rounding the weights"):
        prefix = f"layers.{number}."
        names = [name for name in checkpoint.tensors if name.startswith(prefix)]
        stored = {name.removeprefix(prefix): checkpoint.read(name) for name in names}
        parts = {part for part in MATRICES if prefix + part in narrow}
        layers.append(_layer(sizes, stored, parts, reading))
    norm = checkpoint.floats("norm")
    head = embedding = _plain(checkpoint.read("embedding"))
    if reading and "head" in narrow:
        head = rounding.to_four_bits(checkpoint.floats(head_name), reading.at_head(norm))
    elif head_name == "head":
        head = _plain(checkpoint.read("head"))
    return Llama(sizes, embedding, tuple(layers), norm, head)


def _require_room(checkpoint: Checkpoint, narrow: set[str], head_name: str) -> None:
    """Before minutes of rounding. A tied head is stored again, in the array's tiles."""
    tensors = {**checkpoint.tensors, "head": checkpoint.tensors[head_name]}
    size = sum(
        math.prod(each.shape) // BLOCK * (2 + 4 * (4 if name in narrow else each.bits or 8))
        for name, each in tensors.items()
    )
    if size > MAX_FILE_BYTES:
        raise ModelError(
            f"the model's weights would take {size / 2**30:.1f} GiB, and a program may have 2; "
            "use 4 bits, or a smaller model"
        )


def _plain(stored: Floats | Matrix) -> Matrix:
    return stored if isinstance(stored, Matrix) else rounding.to_eight_bits(stored)


def _layer(
    sizes: Architecture,
    stored: Mapping[str, Floats | Matrix],
    narrow: set[str],
    reading: Reading | None,
) -> Layer:
    kept = {n: each for n, each in stored.items() if isinstance(each, Matrix) and n not in narrow}
    floats = {
        name: each.floats() if isinstance(each, Matrix) else each
        for name, each in stored.items()
        if reading or name not in kept
    }
    moments = reading.through(floats) if reading else {}
    for source, group in _GROUPS.items():
        if narrow.intersection(group) and kept.keys().isdisjoint((source, *group)):
            _balance(sizes, floats, moments, source)
    matrices = dict(kept)
    for group in _GROUPS.values():
        if parts := [part for part in group if part in narrow]:
            both = rounding.to_four_bits(np.vstack([floats[p] for p in parts]), moments[group[0]])
            cuts = np.cumsum([len(floats[part]) for part in parts[:-1]], dtype=int)
            pieces = zip(np.split(both.values, cuts), np.split(both.scales, cuts))
            matrices |= {part: Matrix(*piece, 4) for part, piece in zip(parts, pieces)}
    whole = {
        part: replace(matrices.get(part) or _plain(floats[part]), bias=floats.get(f"{part}.bias"))
        for part in MATRICES
    }
    return Layer(**whole, **{name: floats[name] for name in NORMS})  # type: ignore[arg-type]


def _balance(
    sizes: Architecture, floats: dict[str, Floats], moments: dict[str, Floats], source: str
) -> None:
    """Scale a group's columns, and its source inversely, so that the layer computes the same."""
    group = _GROUPS[source]
    weights = np.vstack([floats[part] for part in group])
    factors = divisors = rounding.balance(weights, np.diag(moments[group[0]]))
    if source == "value":  # Several heads read each value.
        by_head = factors.reshape(sizes.kv_heads, -1, sizes.head_size)
        shared = np.exp(np.log(by_head).mean(1, keepdims=True))
        factors, divisors = np.broadcast_to(shared, by_head.shape).ravel(), shared.ravel()
    for part in group:
        floats[part] = floats[part] * factors
    for name in floats.keys() & {source, f"{source}.bias"}:
        floats[name] = (floats[name].T / divisors).T
    moments[group[0]] = moments[group[0]] / np.outer(factors, factors)
