import os
import threading

import pytest
from napari.components import ViewerModel
from napari.layers import Layer
from napari.utils._proxies import PublicOnlyProxy

from napari_brickpool.ui.docks.inspect.dock import InspectDock
from napari_brickpool.ui.docks.main.dock import BrickPoolDock

from driving import Driver, write_dataset


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Windows of two processes would take the focus from each other."""
    for item in items:
        if "qapp" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("qt"))


@pytest.fixture(autouse=True)
def layers_built_off_the_main_thread(monkeypatch):
    """Fail any test that builds one. Raising would not do, because workers catch errors."""
    built, build = [], Layer.__init__

    def watched(self, *arguments, **options):
        if threading.current_thread() is not threading.main_thread():
            built.append(type(self).__name__)
        build(self, *arguments, **options)

    monkeypatch.setattr(Layer, "__init__", watched)
    yield built
    assert not built, "Only the main thread may build a napari layer."


@pytest.fixture
def dataset(tmp_path):
    return write_dataset(tmp_path / "scroll")


@pytest.fixture
def user(qtbot):
    """The dock on a viewer with no canvas, handed over through the proxy as napari does."""
    viewer = ViewerModel()
    dock = BrickPoolDock(PublicOnlyProxy(viewer))
    qtbot.addWidget(dock)
    qtbot.addWidget(area := dock.area.splitter)
    dock.resize(400, 1100)
    area.resize(800, 800)
    for fold in (dock.more, dock.loading.settings):
        fold.switch.click()
    area.show()
    dock.show()
    yield Driver(qtbot, viewer, dock)
    viewer.layers.clear()


@pytest.fixture
def restarted(qtbot):
    """Makes another viewer and dock, which share nothing but files with the first."""
    viewers = []

    def make(path=None):
        viewers.append(viewer := ViewerModel())
        qtbot.addWidget(dock := BrickPoolDock(viewer))
        dock.show()
        user = Driver(qtbot, viewer, dock)
        if path is not None:
            user.open(path)
        return user

    yield make
    for viewer in viewers:
        viewer.layers.clear()


@pytest.fixture
def inspector(user, qtbot):
    """Opens the Inspect dock too, and loads a path."""

    def load(path, *ranges, memory="", **options):
        user.inspect = InspectDock(PublicOnlyProxy(user.viewer))
        qtbot.addWidget(user.inspect)
        user.inspect.resize(400, 1100)
        user.inspect.show()
        user.type(user.loading.memory, memory)
        user.load(path, *ranges, **options)
        return user

    return load


@pytest.fixture
def window(qtbot, request):
    """The dock in a real 1280 x 800 window."""
    if os.environ.get("QT_QPA_PLATFORM") == "offscreen":
        pytest.skip("needs a display with OpenGL")
    from npe2 import PluginManager, PluginManifest

    viewer = request.getfixturevalue("make_napari_viewer")(show=True)
    if "napari-brickpool" not in PluginManager.instance():
        PluginManager.instance().register(PluginManifest.from_distribution("napari-brickpool"))
    _, dock = viewer.window.add_plugin_dock_widget("napari-brickpool", "Brick pool")
    viewer.window.resize(1280, 800)
    return Driver(qtbot, viewer, dock)
