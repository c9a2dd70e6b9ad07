import itertools

from amaranth.hdl import signed

from tests.hw.bench import as_function
from tilewright.hw.depths import LUT_TAP_STAGES
from tilewright.hw.shift_add import multiply


def test_every_weight_times_the_extreme_inputs():
    def one(s):
        return multiply(s.bring(xs=[s.x], factors=[[s.w]]))

    pairs = list(itertools.product((-255, -1, 1, 170, 255), range(-256, 256)))
    cases = [{"x": x, "w": w} for x, w in pairs]
    products, latency = as_function(one, dict.fromkeys("xw", signed(9)), "products", cases)
    assert products == [[[x * w]] for x, w in pairs]
    assert latency == 1 + LUT_TAP_STAGES  # A DSP block takes one.
