"""Follow docs/tutorial.md in a real window, and save its pictures in a folder."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import napari
from PIL import Image
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest

from napari_brickpool.ui.extra_layers import Extra
from napari_brickpool.ui.reader import DOCK, INSPECT, PLUGIN
from napari_brickpool.ui.requests import SAMPLE_ADDRESS
from napari_brickpool.ui.settings import FILE_VARIABLE


def follow(viewer: napari.Viewer, folder: Path) -> None:
    _, dock = viewer.window.add_plugin_dock_widget(PLUGIN, DOCK)
    frame, inspect = viewer.window.add_plugin_dock_widget(PLUGIN, INSPECT, tabify=True)
    viewer.window.resize(1280, 800)

    def settle() -> None:
        QTest.qWait(50)
        while dock.busy or inspect.busy:
            QTest.qWait(20)
        if problem := dock.problems.text or inspect.problems.text:
            raise RuntimeError(problem)

    def save(name: str) -> None:
        settle()
        QTest.qWait(300)  # napari picks each layer's resolution as it draws
        Image.fromarray(viewer.window.screenshot(flash=False)).save(folder / f"tutorial-{name}.png")

    def set_range(low: int, high: int) -> None:
        inspect.preview.panel.range.slider.setValue((low, high))
        settle()

    dock.open(SAMPLE_ADDRESS)
    settle()
    frame.raise_()
    inspect.region.task.start_button.native.click()
    settle()
    plot = inspect.region.profile.coverage
    dip = plot.getViewBox().mapViewToScene(QPointF(48, plot.viewRect().center().y()))
    QTest.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=plot.mapFromScene(dip))
    inspect.layers.switches[Extra.BRICKS].click()
    viewer.fit_to_view()
    viewer.cursor.position = dock.scene.fields[0].world.position((48, 128, 368))
    save("gap")

    inspect.layers.switches[Extra.BRICKS].click()
    inspect.tabs.setCurrentIndex(1)
    inspect.preview.panel.statistic.value = "mean"
    set_range(142, 144)
    menu = inspect.preview.offset.menu()
    menu.aboutToShow.emit()
    next(each for each in menu.actions() if each.text().startswith("mean, z 142:144")).trigger()
    set_range(144, 146)
    dock.scene.viewport.slide(0, 144)
    viewer.fit_to_view()
    save("seam")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ[FILE_VARIABLE] = str(Path(scratch, "settings.json"))
        follow(napari.Viewer(), Path(sys.argv[1]))
        napari.Viewer.close_all()
