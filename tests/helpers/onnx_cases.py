"""Small ONNX models that cover each operator's attributes.

A case takes an `OnnxWriter` and returns its outputs. `host` names the operators that may run on
the host once it is quantised, besides conversions.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from tests.helpers.onnx_writer import OnnxWriter

CONVERSIONS = {"QuantizeLinear", "DequantizeLinear", "QUANTIZE", "DEQUANTIZE", "Transpose"}


@dataclass(frozen=True)
class Case:
    build: Any
    host: frozenset
    opset: int

    def write(self, path, sink=False):
        """onnxruntime's quantiser leaves many last operators in float, so `sink` adds a product."""
        net = OnnxWriter(seed=1, opset=self.opset)
        outputs = self.build(net)
        if sink:
            outputs = [outputs] if isinstance(outputs, str) else outputs
            outputs = [net.MatMul(net.Reshape(y, [-1, 1]), [[1.0, -0.5]]) for y in outputs]
        return net, net.save(path, outputs)


CASES = {}


def case(name, build, host="", opset=19):
    assert name not in CASES
    CASES[name] = Case(build, frozenset(host.split()) | CONVERSIONS, opset)


def features(net, channels=6, *size):
    """A convolution's result, so that what follows meets the channels-last layout."""
    size = size or (9, 8)
    return net.conv(net.input(2, 3, *size), channels, 3, *[1] * len(size))


def on_features(name, op_type, *inputs, shape=(6,), host="", opset=19, **attrs):
    case(name, lambda n: n.op(op_type, features(n, *shape), *inputs, **attrs), host, opset)


def _conv(name, size, weights, **attrs):
    case(f"conv_{name}", lambda n: n.Relu(n.conv(n.input(*size), *weights, **attrs)))


_conv("padded", (1, 3, 9, 8), (5, 3, 3, 3), pads=[1, 1, 1, 1])
_conv("uneven", (2, 17, 9, 11), (19, 17, 2, 3), pads=[0, 2, 1, 3], strides=[2, 3], dilations=[2, 1])
_conv("same_upper", (1, 3, 8, 7), (4, 3, 3, 2), auto_pad="SAME_UPPER", strides=[2, 1])
_conv("same_lower", (1, 3, 8, 7), (4, 3, 3, 2), auto_pad="SAME_LOWER", strides=[2, 1])
_conv("valid", (1, 1, 8, 7), (4, 1, 5, 5), auto_pad="VALID")
_conv("grouped", (1, 12, 6, 6), (9, 4, 3, 3), group=3)
_conv("depthwise", (1, 5, 8, 8), (5, 1, 3, 3), group=5, pads=[1, 1, 1, 1], strides=[2, 2])
_conv("multiplier", (1, 3, 8, 8), (6, 1, 3, 3), group=3)
_conv("1d", (2, 5, 20), (7, 5, 4), pads=[3, 0], strides=[2], dilations=[2])
_conv("1d_depthwise", (1, 5, 20), (5, 1, 3), group=5)
case("conv_no_bias", lambda n: n.Conv(n.input("N", 4, 5, 5), n.weights(3, 4, 1, 1)))
case("conv_old_clip", lambda n: n.Clip(features(n), min=0.0, max=1.0), opset=10)


def _transposed(name, size, weights, **attrs):
    channels = weights[1] * attrs.get("group", 1)
    case(
        f"conv_transpose_{name}",
        lambda n: n.ConvTranspose(n.input(*size), n.weights(*weights), n.normal(channels), **attrs),
    )


_transposed("doubling", (1, 6, 4, 5), (6, 3, 2, 2), strides=[2, 2])
_transposed(
    "padded", (2, 4, 4, 5), (4, 5, 3, 3), strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]
)
_transposed("dilated", (1, 4, 4, 5), (4, 3, 3, 2), dilations=[2, 3], pads=[1, 1, 1, 1])
_transposed("grouped", (1, 4, 4, 5), (4, 3, 4, 4), strides=[2, 2], group=2)
_transposed("same", (1, 4, 4, 5), (4, 3, 3, 3), strides=[2, 2], auto_pad="SAME_UPPER")
_transposed("shaped", (1, 4, 4, 5), (4, 3, 3, 3), strides=[2, 2], output_shape=[8, 10])
_transposed("1d", (1, 4, 9), (4, 3, 4), strides=[2], pads=[1, 1])

