"""One step of a model of the Llama family, as a graph of the ordinary operators.

A step takes a few new tokens, writes their keys and values into the caches, and attends over the
first `context` rows of those. docs/language-models.md gives the reasons for its numbers' formats.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tilewright.compiler.fixed_point import MASK_REACH, MASK_STEP
from tilewright.errors import InputError, ModelError
from tilewright.llm.integers import (
    WIDEST,
    Builder,
    Rows,
    longest_row,
    power_above,
    reach,
    stored,
    wide,
)
from tilewright.llm.llama import BLOCK, Layer, Llama, Matrix
from tilewright.ops import tables
from tilewright.ops.ir import Array, Graph, State, Tensor, with_size
from tilewright.ops.registry import macs

_INDEX = stored(np.int32)
_RESIDUAL = wide(WIDEST)
_LOGITS = stored(np.int16, 2.0**-7)
_SCORE_REACH = 2048
"""Of attention's logits, which is within what the softmax can span."""
_SIGMOID_REACH = 16
_FEW_TOKENS = 8
"""The array waits for its weights with so few, so a second pass for 16 bits costs nothing."""
_LEAST_CONTEXT = 144
_CONTEXT_GROWTH = 1.5
_CONTEXT_UNIT = 16


def context_for(length: int, capacity: int) -> int:
    """The `context` to run with, for so many rows of the caches. Few different ones occur."""
    context = _LEAST_CONTEXT
    while context < length:
        context = math.ceil(context * _CONTEXT_GROWTH / _CONTEXT_UNIT) * _CONTEXT_UNIT
    return min(context, capacity)


def decoder_graph(
    model: Llama, tokens: int, context: int, capacity: int, *, every_row: bool = False
) -> Graph:
    """Its outputs are the likeliest next token and the logits, after the last token or each.

    All graphs of one model and `capacity` have the same states.
    """
    if not 1 <= tokens <= context <= capacity:
        raise ModelError(
            f"a step of {tokens} tokens with a context of {context} does not suit caches of "
            f"{capacity} rows; each must be at least 1, and at most the next"
        )
    return _Step(model, tokens, context, capacity).graph(every_row)


def step_inputs(
    inputs: Sequence[Tensor], context: int, ids: Sequence[int], position: int
) -> list[Array]:
    """For tokens from `position` on. Padding goes to later rows, which no real token sees."""
    (tokens,) = inputs[0].shape
    if not 1 <= len(ids) <= tokens or not 0 <= position <= context - tokens:
        raise InputError(
            f"this step takes 1 to {tokens} tokens at a position from 0 to {context - tokens}, "
            f"and was given {len(ids)} at {position}"
        )
    padded = [*ids, *[0] * (tokens - len(ids))]
    given = padded, range(position, position + tokens), [len(ids) - 1]
    return [np.array(each, np.int32) for each in given[: len(inputs)]]


def _result_of(matrix: Matrix, normed: Tensor, gain: float = 1) -> Tensor:
    """A format that holds whatever a matrix makes of a norm's result."""
    bias = 0 if matrix.bias is None else float(np.abs(matrix.bias).max())
    return wide(gain * (longest_row(matrix, 2) * reach(normed) + bias))


