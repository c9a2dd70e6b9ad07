"""The manual's examples run, its site builds, and it lists the whole public interface."""

import dataclasses
import re
import shlex
import shutil
import subprocess
import sys
from importlib import import_module, resources
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tilewright import cli
from tilewright.config import Config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PUBLIC_MODULES = [
    f"tilewright{n}" for n in ("", ".kernel", ".extend", ".extend.engines", ".tvm", ".llm")
]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Examples may count on `model.tflite` and `x.npy`."""
    demo = resources.files("tilewright.cli.demo")
    shutil.copy(demo / "digits.tflite", tmp_path / "model.tflite")
    np.save(tmp_path / "x.npy", np.load(demo / "digits.npz")["inputs"][:1])
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_the_python_examples(page, folder):
    """A page's blocks make one program. A fragment that cannot run is marked `py`."""
    (folder / "page.py").write_text("\n".join(blocks(page, "python")))
    done = subprocess.run([sys.executable, "page.py"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=lambda p: p.name)
def test_the_commands(page, folder):
    """Those of the blocks that are marked `console`."""
    for command in re.findall(r"^\$ tilewright (.*)", "".join(blocks(page, "console")), re.M):
        assert cli.main(shlex.split(command, comments=True)) == 0, command


def test_the_site_builds(tmp_path):
    """Strictly: a broken link or a page left out of the contents fails it."""
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "make demo" in (tmp_path / "index.html").read_text()


def test_every_command_and_public_name_is_listed():
    manual = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in cli._COMMANDS if not re.search(rf"^\| `{name}\b", manual, re.M)] == []
    for module in PUBLIC_MODULES:
        section = manual.split(f"### `{module}`\n")[1].split("\n#")[0]
        names = import_module(module).__all__
        assert [name for name in names if not re.search(rf"`{name}\b", section)] == []


def test_every_listed_name_imports_from_where_the_manual_says():
    manual = (ROOT / "docs" / "reference.md").read_text()
    sections = dict(re.findall(r"^### `(tilewright[\w.]*)`\n(.*?)(?=^#)", manual, re.M | re.S))
    assert list(sections) == PUBLIC_MODULES
    for module, text in sections.items():
        # A table's first column holds the names, and its second their members.
        names = re.findall(r"`(\w+)[^`]*`", re.sub(r"(?m)^(\|[^|]*\|).*", r"\1", text))
        assert names, module
        assert [name for name in names if not hasattr(import_module(module), name)] == []


def test_every_module_that_a_page_runs_exists():
    text = "".join(page.read_text() for page in [*PAGES, ROOT / "Makefile"])
    modules = set(re.findall(r"python -m ((?:tilewright|benchmarks|verification)[\w.]*)", text))
    assert modules and [name for name in modules if not find_spec(name)] == []


def test_every_config_key_is_listed_with_its_default():
    manual = (ROOT / "docs" / "configs.md").read_text()
    listed = dict(re.findall(r"^\| `(\w+)` \| (\w+) \|", manual.split("## Keys")[1], re.M))
    keys = dataclasses.fields(Config)
    assert {key.name: listed.get(key.name) for key in keys} == {
        key.name: "unset" if key.default is None else str(key.default) for key in keys
    }
