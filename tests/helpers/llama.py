"""A small seeded model of the Llama family, and its forward pass in plain floats."""

from types import SimpleNamespace

import numpy as np

from tilewright.llm.checkpoint import MATRICES, NORMS
from tilewright.llm.llama import BLOCK, Architecture, Layer, Llama, Matrix


def architecture(theta=10000.0, **changes):
    sizes = {"layers": 2, "width": 64, "hidden": 160, "heads": 4, "kv_heads": 2, "head_size": 16}
    sizes |= {"vocabulary": 320, "context": 256, "epsilon": 1e-5} | changes
    half = sizes["head_size"] // 2
    return Architecture(**{"frequencies": tuple(theta ** (-np.arange(half) / half))} | sizes)


def seeded(seed=0, bits=8, *, biases=False, tied=True, **sizes):
    """The layers have `bits`, and the head 8. `biases` are Qwen2's, on queries, keys and values."""
    rng, shape = np.random.default_rng(seed), architecture(**sizes)
    width, hidden = shape.width, shape.hidden
    queries, keys = shape.heads * shape.head_size, shape.kv_heads * shape.head_size

    def matrix(outputs, depth, gain=1.0, bits=bits, bias=False):
        top, blocks = 1 << (bits - 1), (outputs, depth // BLOCK)
        values = np.clip(np.rint(rng.normal(0, top / 2.5, (outputs, depth))), -top, top - 1)
        scales = rng.lognormal(0, 0.4, blocks) * rng.choice([-1, 1], blocks)
        scales = (scales * gain * 2.5 / top / np.sqrt(depth)).astype(np.float16)
        offsets = rng.normal(0, 0.5, outputs).astype(np.float32) if bias else None
        return Matrix(values.astype(np.int8), scales.astype(np.float32), bits, offsets)

    def gains():
        return rng.lognormal(0, 0.3, width).astype(np.float32)

    layers = tuple(
        Layer(
            attention_norm=gains(),
            query=matrix(queries, width, bias=biases),
            key=matrix(keys, width, bias=biases),
            value=matrix(keys, width, bias=biases),
            output=matrix(width, queries),
            mlp_norm=gains(),
            gate=matrix(hidden, width),
            up=matrix(hidden, width),
            down=matrix(width, hidden),
        )
        for _ in range(shape.layers)
    )
    embedding = matrix(shape.vocabulary, width, 2.0, bits=8)
    head = embedding if tied else matrix(shape.vocabulary, width, 2.0, bits=8)
    return Llama(shape, embedding, layers, gains(), head)


def forward(model, tokens, trace=None):
    """The logits after each token, in float32. A dict for `trace` gains what passes inside."""
    shape, count = model.architecture, len(tokens)
    angles = np.arange(count)[:, None] * np.array(shape.frequencies)
    cos, sin = ((f(angles) * shape.rotary_gain).astype(np.float32) for f in (np.cos, np.sin))
    future = np.triu(np.full((count, count), -np.inf, np.float32), 1)

    def dense(matrix, x):
        return x @ matrix.floats().T + (0 if matrix.bias is None else matrix.bias)

    def norm(x, gain):
        return x / np.sqrt(np.mean(x * x, -1, keepdims=True) + shape.epsilon) * gain

    def heads(x):
        return x.reshape(count, -1, shape.head_size).transpose(1, 0, 2)

    def rotate(x):
        a, b = np.split(x, 2, -1)
        return np.concatenate([a * cos - b * sin, b * cos + a * sin], -1)

    x = model.embedding.floats()[np.asarray(tokens)]
    for number, layer in enumerate(model.layers):
        h = norm(x, layer.attention_norm)
        q, k = rotate(heads(dense(layer.query, h))), rotate(heads(dense(layer.key, h)))
        v = heads(dense(layer.value, h))
        attended = np.empty_like(q)
        for head in range(shape.heads):
            group = head // (shape.heads // shape.kv_heads)
            scores = q[head] @ k[group].T * shape.head_size**-0.5 + future
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            attended[head] = weights @ v[group] / weights.sum(-1, keepdims=True)
        attended = attended.transpose(1, 0, 2).reshape(count, -1)
        x = x + dense(layer.output, attended)
        h = norm(x, layer.mlp_norm)
        gate = dense(layer.gate, h)
        gated = gate * (1 + np.tanh(gate / 2)) / 2 * dense(layer.up, h)
        x = x + dense(layer.down, gated)
        if trace is not None:
            trace[number] = {
                "query": q,
                "key": k,
                "value": v,
                "attended": attended,
                "gated": gated,
                "x": x,
            }
    return dense(model.head, norm(x, model.norm))


def in_floats(checkpoint, change=lambda name, weights: weights):
    """What `forward` needs of a Llama, with a checkpoint's weights unrounded."""

    def matrix(name):
        bias = checkpoint.floats(f"{name}.bias") if f"{name}.bias" in checkpoint.tensors else None
        return SimpleNamespace(floats=lambda: change(name, checkpoint.floats(name)), bias=bias)

    sizes = checkpoint.architecture
    layers = tuple(
        Layer(
            **{part: matrix(f"layers.{n}.{part}") for part in MATRICES},
            **{part: checkpoint.floats(f"layers.{n}.{part}") for part in NORMS},
        )
        for n in range(sizes.layers)
    )
    head = matrix("head" if "head" in checkpoint.tensors else "embedding")
    return Llama(sizes, matrix("embedding"), layers, checkpoint.floats("norm"), head)
