""".pt2 files."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import torch

import tilewright
from tests.helpers.modules import assert_near, cnn
from tilewright import frontend
from tilewright.cli import main
from tilewright.errors import ModelError

GRAPH, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.shift = cnn().to(memory_format=torch.channels_last), torch.randn(10)

    def forward(self, image, scale: int):
        return {"logits": self.body(image) * scale + self.shift}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """With an open batch, a plain argument, a constant, and weights that are not contiguous."""
    torch.manual_seed(0)
    net, path = Classifier().eval(), tmp_path_factory.mktemp("pt2") / "net.pt2"
    shapes = {0: torch.export.Dim("batch")}, None
    program = torch.export.export(net, (torch.randn(2, 3, 8, 8), 2), dynamic_shapes=shapes)
    torch.export.save(program, path)
    return net, path


@pytest.fixture
def no_unpickling(monkeypatch):
    def fail(*_, **__):
        pytest.fail("it unpickled")

    for owner, name in (pickle, "load"), (pickle, "loads"), (pickle, "Unpickler"), (torch, "load"):
        monkeypatch.setattr(owner, name, fail)


def edited(source, path, member, change):
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, change(content.decode()) if name.endswith(member) else content)
    return path


def test_the_commands_take_it(saved, tmp_path, monkeypatch, no_unpickling):
    """As it would be if it were saved from a GPU."""
    net, source = saved
    monkeypatch.chdir(tmp_path)
    edited(source, "net.bin", ".json", lambda text: text.replace('"cpu"', '"cuda"'))
    x = torch.randn(35, 3, 8, 8)
    np.savez("samples.npz", image=x[:32])
    np.save("x.npy", x[32:])
    flags = ["net.bin", "--calibration", "samples.npz", "--input", "x.npy"]
    assert main(["run", *flags, "--output", "y.npz"]) == 0
    assert_near(torch.from_numpy(np.load("y.npz")["logits"]), net(x[32:], 2)["logits"])
    assert main(["verify", *flags]) == 0


def pickled(text):
    config = json.loads(text)
    config["config"]["body.0.bias"]["use_pickle"] = True
    return json.dumps(config)


def replacing(old, new):
    def change(text):
        assert old in text
        return text.replace(old, new)

    return change


@pytest.mark.parametrize(
    "member, change, message",
    [
        (WEIGHTS, pickled, "'body.0.bias' is no plain tensor, so it is pickled.*torch.export.load"),
        (WEIGHTS, replacing('{"as_int": 72}', '{"as_int": 720}'), "cannot load it: .*storage"),
        (GRAPH, lambda text: text[:100], "cannot load it: JSONDecodeError"),
        (GRAPH, replacing("Symbol(", "print("), "might run as code"),
        (GRAPH, replacing("Symbol(", "Add('print(1)', Symbol("), "cannot load it: SyntaxError"),
        (GRAPH, replacing("torch.ops.aten.conv2d.default", "torch.save"), "might run as code"),
        (GRAPH, replacing('"image"', '"image=print(1)"'), "might run as code"),
        (GRAPH, replacing('"body.0.bias"', '"a\\"+print(1)+\\""'), "might run as code"),
    ],
)
def test_refusals(saved, tmp_path, no_unpickling, capfd, member, change, message):
    with pytest.raises(ModelError, match=message):
        frontend.read(edited(saved[1], tmp_path / "bad.pt2", member, change))
    assert capfd.readouterr() == ("", "")


def test_a_truncated_file(saved, tmp_path):
    (tmp_path / "cut.pt2").write_bytes(saved[1].read_bytes()[:3000])
    with pytest.raises(ModelError, match="truncated"):
        tilewright.compile(tmp_path / "cut.pt2")


def test_a_file_that_was_exported_in_training(tmp_path):
    torch.export.save(torch.export.export(cnn(), (torch.randn(2, 3, 8, 8),)), tmp_path / "a.pt2")
    with pytest.raises(ModelError, match=r"after model\.eval\(\)"):
        frontend.read(tmp_path / "a.pt2")
