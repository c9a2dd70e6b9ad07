"""Calibration data, the choice of ranges, and the report of errors."""

import numpy as np
import pytest
from PIL import Image

import tilewright
from tests.helpers.host_runner import HostRunner
from tests.helpers.onnx_cases import CASES
from tests.helpers.onnx_writer import OnnxWriter, quantise_with_onnxruntime
from tests.helpers.oracle import Oracle, snr
from tests.helpers.tflite_writer import Writer
from tilewright import frontend
from tilewright.check.oracles import onnx as oracle
from tilewright.errors import InputError, ModelError
from tilewright.frontend.quantise import layer_errors, quantise
from tilewright.frontend.quantise.ranges import Histogram

NOISE = np.random.default_rng(0).normal(size=(6, 3, 16, 16)).astype(np.float32)


@pytest.fixture(scope="module")
def residual(tmp_path_factory):
    return CASES["residual"].write(tmp_path_factory.mktemp("model") / "residual.onnx")[1]


def test_an_input_far_outside_its_calibrated_range_gives_a_warning(residual, recwarn):
    model = tilewright.compile(residual, calibration=NOISE)
    model.run(2 * NOISE[:1])
    assert not recwarn
    with pytest.warns(tilewright.TilewrightWarning, match="far outside that, so they are clipped"):
        model.run(255 * NOISE[:1])


def _with(value):
    data = NOISE.astype(np.float64)
    data[4, 1, 2, 3] = value
    return data


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (NOISE[:0], "is empty"),
        (np.array([]), "is empty"),
        (np.full_like(NOISE, 3), "is constant: every value is 3"),
        (_with(np.nan), "is not finite: sample 4"),
        (_with(-np.inf), "is not finite: sample 4"),
        (_with(1e300), "is not finite: sample 4"),
        (NOISE[:, :2], r"wrong shape: \[6, 2, 16, 16\], in place of \[samples, 3, 16, 16\]$"),
        (NOISE.transpose(0, 2, 3, 1), "wrong shape.*axes seem to be in another order"),
        (NOISE[0], "wrong shape"),
        (np.array(1.0), "wrong shape"),
        (NOISE.astype(complex), "has type complex128"),
        ([NOISE, NOISE], "one calibration array for each of its 1 inputs"),
        (NOISE * 1e33, "the input of 'conv0' is not finite"),
    ],
)
def test_bad_data_is_named(data, reason, residual):
    with pytest.raises(InputError, match=reason):
        frontend.load(residual, data)


def test_several_inputs_and_a_batch_above_one(tmp_path):
    net = OnnxWriter()
    path = net.save(
        tmp_path / "m.onnx", net.linear(net.Add(net.input(4, 5), net.input(4, 5)), 5, 3)
    )
    rows, zeros = net.normal(12, 5), np.zeros((12, 5))
    by_row = frontend.load(path, [rows, zeros])
    by_batch = frontend.load(path, [rows.reshape(3, 4, 5), zeros.reshape(3, 4, 5)])
    assert str(by_row) == str(by_batch)
    with pytest.raises(InputError, match="different numbers of samples: 12, 4"):
        frontend.load(path, [rows, zeros[:4]])


def test_weights_that_are_not_finite_are_named(tmp_path):
    net = OnnxWriter()
    y = net.MatMul(net.input(1, 2), [[1, np.nan], [0, 1]], name="broken")
    with pytest.raises(ModelError, match="'broken' has weights that are not finite"):
        frontend.load(net.save(tmp_path / "m.onnx", y), net.calibration())


def test_channels_of_any_size_keep_their_precision(tmp_path):
    """After batch norm, channels differ by orders of magnitude, and some have only a bias."""
    net = OnnxWriter()
    weights = net.normal(5, 4, 1, 1) * np.array([1, 1e-3, 1e-12, 0, 1]).reshape(5, 1, 1, 1)
    y = net.Conv(net.input(1, 4, 6, 6), weights, [0.0, 0, 2, -2, 1])
    path = net.save(tmp_path / "m.onnx", net.Mul(y, np.array([1, 1e3, 1, 1, -1]).reshape(5, 1, 1)))
    calibration = net.calibration()
    model, inputs = frontend.load(path, calibration), [calibration[0][0]]
    actual, expected = (
        HostRunner(model).run(*inputs)[0],
        oracle.run(path, inputs)[model.outputs[0].name],
    )
    assert min(snr(actual[0, channel], expected[0, channel]) for channel in range(5)) > 28


