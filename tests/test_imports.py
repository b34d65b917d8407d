import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import napari_brickpool as bp

from driving import write_dataset

HEAVY = {"torch", "numba", "triton", "napari", "qtpy", "magicgui"}
INFO = "from napari_brickpool.cli.app import app; app(['info', path], standalone_mode=False)"


@pytest.mark.parametrize(
    ("code", "allowed"),
    [
        ("import napari_brickpool", set()),
        (INFO, set()),
        ("import napari_brickpool.cli.converting", set()),
        ("import napari_brickpool.compat", {"torch"}),
        (
            "from napari_brickpool.ui.plugin.reader import get_reader; assert get_reader(path)",
            set(),
        ),
        ("import napari_brickpool.ui.docks.main.dock", HEAVY - {"torch", "triton"}),
        (
            "import napari_brickpool as b; b.Field(b.load(path)).read()",
            {"torch", "numba", "triton"},
        ),
    ],
)
def test_heavy_packages_load_only_when_needed(sidecar, code, allowed):
    script = f"import sys; path = sys.argv[1]; {code}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, sidecar], text=True).split()
    assert HEAVY & set(modules) <= allowed


def test_a_first_picture_waits_for_no_import(tmp_path):
    """The main thread would freeze for as long as the import takes, which for zarr is a second."""
    script = """
import sys
from napari.components import ViewerModel
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

def settle():
    while dock.busy:
        QTest.qWait(10)

application = QApplication(["test", "-platform", "offscreen"])
dock = BrickPoolDock(viewer := ViewerModel())
dock.controllers.loader.open((sys.argv[1],), then_load=False)
settle()
before = set(sys.modules)
dock.controllers.loader.load()
settle()
assert len(viewer.layers) == 2, dock.problems.text
print(*sys.modules.keys() - before)
"""
    command = [sys.executable, "-c", script, write_dataset(tmp_path).root]
    imported = subprocess.check_output(command, text=True).split()
    assert [name for name in imported if name.startswith(("napari_brickpool", "zarr"))] == []


def test_a_packs_threads_import_nothing(tmp_path):
    """NumPy imports some parts on first use, and two threads doing so can recurse without end."""
    script = """
import sys, threading, numpy, napari_brickpool

def watch(event, arguments):
    if event == "import" and threading.current_thread() is not threading.main_thread():
        print(arguments[0])

sys.addaudithook(watch)
napari_brickpool.pack([numpy.ones((9, 9, 9), "u1")], sys.argv[1])
"""
    assert not subprocess.check_output([sys.executable, "-c", script, tmp_path / "a"], text=True)


def test_every_public_name_resolves():
    assert [getattr(bp, name).__name__ for name in bp.__all__] == bp.__all__


def test_no_imports_go_in_a_circle():
    """Imports inside functions and behind TYPE_CHECKING count too."""
    graph = grimp.build_graph("napari_brickpool", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 200


def test_naparis_private_modules_are_imported_in_two_files():
    private = re.compile(r"^ *(from|import) napari(\.\w+)*\._", re.MULTILINE)
    files = Path(bp.__file__).parent.rglob("*.py")
    users = [file.name for file in files if private.search(file.read_text(encoding="utf-8"))]
    assert sorted(users) == ["napari_cells.py", "napari_internals.py"]
