"""The quantiser meets its target, by the cheapest means, and does as it is told."""

import numpy as np
import pytest

import tilewright
from tests.helpers.configs import TINY_VECTOR, TRANSFORMER
from tests.helpers.float_models import RUINED
from tests.helpers.host_runner import HostRunner
from tests.helpers.onnx_writer import OnnxWriter
from tests.helpers.oracle import snr
from tilewright import frontend
from tilewright.check.oracles import onnx as oracle
from tilewright.errors import InputError, TilewrightWarning
from tilewright.frontend.precision import Precision

TOKENS, WIDTH = 24, 32


def encoder(net):
    """As in real ones, a few tokens are far larger than the rest, in a few channels."""
    ids = net.input(1, TOKENS, dtype=np.int64, sample=lambda s: net.rng.integers(0, 50, s))
    table = net.normal(50, WIDTH)
    table[:3, :2] = 80
    x = net.Gather(table, ids)
    for block in range(2):
        h = net.LayerNormalization(x, 1 + net.normal(WIDTH, size=0.2))
        q, k, v = (net.Reshape(net.linear(h, WIDTH, WIDTH), [1, TOKENS, 2, -1]) for _ in range(3))
        scores = net.MatMul(
            net.Transpose(q, perm=[0, 2, 1, 3]), net.Transpose(k, perm=[0, 2, 3, 1])
        )
        mixed = net.MatMul(net.Softmax(net.Div(scores, 4.0)), net.Transpose(v, perm=[0, 2, 1, 3]))
        mixed = net.Reshape(net.Transpose(mixed, perm=[0, 2, 1, 3]), [1, TOKENS, WIDTH])
        x = net.Add(x, net.linear(mixed, WIDTH, WIDTH))
        h = net.Gelu(
            net.MatMul(x, net.weights(64, WIDTH).T, name=f"up{block}"), name=f"bent{block}"
        )
        x = net.Add(x, net.MatMul(h, net.weights(WIDTH, 64).T, name=f"down{block}"))
    return net.LayerNormalization(x, np.ones(WIDTH))


