"""The estimate against Yosys. `make check-estimate` does this for whole designs, afresh."""

import itertools
import json
import os

import pytest

from tilewright.boards.memories import Memory, mapped
from tilewright.hw.synth import find_yosys
from tilewright.isa.rams import in_block_ram
from tilewright.sim.toolchain import run_tool

DEPTHS = [1 << n for n in range(4, 14)]
MEMORIES = [
    *(Memory(depth, bits) for depth in DEPTHS for bits in (4, 8, 16, 22, 28, 32, 40, 47, 64, 128)),
    *(Memory(depth, 512) for depth in DEPTHS[:7]),
    *(Memory(depth, 8 * n, enables=n) for depth, n in itertools.product(DEPTHS[1:], (4, 8, 16))),
    Memory(1 << 16, 32, enables=4),
]
# What `synth_xilinx -family xc7` runs on memories.
SCRIPT = """
read_verilog memories.v
proc; opt; memory -nomap
memory_libmap -lib +/xilinx/lutrams_xc5v.txt -lib +/xilinx/brams_xc4v.txt \
  -D HAS_SIZE_36 -D HAS_CASCADE -D HAS_CONFLICT_BUG -D HAS_MIXWIDTH_SDP
setparam -unset INIT
write_json cells.json
"""
BLOCKS = {"HALF": 0.5, "FULL": 1, "CASCADE": 2}


def module(number, memory):
    address, byte = memory.depth.bit_length() - 1, memory.bits // memory.enables
    writes = "".join(
        f"if (we[{n}]) rows[wa][{n * byte}+:{byte}] <= wd[{n * byte}+:{byte}];\n"
        for n in range(memory.enables)
    )
    style = "block" if in_block_ram(memory.depth, memory.bits, registered=True) else "distributed"
    return f"""module m{number}(input clk, re, input [{memory.enables - 1}:0] we,
        input [{address - 1}:0] ra, wa, input [{memory.bits - 1}:0] wd,
        output reg [{memory.bits - 1}:0] rd);
        (* ram_style = "{style}" *) reg [{memory.bits - 1}:0] rows[0:{memory.depth - 1}];
        always @(posedge clk) begin {writes} if (re) rd <= rows[ra]; end
        endmodule\n"""


@pytest.mark.slow
def test_block_counts_equal_yosys_for_any_shape(tmp_path):
    (tmp_path / "memories.v").write_text("".join(itertools.starmap(module, enumerate(MEMORIES))))
    (tmp_path / "script.ys").write_text(SCRIPT)
    run_tool([*find_yosys(os.environ.get("YOSYS")), "-q", "script.ys"], tmp_path)
    modules = json.loads((tmp_path / "cells.json").read_text())["modules"]
    actual = {
        memory: sum(
            BLOCKS[cell["parameters"]["OPTION_MODE"]]
            for cell in modules[f"m{number}"]["cells"].values()
            if "BLOCKRAM" in cell["type"]
        )
        for number, memory in enumerate(MEMORIES)
    }
    assert {memory: mapped(memory, "zynq7").brams for memory in MEMORIES} == actual


def test_quartus_spends_a_block_on_each_byte_lane():
    """An M10K holds 1,024 bytes, so lanes of 256 leave three quarters of each unused."""
    assert mapped(Memory(256, 64, enables=8), "cyclone5").brams == 8
