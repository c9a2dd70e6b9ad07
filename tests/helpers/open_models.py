"""Seeded models whose axes are open, and their outputs at any size from outside runtimes."""

import numpy as np
import onnxruntime

from tests.helpers.oracle import Oracle
from tests.helpers.tflite_writer import Writer

WORDS = 50
PICTURES = {"height": range(9, 21), "width": range(13, 17)}


def size_of(net, x, axis):
    """As a list of one number."""
    return net.Gather(net.Shape(x), [axis])


def encoder(net, *, layers=1, width=32, heads=2, positions=64, mask="additive"):
    """As BERT is exported, with the axis `tokens`. `mask` may also be "causal" or None."""

    def tokens(count):
        return net.input(
            1, "tokens", dtype=np.int64, sample=lambda s: net.rng.integers(count, size=s)
        )

    def norm(x):
        return net.LayerNormalization(
            x, net.rng.uniform(0.7, 1.3, width), net.normal(width, size=0.1)
        )

    def split(x, *order):
        return net.Transpose(
            net.Reshape(net.linear(x, width, width), [0, 0, heads, -1]), perm=order
        )

    ids, bias = tokens(WORDS), None
    length = size_of(net, ids, 1)
    places = net.Slice(net.normal(1, positions, width), [0], length, [1])
    x = norm(net.Add(net.Gather(net.normal(WORDS, width), ids), places))
    if mask == "additive":
        flags = net.Unsqueeze(net.Cast(tokens(2), to=1), [1, 2])
        bias = net.Mul(net.Sub(1.0, flags), -10000.0)
    elif mask == "causal":
        triangle = np.triu(np.full((positions, positions), -1e9), 1)
        bias = net.Slice(triangle, [0, 0], net.Concat(length, length, axis=0))
    for _ in range(layers):
        scores = net.MatMul(split(x, 0, 2, 1, 3), split(x, 0, 2, 3, 1))
        scores = net.Mul(scores, (width // heads) ** -0.5)
        shares = net.Softmax(net.Add(scores, bias) if bias else scores)
        mixed = net.Transpose(net.MatMul(shares, split(x, 0, 2, 1, 3)), perm=(0, 2, 1, 3))
        x = norm(net.Add(x, net.linear(net.Reshape(mixed, [0, 0, width]), width, width)))
        hidden = net.Relu(net.linear(x, width, 4 * width))
        x = norm(net.Add(x, net.linear(hidden, 4 * width, width)))
    return x


def sentences(count, tokens, inputs=2, seed=0):
    """Words, and a mask that hides some of the last."""
    rng = np.random.default_rng([seed, tokens])
    lengths = rng.integers(tokens // 2 + 1, tokens + 1, (count, 1))
    mask = (np.arange(tokens) < lengths).astype(np.int64)
    return [rng.integers(WORDS, size=(count, tokens)), mask][:inputs]


def onnx_oracle(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(path, options)
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def picture_model(path, build, dtype="int8"):
    """A TFLite file of what `build` makes of a picture of any height and width."""
    net = Writer(3, dtype)
    outputs = build(net, net.input((1, 16, 16, 3), signature=(1, -1, -1, 3)))
    return net.save(path, outputs)


def picture_case(path, height, width):
    """An input, and LiteRT's outputs."""
    oracle = Oracle(path, [(1, height, width, 3)])
    (x,) = oracle.random_inputs(height * width)
    return x, oracle.run(x)


def features_and_classes(net, x):
    """`SAME` padding whose start depends on the size, a residual, a largest value and a mean."""
    x = net.conv(x, 8, 3, 2, activation="RELU")
    x = net.add(x, net.conv(net.depthwise(x, 3), 8))
    x = net.conv(net.max_pool(x, 3, 2, padding="SAME"), 8, 3)
    return [x, net.dense(net.mean(x), 5)]
