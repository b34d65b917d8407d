"""Point collections as layers, and a map of where annotations lie."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Points
from napari.utils.colormaps import Colormap, ensure_colormap
from numpy.typing import NDArray
from qtpy.QtWidgets import QLabel

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, triple
from napari_brickpool.io.annotations import Collections, read_collections
from napari_brickpool.io.maps import local_file
from napari_brickpool.sheets.frames import Setting, within
from napari_brickpool.ui.docks.sheets.import_row import FileKind, Imported, ImportRow, Opened
from napari_brickpool.ui.docks.sheets.live_job import LiveJob
from napari_brickpool.ui.docks.sheets.surfaces_tab import SurfacesTab
from napari_brickpool.ui.docks.sheets.tab import Tab
from napari_brickpool.ui.docks.sheets.workbench import Workbench, sampler_of
from napari_brickpool.ui.widgets.controls import note
from napari_brickpool.ui.widgets.dial import number_box
from napari_brickpool.ui.widgets.layout import (
    ACTION,
    button,
    column,
    line,
    narrow_choice,
    page,
    reported,
)

if TYPE_CHECKING:
    from napari_brickpool.sheets.sampler import Sampler

DENSITY = "annotation density"

_SOURCES = "Points and surfaces", "Points", "Surfaces"
_UNTOUCHED = (1, 0.1, 0.1, 1)
_POINT_SIZE = 1 / 70
"""Of the region's width."""

File = tuple[Path, Collections]


@dataclass(frozen=True)
class _Marks:
    path: Path
    zyx: NDArray[np.float64]
    colours: NDArray[np.float64]
    features: dict[str, NDArray[Any]]
    left_out: int


class PointFile:
    """One file, and its layer."""

    def __init__(self, bench: Workbench, on_change: Callable[[], None]) -> None:
        self._bench, self._on_change = bench, on_change
        kind = FileKind("Open", "VC3D's point collections", _read)
        self.source = ImportRow(bench, kind, self._sample)
        self.job = LiveJob("Sampling", "", self._show, bench.reporter(f"points {id(self)}"))
        tip = "The next slice that has one of these points"
        self.next_button = button("Next point", self._go_to_next, tip)
        self.next_button.hide()
        self.source.frame.parent().layout().addWidget(self.next_button)
        self.widget = column(self.source.widget, self.job.widget)
        self._marks: _Marks | None = None
        self._style: dict[str, Any] = {}

    @property
    def busy(self) -> bool:
        return self.source.job.busy or self.job.busy

    @property
    def zyx(self) -> NDArray[np.float64]:
        if (imported := self.source.imported) is None:
            return np.empty((0, 3))
        return imported.frame.to_voxels(imported.opened.content[1].zyx)

    def forget(self) -> None:
        """Its next layer will look as the user has left this one."""
        self.job.drop()
        overlays, marks, self._marks = self._bench.scene.overlays, self._marks, None
        if marks is not None and (layer := overlays.get(marks.path)) is not None:
            self._style = {"size": layer.size[0], "opacity": layer.opacity}
            self._style["visible"] = layer.visible
            overlays.remove(marks.path)
        self.next_button.hide()

    def show_layer(self) -> None:
        """Again, if it was deleted."""
        overlays = self._bench.scene.overlays
        if (marks := self._marks) is None or overlays.get(marks.path) is not None:
            return
        size = max(self._bench.region.shape[1:]) * _POINT_SIZE
        style = {"size": size, "face_color": marks.colours, "border_color": "black"} | self._style
        layer = Points(marks.zyx, name=marks.path.stem, features=marks.features, **style)
        overlays.put(marks.path, layer)
        # A moved point would keep the values of its old place.
        layer.editable = False
        layer.events.editable.connect(lambda event: setattr(event.source, "editable", False))

    def _sample(self) -> None:
        self.forget()
        if (imported := self.source.imported) is None:
            self._style = {}
        else:
            samplers = {each.title: sampler_of(each) for each in self._bench.scene.fields}
            self.job.submit(partial(_marks, imported, samplers, self._bench.region))
        self._on_change()

    def _show(self, marks: _Marks) -> None:
        if marks.left_out:
            self.source.status.value += f" {marks.left_out:,} outside the region are not shown."
        if len(marks.zyx):
            self._marks = marks
            self._bench.scene.overlays.remove(marks.path)  # a dock that was closed may have left it
            self.show_layer()
            self.next_button.show()

    def _go_to_next(self) -> None:
        scene = self._bench.scene
        if self._marks is not None and (position := scene.position) is not None:
            self.show_layer()
            ahead = self._marks.zyx[:, scene.axis].round() - position[scene.axis] - 1
            z, y, x = self._marks.zyx[(ahead % 2**32).argmin()]  # from the last, round to the first
            self._bench.go_to((z, y, x))


