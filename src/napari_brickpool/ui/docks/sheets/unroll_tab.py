"""The scroll unrolled around an umbilicus."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Points as PointsLayer

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.io.annotations import read_umbilicus_file
from napari_brickpool.io.maps import local_file
from napari_brickpool.model.cuts import Cutter
from napari_brickpool.model.sections import Points
from napari_brickpool.sheets.frames import stated_frame
from napari_brickpool.sheets.umbilicus import Umbilicus
from napari_brickpool.sources.occupancy import rows_in
from napari_brickpool.ui.docks.sheets.import_row import FileKind, ImportRow, Opened
from napari_brickpool.ui.docks.sheets.jobs import StepFor
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.tab import Page, Tab
from napari_brickpool.ui.docks.sheets.workbench import GUIDE, Workbench
from napari_brickpool.ui.widgets.dial import Dial
from napari_brickpool.ui.widgets.layout import button, line, narrow_choice

if TYPE_CHECKING:
    from napari_brickpool.sheets.sections import Section
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

PLACED = "umbilicus"

_HINT = "Open an umbilicus, or place points."
_VIEWS = "Angle against radius, at the slider's z", "Angle against z, at a radius"
_FILES = "JSON or text (*.json *.txt *.csv *.tsv)"
_MARK_RADIUS = 1 / 150
"""Of the region's width."""


class UnrollTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        kind = FileKind("Axis", "An umbilicus file", _read, is_axis=True, files=_FILES)
        self.source = ImportRow(bench, kind, self.refresh)
        tip = "Click the scroll's centre on a few z slices"
        self.place_button = button("Place points", self._place, tip)
        self.source.path.parent().layout().addWidget(self.place_button)
        self.view = narrow_choice()
        self.view.addItems(_VIEWS)
        self.view.currentIndexChanged.connect(lambda: self.refresh())
        self.radius = Dial("Radius", 1, 1, self.refresh, "Voxels from the umbilicus")
        self.radius.widget.setEnabled(False)
        self.panel = SectionPanel(bench, "unrolled", _HINT, self.refresh)
        self.parts += self.panel, self.source.job
        rows = self.source.widget, line("View", self.view), self.radius.widget
        self.widget = Page(*rows, self.panel.controls, picture=self.panel.picture)
        self._z: int | None = None
        bench.scene.slid.add(self.widget, self._slid)
        bench.scene.overlays.edited.add(self.widget, self._edited)

    def follow_fields(self) -> None:
        self._z = None
        self.panel.clear()
        self.source.follow_fields()
        if self._scene.fields:
            most = math.ceil(math.hypot(*self._bench.loaded.placement.frame[1:]) / 2)
            self.radius.set(self.radius.value if self.radius.value > 1 else max(most // 4, 1), most)

    def refresh(self) -> None:
        is_disc, guide = not self.view.currentIndex(), self._scene.overlays.cuts(GUIDE)
        self.radius.widget.setEnabled(not is_disc)
        if not self.widget.isVisible() or (position := self._scene.position) is None:
            return
        try:
            umbilicus, problem = self._umbilicus(), ""
        except BrickpoolError as error:
            umbilicus, problem = None, str(error)
        if umbilicus is None:
            self.panel.clear(problem)
            return guide.hide()
        region, self._z = self._bench.region, position[0] if is_disc else None
        self.panel.sample(
            partial(_section, umbilicus, self._bench.loaded, self._z, self.radius.value)
        )
        radii = [max(region.shape[1:]) * _MARK_RADIUS] + ([] if is_disc else [self.radius.value])
        guide.show(Cutter([umbilicus.tube(radius, region) for radius in radii[::-1]]))

    def _umbilicus(self) -> Umbilicus | None:
        """A file goes before placed points, of which the newest at each z counts."""
        if (imported := self.source.imported) is not None:
            return Umbilicus(imported.frame.to_voxels(imported.opened.content))
        layer = self._scene.overlays.get(PLACED)
        if layer is None or not len(layer.data) or self.source.unread:
            return None
        points = self._scene.overlays.voxels(layer, layer.data)[::-1]
        return Umbilicus(points[np.unique(points[:, 0], return_index=True)[1]])

    def _place(self) -> None:
        overlays, viewer = self._scene.overlays, self._scene.viewer
        if (layer := overlays.get(PLACED)) is None:
            size = max(self._bench.region.shape[1:]) * _MARK_RADIUS * 2
            layer = PointsLayer(name=PLACED, ndim=3, size=size, face_color="lime")
            overlays.put(PLACED, layer, is_drawn=True)
        viewer.dims.ndisplay = 2
        self._scene.look_along(0)
        viewer.layers.selection.active, layer.mode = layer, "add"
        self.source.close()
        self.refresh()

    def _edited(self, key: object) -> None:
        if key == PLACED:
            self.refresh()

    def _slid(self) -> None:
        if self._z is None or self._scene.is_editing:  # when the chosen field may be closed
            return
        if (position := self._scene.position) and position[0] != self._z:
            self.refresh()


def _read(path: str, progress: Progress) -> Opened[Points]:
    file = read_umbilicus_file(local_file(path))
    points, scale = file.zyx, file.coordinate_scale
    scaled = f" times the dataset's coordinate_scale of {scale:g}" if scale != 1 else ""
    return Opened(points, f"{len(points):,} point(s){scaled}", points, partial(stated_frame, file))


def _section(
    umbilicus: Umbilicus,
    loaded: "LoadedField",
    z: int | None,
    radius: float,
    step_for: StepFor,
    device: Any,
) -> "Section":
    from napari_brickpool.sheets.unrolling import Cylinder, Disc

    region = loaded.region
    if z is None:
        step = step_for(math.tau * radius * region.shape[0])
        return Cylinder(umbilicus, radius, region.ends[0], step)
    reach = min(umbilicus.farthest(z, region), _farthest_brick(loaded, umbilicus.at(z)))
    return Disc(umbilicus, z, reach, step_for(math.tau * reach * reach))


def _farthest_brick(loaded: "LoadedField", centre: Points) -> float:
    """In y and x, among those of any z, so that the picture keeps its size as the slider moves."""
    source, own = loaded.placement.source, loaded.own_region
    cells = np.argwhere(rows_in(source, own).any(0)) + own.in_bricks(source.brick_shape).start[1:]
    side = np.divide(source.brick_shape, loaded.placement.ratio)[1:]
    corners = np.abs((cells + 0.5) * side - centre[1:]) + side / 2
    return float(np.hypot(*corners.T).max(initial=1))
