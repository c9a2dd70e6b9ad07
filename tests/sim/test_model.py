"""The native behavioural model against the specification."""

import dataclasses
import os
import random
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from tests.helpers.backends import COPY, TINY, job_of
from tests.helpers.configs import CONFIGS, TINY_VECTOR
from tests.helpers.streams import any_value, with_stream
from tilewright.check.random_streams import random_job
from tilewright.config import Config
from tilewright.errors import ToolError
from tilewright.isa.formats import Fault, Post
from tilewright.isa.layout import decode, layout
from tilewright.isa.vector import Move, Vector
from tilewright.runtime.backend import DeviceFault
from tilewright.sim import spec
from tilewright.sim.model import ModelDevice
from tilewright.sim.native import build

EXTREMES = {
    "64x4": Config(block_in=64, block_out=4, bus_bits=256, alu_taps=1, queue_depth=2, tables=1),
    "4x64": Config(block_in=4, block_out=64, post_lanes=1, batch=3, alu_taps=7, tables=8),
    "narrow": Config(block_in=8, weight_bits=4, acc_bits=17, batch=2),
}
AWKWARD = dataclasses.replace(TINY, batch=3, alu_taps=3, tables=1, alu_depth=16)
"""Its fields can name planes, taps, tables and rows that do not exist."""
VECTORS = {
    "tiny": TINY_VECTOR,
    "awkward": dataclasses.replace(AWKWARD, vector_lanes=1, block_scales=1, acc_bits=20),
    "long rows": Config(vector_lanes=16, block_scales=1),
    "64x4": dataclasses.replace(EXTREMES["64x4"], vector_lanes=4, block_scales=1),
}


def outcome(run, job):
    """The fault and its index, or else the bytes."""
    copy = dataclasses.replace(job, data=job.data.copy())
    try:
        run(copy)
    except DeviceFault as stop:
        return stop.fault, stop.index
    return Fault.NONE, copy.data.tobytes()


def runners(config):
    devices = [ModelDevice(config, portable=portable) for portable in (False, True)]
    if build.TUNED:
        # A machine with AVX-512 would otherwise never run the loops that others do.
        with mock.patch.object(build, "TUNED", (*build.TUNED, "-mno-avx512f")):
            devices.append(ModelDevice(config))
    return [device.compute for device in devices]


@pytest.mark.parametrize("config", (CONFIGS | EXTREMES).values(), ids=CONFIGS | EXTREMES)
def test_both_paths_match_the_specification(config):
    for seed in range(6):
        job = random_job(config, seed)
        expected = outcome(spec.Machine(config).run, job)
        assert expected[0] == Fault.NONE
        for run in runners(config):
            assert outcome(run, job) == expected, f"seed {seed}"