class PointsTab(Tab):
    def __init__(self, bench: Workbench, surfaces: SurfacesTab) -> None:
        super().__init__(bench)
        self._surfaces = surfaces
        self.files: list[PointFile] = []
        self._rows = column()
        self.splatted = narrow_choice()
        self.splatted.addItems(_SOURCES)
        self.cell = number_box(1, 4096, 32, 0, lambda: None, "A cell's side, in voxels")
        self.map_button = button("Density map", self._splat, "Where nobody has annotated")
        self.summary = note()
        self.job = LiveJob("Splatting", "", self._show_map, bench.reporter(ACTION))
        self.parts.append(self.job)
        options = line("Map", self.splatted, QLabel("Cell"), self.cell)
        options.layout().setStretch(1, 1)
        self.widget = page(self._rows, options, self.map_button, self.job.widget, self.summary)
        surfaces.changed.add(self.widget, self._forget_map)
        self._on_files_changed()

    def follow_fields(self) -> None:
        self._forget_map()
        for file in self.files:
            file.forget()
            file.source.follow_fields()

    def refresh(self) -> None:
        if not self.job.busy and self._scene.overlays.get(DENSITY) is None:
            self._forget_map()
        for file in self.files:
            file.show_layer()

    def _on_files_changed(self) -> None:
        """There is always an empty row, for one more."""
        self._forget_map()
        if all(file.source.imported for file in self.files):
            self.files.append(file := PointFile(self._bench, self._on_files_changed))
            self.parts.append(file)
            self._rows.layout().addWidget(file.widget)

    def _forget_map(self) -> None:
        if self.summary.value or self.job.busy:
            self.job.drop()
            self.summary.value = ""
            self._scene.overlays.remove(DENSITY)

    def _splat(self) -> None:
        source, placed = self.splatted.currentText().lower(), self._surfaces.placed
        parts: list[NDArray[Any]] = [f.zyx for f in self.files if "points" in source]
        parts += placed.grids.values() if placed and "surfaces" in source else ()
        with reported(self._bench.problems):
            if not any(part.size for part in parts):
                raise BrickpoolError(
                    f"There are no {source.replace('and', 'or')}. Open some first."
                )
            where = self._bench.setting, self._bench.loaded.field.pool.device
            self.job.submit(partial(_density, parts, *where, round(self.cell.value())))

    def _show_map(self, answer: tuple[NDArray[np.float32], int]) -> None:
        counts, side = answer
        untouched, with_data = np.count_nonzero(counts == 0), np.count_nonzero(counts >= 0)
        self.summary.value = (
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
        first = np.array(self._bench.region.start) // side * side + side // 2
        self._scene.overlays.put(DENSITY, layer, step=side, first=triple(first))
        self._scene.grid.label(layer)


def _read(given: str, progress: Progress) -> Opened[File]:
    found = read_collections(path := local_file(given))
    summary = f"{len(found.zyx):,} point(s) in {len(set(found.names)):,} collection(s)"
    return Opened((path, found), summary, found.zyx)


def _marks(
    imported: Imported[File], samplers: dict[str, "Sampler"], region: Region, progress: Progress
) -> _Marks:
    """Points outside the region would stretch the sliders, and shift their steps."""
    from napari_brickpool.sheets.lines import values_at

    path, found = imported.opened.content
    is_shown = within(zyx := imported.frame.to_voxels(found.zyx), region)
    features = {"collection": found.names[is_shown], "winding": found.windings[is_shown]}
    for name, sampler in samplers.items():
        for part, values in values_at(sampler, zyx[is_shown]).items():
            suffix = part.partition("_")[2]
            features[f"{name} {suffix}".rstrip()] = values
    return _Marks(path, zyx[is_shown], found.colours[is_shown], features, int((~is_shown).sum()))


def _density(
    parts: Iterable[NDArray[Any]], setting: Setting, device: Any, side: int, progress: Progress
) -> tuple[NDArray[np.float32], int]:
    from napari_brickpool.pool.devices import to_host
    from napari_brickpool.sheets.density import splat

    points = np.concatenate([part.reshape(-1, 3) for part in parts], dtype=np.float32)
    return to_host(splat(points, setting.placement, setting.region, side, device)), side
