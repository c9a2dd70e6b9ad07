import dataclasses

import numpy as np
import pytest

from tests.helpers.backends import COPY, TINY, job_of, result
from tests.helpers.configs import CONFIGS
from tests.helpers.streams import with_stream
from tilewright.check import regress
from tilewright.check.random_streams import BINS, bins_hit, random_job
from tilewright.check.random_streams.coverage import SCALED_BINS, VECTOR_BINS
from tilewright.check.random_streams.parallel import PARALLEL_BINS
from tilewright.config import Config
from tilewright.isa.checker import check
from tilewright.isa.formats import Buffer, Post, Window
from tilewright.isa.layout import decode, layout
from tilewright.isa.vector import VectorUop
from tilewright.runtime.backend import DeviceFault
from tilewright.sim import spec
from tilewright.sim.model import ModelDevice

DEPTHS = dict.fromkeys(("weight", "acc", "alu", "param", "tap", "uop"), 16)
EXTREMES = {
    "least": Config(act_kib=4, queue_depth=2, **{f"{k}_depth": n for k, n in DEPTHS.items()}),
    "4x64": Config(block_in=4, block_out=64, post_lanes=1, batch=3, alu_taps=7, tables=8),
}
EVERY = (
    CONFIGS
    | EXTREMES
    | {name: regress.CONFIGS[name] for name in ("wide", "mixed", "vector", "vector-mixed")}
)


def test_a_seed_decides_the_job():
    first, again, other = (random_job(TINY, seed) for seed in (1, 1, 2))
    assert np.array_equal(first.constants, again.constants)
    assert np.array_equal(first.data, again.data)
    assert first.stream != other.stream


@pytest.mark.parametrize("config", EVERY.values(), ids=EVERY)
def test_streams_are_long_enough_and_safe(config):
    for seed in range(8):
        job = random_job(config, seed)
        stream = list(decode(job.stream, config))
        assert len(stream) >= 200
        check(stream, job.constants, len(job.data), config)


@pytest.mark.parametrize("config", EVERY.values(), ids=EVERY)
def test_results_do_not_depend_on_what_sram_held(config):
    for seed in range(2):
        clean = random_job(config, seed)
        dirty, machine = dataclasses.replace(clean, data=clean.data.copy()), spec.Machine(config)
        for memory in (machine.act, *machine.acc.values(), *machine.buffers.values()):
            memory[:] = np.random.default_rng(seed).integers(256, size=memory.shape)
        machine.run(dirty)
        spec.Machine(config).run(clean)
        np.testing.assert_array_equal(dirty.data, clean.data)


@pytest.mark.parametrize(("kind", "name"), [(Post, "rounding"), (Window, "unsigned")])
def test_one_wrong_bit_in_an_instruction_often_shows(kind, name):
    device, shown = ModelDevice(TINY), []
    for seed in range(3):
        job = random_job(TINY, seed)
        stream = list(decode(job.stream, TINY))
        right = with_stream(job, stream, TINY)
        device.compute(right)
        for n, i in enumerate(stream):
            if isinstance(i, kind):
                changed = dataclasses.replace(i, **{name: 1 - getattr(i, name)})
                wrong = with_stream(job, [*stream[:n], changed, *stream[n + 1 :]], TINY)
                device.compute(wrong)
                shown.append(not np.array_equal(wrong.data, right.data))
    # The two roundings differ only near a tie.
    assert np.mean(shown) > (0.05 if kind is Post else 0.5)


def test_one_wrong_zero_point_in_a_micro_op_often_shows():
    config, shown = EVERY["vector"], []
    device, field = ModelDevice(config), layout(VectorUop, config).fields["zero"]
    for seed in range(2):
        job = random_job(config, seed)
        right = result(device, job)
        for i in decode(job.stream, config):
            for row in range(i.rows) if getattr(i, "buffer", None) == Buffer.PROGRAM else ():
                wrong = dataclasses.replace(job, constants=job.constants.copy())
                start = (i.beat + row * i.beats) * config.bus_bytes
                wrong.constants[start + field.offset // 8] ^= 1 << field.offset % 8
                try:
                    shown.append(not np.array_equal(result(device, wrong), right))
                except DeviceFault:
                    shown.append(True)
    assert np.mean(shown) > 0.3


def test_engines_overlap():
    profile = ModelDevice(TINY).execute(random_job(TINY, 1))
    earlier_end = np.maximum.accumulate(profile.finished)[:-1]
    assert np.mean(profile.started[1:] < earlier_end) > 0.5


@pytest.mark.parametrize(
    ("name", "bins"),
    [
        ("batch2", set(BINS) - {*PARALLEL_BINS, *VECTOR_BINS, *SCALED_BINS}),
        ("wide", PARALLEL_BINS),
        pytest.param("vector-mixed", VECTOR_BINS + SCALED_BINS, marks=pytest.mark.slow),
    ],
)
def test_a_few_streams_hit_every_bin(name, bins):
    missing, config = set(bins), EVERY[name]
    for seed in range(300):
        if missing:
            missing -= bins_hit(random_job(config, seed), config, missing)
    assert not missing


def test_one_pixel_and_one_port_hit_none_of_the_bins_of_several():
    assert not bins_hit(random_job(TINY, 0), TINY, PARALLEL_BINS)


def test_a_plain_copy_hits_only_its_own_bins():
    hits = bins_hit(job_of(COPY), TINY)
    assert {"token: LOAD to STORE", "LOAD: odd offset with an even size"} <= hits
    assert not hits & {"token: STORE to LOAD", "LOAD: crosses a page", "LOAD: rows varies"}
    assert not any(name.startswith(("GEMM", "ALU", "POST", "FILL")) for name in hits)