@pytest.mark.parametrize("config", VECTORS.values(), ids=VECTORS)
@pytest.mark.parametrize("builds", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_the_vector_unit_matches_the_specification(config, builds):
    for seed in range(3 * builds):
        job = random_job(config, seed)
        expected = outcome(spec.Machine(config).run, job)
        assert expected[0] == Fault.NONE
        for run in runners(config) if builds > 1 else [ModelDevice(config).compute]:
            assert outcome(run, job) == expected, f"seed {seed}"


def test_a_damaged_field_of_the_vector_unit_has_the_same_fault():
    """What such an instruction writes may be unspecified, so the stream ends with it."""
    rng, config, seen = random.Random(0), VECTORS["awkward"], set()
    for seed in range(4):
        job = random_job(config, seed, 45)
        whole = [dataclasses.replace(i, wait=0, signal=0) for i in decode(job.stream, config)]
        for index, i in enumerate(whole):
            if not (isinstance(i, Vector | Move) or getattr(i, "indexed", False)):
                continue
            # Other micro-ops would be ill formed, and counts could take very long.
            fixed = "wait", "signal", "uop", "uops", "rows", "length", "matrices"
            fields = [f for f in layout(type(i), config).present if f.name not in fixed]
            for _ in range(6):
                damage = {field.name: any_value(rng, field) for field in rng.sample(fields, 4)}
                stream = [*whole[:index], dataclasses.replace(i, **damage)]
                damaged = with_stream(job, stream, config)
                expected = outcome(spec.Machine(config).run, damaged)
                assert outcome(ModelDevice(config).compute, damaged) == expected, stream[-1]
                seen.add(expected[0])
    assert {Fault.NONE, Fault.SRAM_RANGE, Fault.INDEX_RANGE} <= seen


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_field_has_the_same_outcome(seed):
    rng, job = random.Random(seed), random_job(AWKWARD, seed, 50)
    whole, seen = list(decode(job.stream, AWKWARD)), set()
    for _ in range(120):
        stream, index = whole.copy(), rng.randrange(len(whole))
        field = rng.choice(list(layout(type(whole[index]), AWKWARD).fields.values()))
        stream[index] = dataclasses.replace(whole[index], **{field.name: any_value(rng, field)})
        damaged = with_stream(job, stream, AWKWARD)
        expected = outcome(spec.Machine(AWKWARD).run, damaged)
        # The bytes of a POST that writes over itself are unspecified.
        kept = 1 if isinstance(stream[index], Post) and expected[0] == Fault.NONE else 2
        for run in runners(AWKWARD):
            assert outcome(run, damaged)[:kept] == expected[:kept], stream[index]
        seen.add(expected[0])
    assert {Fault.NONE, Fault.SRAM_RANGE, Fault.DRAM_RANGE, Fault.MISSING_TOKEN} <= seen


def test_arbitrary_bytes_stop_with_the_same_fault():
    rng, job = random.Random(0), job_of(COPY, AWKWARD)
    for _ in range(300):
        code = bytes([rng.randrange(8), 0]) + rng.randbytes(rng.randrange(70))
        damaged = with_stream(job, code, AWKWARD)
        expected = outcome(spec.Machine(AWKWARD).run, damaged)
        assert {outcome(run, damaged) for run in runners(AWKWARD)} == {expected}, code


LOAD = "LOAD dram=0 sram=0 length=1"


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (f"{LOAD} signal=POST\n" * 1024, (Fault.TOKEN_OVERFLOW, 1023)),
        (f"{LOAD} signal=POST\n{LOAD}", (Fault.UNUSED_TOKEN, 2)),
        (
            f"{LOAD}\n{LOAD} wait=FILL\n"
            + f"{LOAD}\n" * 4
            + "FILL beat=0 row=0 beats=1 signal=LOAD",
            (Fault.MISSING_TOKEN, 1),
        ),
    ],
    ids=["overflow", "unused", "full queue"],
)
def test_token_faults(stream, expected):
    for run in (spec.Machine(TINY).run, *runners(TINY)):
        assert outcome(run, job_of(stream)) == expected


def test_a_stream_outside_its_segment_is_a_fault():
    job = dataclasses.replace(job_of(COPY), stream_offset=8)
    assert outcome(ModelDevice(TINY).execute, job) == (Fault.DRAM_RANGE, 0)


def test_without_a_compiler_it_says_so_and_still_runs(tmp_path):
    script = (
        "from tilewright.config import PRESETS\n"
        "from tilewright.sim.model import ModelDevice\n"
        "from tilewright.check.random_streams import random_job\n"
        "job = random_job(PRESETS['tiny'], 1)\n"
        "print(ModelDevice(PRESETS['tiny']).execute(job).cycles, job.data.tobytes().hex())"
    )
    bare = os.environ | {"PATH": str(tmp_path), "CXX": ""}
    done = subprocess.run([sys.executable, "-c", script], env=bare, capture_output=True, text=True)
    assert "No C++ compiler was found" in done.stderr
    cycles, data = done.stdout.split()
    job = random_job(TINY, 1)
    assert int(cycles) == pytest.approx(ModelDevice(TINY).execute(job).cycles, rel=0.3)
    np.testing.assert_array_equal(np.frombuffer(bytes.fromhex(data), np.uint8), job.data)


def test_a_failed_build_shows_what_the_compiler_said(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    (tmp_path / "broken.cpp").write_text("#error no such luck\n")
    with pytest.raises(ToolError, match=r"(?s)set CXX.*no such luck"):
        build.library(tmp_path)