for _name, _attrs in {
    "plain": {"kernel_shape": [2, 2], "strides": [2, 2]},
    "padded": {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]},
    "ceil": {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    "ceil_padded": {
        "kernel_shape": [2, 3],
        "strides": [2, 2],
        "pads": [1, 1, 1, 1],
        "ceil_mode": 1,
    },
    "same": {"kernel_shape": [3, 2], "strides": [2, 1], "auto_pad": "SAME_LOWER"},
    "dilated": {"kernel_shape": [2, 3], "dilations": [3, 2]},
}.items():
    on_features(f"max_pool_{_name}", "MaxPool", **_attrs)
    on_features(f"average_pool_{_name}", "AveragePool", **_attrs)
    if "pads" in _attrs:
        on_features(f"average_pool_{_name}_counted", "AveragePool", count_include_pad=1, **_attrs)
on_features(
    "max_pool_dilated_padded", "MaxPool", kernel_shape=[2, 2], dilations=[2, 2], pads=[1] * 4
)
on_features("max_pool_1d", "MaxPool", shape=(6, 21), kernel_shape=[3], strides=[2])
on_features("average_pool_1d", "AveragePool", shape=(6, 21), kernel_shape=[3], pads=[1, 1])
on_features("average_pool_wide", "AveragePool", kernel_shape=[7, 7], pads=[1, 2, 1, 0])
on_features("global_average", "GlobalAveragePool")
on_features("global_average_1d", "GlobalAveragePool", shape=(6, 21))
on_features("global_max", "GlobalMaxPool")

case("gemm", lambda n: n.Gemm(n.input(3, 20), n.weights(7, 20), n.normal(7), transB=1))
case(
    "gemm_scaled",
    lambda n: n.Gemm(
        n.input(20, 3), n.weights(20, 7), n.normal(1, 7), transA=1, alpha=0.5, beta=2.0
    ),
)
case(
    "gemm_flattened",
    lambda n: n.Gemm(n.Flatten(features(n)), n.weights(5, 432), n.normal(5), transB=1),
)
case("matmul_constant", lambda n: n.linear(n.input(2, 5, 12), 12, 7))
case("matmul_constant_left", lambda n: n.MatMul(n.weights(4, 5), n.input(2, 5, 12)))
case("matmul_constant_batch", lambda n: n.MatMul(n.input(3, 4, 5), n.weights(3, 5, 6)))
case("matmul_computed", lambda n: n.MatMul(n.input(2, 3, 4, 5), n.input(3, 5, 6)))
case(
    "matmul_transposed",
    lambda n: n.MatMul(n.input(2, 4, 5), n.Transpose(n.input(2, 6, 5), perm=[0, 2, 1])),
)
case("matmul_vector", lambda n: n.MatMul(n.input(4, 30), n.normal(30)))
case(
    "einsum",
    lambda n: n.Einsum(n.input(2, 4, 3, 5), n.input(2, 6, 3, 5), equation="bqhd,bkhd->bhqk"),
)

for _op in ("Add", "Sub", "Mul", "Max", "Min", "Sum"):
    case(_op.lower(), lambda n, op=_op: n.op(op, features(n), features(n)))
case("mean", lambda n: n.Mean(features(n), features(n), features(n)), host="Mean")
for _op in ("Add", "Sub", "Mul", "Div"):
    on_features(f"{_op.lower()}_channels", _op, np.linspace(0.5, 2, 6).reshape(6, 1, 1))
    on_features(f"{_op.lower()}_scalar", _op, -1.5)
