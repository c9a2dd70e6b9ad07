"""What each matrix is given while the float model reads a short built-in text.

It only guides the rounding of weights. No reply is computed here.
"""

from collections.abc import Mapping
from contextlib import suppress
from importlib.resources import files
from itertools import accumulate, pairwise

import numpy as np

from tilewright.errors import ModelError
from tilewright.llm.checkpoint import Checkpoint
from tilewright.llm.llama import Floats
from tilewright.llm.vocabulary import Vocabulary

_LONGEST = 256
"""Of a passage, in tokens."""


def passages(vocabulary: Vocabulary) -> list[list[int]]:
    """Each starts with a question. One in four is put as a chat, the rest as plain text."""
    found = []
    text = files(__package__).joinpath("sample.txt").read_text("utf-8")
    for number, passage in enumerate(text.split("\n---\n")):
        question, _, answer = passage.partition("\n")
        start = vocabulary.start
        if number % 4 == 1:
            with suppress(ModelError):  # Plain text needs no template.
                start = vocabulary.encode_chat([{"role": "user", "content": question}])
        found.append([*start, *vocabulary.encode(answer)])
    return found


class Reading:
    """The residual stream of all the passages, which goes through the layers one at a time."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        sizes = self._sizes = checkpoint.architecture
        longest = min(_LONGEST, sizes.context)
        texts = [each[:longest] for each in passages(checkpoint.vocabulary)]
        self._spans = [slice(*each) for each in pairwise([0, *accumulate(map(len, texts))])]
        self._x = checkpoint.floats("embedding")[np.concatenate(texts)]
        angles = np.arange(longest)[:, None] * np.array(sizes.frequencies)
        self._turns = (np.exp(1j * angles) * sizes.rotary_gain).astype(np.complex64)
        self._future = np.triu(np.full((longest, longest), -np.inf, np.float32), 1)

    def through(self, layer: Mapping[str, Floats]) -> dict[str, Floats]:
        """The moments of the inputs of `query`, `output`, `gate` and `down`."""
        moments = {}

        def dense(name: str, x: Floats) -> Floats:
            result = x @ layer[name].T
            if f"{name}.bias" in layer:
                result += layer[f"{name}.bias"]
            return result

        def add(name: str, inputs: Floats) -> None:
            self._x += dense(name, inputs)
            # An error matters in proportion to the stream that it joins, since a norm comes next.
            inputs /= self._size()
            moments[name] = _moments(inputs)

        normed = self._normed(layer["attention_norm"])
        moments["query"] = _moments(normed)
        q, k, v = (dense(name, normed) for name in ("query", "key", "value"))
        add("output", np.vstack([self._attend(q[s], k[s], v[s]) for s in self._spans]))
        normed = self._normed(layer["mlp_norm"])
        moments["gate"] = _moments(normed)
        gate, gated = dense("gate", normed), dense("up", normed)
        for span in self._spans:
            half = gate[span] / 2
            gated[span] *= half * (1 + np.tanh(half))
        add("down", gated)
        return moments

    def at_head(self, gains: Floats) -> Floats:
        return _moments(self._normed(gains))

    def _normed(self, gains: Floats) -> Floats:
        return self._x / self._size() * gains

    def _size(self) -> Floats:
        squares = np.einsum("td,td->t", self._x, self._x)[:, None] / self._sizes.width
        return np.asarray(np.sqrt(squares + max(self._sizes.epsilon, 1e-30)), np.float32)

    def _attend(self, queries: Floats, keys: Floats, values: Floats) -> Floats:
        count, size = len(queries), self._sizes.head_size

        def grouped(x: Floats) -> Floats:
            return x.reshape(count, self._sizes.kv_heads, -1, size).transpose(1, 2, 0, 3)

        def rotated(x: Floats) -> Floats:
            first, second = np.split(grouped(x), 2, -1)
            turned = (first + 1j * second) * self._turns[:count]
            return np.ascontiguousarray(turned, np.complex64).view(np.float32)

        scores = rotated(queries * size**-0.5) @ rotated(keys).swapaxes(2, 3)
        scores += self._future[:count, :count]
        scores -= scores.max(-1, keepdims=True)
        # Denormal numbers would be slow.
        weights = np.exp(np.maximum(scores, -40, out=scores), out=scores)
        mixed = weights @ grouped(values) / weights.sum(-1, keepdims=True)
        return np.asarray(mixed.transpose(2, 0, 1, 3).reshape(count, -1), np.float32)


def _moments(inputs: Floats) -> Floats:
    return inputs.T @ inputs
