import dataclasses

import pytest

from tilewright import Config
from tilewright.config import PRESETS
from tilewright.errors import ConfigError
from tilewright.isa.buffers import sram_bytes

TEXT = "# Größe\nblock_in = 8\nblock_out = 32\nbatch = 2\nbus_bits = 128\n"


def load(tmp_path, content):
    path = tmp_path / "accelerator.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Config.load(path)


def test_reference_is_the_default_and_keeps_to_its_budget():
    config = Config.load("reference")
    assert config == Config()
    assert (config.block_in, config.block_out, config.batch, config.bus_bits) == (16, 16, 1, 64)
    assert sram_bytes(config) <= 480 * 1024


def test_it_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Config().block_in = 8


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        "version = 1\n" + TEXT,
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r"),
        TEXT.encode("cp1252"),
    ],
)
def test_a_file_starts_from_reference_however_it_was_saved(tmp_path, content):
    assert load(tmp_path, content) == Config(block_in=8, block_out=32, batch=2, bus_bits=128)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("blok_in = 8", r"unknown key 'blok_in' \(did you mean block_in\?\); the keys are"),
        ("[array]\nblock_in = 8", "keys go at the top level"),
        ("block_in = 12", "block_in = 12 is not allowed; use one of 4, 8, 16, 32, 64"),
        ("block_in = '8'", "block_in = '8' is not allowed"),
        ("batch = true", "batch = True is not allowed"),
        ("bus_bits = 64.0", "bus_bits = 64.0 is not allowed"),
        ("input_bits = 4", "input_bits = 4 is not allowed; only 8 is supported"),
        ("weight_bits = 2", "weight_bits = 2 is not allowed; use one of 4, 8"),
        ("post_lanes = 32", "post_lanes = 32 does not go with block_out = 16; use one of 1, 2,"),
        ("block_in = 64\nact_kib = 4", "act_kib = 4 does not go with vectors of 64 bytes"),
        ("block_in = 4\nblock_out = 4\nbus_bits = 256", "bus_bits = 256 does not go with a 4 x 4"),
        ("lut_rows = 3", "lut_rows = 3 is not allowed; use one of 0, 2, 4"),
        ("lut_rows = 18", "lut_rows = 18 does not go with block_in = 16; use one of 0, 2,"),
        ("lut_taps = 4", "lut_taps = 4 does not go with alu_taps = 3; use one of 0, 1, 2, 3$"),
        ("block_scales = 1", "vector_lanes = 0 does not go with block_scales = 1; use one of 1,"),
        ("preset = 'transformer'\nweight_bits = 4", "with block_scales = 1; only 8 is supported"),
        ("pixels = 9", "pixels = 9 is not allowed; use one of 1, 2, 3, 4, 5, 6, 7, 8"),
        ("block_in = 4\ndsp_chain = 8", "dsp_chain = 8 does not go with block_in = 4; use one of"),
        ("ports = 3", "ports = 3 does not go with cores = 1; use one of 1, 2, 4, 8$"),
        ("cores = 3\nports = 4", "ports = 4 does not go with cores = 3; use one of 1, 2, 3, 6$"),
        ("version = 2", "upgrade tilewright"),
        ("block_in: 8", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("#" * 100_000, "over 64 KiB", id="long"),
    ],
)
def test_a_mistake_is_named(tmp_path, content, message):
    with pytest.raises(ConfigError, match=f"accelerator.toml: .*{message}"):
        load(tmp_path, content)


def test_an_unknown_preset_lists_the_known_ones():
    with pytest.raises(ConfigError, match=", ".join(PRESETS)):
        Config.load("refrence")


def test_lanes_follow_the_array_unless_they_are_set():
    assert [Config(block_out=n).lanes for n in (4, 16, 64)] == [2, 8, 32]
    assert Config(post_lanes=16).lanes == 16


def test_a_file_may_start_from_a_preset(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text('preset = "tiny"\nact_kib = 16')
    assert (Config.load(path).block_in, Config.load(path).act_kib) == (4, 16)
    path.write_text('preset = "huge"')
    with pytest.raises(ConfigError, match="preset = 'huge' is unknown; use reference"):
        Config.load(path)
