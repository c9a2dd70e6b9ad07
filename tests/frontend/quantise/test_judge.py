"""Models that quantising ruins are named, with the layer at fault, and sound ones are not."""

import tracemalloc

import numpy as np
import pytest

from tests.helpers.float_models import RUINED, SOUND
from tests.helpers.host_runner import HostRunner
from tests.helpers.onnx_writer import OnnxWriter
from tests.helpers.oracle import snr
from tilewright import frontend
from tilewright.check.oracles import onnx as oracle
from tilewright.frontend.precision import Precision
from tilewright.frontend.quantise.snr import Tally

PLAIN = Precision(target_db=0)


def judged(build, folder, samples=8, seed=0):
    net = OnnxWriter(seed)
    path = net.save(folder / "m.onnx", build(net))
    calibration = net.calibration(samples)
    return (
        path,
        calibration,
        *frontend.judged(frontend.read(path), calibration, "m.onnx", precision=PLAIN),
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_is_quiet(name, tmp_path):
    for seed, samples in enumerate((2, 12)):
        *_, judgement = judged(SOUND[name], tmp_path, samples, seed)
        assert judgement.losses() == []


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", RUINED)
def test_a_ruined_model_is_named_with_its_layer(name, tmp_path):
    for seed, samples in enumerate((2, 12)):
        *_, model, judgement = judged(RUINED[name], tmp_path, samples, seed)
        (loss,) = judgement.losses()
        assert loss.startswith(f"output {model.outputs[0].name!r}")
        assert "layer 'culprit'" in loss.partition("the signal is lost")[2]


def test_the_figure_is_that_of_the_worst_slice_against_onnxruntime(tmp_path):
    path, (samples,), model, judgement = judged(RUINED["boxes_beside_coarse_scores"], tmp_path)
    actual = np.concatenate([HostRunner(model).run(x)[0] for x in samples])
    expected = np.concatenate([oracle.run(path, [x])[model.outputs[0].name] for x in samples])
    assert snr(actual, expected) > 35
    # A slice's power counts as at most ten times its variance.
    caps = [min(1, 10 * expected[:, n].var() / np.square(expected[:, n]).mean()) for n in range(7)]
    worst = min(snr(actual[:, n], expected[:, n]) + 10 * np.log10(caps[n]) for n in range(7))
    (loss,) = judgement.losses()
    assert f"{worst:.1f} dB in the worst of slices 4 to 6 of axis 1" in loss
    assert "shares with the rest of layer 'concat" in loss
    assert judgement.losses(worst + 0.1) and not judgement.losses(worst - 0.1)


def test_an_input_of_uneven_features_is_blamed(tmp_path):
    sizes = np.array([1000, 1, 1, 1])

    def build(net):
        x = net.input(1, 6, 4, name="x", sample=lambda shape: net.normal(*shape) * sizes)
        return net.MatMul(x, net.normal(4, 3) / sizes[:, None])

    (loss,) = judged(build, tmp_path)[-1].losses()
    assert "reads input 'x', which has" in loss and "slices 1 to 3 of axis 2" in loss


def test_a_layer_in_float_is_not_blamed_for_what_it_magnifies(tmp_path):
    (loss,) = judged(RUINED["softmax_beside_a_huge_logit"], tmp_path)[-1].losses()
    assert "lost at layer 'culprit'" in loss and "shows at layer 'softmax" in loss


def test_only_the_lost_output_is_named(tmp_path):
    def build(net):
        lost = net.Neg(RUINED["signal_on_an_offset"](net), name="far")
        return [net.conv(net.input(1, 2, 3, 3), 4, 2, 1, 1), lost]

    (loss,) = judged(build, tmp_path)[-1].losses()
    assert loss.startswith("output 'far_0'")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wrong", [np.nan, np.inf])
def test_only_the_float_model_may_leave_the_finite_numbers(wrong):
    values = np.random.default_rng(0).normal(size=(4, 8))
    broken = np.where(np.eye(4, 8), wrong, values)
    excused, lost = Tally((4, 8)), Tally((4, 8))
    excused.add(broken, values)
    lost.add(values, broken)
    assert (excused.whole().least, lost.whole().least) == (np.inf, -np.inf)


def test_memory_does_not_grow_with_the_samples(tmp_path):
    net = OnnxWriter()
    path = net.save(tmp_path / "m.onnx", net.Relu(net.conv(net.input(1, 1, 32, 32), 16, 1, 1, 1)))
    source, (samples,) = frontend.read(path), net.calibration(40)

    def peak(count):
        tracemalloc.start()
        try:
            frontend.judged(source, samples[:count], "m.onnx")[1].losses(100)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Keeping each sample's output would take 64 KiB a sample.
    assert peak(4) + 200_000 > peak(40)


@pytest.mark.parametrize(
    ("ruined", "counts"), [([7, 90], False), ([0], True), ([-1], True), (range(5, 25), True)]
)
def test_a_few_noisy_tokens_among_many_count_only_in_the_whole(ruined, counts):
    rng, tally = np.random.default_rng(0), Tally((1, 300, 32), attended={300})
    expected = rng.normal(size=(1, 300, 32))
    actual = expected + rng.normal(0, 0.02, expected.shape)
    actual[0, ruined] *= -1
    tally.add(expected, actual)
    assert (min(ratio.least for ratio in tally.slices()) < 0) == counts


@pytest.mark.parametrize("attends", [False, True])
def test_only_attention_excuses_a_noisy_row(attends, tmp_path):
    """Without it, the rows are channels or anchors, and each of them matters."""
    sizes = np.where(np.arange(256) == 5, 1e-3, 1)[:, None]

    def build(net):
        x = net.input(1, 256, 16, sample=lambda shape: net.normal(*shape) * sizes)
        y = net.LayerNormalization(net.MatMul(x, net.normal(16, 16)), np.ones(16), epsilon=1e-12)
        if not attends:
            return y
        weights = net.Softmax(net.Mul(net.MatMul(y, net.Transpose(y, perm=[0, 2, 1])), 0.01))
        return net.Add(y, net.MatMul(weights, y))

    losses = judged(build, tmp_path, samples=2)[-1].losses()
    assert ["in slice 5 of axis 1" in loss for loss in losses] == [True] * (not attends)