on_features("add_columns", "Add", np.linspace(-1, 1, 8))
case("sub_reversed", lambda n: n.Sub(n.normal(1, 6, 1, 1), features(n)))
case("add_mixed_layouts", lambda n: n.Add(n.input(2, 6, 9, 8), features(n)))
case("mul_outer", lambda n: n.Mul(n.input(4, 1, 5), n.input(3, 1)))
case("div", lambda n: n.Div(features(n), n.Add(n.Abs(features(n)), 1.0)), host="Div Add")

for _op in (
    *("Abs", "Atan", "Asinh", "Celu", "Cos", "Elu", "Erf", "HardSigmoid", "HardSwish", "LeakyRelu"),
    *("Mish", "Neg", "Relu", "Selu", "Sigmoid", "Sin", "Softplus", "Softsign", "Tanh"),
):
    on_features(_op.lower(), _op)
on_features("elu_alpha", "Elu", alpha=0.3)
on_features("leaky_relu_alpha", "LeakyRelu", alpha=0.2)
on_features("gelu", "Gelu", opset=20)
on_features("gelu_tanh", "Gelu", approximate="tanh", opset=20)
on_features("clip", "Clip", -0.5, 1.0)
on_features("clip_open", "Clip", None, 0.5)
on_features("pow", "Pow", 2.0)
on_features("prelu", "PRelu", np.linspace(-1, 1, 6).reshape(6, 1, 1), host="PRelu")
on_features("prelu_one", "PRelu", np.array([0.25]))
case("roots", lambda n: n.Log(n.Reciprocal(n.Sqrt(n.Exp(features(n))))))
case("silu", lambda n: n.Mul(x := features(n), n.Sigmoid(x)))
case(
    "hard_swish_spelled",
    lambda n: n.Mul(x := features(n), n.Div(n.Clip(n.Add(x, 3.0), 0.0, 6.0), 6.0)),
)
case(
    "gelu_spelled",
    lambda n: n.Mul(n.Mul(x := features(n), n.Add(n.Erf(n.Div(x, 2**0.5)), 1.0)), 0.5),
)
case(
    "where_one_source",
    lambda n: n.Where(n.Greater(x := features(n), 0.0), x, n.Mul(x, 0.1)),
    host="Greater Where QLinearWhere",
)

on_features("reshape_tokens", "Reshape", np.array([0, 0, -1]))
on_features("reshape_across", "Reshape", np.array([4, -1, 6]))
on_features("flatten_late", "Flatten", axis=-1)
on_features("transpose", "Transpose", perm=[3, 0, 2, 1])
on_features("depth_to_space", "DepthToSpace", shape=(8,), blocksize=2)
on_features("pixel_shuffle", "DepthToSpace", shape=(8,), blocksize=2, mode="CRD")
on_features("space_to_depth", "SpaceToDepth", shape=(3, 6, 4), blocksize=2)
case("squeezes", lambda n: n.Squeeze(n.Unsqueeze(n.Identity(n.Dropout(features(n))), [-1, 1]), [5]))
on_features("slice", "Slice", [1, -7], [5, 2**62], [1, 3], [1, 2])
on_features("slice_backwards", "Slice", [-1], [-(2**62)], [2], [-2])
on_features("split", "Split", [1, 5], axis=1, outputs=2)
on_features("split_uneven", "Split", axis=3, num_outputs=3, outputs=3)
case("concat_channels", lambda n: n.Concat(features(n), n.Relu(features(n, 3)), axis=1))
case("concat_rows", lambda n: n.Concat(features(n), n.input(2, 6, 2, 8), axis=-2))
on_features("pad", "Pad", [0, 1, 2, 0, 0, 0, 1, 3])
on_features("pad_value", "Pad", [0, 0, 1, -2, 0, 0, 1, 3], 0.75)
for _mode in ("reflect", "edge", "wrap"):
    on_features(f"pad_{_mode}", "Pad", [2, 1, 0, 3], None, [2, 3], mode=_mode)
