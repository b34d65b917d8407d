"""Follow docs/tutorial.md in a real window, and save its pictures in a folder."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import napari
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_brickpool.ui.docking import COMPARE, DOCK, MARKS
from scripts.studio import LEFT, Studio, main, saving_as

SHIFT = Qt.KeyboardModifier.ShiftModifier


def follow(viewer: napari.Viewer, folder: Path, work: Path) -> None:
    """`work` gets the files that the tutorial saves."""
    studio = Studio(viewer, folder, "tutorial")

    compare = studio.open(COMPARE)
    studio.click(compare.sample_button)
    mark_the_worst(studio, compare)
    hand_over(studio, work)
    shutil.copy(work / "figure.png", folder / "tutorial-figure.png")


def mark_the_worst(studio: Studio, compare: Any) -> None:
    studio.click(compare.compare_button)
    studio.save("runs")

    table = compare.table
    table.setFocus()
    QTest.mouseClick(
        table.viewport(), LEFT, pos=table.visualRect(table.model().index(0, 0)).center()
    )
    studio.press("T", SHIFT)
    studio.press("m")
    studio.press("too dense in run 2\r")
    studio.save("planes")


def hand_over(studio: Studio, work: Path) -> None:
    with saving_as(work / "review.brickpool.json"):
        studio.press("S", SHIFT)
    studio.click(studio.open(DOCK).loading.unload_button)
    studio.enter(studio.dock.loading.path, work / "review.brickpool.json")

    marks = studio.open(MARKS)
    studio.save_as(studio.dock.area.bar.exporter.button, work / "figure.png")
    studio.save_as(marks.save_button, work / "faults.json")
    studio.save("marks")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(lambda viewer, folder: follow(viewer, folder, Path(scratch)))
