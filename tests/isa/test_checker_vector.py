"""Streams for the vector unit that are just safe, and just not."""

from dataclasses import replace

import numpy as np
import pytest

from tests.helpers.configs import TINY_VECTOR
from tilewright.errors import StreamError
from tilewright.isa import buffers
from tilewright.isa.assembly import assemble
from tilewright.isa.checker import check
from tilewright.isa.vector import Term, VectorUop

CONFIG = replace(TINY_VECTOR, batch=2)
BEATS = buffers.pack_uops([VectorUop()], CONFIG).shape[1] // CONFIG.bus_bytes
OFFSETS = np.array([0, 40, 8, 0], "<u4")


def each(**fields):
    return VectorUop(each=True, **fields)


def last(**fields):
    return each(ends=True, **fields)


COPY = last(store=True)
PROGRAMS = COPY, last(store=True, lookup=True), VectorUop(store=True), replace(COPY, output=1)


def verdict(text, program=PROGRAMS, config=CONFIG):
    """After a prelude that writes a little of each SRAM, and orders every engine after that."""
    prelude = f"""
        LOAD dram=0 sram=0 length=1024 signal=FILL
        FILL buffer=OFFSETS beat=0 row=0 rows=3 beats=1 wait=LOAD
        FILL buffer=CURVES beat=0 row=0 rows=4 beats=1
        FILL buffer=PROGRAM beat=4 row=0 rows={len(program)} beats={BEATS} signal=LOAD|VECTOR|MOVE
        LOAD dram=0 sram=9000 length=1 wait=FILL
        VECTOR wait=FILL
        MOVE cols=1 src=0 dst=9001 wait=FILL
    """
    constants = OFFSETS.tobytes() + buffers.pack_uops(program, config).tobytes() + bytes(200)
    try:
        check(assemble(prelude + text.replace(";", "\n"), config), constants, 1024, config)
    except StreamError as error:
        return str(error)
    return "safe"


ROWS = "VECTOR rows=3 length=4 in0_step=10 in0_extent=ROW out0_extent=ROW"
VECTOR = f"{ROWS} out0=100 out0_step=10"
MOVE = "MOVE rows=2 cols=3 size=HALF src=0 src_y=10 transpose"
TILES = "MOVE rows=5 cols=5 src=0 src_y=5 to_weights"
GATHER = "LOAD sram=2000 length=4 sram_x=4 indexed"
POKE = "LOAD dram=0 length=1 sram={}"
COMPUTED = "FILL buffer=OFFSETS segment=DATA beat=0 row=0 beats=1 signal=LOAD"
SCATTER = (
    "LOAD dram=0 sram=9 length=1 wait=FILL signal=STORE; "
    "STORE dram=1 sram=0 length=4 indexed wait=LOAD"
)
SCALES = (
    "FILL buffer=UOPS beat=50 row=0 beats=2; FILL beat=0 row=0 beats=4; "
    "FILL buffer=SCALES beat=0 row=0 rows=3 signal=GEMM beats=16"
)
SCALED = "GEMM src=0 height=1 width=4 run=4 scaled blocks=3 wait=FILL"
REFILL = "FILL buffer=SCALES beat=0 row=0 beats=1 wait=GEMM"