on_features("gather_one", "Gather", np.array(-2), axis=1)
on_features("gather_many", "Gather", [[4, 0], [0, 2]], axis=2)
on_features("tile", "Tile", [1, 2, 1, 3])
case("expand", lambda n: n.Expand(n.GlobalAveragePool(features(n)), [1, 1, 3, 4]))

for _mode in (
    "asymmetric",
    "half_pixel",
    "pytorch_half_pixel",
    "align_corners",
    "half_pixel_symmetric",
):
    for _rounding in ("floor", "round_prefer_floor"):
        on_features(
            f"nearest_{_mode}_{_rounding}",
            "Resize",
            None,
            [1, 1, 2.0, 1.7],
            coordinate_transformation_mode=_mode,
            nearest_mode=_rounding,
        )
    on_features(
        f"linear_{_mode}",
        "Resize",
        None,
        None,
        [2, 6, 13, 5],
        mode="linear",
        coordinate_transformation_mode=_mode,
        host="Resize",
    )
on_features("nearest_ceil", "Resize", None, None, [5, 19], axes=[2, 3], nearest_mode="ceil")
on_features("nearest_1d", "Resize", None, [1, 1, 3.0], shape=(6, 7))
on_features("cubic", "Resize", None, [1, 1, 2.0, 1.5], mode="cubic", host="Resize")
on_features("upsample", "Upsample", [1, 1, 2.0, 2], opset=9)

on_features("reduce_mean", "ReduceMean", [2, -1], keepdims=0)
on_features("reduce_mean_channels", "ReduceMean", axes=[1], opset=13)
on_features("reduce_sum", "ReduceSum", [2])
on_features("reduce_max", "ReduceMax", [1], keepdims=0)
on_features("reduce_min", "ReduceMin", [0, 3], host="ReduceMin")
on_features("reduce_l2", "ReduceL2", [1], host="ReduceL2")
on_features("cumsum", "CumSum", np.array(2), reverse=1, exclusive=1, host="CumSum")

case("batch_norm_folded", lambda n: n.Relu(n.batch_norm(features(n), 6)))
case("batch_norm_alone", lambda n: n.batch_norm(n.Relu(features(n)), 6))
case("batch_norm_1d", lambda n: n.batch_norm(n.Relu(features(n, 6, 11)), 6))
case("batch_norm_dense", lambda n: n.batch_norm(n.Relu(n.linear(n.input(4, 9), 9, 7)), 7))
on_features(
    "layer_norm",
    "LayerNormalization",
    np.linspace(1, 2, 8),
    np.linspace(-1, 0, 8),
    host="LayerNormalization",
)
on_features(
    "instance_norm",
    "InstanceNormalization",
    np.linspace(1, 2, 6),
    np.linspace(-1, 0, 6),
    host="InstanceNormalization",
)
on_features(
    "group_norm",
    "GroupNormalization",
    np.linspace(1, 2, 6),
    np.linspace(-1, 0, 6),
    num_groups=2,
    host="GroupNormalization",
    opset=21,
)
on_features("lrn", "LRN", size=3, alpha=0.5, host="LRN")
on_features("softmax_channels", "Softmax", axis=1, host="Softmax QLinearSoftmax")
on_features("softmax_old", "Softmax", axis=3, host="Softmax QLinearSoftmax", opset=11)
on_features("log_softmax", "LogSoftmax", host="LogSoftmax")


def _recurrent(op_type, gates, passes=1, state=False, **attrs):
    def build(n):
        x, width = n.input(5, 2, 7), gates * 6
        terms = [n.normal(passes, width, 7, size=0.4), n.normal(passes, width, 6, size=0.4)]
        terms.append(n.normal(passes, 2 * width, size=0.2))
        if state:
            terms += [None, n.input(passes, 2, 6)]
        if state and op_type == "LSTM":
            terms += [n.normal(passes, 2, 6), n.normal(passes, 18, size=0.3)]
        return n.op(op_type, x, *terms, hidden_size=6, outputs=2 + (op_type == "LSTM"), **attrs)

    return build


