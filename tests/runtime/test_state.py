"""A recurrent model's state stays in the device's memory, and a failed run leaves it whole."""

from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

import tilewright
from tests.helpers import bundles
from tests.helpers.configs import TINY_VECTOR
from tests.helpers.conformance import stateful
from tests.helpers.conformance.registry import Dice
from tests.helpers.oracle import Oracle, assert_same
from tests.helpers.watched import Watched
from tilewright import frontend
from tilewright.api import compile_graph
from tilewright.config import PRESETS
from tilewright.runtime import bundle
from tilewright.runtime.backend import DeviceFault
from tilewright.runtime.devices.remote.server import Server
from tilewright.runtime.session import Session
from tilewright.sim.devices import open_simulator

TINY = PRESETS["tiny"]


def lstm(net):
    return stateful.add_lstm(net, net.input((1, 3, 5)), 6)


def saved(make, tmp_path):
    net = Dice(2)
    return net.save(tmp_path / "net.tflite", make(net))


def program_of(path, config=TINY):
    return bundle.decode(bundle.encode(compile_graph(frontend.load(path), config)._program))


@pytest.mark.parametrize("cores", [1, 2])
def test_only_inputs_and_outputs_cross_to_the_host(tmp_path, cores):
    path, config = saved(stateful.streaming_convolution, tmp_path), replace(TINY, cores=cores)
    device, oracles = Watched(config), [Oracle(path) for _ in range(cores)]
    session, cycles = Session(program_of(path, config), device), set()
    for call in range(4):
        x, device.moved = np.random.default_rng(call).integers(-128, 128, (cores, 1, 1, 8), "i1"), 0
        (y,), (profile,) = session.run([x])
        assert_same(y, np.concatenate([o.run(row[None])[0] for o, row in zip(oracles, x)]))
        assert device.moved == x.nbytes + y.nbytes + (0 if call else cores * 16)
        cycles.add(profile.cycles)
    assert len(cycles) == 1


@pytest.mark.parametrize(
    ("make", "resident"), [(stateful.streaming_convolution, 1), (lstm, 2), (stateful.delay_line, 1)]
)
def test_a_run_that_fails_in_any_stream_changes_no_state(tmp_path, make, resident):
    path = saved(make, tmp_path)
    program, device, oracle = program_of(path), Watched(TINY), Oracle(path)
    assert len(program.resident) == resident
    session = Session(program, device)
    for call in range(5):
        device.failing = call % len(program.streams)
        with pytest.raises(DeviceFault):
            session.run(oracle.random_inputs(100 + call))
        inputs = oracle.random_inputs(call)
        assert_same(session.run(inputs)[0][0], oracle.run(*inputs)[0])


@pytest.mark.parametrize("batch", [1, 3])
def test_the_state_can_be_read_and_reset(tmp_path, batch):
    with tilewright.compile(saved(stateful.delay_line, tmp_path), TINY) as model:
        first = model.state()
        xs = np.random.default_rng(0).integers(-128, 128, (4, batch, 8), "i1")
        model.run(xs[0])
        for before, x in pairwise(xs):
            model.run(x)
            assert_same(np.stack(model.state()), np.stack([x, before])[:, :, None])
        model.reset()
        assert_same(np.stack(model.state()), np.stack(first))


@pytest.mark.parametrize("backend", ["model", "rtl"])
def test_a_server_keeps_the_state_and_counts_every_engine(tmp_path, backend):
    path = saved(lstm, tmp_path)
    oracle, server = Oracle(path), Server(open_simulator(backend, TINY_VECTOR), "token")
    with (
        closing(server),
        tilewright.open_device(server.url, TINY_VECTOR, token="token") as device,
        tilewright.compile(path, TINY_VECTOR) as model,
    ):
        for call in range(3):
            result = model.run(*(inputs := oracle.random_inputs(call)), device=device)
            assert_same(result.outputs[0], oracle.run(*inputs)[0])
        assert_same(model.state(device=device)[0][0, 0], result.outputs[0][:, -1])
    assert list(result.report.engines)[-2:] == ["vector", "move"]


def test_banks_of_a_later_version_are_ignored(tmp_path):
    sample = bundles.sample(saved(lstm, tmp_path), 4, "tiny")
    sample.path.write_bytes(bundles.with_banks(sample.path.read_bytes(), version=2, bytes=4))
    with tilewright.load(sample.path) as model:
        assert not model._program.resident
        sample.check_all(model.run)


@pytest.mark.parametrize(
    ("change", "cause"), [({"bytes": 1 << 20}, "banks lie outside"), ({"twins": 0}, "its steps")]
)
def test_impossible_banks_are_refused(tmp_path, change, cause):
    content = bundle.encode(program_of(saved(lstm, tmp_path)))
    with pytest.raises(bundle.BundleError, match=cause):
        bundle.decode(bundles.with_banks(content, **change))


@pytest.mark.parametrize("name", ["mnist_lstm_i8", "dtln_i8"])
def test_real_models_keep_all_of_their_state_on_the_device(models, name):
    path = models / f"{name}.tflite"
    with tilewright.compile(path) as model:
        program, oracle = model._program, Oracle(path)
        assert program.resident == list(program.states) != []
        for call in range(3):
            inputs = oracle.random_inputs(call)
            assert_same(model.run(*inputs).outputs[0], oracle.run(*inputs)[0])
