"""The cache's limit. A process holds what it has used, so each use is a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tilewright.errors import ToolError
from tilewright.sim import cache

USER = """
import sys
from tilewright.sim.cache import cached_build

def pause(when):
    if sys.argv[1] == when:
        print(when, flush=True)
        sys.stdin.read()

def build(folder):
    (folder / "data").write_bytes(bytes(1_000_000))
    pause("building")

for name in sys.argv[2:]:
    entry = cached_build(name, [], build)
    pause("using")
    assert len((entry / "data").read_bytes()) == 1_000_000
"""
DIGEST = "0123456789abcdef01234567"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """It has room for three entries."""
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "3")
    (tmp_path / "cache").mkdir()
    return tmp_path / "cache"


def use(*names):
    subprocess.run([sys.executable, "-c", USER, "never", *names], check=True)


@contextmanager
def paused(when, name):
    command, pipe = [sys.executable, "-c", USER, when, name], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout.readline() == f"{when}\n"
        yield process


def kinds(folder):
    """Of entries, builds and locks alike."""
    return {path.name.partition("-")[0] for path in folder.iterdir()}


def test_the_least_recently_used_goes_first(folder):
    for name in "abcad":
        use(name)
    assert kinds(folder) == set("acd")


@pytest.mark.parametrize("when", ["using", "building"])
def test_what_another_process_has_in_hand_stays(folder, monkeypatch, when):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "0")
    with paused(when, "a") as other:
        use("b")
        use("c")
        assert kinds(folder) == set("ac")
    assert other.returncode == 0
    use("d")
    assert kinds(folder) == set("d")


def test_any_build_clears_an_abandoned_one(folder):
    with paused("building", "a") as other:
        other.kill()
    assert list(folder.glob("a-*.partial"))
    use("b")
    assert kinds(folder) == set("b")


def test_only_what_tilewright_made_is_deleted(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "0")
    use("a")
    (entry,) = folder.glob("a-*/")
    linked = entry.rename(tmp_path / "elsewhere")
    entry.symlink_to(linked)
    theirs = ["notes.txt", "photos/x", "poetry.lock", "a.b.partial/x", f"rtl-{DIGEST}/x"]
    theirs += [f"backup-{DIGEST}/x", f"backup-{DIGEST}.lock", f"job-{DIGEST}.lock"]
    first_release = [f"model-{DIGEST}/library.so", f"model-{DIGEST}.lock"]
    for name in theirs + first_release:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("mine" * (name in theirs or name.endswith(".so")))
    use("b")
    assert [(folder / name).read_text() for name in theirs] == ["mine"] * len(theirs)
    assert (entry / "data").exists()
    assert not any(os.path.lexists(folder / name) for name in first_release)


def test_processes_that_evict_each_others_entries_all_succeed(folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", "0")
    # Each lets go of an entry when it takes the next, so that there is always one to evict.
    script = "from tilewright.sim.cache import entries; entries.HELD_OF_A_KIND = 1\n"
    script += USER.replace("cached_build(name, []", "cached_build('a', [name]")
    orders = "abc" * 15, "cba" * 15, "ab" * 20
    users = [subprocess.Popen([sys.executable, "-c", script, "never", *each]) for each in orders]
    assert [each.wait() for each in users] == [0, 0, 0]
    use("b")
    assert kinds(folder) == set("b")


@pytest.mark.parametrize("text", ["2G", "-1", "1.5"])
def test_a_limit_that_is_no_number_names_the_fix(monkeypatch, text):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MIB", text)
    with pytest.raises(ToolError, match=r"TILEWRIGHT_CACHE_MIB is .* whole number of MiB"):
        cache.cached_build("thing", [], print)
