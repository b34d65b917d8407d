"""Use each tool of the Sheets dock on the sample, and save the pictures of docs/sheets.md."""

from contextlib import chdir
from pathlib import Path

import napari
import numpy as np

import napari_brickpool as bp
from napari_brickpool.convert.sample.synthetic_scroll import on_sheet
from napari_brickpool.ui.docking import MARKS, SHEETS
from scripts.studio import Studio, main


def follow(viewer: napari.Viewer, folder: Path) -> None:
    studio = Studio(viewer, folder, "sheets")
    with chdir(bp.demo_folder()):  # so that the pictures show short paths
        _use_tools(viewer, studio, Path("traces"))


def _use_tools(viewer: napari.Viewer, studio: Studio, traces: Path) -> None:
    sheets, enter = studio.open(SHEETS), studio.enter

    def save(name: str) -> None:
        studio.settle()
        sheets.scene.grid.fit()
        studio.save(name)

    enter(studio.dock.area.bar.box, "384, 300, 96")
    save("plane")

    sheets.tabs.setCurrentIndex(1)
    enter(sheets.unroll.source.path, traces / "umbilicus.json")
    save("unroll")

    sheets.tabs.setCurrentIndex(2)
    enter(sheets.surfaces.source.path, traces / "patches")
    sheets.surfaces.table.widget.selectRow(1)
    save("surfaces")

    sheets.tabs.setCurrentIndex(3)
    sheets.scene.viewport.slide(0, 96)
    sheets.line.draw_button.click()
    studio.settle()
    ends = on_sheet(np.full(2, 96.0), np.full(2, -0.1), np.array((1.5, 8.5)))
    viewer.layers["lines"].add_lines([ends])
    save("line")

    viewer.layers.remove("lines")
    sheets.tabs.setCurrentIndex(4)
    enter(studio.open(MARKS).openers["points"].path, traces / "points.json")
    studio.open(SHEETS)
    sheets.points.cell.setValue(16)
    sheets.points.map_button.click()
    save("density")


if __name__ == "__main__":
    main(follow)