class _Step(Builder):
    def __init__(self, model: Llama, tokens: int, context: int, capacity: int) -> None:
        super().__init__()
        self.model, self.sizes = model, model.architecture
        self.tokens, self.context, self.capacity = tokens, context, capacity
        self.states: list[State] = []
        self.ids = self.tensor("tokens", (tokens,), _INDEX)
        self.positions = self.tensor("positions", (tokens,), _INDEX)
        angles = np.arange(capacity)[:, None] * np.array(self.sizes.frequencies)
        cos, sin = (each(angles) * self.sizes.rotary_gain for each in (np.cos, np.sin))
        self.turns = np.stack([cos, sin], 1), np.stack([-sin, cos], 1)
        """At each position: what the first and the second of a pair give to both."""
        like = stored(np.int16, power_above(self.sizes.rotary_gain) / 2**14)
        self.first, self.second = (
            self.gather("turns", self.constant("angles", each, like), self.positions)
            for each in self.turns
        )
        like = replace(stored(np.int32, MASK_STEP), shape=(tokens, context))
        column = self.reshape(self.positions, tokens, 1)
        self.mask = self.emit("CAUSAL_MASK", "mask", like, column, hidden=-MASK_REACH)

    def graph(self, every_row: bool) -> Graph:
        x, inputs = self._embedded(), [self.ids, self.positions]
        for number, layer in enumerate(self.model.layers):
            self.prefix = f"{number}/"
            x = self._mlp(layer, self._attention(layer, x))
        self.prefix = ""
        if self.tokens > 1 and not every_row:
            inputs.append(self.tensor("last", (1,), _INDEX))
            x = self.gather("last row", x, inputs[-1])
        normed = self.norm("norm", x, self.model.norm, self.sizes.epsilon)
        logits = self.dense("logits", self.model.head, Rows(normed), _LOGITS)
        likeliest = self.emit("ARG_MAX", "next", _INDEX, logits, axis=1)
        ops, states = tuple(self.ops), tuple(self.states)
        return Graph(tuple(inputs), (likeliest, logits), ops, states, sum(map(macs, ops)))

    def _embedded(self) -> Tensor:
        table, blocks = self.model.embedding, self.sizes.width // BLOCK
        values = self.tensor("embedding", (len(table.values), blocks, BLOCK), stored(np.int8, 1))
        values = replace(values, data=table.values.reshape(values.shape))
        like = wide(float(np.abs(table.scales).max()))
        scales = self.constant("embedding/scales", table.scales[..., None], like)
        values, scales = (self.gather("embedded", each, self.ids) for each in (values, scales))
        x = self.times("embedded", values, scales, like=_RESIDUAL)
        return self.reshape(x, self.tokens, self.sizes.width)

    def _attention(self, layer: Layer, x: Tensor) -> Tensor:
        """Keys and values come first, so that the caches load while the queries' weights do."""
        sizes, tokens = self.sizes, self.tokens
        normed = self.norm("attention_norm", x, layer.attention_norm, sizes.epsilon)
        keys = self._rotated("keys", layer.key, normed, self._steady_part(layer.key))
        keys, key_peaks = self._cached("keys", keys)
        values = self.dense("values", layer.value, Rows(normed), _result_of(layer.value, normed))
        values = self.swap(self.reshape(values, tokens, sizes.kv_heads, sizes.head_size))
        values, value_peaks = self._cached("values", values)
        queries = self._rotated("queries", layer.query, normed)
        # A group's queries are the rows that meet its keys.
        rows = sizes.heads // sizes.kv_heads * tokens
        queries = self.reshape(queries, sizes.kv_heads, rows, sizes.head_size)
        weights = self._weights(*self.by_rows("queries", queries, np.int8), keys, key_peaks)
        mixed = self._mixed(weights, values, value_peaks)
        mixed = self.swap(self.reshape(mixed, sizes.heads, tokens, sizes.head_size))
        mixed = self.reshape(mixed, tokens, sizes.heads * sizes.head_size)
        attended = Rows(*self.by_rows("attended", mixed, np.int8))
        return self.dense("output", layer.output, attended, _RESIDUAL, x)

    def _steady_part(self, key: Matrix) -> Tensor | None:
        """Less what the keys' bias comes to on average, which a softmax does not notice.

        Such a bias can dwarf the rest of a key, in the pairs that hardly turn.
        """
        if key.bias is None:
            return None
        pairs = key.bias.reshape(self.sizes.kv_heads, 1, 2, 1, -1)
        mean = sum(pairs[:, :, n] * turns.mean(0) for n, turns in enumerate(self.turns))
        return self.constant("keys/steady", np.negative(mean, dtype=np.float32))

    def _rotated(
        self, name: str, matrix: Matrix, normed: Tensor, addend: Tensor | None = None
    ) -> Tensor:
        """As [head, token, element]."""
        size = self.sizes.head_size
        heads, like = len(matrix.values) // size, _result_of(matrix, normed)
        x = self.dense(name, matrix, Rows(normed), like)
        pairs = self.swap(self.reshape(x, self.tokens, heads, 2, size // 2))
        like = _result_of(matrix, normed, 2 * self.sizes.rotary_gain)
        for half, turns in enumerate((self.first, self.second)):
            addend = self.times(f"{name}/turned", self.part(pairs, 2, half, 1), turns, addend, like)
        assert addend
        return self.reshape(addend, heads, self.tokens, size)

    def _cached(self, name: str, new: Tensor) -> tuple[Tensor, Tensor]:
        """The context's bytes as [head, row, element], and their peaks as [head, 1, row]."""
        rows, peaks = self.by_rows(name, new, np.int8)
        peaks = self.reshape(peaks, self.sizes.kv_heads, 1, self.tokens)
        return self._grown(name, rows, 1), self._grown(f"{name}/peaks", peaks, 2)

    def _grown(self, name: str, new: Tensor, axis: int) -> Tensor:
        """The context of a new cache, which has its rows along `axis`."""
        cache = self.tensor(f"{name}/cache", with_size(new.shape, axis, self.capacity), new)
        inputs = cache, self.positions, new
        grown = self.emit("SCATTER", f"{name}/grown", cache, *inputs, axis=axis, from_end=False)
        self.states.append(State(cache, grown, np.zeros(cache.shape, cache.dtype)))
        return self.part(grown, axis, 0, self.context)

    def _weights(self, queries: Tensor, peaks: Tensor, keys: Tensor, key_peaks: Tensor) -> Tensor:
        """A softmax whose largest is one. Its sum is divided out later, from fewer numbers."""
        size = self.sizes.head_size
        like = stored(np.int16, power_above(size) / 2**15)
        scores = self.emit("BATCH_MATMUL", "scores", like, queries, keys, adj_x=False, adj_y=True)
        scores = self.times("scores/keys", scores, key_peaks)
        beta = size**-0.5
        like = stored(np.int32, power_above(_SCORE_REACH / beta / 2) / 2**31)
        scores = self.times("scores/queries", scores, peaks, like=like)
        by_head = self.reshape(scores, self.sizes.heads, self.tokens, self.context)
        like = stored(np.int16, 2.0**-14)
        weights = self.emit(
            "FIXED_SOFTMAX", "softmax", like, by_head, self.mask, beta=beta, by_peak=True
        )
        return self.reshape(weights, *scores.shape)

    def _mixed(self, weights: Tensor, values: Tensor, value_peaks: Tensor) -> Tensor:
        """The values' peaks go into their weights, so that the array sums plain bytes."""
        shares = self.emit("ROW_SHARE", "shares", wide(1), weights)
        scaled = self.times("weights", weights, value_peaks, like=value_peaks)
        rows, peaks = self.by_rows("weights", scaled, np.uint8)
        like = wide(self.context, math.inf)
        sums = self.emit("BATCH_MATMUL", "mixed", like, rows, values, adj_x=False, adj_y=False)
        means = self.times("mixed/shares", sums, shares, like=like)
        return self.times("mixed/peaks", means, peaks, like=value_peaks)

    def _mlp(self, layer: Layer, x: Tensor) -> Tensor:
        """The gate comes first, so that its sigmoid hides under the weights of `up`."""
        normed = self.norm("mlp_norm", x, layer.mlp_norm, self.sizes.epsilon)
        few = self.tokens <= _FEW_TOKENS
        rows = Rows(normed) if few else Rows(*self.by_rows("mlp_norm", normed, np.int8))
        gate = self.dense("gate", layer.gate, rows, _result_of(layer.gate, normed))
        opened = self.times("silu", gate, self._sigmoid(gate), like=gate)
        up = self.dense("up", layer.up, rows, _result_of(layer.up, normed))
        gated = Rows(*self.by_rows("gated", self.times("gated", opened, up), np.int16))
        return self.dense("down", layer.down, gated, _RESIDUAL, x)

    def _sigmoid(self, x: Tensor) -> Tensor:
        """Beyond its table it is 0 or 1, to the last bit."""
        short = self.emit("QUANTIZE", "gate/short", stored(np.int16, _SIGMOID_REACH / 2**15), x)
        knots = np.linspace(-_SIGMOID_REACH, _SIGMOID_REACH, tables.ENTRIES)
        table = tuple(np.rint(2**14 / (1 + np.exp(-knots))).astype(int).tolist())
        return self.emit("LOOKUP", "sigmoid", stored(np.int16, 2.0**-14), short, table=table)