case("lstm", _recurrent("LSTM", 4), host="LSTM")
case(
    "lstm_both_ways",
    _recurrent("LSTM", 4, 2, True, direction="bidirectional", clip=2.0),
    host="LSTM",
)
case("gru", _recurrent("GRU", 3, state=True, linear_before_reset=1), host="GRU")
case("gru_reset_first", _recurrent("GRU", 3, direction="reverse"), host="GRU")
case("rnn", _recurrent("RNN", 1, activations=["LeakyRelu"], activation_alpha=[0.3]), host="RNN")


def spelled_layer_norm(n, x, width):
    centred = n.Sub(x, n.ReduceMean(x, axes=[-1]))
    variance = n.ReduceMean(n.Pow(centred, 2.0), axes=[-1])
    y = n.Div(centred, n.Sqrt(n.Add(variance, 1e-5)))
    return n.Add(n.Mul(y, 1 + n.normal(width, size=0.2)), n.normal(width, size=0.2))


def _encoder(n):
    x = n.input("batch", 10, 16)
    batch = n.Unsqueeze(n.Gather(n.Shape(x), np.array(0)), [0])
    heads = n.Concat(batch, [10, 2, -1], axis=0)
    q, k, v = (n.Reshape(n.linear(x, 16, 16), heads) for _ in range(3))
    scores = n.MatMul(n.Transpose(q, perm=[0, 2, 1, 3]), n.Transpose(k, perm=[0, 2, 3, 1]))
    mixed = n.MatMul(n.Softmax(n.Div(scores, 8**0.5)), n.Transpose(v, perm=[0, 2, 1, 3]))
    mixed = n.Reshape(n.Transpose(mixed, perm=[0, 2, 1, 3]), n.Shape(x))
    x = n.LayerNormalization(n.Add(x, n.linear(mixed, 16, 16)), 1 + n.normal(16, size=0.2))
    return n.Add(x, n.linear(n.Relu(n.linear(x, 16, 40)), 40, 16))