class Written:
    def __init__(self, build, folder):
        self.net = OnnxWriter(opset=20)
        self.path = self.net.save(folder / "m.onnx", build(self.net))
        self.calibration, self.graph = self.net.calibration(16), frontend.read(self.path)

    def judged(self, *precision):
        return frontend.judged(self.graph, self.calibration, "m", precision=Precision(*precision))

    def widths(self, *precision):
        return {layer.name: layer.precision for layer in self.judged(*precision)[1].layers}

    def both(self, run, count=4):
        """Its first output and onnxruntime's, on inputs that calibration has not seen."""
        inputs, name = [self.net.sample() for _ in range(count)], self.graph.outputs[0].name
        found = [(run(*each)[0], oracle.run(self.path, each)[name]) for each in inputs]
        return [np.concatenate(side) for side in zip(*found)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Written(encoder, tmp_path_factory.mktemp("encoder"))


def attention(net, fused):
    """As in real ones, the keys share a large offset, and the first is far from the others."""
    x = net.Add(net.input(1, TOKENS, WIDTH), 3 * np.eye(TOKENS, 1))
    w, bias = net.weights(3 * WIDTH, WIDTH).T, np.zeros((3, WIDTH))
    bias[1] = net.normal(WIDTH, size=30)
    if fused:
        q, k, v = net.Split(
            net.Add(net.MatMul(x, w), bias.ravel()), num_outputs=3, axis=2, outputs=3
        )
    else:
        q, k, v = (net.Add(net.MatMul(x, a), b) for a, b in zip(np.split(w, 3, 1), bias))
    scores = net.MatMul(q, net.Transpose(k, perm=[0, 2, 1]), name="scores")
    return net.MatMul(net.Softmax(net.Mul(scores, 0.15)), v), k, scores


@pytest.mark.parametrize("fused", [False, True])
def test_keys_lose_their_mean_and_need_no_wider_product(fused, tmp_path):
    written = Written(lambda net: attention(net, fused)[0], tmp_path)
    graph, judgement = written.judged(True)
    assert "16-bit products" not in judgement.summary
    assert snr(*written.both(HostRunner(graph).run)) > 19
    assert any(layer.name == "scores" and layer.snr_db > 20 for layer in judgement.layers)


@pytest.mark.parametrize("shown", [1, 2], ids=["keys", "logits"])
def test_keys_keep_their_mean_where_it_shows(shown, tmp_path):
    written = Written(lambda net: attention(net, False)[shown::-shown], tmp_path)
    assert snr(*written.both(HostRunner(written.judged(True)[0]).run)) > 25


def test_a_higher_target_widens_more_and_is_met(model):
    reached, widened = [], []
    for target in 0, 20, 32:
        graph, judgement = model.judged(True, target)
        reached.append(snr(*model.both(HostRunner(graph).run)))
        widened.append(
            sum(layer.precision.startswith(("int8-", "int16")) for layer in judgement.layers)
        )
    assert reached[0] < 15 and reached[1] > 19 and reached[2] > 30
    assert widened[0] < widened[1] < widened[2]


def test_a_transformer_is_one_stream_with_the_vector_unit(model):
    rows = {"*[mM]at[mM]ul*": "int8-rows", "up*": "int8-rows", "down1": "int16"}
    compiled = tilewright.compile(
        model.path, TRANSFORMER, calibration=model.calibration, precision=rows
    )
    report = compiled.run(*model.net.sample()).report
    assert report.streams == 1 and report.host_ops == ["DEQUANTIZE"]
    notes = {layer.name.partition("/")[0]: layer.notes for layer in report.layers if layer.notes}
    assert "row" in notes["up0"][0] and "twice" in notes["down1"][0]
    graph = HostRunner(model.judged(True, None, rows)[0])
    inputs = model.net.sample()
    assert snr(compiled.run(*inputs).outputs[0], graph.run(*inputs)[0]) > 32
    assert snr(*model.both(lambda *x: compiled.run(*x).outputs)) > 20


def test_by_default_a_class_token_keeps_its_direction(tmp_path):
    written = Written(lambda net: net.Gather(encoder(net), np.int64(0), axis=1), tmp_path)
    compiled = tilewright.compile(written.path, TRANSFORMER, calibration=written.calibration)
    ours, theirs = written.both(lambda *x: compiled.run(*x).outputs, 8)
    lengths = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    assert np.mean((ours * theirs).sum(1) / lengths) > 0.99
    report = compiled.run(*written.net.sample()).report
    assert (report.streams, report.host_ops) == (1, ["DEQUANTIZE"])


def test_a_transformer_is_the_same_on_the_rtl(model):
    compiled = tilewright.compile(model.path, TINY_VECTOR, calibration=model.calibration)
    inputs = model.net.sample()
    np.testing.assert_array_equal(
        *(compiled.run(*inputs, backend=x).outputs[0] for x in ("rtl", "model"))
    )


def test_without_it_the_host_helps_and_products_stay_on_the_array(model, tmp_path):
    tilewright.compile(model.path, calibration=model.calibration).save(tmp_path / "m.twb")
    compiled = tilewright.load(tmp_path / "m.twb")
    assert snr(*model.both(lambda *x: compiled.run(*x).outputs)) > 19
    layers = compiled.run(*model.net.sample()).report.layers
    assert sum(layer.macs for layer in layers if layer.where != "host") == model.graph.macs


@pytest.mark.parametrize("name", ["boxes_beside_scores", "uneven_channels"])
def test_unlike_parts_and_channels_need_no_wider_layer(name, tmp_path):
    written = Written(RUINED[name], tmp_path)
    graph, judgement = written.judged()
    assert {layer.precision for layer in judgement.layers} <= {"int8", "float"}
    actual, expected = written.both(HostRunner(graph).run)
    assert min(snr(actual[:, n], expected[:, n]) for n in range(actual.shape[1])) > 20


@pytest.mark.parametrize("kind", ["LayerNormalization", "Softmax"])
def test_float_keeps_a_norm_or_a_softmax_out_of_fixed_point(kind, tmp_path):
    def build(net):
        terms = [np.ones(8)] * (kind != "Softmax")
        return net.linear(net.op(kind, net.linear(net.input(4, 8), 8, 8), *terms, name="it"), 8, 8)

    written = Written(build, tmp_path)
    for asked in {}, {"it": "float"}:
        compiled = tilewright.compile(
            written.path, TRANSFORMER, calibration=written.calibration, precision=asked
        )
        assert (kind in compiled.run(*written.net.sample()).report.host_ops) == bool(asked)
        assert snr(*written.both(lambda *x, run=compiled.run: run(*x).outputs)) > 20


HIDDEN = 1e9 * ~np.tri(12, dtype=bool)
MASKED = {
    "one row": lambda net, x: net.Add(x, -HIDDEN[7]),
    "subtracted": lambda net, x: net.Sub(x, HIDDEN),
    "scaled afterwards": lambda net, x: net.Mul(net.Add(x, -HIDDEN), 0.35),
    "two terms": lambda net, x: net.Add(net.Add(x, -HIDDEN), net.normal(12, 12)),
}


@pytest.mark.parametrize("name", MASKED)
def test_no_byte_has_to_span_a_mask(name, tmp_path):
    def build(net):
        x = net.input(12, 8)
        scores = net.MatMul(net.linear(x, 8, 8), net.Transpose(net.linear(x, 8, 8)))
        return net.MatMul(net.Softmax(MASKED[name](net, scores)), net.linear(x, 8, 8))

    written = Written(build, tmp_path)
    compiled = tilewright.compile(written.path, TRANSFORMER, calibration=written.calibration)
    assert snr(*written.both(lambda *x: compiled.run(*x).outputs)) > 20
    streams = compiled.run(*written.net.sample()).report.streams
    assert streams == 1


def test_a_target_out_of_reach_gives_a_warning(tmp_path, recwarn):
    written = Written(lambda net: net.linear(net.input(4, 8), 8, 8), tmp_path)
    written.judged(True, 25)
    assert not recwarn
    with pytest.warns(TilewrightWarning, match=r"reaches \d\d.\d dB of the target's 120"):
        written.judged(True, 120)


def test_a_layer_takes_the_precision_that_it_is_given(model):
    asked = {"up?": "int16", "up1": "int8", "down0": "float", "down1": "int8-rows"}
    with pytest.warns(TilewrightWarning, match="of the target's 40"):
        widths = model.widths(True, 40, asked)
    found = [widths[name] for name in ("up0", "up1", "down0", "down1")]
    assert found == ["int16", "int8", "float", "int8-rows"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None, {"dwon0": "int16"}), "no layer is called 'dwon0'.*did you mean 'down0'"),
        ((None, {"up0": "int4"}), "one of int8, int8-rows, int16, float"),
        ((None, {"bent0": "int8-rows"}), "only a matrix product"),
        ((None, "int16"), "pass {"),
        ((float("nan"),), "give decibels"),
    ],
)
def test_mistakes_are_named(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.judged(True, *arguments)


@pytest.mark.parametrize(("path", "pattern"), [("fc", r"fc/\*"), ("layer1", r"layer1\.\*")])
def test_a_submodules_path_is_answered_with_its_pattern(path, pattern):
    with pytest.raises(InputError, match=f"did you mean '{pattern}'"):
        Precision(layers={path: "int16"}).by_name(["layer1.0.conv1/Conv", "fc/Gemm"])
