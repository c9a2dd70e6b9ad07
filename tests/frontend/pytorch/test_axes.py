"""Modules whose inputs have open axes."""

import pytest
import torch
from torch import nn

import tilewright
from tests.helpers.modules import assert_near
from tilewright.errors import InputError, ModelError

OPEN = {"input_shapes": [(1, 4, "frames")], "axes": {"frames": range(6, 21)}, "stored_sizes": 1}


def test_a_module_takes_any_length_and_is_calibrated_on_several():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(4, 8, 3, padding=1), nn.ReLU(), nn.Conv1d(8, 4, 3, 2, 1))
    batches = [torch.randn(8, 4, frames) for frames in (7, 12, 30)]
    model = tilewright.compile(net, "tiny", calibration=batches, **OPEN)
    for frames in 6, 13, 20:
        x = torch.randn(2, 4, frames)
        assert_near(model(x), net(x))


class Branching(nn.Conv1d):
    def forward(self, x):
        return super().forward(x if x.shape[2] > 10 else -x)


def test_code_that_differs_between_the_sizes_is_refused():
    net, samples = Branching(4, 4, 1), torch.randn(4, 4, 20)
    with pytest.raises(ModelError, match="PyTorch cannot export it"):
        tilewright.compile(net, "tiny", calibration=samples, **OPEN)
    with pytest.raises(InputError, match="name each in both"):
        tilewright.compile(net, "tiny", calibration=samples, axes=OPEN["axes"])
