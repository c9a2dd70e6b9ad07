import pytest

from tilewright.errors import InputError, TilewrightWarning
from tilewright.tune.designs.journal import Journal
from tilewright.tune.designs.trial import Figures

VERSION_1 = (
    '{"format": "tilewright-trials", "version": 1, "key": {"b": 2, "a": 1}, "figures": '
    '{"cycles": 7, "at_once": 2, "loaded_cycles": 9, "macs": 5, "dram_read_bytes": 4, '
    '"dram_write_bytes": 3, "host_ops": 1, "outputs": "ab", "reason": ""}}\n'
)


def test_version_1_opens(tmp_path):
    (tmp_path / "j").write_text(VERSION_1)
    assert Journal(tmp_path / "j").get({"a": 1, "b": 2}) == Figures(7, 2, 9, 5, 4, 3, 1, "ab")


@pytest.mark.filterwarnings("ignore:skipped 1 torn")
def test_a_cut_at_any_byte_loses_only_that_line(tmp_path):
    path = tmp_path / "j"
    for cut in range(0, 2 * len(VERSION_1), 7):
        path.write_text((VERSION_1 + VERSION_1.replace('"a"', '"c"'))[:cut])
        Journal(path).add({"new": 1}, Figures(3))
        journal = Journal(path)
        assert journal.get({"new": 1}) == Figures(3)
        assert bool(journal.get({"a": 1, "b": 2})) == (cut >= len(VERSION_1) - 1)


@pytest.mark.parametrize(
    "line",
    ["[" * 10**5, "null", VERSION_1.replace(": 7", ': "7"'), VERSION_1.replace('e": 2', 'e": 0')],
    ids=["deep", "null", "text", "zero"],
)
def test_a_damaged_line_is_skipped_with_a_warning(tmp_path, line):
    (tmp_path / "j").write_text(VERSION_1.replace('"a"', '"c"') + line)
    with pytest.warns(TilewrightWarning, match="at line 2"):
        assert Journal(tmp_path / "j").get({"a": 1, "b": 2}) is None


@pytest.mark.parametrize(
    ("content", "message"),
    [("my notes\n", "not a journal"), (VERSION_1.replace('n": 1', 'n": 2'), "upgrade")],
)
def test_other_files_are_refused(tmp_path, content, message):
    (tmp_path / "j").write_text(content)
    with pytest.raises(InputError, match=message):
        Journal(tmp_path / "j")
