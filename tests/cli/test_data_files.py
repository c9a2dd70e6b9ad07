"""Calibration from a folder of pictures, and .npz files for it and for `--input`."""

import numpy as np
import pytest
from PIL import Image

import tilewright
from tests.helpers.onnx_writer import OnnxWriter
from tilewright.errors import InputError, TilewrightWarning
from tilewright.frontend.data import folders
from tilewright.frontend.data.pixels import Scaling
from tilewright.ops.ir import Tensor

PIXELS = np.random.default_rng(0).integers(256, size=(6, 4, 6, 3), dtype=np.uint8)
PLANAR = Tensor("image", (2, 3, 4, 6), np.dtype(np.float32))
ORIENTATION = 274


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    """A folder as it comes off a disk, and the pixels that a viewer shows for it."""
    folder, shown = tmp_path / "photos", PIXELS.copy()
    for name in "cats", "dogs", ".thumbnails", "__MACOSX":
        (folder / name).mkdir(parents=True)
        Image.new("RGB", (3, 3)).save(folder / name / ("._a.png" if name[0] in "cd" else "a.png"))
    (folder / "dogs" / "again").symlink_to(folder)
    (folder / "labels.csv").write_text("file,label\n")
    (folder / "phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    Image.fromarray(shown[0]).save(folder / "cats" / "a.PNG")
    Image.fromarray(np.rot90(shown[1])).save(folder / "cats" / "b.png", exif=exif)
    Image.fromarray(shown[2]).save(folder / "cats" / "c.jpg", "BMP")
    Image.fromarray(shown[3, ..., 0]).save(folder / "dogs" / "grey é.png")
    opaque = shown[4, ..., :1] > 100
    Image.fromarray(np.dstack([shown[4], opaque * np.uint8(255)])).save(folder / "dogs" / "i.png")
    Image.new("L", (60, 50), 128).save(folder / "dogs" / "j.jpeg")
    shown[3], shown[4], shown[5] = shown[3, ..., :1], np.where(opaque, shown[4], 255), 128
    return folder, shown.transpose(0, 3, 1, 2)


@pytest.fixture
def convolution(tmp_path):
    net = OnnxWriter()
    return net.save(tmp_path / "conv.onnx", net.conv(net.input(1, 3, 4, 6), 4, 3, 3, 3))


def test_a_folder_gives_what_a_viewer_shows(photos, capsys):
    folder, shown = photos
    found = folders.read_folder(folder, PLANAR, Scaling.parse("0.5,0.4,0.3/0.2"))
    expected = (shown / 255 - np.reshape([0.5, 0.4, 0.3], (3, 1, 1))) / 0.2
    np.testing.assert_allclose(found, expected, atol=1e-5)
    said = capsys.readouterr().err
    assert "6 picture(s)" in said and "2 other file(s), such as labels.csv, phone.HEIC" in said


def test_a_large_folder_is_sampled_evenly_among_its_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "MOST_PICTURES", 4)
    for index in range(12):
        Image.new("L", (1, 1), index).save(f"{index:02}.png")
        (tmp_path / f"{index:02}.json").write_text("{}")
    found = folders.read_folder(tmp_path, PLANAR, Scaling.parse("bytes"))
    assert found[:, 0, 0, 0].tolist() == [0, 3, 6, 9]


def test_a_damaged_picture_is_named(photos):
    broken = photos[0] / "cats" / "a.PNG"
    broken.write_bytes(broken.read_bytes()[:60])
    with pytest.warns(TilewrightWarning, match=r"1 file\(s\) .* left out.*a\.PNG"):
        assert len(folders.read_folder(photos[0], PLANAR, Scaling.parse("unit"))) == 5


def test_a_folder_calibrates_as_its_array_does(command, photos, convolution, tmp_path):
    folder, shown = photos
    model = tilewright.compile(convolution, calibration=(shown - np.float32(127.5)) / 127.5)
    model.save("array.twb")
    tilewright.compile(convolution, calibration=folder, pixels="signed").save("python.twb")
    flags = "--calibration", folder, "--pixels", "signed", "-o", "command.twb"
    assert command("compile", convolution, *flags).status == 0
    assert len({each.read_bytes() for each in tmp_path.glob("*.twb")}) == 1
    # The default for one picture is another scaling.
    run = "run", "command.twb", "--input", folder / "cats" / "a.PNG"
    assert "the nearest is --pixels signed" in command(*run).err
    assert "warning" not in command(*run, "--pixels", "signed").err


@pytest.mark.parametrize(
    "given, pixels, message",
    [
        ("photos", None, "does not say how its pixels are scaled.*--pixels"),
        ("photos", "123,117,104/58,57,57", "is not a scaling"),
        ("photos", "0.5/0", "is not a scaling"),
        ("photos/cats/a.PNG", "unit", "is one picture"),
        ("empty", "unit", "holds no picture .* it is empty"),
    ],
)
def test_pictures_that_cannot_calibrate(photos, convolution, tmp_path, given, pixels, message):
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match=message):
        tilewright.compile(convolution, calibration=given, pixels=pixels)


@pytest.fixture
def difference(tmp_path):
    """A model of two inputs that must not be swapped, their names, and samples for each."""
    net = OnnxWriter()
    names = net.input(1, 8), net.input(1, 8)
    path = net.save(tmp_path / "sub.onnx", net.MatMul(net.Sub(*names), np.eye(8, dtype=np.float32)))
    return path, names, np.random.default_rng(0).uniform(-1, 1, (2, 16, 8)).astype(np.float32)


@pytest.mark.parametrize("form", ["named", "by position", "with more", "one each"])
def test_an_archive_holds_every_input(command, difference, form):
    path, (left, right), samples = difference
    flags = []
    for flag, (a, b) in ("--calibration", samples), ("--input", samples[:, :1]):
        file = f"{flag[2:]}.npz"
        if form == "one each":
            np.savez(f"b{file}", anything=b)
            np.savez(file, **{left: a, right: 0 * b})
            flags += [flag, f"{right}=b{file}", flag, f"{left}={file}"]
            continue
        more = {"files": np.array([None])} if form == "with more" else {}
        named = {} if form == "by position" else {right: b, left: a}
        np.savez_compressed(file, *(() if named else (a, b)), **named, **more)
        flags += [flag, file]
    done = command("run", path, *flags, "--output", "y.npz")
    assert done.status == 0, done.err
    assert ("no input is named 'files'" in done.err) == (form == "with more")
    (found,) = np.load("y.npz").values()
    np.testing.assert_allclose(found, samples[0, :1] - samples[1, :1], atol=0.03)


def test_archives_that_do_not_suit(difference, tmp_path):
    path, (left, right), (a, b) = difference
    np.savez("other.npz", p=a, q=b)
    np.savez("half.npz", **{left: a})
    np.savez("objects.npz", **{left: a, right: np.array([None])})
    np.savez("empty.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "other.npz").read_bytes()[:200])
    for name, message in [
        ("other", f"holds 'p', 'q', but the model takes '{left}', '{right}'"),
        ("half", f"lacks '{right}'"),
        ("objects", "holds Python objects"),
        ("empty", "no NumPy array"),
        ("cut", "damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            tilewright.compile(path, calibration=f"{name}.npz")
