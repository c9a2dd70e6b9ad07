"""A model of the Llama family, as plain data: what a file's reader gives and the graph takes.

    x = embedding[token]
    for each layer:
        h = norm(x, attention_norm)
        x += output(attend(rotate(query(h)), rotate(key(h)), value(h)))
        h = norm(x, mlp_norm)
        x += down(silu(gate(h)) * up(h))
    logits = head(norm(x, norm))

where `norm(x, gain) = x / sqrt(mean(x²) + epsilon) * gain`. Attention is causal, and divides its
scores by the root of `head_size`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BLOCK = 32
"""The weights of a row that share one scale."""

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Architecture:
    """The sizes of a model, and its rotary positions."""

    layers: int
    width: int
    hidden: int
    """Between the two halves of the MLP."""
    heads: int
    kv_heads: int
    """Query head `h` reads the keys and values of head `h // (heads // kv_heads)`."""
    head_size: int
    vocabulary: int
    context: int
    """The most tokens that it was trained on."""
    epsilon: float
    frequencies: tuple[float, ...]
    """Radians for each position, with any scaling applied. Frequency `i` turns the pair of a
    head's elements `(a, b)` at `i` and `i + head_size / 2` to `(a cos - b sin, b cos + a sin)`."""
    rotary_gain: float = 1.0
    """Multiplies the cosines and the sines."""


@dataclass(frozen=True, eq=False)
class Matrix:
    """A dense layer, whose weight `[o, d]` is `values[o, d] * scales[o, d // BLOCK]`."""

    values: NDArray[np.int8]
    """`[outputs, depth]`, each of which fits `bits` as a signed number."""
    scales: Floats
    """`[outputs, depth / BLOCK]`. Float16 holds each exactly. One may be negative, or zero."""
    bits: int
    bias: Floats | None = None

    def floats(self) -> Floats:
        """The weights that it stands for."""
        blocks = self.values.reshape(*self.scales.shape, BLOCK) * self.scales[..., None]
        return np.asarray(blocks.reshape(self.values.shape), np.float32)


@dataclass(frozen=True, eq=False)
class Layer:
    attention_norm: Floats
    query: Matrix
    key: Matrix
    value: Matrix
    output: Matrix
    mlp_norm: Floats
    gate: Matrix
    up: Matrix
    down: Matrix


@dataclass(frozen=True, eq=False)
class Llama:
    architecture: Architecture
    embedding: Matrix
    """A row for each token."""
    layers: tuple[Layer, ...]
    norm: Floats
    head: Matrix
    """The same object as `embedding`, where the model ties them."""
