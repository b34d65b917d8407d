"""Point collections as layers, and a map of where annotations lie."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image, Points
from napari.utils.colormaps import Colormap, ensure_colormap
from numpy.typing import NDArray
from qtpy.QtWidgets import QLabel

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import triple
from napari_brickpool.model.queries.sheets import Density, ValuesAt
from napari_brickpool.model.results import Table
from napari_brickpool.model.workspace import Import
from napari_brickpool.ui.docks.sheets.import_row import ImportRow
from napari_brickpool.ui.docks.sheets.surfaces_tab import SurfacesTab
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Choice,
    bind,
    button,
    column,
    follow,
    line,
    note,
    number_box,
    page,
)

DENSITY = "annotation density"

_COUNTED = {name.capitalize(): name for name in ("points and surfaces", "points", "surfaces")}
_UNTOUCHED = (1, 0.1, 0.1, 1)
_POINT_SIZE = 1 / 70
"""As a share of the region's width."""


class PointFile(ImportRow):
    """One file, and its layer."""

    def __init__(self, bench: Workbench, on_edit: Callable[[Import], None]) -> None:
        super().__init__(bench, "points", on_edit)
        self._sampling = bench.bar(self, (self, "values"))
        self.next_button = button(
            "Next point", self._go_to_next, "The next slice that has one of these points"
        )
        self.next_button.hide()
        self.frame.parent().layout().addWidget(self.next_button)
        self.layout().addWidget(self._sampling)
        self._marks: tuple[str, NDArray[np.float64], Table] | None = None
        self._style: dict[str, Any] = {}
        follow(self, self.changed, self._sample)

    def forget(self) -> None:
        """Remove its layer. The next one will look as the user has left this one."""
        self._sampling.job.drop()
        marks, self._marks = self._marks, None
        if marks is not None and (layer := self._bench.overlays.get(marks[0])) is not None:
            self._style = {
                "size": layer.size[0],
                "opacity": layer.opacity,
                "visible": layer.visible,
            }
            self._bench.overlays.remove(marks[0])
        self.next_button.hide()

    def show_layer(self) -> None:
        """Add the layer again if it was deleted."""
        if self._marks is None or self._bench.overlays.get(self._marks[0]) is not None:
            return
        path, zyx, features = self._marks[0], self._marks[1], dict(self._marks[2])
        size = max(self._bench.loaded.region.shape[1:]) * _POINT_SIZE
        style = {"size": size, "face_color": features.pop("colour"), "border_color": "black"}
        layer = Points(zyx, name=Path(path).stem, features=features, **style | self._style)
        self._bench.overlays.put(path, layer)
        # A moved point would keep the values of its old place.
        layer.editable = False
        layer.events.editable.connect(lambda event: setattr(event.source, "editable", False))

    def _sample(self) -> None:
        self.forget()
        if self.imported is None:
            self._style = {}
            return
        # Points outside the region would stretch the sliders, and shift their steps.
        (content, placed), scene = self.imported, self._bench.scene
        is_shown = self._bench.loaded.region.holds(placed.points)
        zyx, refs = placed.points[is_shown], {each.title: each.ref for each in scene.fields}
        if left_out := np.count_nonzero(~is_shown):
            self.status.setText(
                f"{self.status.text()} {left_out:,} outside the region are not shown."
            )

        def sample(progress: Progress) -> Table:
            features = {name: values[is_shown] for name, values in content.features.items()}
            for title, ref in refs.items():
                for part, values in scene.engine.run(ValuesAt(ref, zyx), progress).items():
                    features[f"{title} {part.partition('_')[2]}".rstrip()] = values
            return features

        def show(features: Table) -> None:
            self._marks = content.path, zyx, features
            self._bench.overlays.remove(content.path)  # a dock that was closed may have left it
            self.show_layer()
            self.next_button.show()

        if len(zyx):
            self._sampling.job.start(sample, show, "Sampling")

    def _go_to_next(self) -> None:
        scene = self._bench.scene
        if self._marks is not None and (position := scene.position) is not None:
            self.show_layer()
            ahead = self._marks[1][:, scene.axis].round() - position[scene.axis] - 1
            z, y, x = self._marks[1][(ahead % 2**32).argmin()]  # from the last, round to the first
            self._bench.go_to((z, y, x))


class PointsTab(Tab):
    def __init__(self, bench: Workbench, surfaces: SurfacesTab) -> None:
        super().__init__(bench)
        self._surfaces, workspace = surfaces.source, bench.workspace
        self.files: list[PointFile] = []
        self._rows, self.summary, self.bar = column(), note(), bench.bar(self, ACTION)
        self.splatted = bind(Choice(_COUNTED), workspace, "points", "counted")
        self.cell = bind(
            number_box(1, 4096, 0, "A cell's side, in voxels"), workspace, "points", "cell"
        )
        self.map_button = button("Density map", self._splat, "Where nobody has annotated")
        options = line("Map", self.splatted, QLabel("Cell"), self.cell, stretch=1)
        page(self._rows, options, self.map_button, self.bar, self.summary, into=self)
        follow(self, surfaces.source.changed, self._forget_map)
        follow(self, workspace.events.points, self._follow_files)
        self._follow_files()

    def follow_fields(self) -> None:
        self._forget_map()
        for file in self.files:
            file.forget()
            file.place()

    def refresh(self) -> None:
        if not self.bar.job.busy and self._bench.overlays.get(DENSITY) is None:
            self._forget_map()
        for file in self.files:
            file.show_layer()

    def _follow_files(self) -> None:
        """There is always an empty row, for one more file."""
        files = self._workspace.points.files
        while len(self.files) < len(files) + all(file.path for file in files):
            self.files.append(row := PointFile(self._bench, partial(self._edit, len(self.files))))
            self._rows.layout().addWidget(row)
            follow(self, row.changed, self._forget_map)
        for index, row in enumerate(self.files):
            row.follow(files[index] if index < len(files) else Import())

    def _edit(self, index: int, file: Import) -> None:
        files = [*self._workspace.points.files, *[Import()] * (index + 1)]
        count = max(len(self._workspace.points.files), index + 1)
        self._workspace.edit("points", files=(*files[:index], file, *files[index + 1 : count]))

    def _forget_map(self) -> None:
        if self.summary.text() or self.bar.job.busy:
            self.bar.job.drop()
            self.summary.clear()
            self._bench.overlays.remove(DENSITY)

    def _splat(self) -> None:
        choice, surfaces = self._workspace.points, self._surfaces.imported
        parts: list[NDArray[Any]] = [
            f.imported[1].points for f in self.files if f.imported and "points" in choice.counted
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
        )
        first = np.array(self._bench.loaded.region.start) // side * side + side // 2
        self._bench.overlays.put(DENSITY, layer, step=side, first=triple(first))
        self._scene.grid.label(layer)
