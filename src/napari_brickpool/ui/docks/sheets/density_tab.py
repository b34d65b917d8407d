"""A map of where annotations lie."""

from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.colormaps import Colormap, ensure_colormap
from numpy.typing import NDArray
from qtpy.QtWidgets import QLabel

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import triple
from napari_brickpool.model.queries.sheets import Density
from napari_brickpool.model.results import RECORD, Table
from napari_brickpool.ui.docks.sheets.surfaces_tab import SurfacesTab
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Choice,
    bind,
    button,
    follow,
    line,
    note,
    number_box,
    page,
)

DENSITY = "annotation density"

_COUNTED = {name.capitalize(): name for name in ("points and surfaces", "points", "surfaces")}
_UNTOUCHED = (1, 0.1, 0.1, 1)
_HINT = "The map counts all marks and open point files, and the open surfaces."


class DensityTab(Tab):
    def __init__(self, bench: Workbench, surfaces: SurfacesTab) -> None:
        super().__init__(bench)
        self._surfaces, self._marker, workspace = (
            surfaces.importer,
            bench.controllers.marker,
            bench.workspace,
        )
        self._counted: list[Table] = []
        self.summary, self.bar = note(), bench.bar(self, ACTION)
        self.splatted = bind(Choice(_COUNTED, "What is counted"), workspace, "points", "counted")
        self.cell = bind(
            number_box(1, 4096, 0, "A cell's side, in voxels"), workspace, "points", "cell"
        )
        self.map_button = button("Density map", self._splat, "Where nobody has annotated")
        options = line("Map", self.splatted, QLabel("Cell"), self.cell, stretch=1)
        page(note(_HINT), options, self.map_button, self.bar, self.summary, into=self)
        follow(self, surfaces.importer.changed, self._forget_map)
        follow(self, self._marker.changed, self._follow_marks)

    @property
    def _points(self) -> list[Table]:
        return [
            self._marker.tables[each.name]
            for each in self._workspace.marks
            if each.kind == "points"
        ]

    def follow_fields(self) -> None:
        self._forget_map()

    def refresh(self) -> None:
        if not self.bar.job.busy and self._bench.overlays.get(DENSITY) is None:
            self._forget_map()

    def _follow_marks(self) -> None:
        if list(map(id, self._points)) != list(map(id, self._counted)):
            self._forget_map()

    def _forget_map(self) -> None:
        if self.summary.text() or self.bar.job.busy:
            self.bar.job.drop()
            self.summary.clear()
            self._bench.overlays.remove(DENSITY)

    def _splat(self) -> None:
        choice, surfaces = self._workspace.points, self._surfaces.imported
        self._counted = self._points
        parts: list[NDArray[Any]] = [
            each["zyx"] for each in self._counted if "points" in choice.counted
        ]
        parts += surfaces[1].grids.values() if surfaces and "surfaces" in choice.counted else ()
        with self._bench.problems.catching():
            if not any(part.size for part in parts):
                raise BrickpoolError(
                    f"There are no {choice.counted.replace(' and ', ' or ')}. Open some first."
                )
            work = self._scene.work(Density(self._scene.main_fields[0].id, parts, choice.cell))
            self.bar.job.start(work, partial(self._show_map, choice.cell), "Splatting")

    def _show_map(self, side: int, counts: NDArray[np.float32]) -> None:
        untouched, with_data = np.count_nonzero(counts == 0), np.count_nonzero(counts >= 0)
        self.summary.setText(
            f"The map counts points in each cell. Red: {untouched:,} of the {with_data:,} cells "
            "with stored bricks have none."
        )
        layer = Image(
            counts,
            name=DENSITY,
            rgb=False,
            colormap=Colormap(
                ensure_colormap("viridis").colors, name=DENSITY, low_color=_UNTOUCHED
            ),
            contrast_limits=(0, np.fmax(np.nanmax(counts, initial=0), 1)),
            opacity=0.75,
            projection_mode="none",
            metadata={RECORD: {"unit": "points in a cell"}},
        )
        first = np.array(self._bench.loaded.region.start) // side * side + side // 2
        self._bench.overlays.put(DENSITY, layer, step=side, first=triple(first))
