import itertools
from functools import partial

import numpy as np
import pytest
from amaranth.hdl import signed

from tests.hw.bench import as_function
from tilewright.config import Config
from tilewright.hw import array, lut_array
from tilewright.isa.buffers import pack_weights
from tilewright.isa.formats import Buffer


@pytest.mark.parametrize(
    ("block_in", "block_out", "batch", "bits", "lut_rows"),
    [
        *((4, 8, 2, 8, lut_rows) for lut_rows in (0, 2, 4)),
        *((64, 4, 1, 8, lut_rows) for lut_rows in (0, 6)),
        *((8, 4, 1, 4, lut_rows) for lut_rows in (0, 2, 6)),
    ],
)
def test_products_equal_numpy(block_in, block_out, batch, bits, lut_rows):
    config = Config(
        block_in=block_in, block_out=block_out, batch=batch, weight_bits=bits, lut_rows=lut_rows
    )
    rng, half = np.random.default_rng(0), 1 << bits - 1
    operands = [
        (np.full((batch, block_in), x), np.tile([even, odd], (block_in, block_out // 2)), zero)
        for x, even, odd, zero in itertools.product(
            (-255, 255), *[(-half, half - 1)] * 2, (-128, 127)
        )
    ] + [
        (
            rng.integers(-255, 256, (batch, block_in)),
            rng.integers(-half, half, (block_in, block_out)),
            rng.integers(-128, 128),
        )
        for _ in range(30)
    ]
    cases = [
        {
            "inputs": x,
            "tile": pack_weights(np.int8([weights]), Buffer.WEIGHTS, config)[0].view("<u8")
            ^ array.inverted_bits(config),
            "weight_zero": zero,
        }
        for x, weights, zero in operands
    ]
    shapes = {
        "inputs": [[signed(9)] * block_in] * batch,
        "tile": [64] * (block_in * block_out * bits // 64),
        "weight_zero": signed(8),
    }
    multiply = lut_array.multiply if lut_rows else array.multiply
    terms, latency = as_function(partial(multiply, config), shapes, "terms", cases)
    assert terms == [(x @ (weights - zero)).tolist() for x, weights, zero in operands]
    assert latency == np.log2(block_in) + (5 if lut_rows else 2)