@pytest.mark.parametrize(
    ("stream", "safe", "unsafe", "message"),
    [
        (f"{VECTOR}; {POKE}", 24, 23, "race: instruction 8 writes 23 of the scratchpad"),
        (f"{VECTOR} in0_element=INT16; {POKE}", 28, 27, "race"),
        (f"{VECTOR} uop=2; {POKE}", 121, 120, "race"),
        (f"{VECTOR} in1=50 in1_extent=ROW; {POKE}", 50, 0, "race"),
        (f"{VECTOR}; {POKE.format(0)} plane={{}}", 1, 0, "race"),
        (f"{VECTOR}; FILL buffer=PROGRAM beat=4 beats=1 row={{}}", 1, 0, "of the PROGRAM buffer"),
        (f"{VECTOR} uop=1 entries=3; FILL buffer=CURVES beat=0 beats=1 row={{}}", 3, 2, "race"),
        (f"{VECTOR} uop=1 entries={{}}", 4, 5, "uses row 4 of the CURVES buffer"),
        (f"{VECTOR} uop=1 entries={{}}", 1, 0, "its table has no entries"),
        (f"{VECTOR} table=1000 entries={{}}", 24, 25, "reads 1000 to 1024 of the CURVES buffer"),
        (f"{VECTOR} uop={{}}", 3, 4, "uses row 4 of the PROGRAM buffer"),
        (f"{VECTOR} in0={{}}", 1023, 1024, "reads 1024 to 1047 of the scratchpad, which are unwr"),
        (f"{ROWS} out0_step=10 out0={{}}", 16360, 16361, "writes 16361 to 16384 of the scratchpad"),
        (f"{ROWS} out0_step=10 out0={{}}", 4, 3, "writes over in0 with out0, at 3"),
        (f"{ROWS} out0=100 out0_step={{}}", 4, 3, "outputs that overlap each other"),
        (f"{VECTOR} uop=2 uops=2 out1_extent=ROW out1_step=10 out1={{}}", 101, 100, "out0 with"),
        (f"{MOVE} dst=100 dst_y=4; {POKE}", 16, 15, "race"),
        (f"{MOVE} dst=100 dst_y=4; {POKE}", 112, 111, "race"),
        (f"{MOVE} dst=100 dst_y={{}}", 4, 3, "outputs that overlap each other"),
        (f"{MOVE} dst=100 dst_y=8 matrices=2 dst_z={{}}", 4, 5, "outputs that overlap each other"),
        (f"{MOVE} dst_y=10 dst={{}}", 6, 5, "writes over what it reads, at 5"),
        (f"{MOVE} dst_y=4 dst={{}}", 16372, 16373, "writes 16373 to 16384"),
        (f"{TILES} weight_step=3; FILL beat=0 beats=1 row={{}}", 2, 3, "3 of the WEIGHTS buffer"),
        (f"{TILES} weight_step={{}}", 2, 1, "blocks of 2 tiles, but a weight_step of 1"),
        (f"{TILES} weight_step=2 weight={{}}", 60, 61, "writes 63 to 64 of the WEIGHTS buffer"),
        (f"{TILES} weight_step=2 size={{}}", "BYTE", "HALF", "takes one matrix of bytes"),
        (f"{GATHER} dram=0 cols=3 limit={{}}", 40, 39, "the offset 40, above its limit of 39"),
        (f"{GATHER} dram=0 limit=40 cols={{}}", 3, 4, "uses row 3 of the OFFSETS buffer"),
        (f"{GATHER} cols=3 limit=9999 dram={{}}", 980, 981, "reads 981 to 1024 of the DATA"),
        (f"{COMPUTED}; {GATHER} dram=0 wait=FILL limit={{}}", 1020, 1021, "reads 0 to 1024"),
        (f"{COMPUTED}; {SCATTER} limit={{}}", 1019, 1020, "writes 1 to 1024 of the DATA"),
        (f"{COMPUTED}; {SCATTER} limit={{}}; LOAD dram=99 sram=3000 length=1", 94, 95, "race"),
        (
            f"{SCALES}; {SCALED} scale={{}} signal=FILL; {REFILL}",
            21,
            22,
            "uses row 3 of the SCALES",
        ),
        (f"{SCALES}; {SCALED} scale={{}}; {REFILL.removesuffix(' wait=GEMM')}", 8, 7, "race"),
        (f"{SCALES} beats={{}}; {SCALED}".replace(" beats=16", ""), 16, 15, "row 0 of the SCALES"),
        (f"{SCALES}; {SCALED} cols=2 acc={{}}", 62, 63, "writes 63 to 64 of the GEMM acc"),
        (f"{GATHER} dram=0; FILL buffer=OFFSETS beat=0 beats=1 row={{}}", 1, 0, "race"),
    ],
)
def test_one_step_makes_a_stream_unsafe(stream, safe, unsafe, message):
    assert verdict(stream.format(safe)) == "safe"
    assert message in verdict(stream.format(unsafe))


def test_a_message_names_the_vector_engines():
    assert verdict(f"{VECTOR} wait=MOVE").endswith("out0_extent=ROW wait=MOVE")


def test_a_program_from_data_is_refused():
    assert "from DATA" in verdict("FILL buffer=PROGRAM segment=DATA beat=0 row=9 beats=1")


KEEP = VectorUop(keep=True)
SUM = last(reduce=True)


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ([each()], "0 is the last of a loop, but lacks `ends`"),
        ([each(), KEEP, last()], "0 is the last of a loop, but lacks `ends`"),
        ([VectorUop(ends=True)], "0 has `ends` outside a loop"),
        ([VectorUop(reduce=True)], "0 has `reduce` outside a loop"),
        ([each(reduce=True), SUM], "1 is the second that reduces in its loop"),
        ([KEEP, last(b=Term.R1)], "1 reads R1, which nothing has written"),
        ([KEEP, last(factor=Term.R1)], "1 reads R1, which nothing has written"),
        ([KEEP, last(shift=9, shift_varies=True)], "1 reads R1, which nothing has written"),
        ([last(keep=True), last(a=Term.R0)], "1 reads R0, after the end of the loop that wrote it"),
        ([KEEP, last(a=Term.R0, keep=True)], "1 reads R0, which its loop writes, before that"),
        ([last(), last(a=Term.TOTAL)], "1 reads TOTAL, but no loop before it reduces"),
        ([SUM, each(a=Term.TOTAL), SUM], "1 reads TOTAL, inside a loop that reduces"),
    ],
)
def test_an_ill_formed_program_is_refused(program, message):
    found = verdict(f"{VECTOR} uop=1 uops={len(program)}", [COPY, *program])
    assert f"instruction 7 has an ill-formed program: micro-op {message}" in found


def test_a_factor_that_is_not_used_needs_no_value():
    assert verdict(VECTOR, [last(factor=Term.R7, square=True)]) == "safe"
