"""The package stays small enough to read from the top, and the tests mirror it."""

import ast
import graphlib
import pkgutil
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
PACKAGE, TESTS = ROOT / "tilewright", ROOT / "tests"
MOST_FOLDERS, MOST_MODULES = 17, 4
NOT_MIRRORS = {"helpers", "released", "verification"}


def test_the_top_of_the_package_is_short():
    found = [each for each in pkgutil.iter_modules([str(PACKAGE)]) if each.name != "__main__"]
    folders = [each.name for each in found if each.ispkg]
    modules = [each.name for each in found if not each.ispkg]
    assert 0 < len(folders) <= MOST_FOLDERS, folders
    assert len(modules) <= MOST_MODULES, modules


def test_each_folder_of_tests_mirrors_one_of_the_package():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    strays = {each for each in folders if not (PACKAGE / each / "__init__.py").exists()}
    assert {each.parts[0] for each in strays} <= NOT_MIRRORS, strays


def test_no_module_imports_itself_by_way_of_others():
    """import-linter compares siblings, so it misses a circle through their own `__init__`."""
    graph = grimp.build_graph("tilewright", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert any(imports.values())
    graphlib.TopologicalSorter(imports).prepare()  # Its CycleError lists the circle.


def test_what_the_scripts_beside_the_package_import_is_there():
    """They are read and not run: some register plug-ins, and one needs PyTorch."""
    folders = "benchmarks", "examples", "verification"
    names = {
        f"{node.module}.{alias.name}"
        for folder in folders
        for path in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
        and node.module.startswith((*folders, "tests", "tilewright"))
        for alias in node.names
    }
    assert names
    for name in sorted(names):
        pkgutil.resolve_name(name)
