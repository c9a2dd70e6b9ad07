"""The SDRAM's model accepts the data sheet's shortest times, and nothing shorter."""

import subprocess
from pathlib import Path

import pytest

from tilewright.boards.ulx3s import sim
from tilewright.sim import toolchain


def command(code):
    return lambda bank=0, address=0, mask=0, data=0: [(1, code, bank, address, mask, data)]


mode, refresh, precharge, activate, write, read = map(command, range(6))


def wait(cycles, mask=0):
    return [(cycles, 7, 0, 0, mask, 0)]


POWERED = wait(10_000, mask=3)
PRECHARGED = POWERED + precharge(address=1024) + wait(1)
REFRESHED = PRECHARGED + 2 * (refresh() + wait(6))
READY = REFRESHED + mode(address=0x20) + wait(1)
OPEN = READY + activate() + wait(1)


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    rig, source = tmp_path_factory.mktemp("rig") / "rig", Path(__file__).with_name("sdram_rig.cpp")
    compiler = toolchain.compiler().executable
    toolchain.run_tool([compiler, "-std=c++17", "-I", Path(sim.__file__).parent, source, "-o", rig])

    def run(steps):
        script = "\n".join(" ".join(map(str, step)) for step in steps)
        return subprocess.run([rig], input=script, capture_output=True, text=True).stdout

    return run


def test_masked_writes_read_back_after_the_cas_latency(drive):
    steps = OPEN + write(0, 5, 0, 0x1234) + write(0, 5, 1, 0xABCD) + precharge(1)
    at = sum(step[0] for step in steps)
    assert drive(steps + read(0, 5) + wait(4)) == f"{at + 1} {0xAB34}\n"


@pytest.mark.parametrize(
    "breach, before, least, after",
    [
        ("tRP", POWERED + precharge(address=1024), 1, refresh()),
        ("tRFC", PRECHARGED + refresh(), 6, refresh()),
        ("tMRD", REFRESHED + mode(address=0x20), 1, activate()),
        ("tRCD", READY + activate(), 1, write()),
        ("tRRD", READY + activate(), 1, activate(1)),
        ("tRAS", READY + activate(), 4, precharge()),
        ("tRP", OPEN + wait(9) + precharge(), 1, activate()),
        ("tWR", OPEN + wait(9) + write(), 1, precharge()),
        ("meets read data", OPEN + read(), 2, write()),
    ],
)
def test_one_cycle_less_than_the_data_sheet_asks_is_a_breach(drive, breach, before, least, after):
    assert " ns" not in drive(before + wait(least) + after)
    assert breach in drive(before + wait(least - 1) + after)


def test_the_pause_at_power_up_lasts_100_us(drive):
    assert " ns" not in drive(wait(9_999, mask=3) + precharge(address=1024))
    assert "100 us" in drive(wait(9_998, mask=3) + precharge(address=1024))


@pytest.mark.parametrize(
    "breach, steps",
    [
        ("DQM is low", wait(1, mask=1)),
        ("DQM is low", POWERED + wait(1, mask=2)),
        ("not precharged", POWERED + refresh()),
        ("not precharged", OPEN + refresh()),
        ("before two refreshes", PRECHARGED + mode(address=0x20)),
        ("before the mode register", REFRESHED + activate()),
        ("unknown mode", REFRESHED + mode(address=0x120)),
        ("open bank", OPEN + wait(9) + activate()),
        ("closed bank", OPEN + read(1)),
        ("cuts a READ short", OPEN + read() + write()),
        ("DQM", OPEN + read(mask=1) + wait(2)),
        ("too few refreshes", READY + wait(1_563)),
        ("too few refreshes", READY + 100 * (refresh() + wait(799))),
        ("open too long", READY + 20 * (refresh() + wait(6)) + activate() + wait(12_001)),
    ],
)
def test_a_wrong_order_or_a_missed_deadline_is_a_breach(drive, breach, steps):
    assert breach in drive(steps)