def test_a_long_tail_is_clipped_and_a_flat_range_is_not():
    rng = np.random.default_rng(0)
    tailed, flat = Histogram(), Histogram()
    batches = [rng.laplace(size=100_000).astype(np.float32) * size for size in (1e-3, *[1] * 9)]
    for batch in batches:
        tailed.add(batch)
        flat.add(rng.uniform(-1, 3, 1000).astype(np.float32))
    values = np.concatenate(batches)

    def error(low, high):
        step = (high - low) / 255
        return np.square(np.rint(np.clip(values, low, high) / step) * step - values).mean()

    assert error(*tailed.best_range()) < 0.8 * error(values.min(), values.max())
    assert flat.best_range() == pytest.approx((-1, 3), abs=0.01)


def test_rounding_the_weights_adds_no_bias(tmp_path):
    net = OnnxWriter()
    # Each small weight rounds to zero, which would lose 0.003 * 200 of the result.
    weights = np.array([1.0, *[0.003] * 200]).reshape(-1, 1)
    x = net.input(1, 201, sample=lambda shape: net.rng.uniform(0.8, 1.2, shape))
    path, calibration = net.save(tmp_path / "m.onnx", net.MatMul(x, weights)), net.calibration(32)
    (y,) = HostRunner(frontend.load(path, calibration)).run(calibration[0][0])
    assert y == pytest.approx(calibration[0][0] @ weights, abs=0.03)


def test_the_report_measures_each_layer(residual):
    source = frontend.read(residual)
    model = quantise(source, NOISE)
    errors = layer_errors(source, model, NOISE)
    assert [each.kind for each in errors] == [
        *("Conv", "MaxPool", "Conv", "Conv", "GlobalAveragePool", "Conv", "Sigmoid"),
        *("Mul", "Add", "AveragePool", "Gemm"),
    ]
    assert min(each.snr_db for each in errors) > 25
    actual = np.stack([HostRunner(model).run(x[None])[0] for x in NOISE])
    expected = np.stack([oracle.run(residual, [x[None]])[model.outputs[0].name] for x in NOISE])
    assert errors[-1].snr_db == pytest.approx(snr(actual, expected), abs=0.01)
    assert errors[-1].max_error == pytest.approx(np.abs(actual - expected).max(), rel=0.01)


def test_what_another_quantiser_left_in_float_is_finished(tmp_path):
    net = OnnxWriter()
    x = net.conv(net.input(1, 3, 6, 6), 4, 3, 1, 1)
    y = net.conv(net.ConvTranspose(x, net.weights(4, 4, 2, 2), strides=[2, 2]), 2, 4, 3, 3)
    calibration, source = net.calibration(), net.save(tmp_path / "m.onnx", y)
    path = quantise_with_onnxruntime(source, calibration, "QOperator", "QUInt8", "QInt8", False)
    model, inputs = quantise(frontend.read(path), calibration), [calibration[0][0]]
    assert sum(op.outputs[0].dtype == np.float32 for op in model.ops) == 1
    assert snr(HostRunner(model).run(*inputs)[0], oracle.run(path, inputs)[y]) > 30


def test_a_float_tflite_model(tmp_path):
    net = Writer(seed=2, dtype="float32")
    x = net.conv(net.input((1, 12, 12, 3)), 8, 3, 2, activation="RELU6")
    y = net.unary(
        "HARD_SWISH", net.depthwise(net.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), padding="VALID")
    )
    x = net.concat([net.add(x, y), net.unary("LOGISTIC", net.transpose_conv(net.max_pool(y), 4))])
    x = net.mean(net.average_pool(x, 3, 1, padding="SAME"))
    path = net.save(tmp_path / "m.tflite", net.softmax(net.dense(x, 5)))
    calibration = net.random((16, 12, 12, 3))
    result = tilewright.compile(path, calibration=calibration).run(calibration[:1])
    assert result.report.host_ops == ["QUANTIZE", "DEQUANTIZE", "SOFTMAX"]
    assert snr(result.outputs[0], Oracle(path).run(calibration[:1])[0]) > 30


@pytest.mark.filterwarnings("error::tilewright.TilewrightWarning")
def test_a_trained_float_tflite_model(models):
    photos = [Image.open(file).convert("RGB") for file in sorted(models.glob("inputs/*.jpg"))]
    boxes = [(10 * n, 5 * n, 200 + 15 * n, 200 + 10 * n) for n in range(8)]
    crops = np.float32([photo.resize((32, 32), box=box) for box in boxes for photo in photos])
    path = models / "float" / "tiny_resnet8_f32.tflite"
    model, reference = tilewright.compile(path, calibration=crops[::2]), Oracle(path)
    actual = np.concatenate([model.run(x[None]).outputs[0] for x in crops[1::2]])
    expected = np.concatenate([reference.run(x[None])[0] for x in crops[1::2]])
    assert (actual.argmax(1) == expected.argmax(1)).mean() >= 0.9
    assert snr(actual, expected) > 20