def _residual(n):
    x = n.Relu(n.batch_norm(n.conv(n.input("N", 3, 16, 16), 8, 3, 3, 3, pads=[1] * 4), 8))
    x = n.MaxPool(x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = n.conv(n.Clip(n.conv(x, 8, 1, 3, 3, group=8, pads=[1] * 4), 0.0, 6.0), 8, 8, 1, 1)
    y = n.Mul(y, n.Sigmoid(n.conv(n.GlobalAveragePool(y), 8, 8, 1, 1)))
    x = n.AveragePool(n.Relu(n.Add(x, y)), kernel_shape=[2, 2], strides=[2, 2])
    return n.Gemm(n.Flatten(x), n.weights(10, 128), n.normal(10), transB=1)


def _shuffle(n):
    x = n.Transpose(n.Reshape(features(n), [2, 2, 3, 9, 8]), perm=[0, 2, 1, 3, 4])
    return n.conv(n.Reshape(x, [2, 6, 9, 8]), 4, 3, 1, 1, group=2)


def _branch(n, name, op_type, x):
    output = helper.make_tensor_value_info(name, 1, None)
    return helper.make_graph([helper.make_node(op_type, [x], [name])], name, [], [output])


def _shape_chain(n):
    x = features(n)
    width = n.Squeeze(n.Shape(x, start=-1))
    ramp = n.Cast(n.Range(np.array(0), width, np.array(1)), to=1)
    ones = n.ConstantOfShape(n.Shape(x, start=2), value=numpy_helper.from_array(np.float32([0.5])))
    mask = n.Where(
        n.Less(n.Mod(n.Size(x), np.array(7)), width), n.Trilu(ones), n.CastLike(width, x)
    )
    return n.Add(x, n.Mul(mask, n.Div(ramp, n.Constant(value_float=4.0))))


case("encoder", _encoder, host="Softmax QLinearSoftmax LayerNormalization")
case("residual", _residual)
case("channel_shuffle", _shuffle)

FLOAT_CASES = {
    "layer_norm_spelled": Case(
        lambda n: spelled_layer_norm(n, n.linear(n.input(2, 5, 9), 9, 12), 12),
        CONVERSIONS | {"LayerNormalization"},
        13,
    ),
    "shape_chain": Case(_shape_chain, CONVERSIONS, 19),
    "antialias": Case(
        lambda n: n.Resize(
            features(n), None, None, [2, 6, 4, 3], mode="linear", antialias=1, exclude_outside=1
        ),
        CONVERSIONS | {"Resize"},
        19,
    ),
    "constant_if": Case(
        lambda n: n.If(
            n.Equal(n.Size(x := features(n)), np.array(3)),
            then_branch=_branch(n, "a", "Neg", x),
            else_branch=_branch(n, "b", "Tanh", x),
        ),
        CONVERSIONS,
        19,
    ),
    "embedding": Case(
        lambda n: n.linear(
            n.Gather(
                n.normal(30, 8),
                n.input(2, 5, dtype=np.int64, sample=lambda s: n.rng.integers(-30, 30, s)),
            ),
            8,
            4,
        ),
        CONVERSIONS | {"Gather"},
        19,
    ),
    "byte_image": Case(
        lambda n: n.conv(
            n.Div(
                n.Cast(
                    n.input(1, 3, 6, 6, dtype=np.uint8, sample=lambda s: n.rng.integers(0, 256, s)),
                    to=1,
                ),
                255.0,
            ),
            4,
            3,
            3,
            3,
        ),
        CONVERSIONS,
        19,
    ),
    "scatter_rows": Case(
        lambda n: n.ScatterND(x := features(n), np.array([[-1]]), n.Relu(n.Gather(x, [0]))),
        CONVERSIONS,
        19,
    ),
    "scatter_slices": Case(
        lambda n: n.ScatterElements(
            x := features(n),
            np.broadcast_to(np.array([2, 3, -1, 0])[:, None], (2, 6, 4, 8)),
            n.Relu(n.Slice(x, [1], [5], [2])),
            axis=2,
        ),
        CONVERSIONS,
        19,
    ),
    "scatter_computed": Case(
        lambda n: n.ScatterElements(
            x := n.input(3, 4, 5), n.ArgMax(x, axis=1), n.ReduceMin(x, [1]), axis=-2
        ),
        CONVERSIONS | {"ScatterElements", "ArgMax", "ReduceMin"},
        19,
    ),
    "columns_to_image": Case(
        lambda n: n.Col2Im(
            n.input(2, 18, 12), [7, 8], [2, 3], strides=[3, 2], dilations=[2, 1], pads=[1, 0, 2, 1]
        ),
        CONVERSIONS,
        19,
    ),
    "log_sum_exp": Case(
        lambda n: n.ReduceLogSumExp(n.Add(features(n), 200.0), [1, 3], keepdims=0),
        CONVERSIONS | {"ReduceLogSumExp"},
        19,
    ),
    "infinite_off_the_diagonal": Case(
        lambda n: [
            n.Where(n.IsInf(n.Div(x, n.EyeLike(x, k=1)), **flags), x, n.Neg(x))
            for x in [n.input(4, 5)]
            for flags in ({}, {"detect_negative": 0}, {"detect_positive": 0})
        ],
        CONVERSIONS | {"IsInf", "Div", "Neg", "Where"},
        19,
    ),
    "masked_softmax": Case(
        lambda n: n.Softmax(
            n.Add(n.MatMul(n.input(6, 4), n.input(4, 6)), np.triu(np.full((6, 6), -1e9), 1))
        ),
        CONVERSIONS | {"Add", "Softmax"},
        19,
    ),
}
"""Those that onnxruntime's quantiser cannot take, or takes apart."""
