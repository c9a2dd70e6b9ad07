"""MOVE and indexed transfers on every back end. NumPy gives the expected values."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.helpers.backends import device, job_of, result, window_job
from tests.helpers.configs import TINY_VECTOR as CONFIG
from tilewright.isa import buffers
from tilewright.isa.formats import OFFSET_DEPTH, Fault
from tilewright.isa.vector import Size
from tilewright.runtime.backend import DeviceFault

END, WIDTH = CONFIG.act_bytes, CONFIG.move_bytes
SHAPES = (1, 1), (3, 21), (21, 3), (16, 16), (9, 14)


@pytest.fixture(params=["spec", "model", "rtl"])
def chip(request):
    return device(request.param, CONFIG)


def matrices(data, start, shape, steps, size):
    return np.ndarray(shape, f"u{size}", data, start, (*steps, size))


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("size", Size, ids=lambda size: size.name)
def test_matrices_of_any_shape_at_any_alignment(chip, size, transpose):
    for start, (rows, cols) in enumerate(SHAPES):
        written = (cols, rows) if transpose else (rows, cols)
        src_y, dst_y = (cols << size) + 1, (written[1] << size) + 3
        src_z, dst_z, dst = rows * src_y + 2, written[0] * dst_y, 4100 - 3 * start
        text = f"""
            LOAD dram=0 sram=0 length=8192 signal=MOVE
            MOVE size={size.name} matrices=3 rows={rows} cols={cols} transpose={transpose:d} \
                src={start} src_y={src_y} src_z={src_z} dst={dst} dst_y={dst_y} dst_z={dst_z} \
                wait=LOAD signal=STORE
            STORE dram=0 sram=0 length=8192 wait=MOVE
        """
        job = job_of(text, CONFIG, data_bytes=8192)
        expected = job.data.copy()
        read = matrices(job.data, start, (3, rows, cols), (src_z, src_y), 1 << size)
        target = matrices(expected, dst, (3, *written), (dst_z, dst_y), 1 << size)
        target[:] = read.swapaxes(1, 2) if transpose else read
        assert_array_equal(result(chip, job), expected)


def test_a_move_reads_what_the_one_before_wrote(chip):
    text = """
        LOAD dram=0 sram=0 length=6 signal=MOVE
        MOVE rows=2 cols=3 src=0 src_y=3 transpose dst=64 dst_y=2 wait=LOAD
        MOVE rows=2 cols=3 src=64 src_y=3 transpose dst=128 dst_y=2 signal=STORE
        STORE dram=0 sram=128 length=6 wait=MOVE
    """
    job = job_of(text, CONFIG, data_bytes=6)
    assert_array_equal(result(chip, job), job.data.reshape(2, 3).T.reshape(2, 3).T.ravel())


@pytest.mark.parametrize("transpose", [False, True])
def test_weights_are_padded_with_zeros_while_a_fill_writes_other_rows(chip, transpose):
    block_in, block_out, half = CONFIG.block_in, CONFIG.block_out, CONFIG.weight_depth // 2
    tiles = np.random.default_rng(0).integers(-128, 128, (half, block_in, block_out))
    beats = block_in * block_out // CONFIG.bus_bytes
    for depth, outputs in (1, 1), (2 * block_in + 1, 3 * block_out - 1), (block_in, block_out + 1):
        rows, cols = (outputs, depth) if transpose else (depth, outputs)
        run, channels = 3 * block_in, 3 * block_out
        walked = -(-depth // block_in) * block_in, -(-outputs // block_out) * block_out
        gemm = f"GEMM src=0 height=1 width={run} weight_step=4"
        text = f"""
            LOAD dram=0 sram=0 length=8192 signal=MOVE|FILL
            FILL buffer=TAPS beat=0 row=0 beats=1 wait=LOAD signal=MOVE
            FILL buffer=WEIGHTS beat=0 row={half} rows={half} beats={beats} signal=GEMM
            MOVE rows={rows} cols={cols} src=101 src_y={cols + 2} transpose={transpose:d} \
                to_weights weight=1 weight_step=4 wait=LOAD|FILL signal=GEMM
            {gemm} run={walked[0]} blocks={walked[1] // block_out} weight=1 wait=FILL|MOVE
            {gemm} run={run} blocks=3 weight={half} acc=3 wait=FILL signal=POST
            POST channels={2 * channels} dst=0 mode=INT32 wait=GEMM signal=STORE
            STORE dram=0 sram=0 length={8 * channels} wait=POST
        """
        job = window_job(text, tiles, config=CONFIG, data_bytes=8192)
        x = job.data[:run].view(np.int8).astype(np.int32)
        read = matrices(job.data, 101, (rows, cols), (cols + 2,), 1).view(np.int8)
        moved = np.pad(x[:depth] @ (read.T if transpose else read), (0, walked[1] - outputs))
        filled = [x @ tiles[4 * block :][:3].reshape(run, -1) for block in range(3)]
        sums = result(chip, job)[: 8 * channels].view("<i4")
        assert_array_equal(sums[: walked[1]], moved)
        assert_array_equal(sums[channels:], np.concatenate(filled))


@pytest.mark.parametrize(
    ("fields", "steps"),
    [
        ("rows=32 cols=64 src_y=64 dst_y=64", 2048 // WIDTH),
        ("rows=32 cols=64 src_y=64 dst_y=32 transpose", 2048 // WIDTH),
        ("rows=32 cols=32 src_y=64 dst_y=64 transpose size=HALF", 2048 // WIDTH),
        ("rows=32 cols=16 src_y=64 dst_y=128 transpose size=WORD", 2048 // WIDTH),
        ("rows=3 cols=512 src_y=512 dst_y=3 transpose", 512),
        ("rows=512 cols=3 src_y=3 dst_y=512 transpose", 512),
    ],
)
def test_a_cycle_for_each_row_that_is_read_or_written_whichever_are_more(fields, steps):
    profile = device("rtl", CONFIG).execute(job_of(f"MOVE src=0 dst=4096 {fields}", CONFIG))
    assert 0 <= profile.finished[0] - profile.started[0] - 22 - steps < WIDTH


def indexed(offsets, line):
    rows = buffers.pack_rows(np.array(offsets, "<u4"), CONFIG)
    text = f"""
        FILL buffer=OFFSETS beat=0 row=0 rows={len(rows)} beats=1 signal=LOAD
        LOAD indexed sram=0 wait=FILL signal=STORE {line}
        STORE dram=0 sram=0 length=126 wait=LOAD
    """
    return job_of(text, CONFIG, constants=rows.tobytes())


def test_each_run_of_a_row_has_its_own_offset(chip):
    offsets = np.random.default_rng(1).integers(700, size=OFFSET_DEPTH)
    steps = "dram_x=2 dram_y=100 sram_x=7 sram_y=63"
    line = f"dram=5 length=7 rows=2 cols=9 {steps} index=55 limit={offsets[55:].max()}"
    job = indexed(offsets, line)
    starts = [5 + 100 * y + 2 * x + offsets[55 + x] for y, x in np.ndindex(2, 9)]
    assert_array_equal(result(chip, job)[:126], np.concatenate([job.data[n:][:7] for n in starts]))


def scatter(offsets, line):
    rows = buffers.pack_rows(np.array(offsets, "<u4"), CONFIG)
    text = f"""
        FILL buffer=OFFSETS beat=0 row=0 rows={len(rows)} beats=1 signal=STORE
        LOAD dram=0 sram=0 length=64 signal=STORE
        STORE indexed sram=0 wait=FILL|LOAD {line}
    """
    return job_of(text, CONFIG, constants=rows.tobytes())


def test_a_store_writes_each_run_at_its_own_offset_and_nothing_else(chip):
    steps = "dram_x=1 dram_y=300 sram_x=7 sram_y=21"
    job = scatter([9, 205, 0, 98], f"dram=65 length=7 rows=2 cols=3 {steps} index=1 limit=205")
    expected = job.data.copy()
    for n, start in enumerate((270, 66, 165, 570, 366, 465)):
        expected[start:][:7] = job.data[7 * n :][:7]
    assert_array_equal(result(chip, job), expected)


def test_a_store_beyond_its_limit_writes_nothing_there(chip):
    job = scatter([0, 501, 8], "dram=100 length=9 cols=3 limit=500")
    before = job.data.copy()
    with pytest.raises(DeviceFault):
        chip.execute(job)
    assert_array_equal(job.data[109:], before[109:])


def fault_of(chip, job):
    with pytest.raises(DeviceFault) as caught:
        result(chip, job)
    return caught.value.fault, caught.value.index


@pytest.mark.parametrize(
    ("offsets", "line", "fault"),
    [
        ([8, 9], "dram=0 limit=8", Fault.INDEX_RANGE),
        ([8, 1 << 31], "dram=0 limit=8", Fault.INDEX_RANGE),
        ([0, 1021], "dram=0 limit=1021", Fault.DRAM_RANGE),
        ([0, (1 << 32) - 8], f"dram=8 limit={(1 << 32) - 1}", Fault.DRAM_RANGE),
        ([1021, 1022], "dram=0 limit=1021", Fault.DRAM_RANGE),
        ([1022, 1021], "dram=0 limit=1021", Fault.INDEX_RANGE),
        ([9] * OFFSET_DEPTH, f"dram=0 index={OFFSET_DEPTH - 1}", Fault.SRAM_RANGE),
    ],
)
def test_an_offset_out_of_range(chip, offsets, line, fault):
    assert fault_of(chip, indexed(offsets, f"length=4 cols=2 {line}")) == (fault, 1)
    assert fault_of(chip, scatter(offsets, f"length=4 cols=2 {line}")) == (fault, 2)


LAST_TILE = CONFIG.weight_depth - 1
OUTSIDE = [
    f"src={END - 3} cols=4",
    f"src=0 cols={END // 4 + 1} size=WORD",
    f"src=1 cols=4 rows=3 src_y={END // 2 - 2} dst_y=4",
    f"src=1 cols=4 matrices=3 src_z={END // 2 - 2} dst_z=4",
    f"src=0 cols=4 dst={END - 3}",
    f"src=0 cols=2 rows=2 size=HALF transpose dst={END - 7} dst_y=4",
    f"src=0 cols={WIDTH + 1} transpose dst=99 dst_y={END // WIDTH}",
    f"src=0 cols=4 matrices=2 dst=99 dst_z={END - 1}",
    "src=0 cols=4 dst=99 plane=1",
    "src=0 cols=4 to_weights matrices=2",
    "src=0 cols=4 to_weights size=HALF",
    f"src=0 cols=1 rows={CONFIG.block_in + 1} to_weights weight={LAST_TILE}",
    f"src=0 cols={CONFIG.block_out + 1} to_weights weight=1 weight_step={LAST_TILE}",
]


@pytest.mark.parametrize("fields", OUTSIDE)
def test_a_move_out_of_range(chip, fields):
    sound = f"MOVE src={END - 1} cols=1 to_weights weight={LAST_TILE}"
    job = job_of(f"{sound}\nMOVE src=0 cols=1 dst={END - 1}\nMOVE {fields}", CONFIG)
    assert fault_of(chip, job) == (Fault.SRAM_RANGE, 2)
