"""Follow docs/tutorial.md in a real window, and save its pictures in a folder."""

from pathlib import Path

import napari
from qtpy.QtCore import QPointF, Qt
from qtpy.QtTest import QTest

from napari_brickpool.ui.docking import INSPECT
from scripts.studio import Studio, main


def follow(viewer: napari.Viewer, folder: Path) -> None:
    studio = Studio(viewer, INSPECT, folder, "tutorial")
    dock, inspect, settle, save = studio.dock, studio.second, studio.settle, studio.save

    def set_range(low: int, high: int) -> None:
        inspect.preview.panel.range.slider.setValue((low, high))
        settle()

    inspect.region.measure_button.click()
    settle()
    plot = inspect.region.profile.coverage
    dip = plot.getViewBox().mapViewToScene(QPointF(48, plot.viewRect().center().y()))
    QTest.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=plot.mapFromScene(dip))
    inspect.layers.switches["bricks"].click()
    viewer.fit_to_view()
    viewer.cursor.position = dock.scene.fields[0].world.position((48, 128, 368))
    save("gap")

    inspect.layers.switches["bricks"].click()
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
    main(follow)
