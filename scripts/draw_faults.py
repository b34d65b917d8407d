"""Follow docs/faults.md in a real window, and save its pictures in a folder."""

from pathlib import Path

import napari
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest

from napari_brickpool.ui.docking import DOCK, INSPECT
from scripts.studio import Studio, main


def follow(viewer: napari.Viewer, folder: Path) -> None:
    studio = Studio(viewer, folder, "faults")
    dock, inspect, settle, save = studio.dock, studio.open(INSPECT), studio.settle, studio.save

    def set_range(low: int, high: int) -> None:
        dock.loading.region.ranges[0].slider.setValue((low, high))
        settle()

    studio.click(inspect.measure.measure_button)
    plot = inspect.measure.profile.coverage
    dip = plot.getViewBox().mapViewToScene(QPointF(48, plot.viewRect().center().y()))
    QTest.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=plot.mapFromScene(dip))
    inspect.layers.switches["bricks"].click()
    viewer.cursor.position = dock.scene.fields[0].world.position((48, 128, 368))
    save("gap")

    inspect.layers.switches["bricks"].click()
    studio.click(studio.open(DOCK).more.switch)
    dock.previewing.statistic.value = "mean"
    set_range(142, 144)
    menu = dock.options.offset.menu()
    menu.aboutToShow.emit()
    next(each for each in menu.actions() if each.text().startswith("mean, z 142:144")).trigger()
    set_range(144, 146)
    dock.scene.viewport.slide(0, 144)
    save("seam")


if __name__ == "__main__":
    main(follow)
