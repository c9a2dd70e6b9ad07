"""`tilewright.compile(module)`. Each export takes about a second, so each test covers much."""

import dataclasses

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tilewright
from tests.helpers.host_runner import HostRunner
from tests.helpers.modules import assert_near, cnn
from tilewright import frontend
from tilewright.errors import InputError, ModelError, TilewrightWarning
from tilewright.frontend.cut import WHOLE
from tilewright.frontend.pytorch.module import capture


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_module_in_training_with_a_labelled_loader(tmp_path, capfd):
    net, x = cnn(), torch.randn(40, 3, 8, 8)
    net[1].eval()
    modes = [each.training for each in net.modules()]
    before = {name: each.clone() for name, each in net.state_dict().items()}
    loader = DataLoader(TensorDataset(x[:37], torch.arange(37)), batch_size=8)
    model = tilewright.compile(net, calibration=loader)
    assert capfd.readouterr() == ("", "")
    assert [each.training for each in net.modules()] == modes
    torch.testing.assert_close(net.state_dict(), before, rtol=0, atol=0)

    test = x[37:].requires_grad_()
    assert_near(model(test), net.eval()(test))
    result = model.run(test[:1])
    assert [(each.name, each.shape) for each in model.inputs] == [("input", (1, 3, 8, 8))]
    assert {"0/Conv", "6/Gemm"} <= {layer.name for layer in result.report.layers}
    model.save(tmp_path / "net.twb")
    loaded = tilewright.load(tmp_path / "net.twb")
    np.testing.assert_array_equal(loaded(test[:1].detach().numpy()), result.outputs[0])


@dataclasses.dataclass(frozen=True)
class Pair:
    total: torch.Tensor
    note: str


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.table = nn.Linear(8, 6), nn.Parameter(torch.randn(2, 6))

    def forward(self, x, *, extra, doubled=False, labels=None):
        assert labels is None
        y = self.dense(x + extra["shift"]) * (2 if doubled else 1)
        both = torch.stack([y, y.relu()])
        return {
            "x": y,
            "more": (both, None, Pair(y.sum(1).squeeze(), "kept")),
            "table": self.table,
            "cache": object(),
        }


def test_named_and_nested_values_in_half_precision():
    dtype = torch.bfloat16
    net, x, shift = Nested().to(dtype), torch.randn(35, 8), torch.randn(35, 8)
    x[32:], shift[32:] = x[:3].roll(1, 0) / 2, shift[:3] / 2  # Within the calibrated range.
    data = {
        "labels": torch.arange(32),
        "extra": {"shift": shift[:32]},
        "x": x[:32],
        "doubled": True,
    }
    with pytest.warns(TilewrightWarning, match="as 'cache', which is left out"):
        model = tilewright.compile(net, calibration=data)
    assert [each.name for each in model.inputs] == ["x", "extra.shift"]
    assert [each.name for each in model.outputs] == ["output.x", "more.0", "more.2.total", "table"]
    assert net.table.dtype == dtype
    for rows in slice(32, 33), slice(32, 35):
        first, extra = x[rows].to(dtype), {"shift": shift[rows].to(dtype)}
        with pytest.warns(TilewrightWarning, match="compiled without 'labels'"):
            ours = model(first, extra=extra, doubled=True, labels=torch.zeros(1))
        theirs = net(first, extra=extra, doubled=True)
        assert ours["more"][1] is ours["cache"] is None and ours["more"][2].note == "kept"
        assert_near(ours["more"][2].total, theirs["more"][2].total, error=0.1)
        for pick in (lambda y: y["x"], lambda y: y["more"][0], lambda y: y["table"]):
            assert_near(pick(ours), pick(theirs))
    with pytest.raises(InputError, match="doubled is False, but was True"):
        model(first, extra=extra, doubled=False)
    with pytest.raises(InputError, match="doubled is left out, so it is False"):
        model(first, extra=extra)
    with pytest.raises(InputError, match=r"x is a dict, .* model\(\*\*inputs\)"):
        model({"x": first, "extra": extra, "doubled": True})
    with pytest.raises(InputError, match=r"lacks 'extra\.shift'"):
        model(first, doubled=True)


def test_a_module_whose_first_axis_is_time_takes_whole_sequences():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32), torch.randn(9, 6, 1, 16)
    model = tilewright.compile(layer, "transformer", calibration=list(x[:8]))
    assert_near(model(src=x[8]), layer.eval()(x[8]))
    with pytest.raises(InputError, match="does not count separate samples"):
        model(torch.randn(12, 1, 16))


def test_an_exported_program_with_a_batch_of_its_own():
    net, x = cnn().eval(), torch.randn(18, 3, 8, 8)
    model = tilewright.compile(torch.export.export(net, (x[:2],)), calibration=x[:16])
    assert_near(model(x[16:]), net(x[16:]))


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        return x + self.total.add_(1)


@pytest.mark.parametrize(
    "make, message",
    [
        (Branching, r"(?s)Branching: PyTorch cannot export it: .*test_modules.py:\d+.*torch.where"),
        (Counting, "changes its own 'total'"),
        (lambda: nn.Linear(4, 4, device="meta"), "'weight' is on the device 'meta'"),
    ],
)
def test_refusals(make, message, capfd):
    net = make()
    with pytest.raises(ModelError, match=message):
        tilewright.compile(net, calibration=torch.randn(4, 4))
    assert net.training and not any(each.any() for each in net.buffers())
    assert capfd.readouterr() == ("", "")


class Assigning(nn.Module):
    def forward(self, x):
        y = x.clone()
        y[:, 1:3] = torch.cdist(x[:, None, :2], x[:, 2:].view(-1, 2, 2))[:, 0]
        y[..., 0] += 1
        y[y > 1.5] = 0
        return y


def test_assignments_to_slices_and_masks():
    net, x = Assigning(), torch.randn(4, 6)
    graph = frontend.read(capture(net, x, None, None, {}, WHOLE).source)
    for each in x.split(1):
        np.testing.assert_allclose(*HostRunner(graph).run(each.numpy()), net(each), atol=1e-5)


def test_a_graph_that_is_not_the_modules_is_noticed():
    class TwoFaced(nn.Linear):
        def forward(self, x):
            return super().forward(-x if torch.compiler.is_exporting() else x)

    with pytest.warns(TilewrightWarning, match="gives another 'output' than in PyTorch"):
        tilewright.compile(TwoFaced(4, 4), calibration=torch.randn(4, 4))


def test_a_module_needs_calibration():
    with pytest.raises(InputError, match="pass calibration="):
        tilewright.compile(cnn())
