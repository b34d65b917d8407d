"""An oblique plane through a point."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QCheckBox, QLabel, QLineEdit

from napari_brickpool.model.cuts import Cutter
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.positions import format_xyz, parse_xyz
from napari_brickpool.model.sections import plane_axes, tilt_and_turn
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.docks.sheets.jobs import StepFor
from napari_brickpool.ui.docks.sheets.live_job import LiveJob
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.tab import Page, Tab
from napari_brickpool.ui.docks.sheets.workbench import GUIDE, Workbench, sampler_of
from napari_brickpool.ui.widgets.dial import Dial, number_box
from napari_brickpool.ui.widgets.layout import line, reported

if TYPE_CHECKING:
    from napari_brickpool.sheets.plane import Plane

_HINT = "Click a sheet in the viewer."


class PlaneTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self._point: Triple | None = None
        self.point = QLineEdit(placeholderText="x, y, z in pool voxels", returnPressed=self._typed)
        tip = "Each new point turns the plane to the normals there"
        self.along = QCheckBox("Along the sheet", checked=True, toolTip=tip, clicked=self._align)
        self.tilt = Dial("Tilt", 0, 180, self._turned, "Degrees away from the y, x plane")
        self.turn = Dial("Turn", -90, 90, self._turned, "Degrees about z, from x towards y")
        self.size = number_box(2, 99_999, 128, 0, self.refresh, "The plane's side, in voxels")
        self.size.setSingleStep(32)
        self.panel = SectionPanel(bench, "plane", _HINT, self.refresh)
        self._aligning = LiveJob("Finding the sheet", "", self._aligned, self._unaligned)
        self.parts += self.panel, self._aligning
        options = line("Size", self.size, QLabel(), self.along)
        options.layout().setStretch(2, 1)
        rows = line("Point", self.point), options, self.tilt.widget, self.turn.widget
        controls = *rows, self.panel.controls, self._aligning.widget
        self.widget = Page(*controls, picture=self.panel.picture)
        bench.scene.clicked.add(self.widget, self._clicked)

    def follow_fields(self) -> None:
        self._aligning.drop()
        self.along.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)
        self.panel.clear()

    def refresh(self) -> None:
        if self._point is None:
            return
        tilt, turn, size = self.tilt.value, self.turn.value, self.size.value()
        self.panel.sample(partial(_plane, self._point, tilt, turn, size))
        signs = np.array([[(-1, -1), (-1, 1)], [(1, -1), (1, 1)]])
        corners = self._point + signs @ plane_axes(tilt, turn)[:2] * size / 2
        self._scene.overlays.cuts(GUIDE).show(Cutter([corners]))

    def _clicked(self, cursor: Triple) -> None:
        active = self._scene.viewer.layers.selection.active
        if not self.widget.visibleRegion().isEmpty() and (not active or active.mode == "pan_zoom"):
            z, y, x = np.round(cursor).tolist()
            self._move((z, y, x))

    def _typed(self) -> None:
        with reported(self._bench.problems):
            self._move(point := parse_xyz(self.point.text()))
            self._bench.go_to(point)

    def _move(self, point: Triple) -> None:
        self._point = point
        self.point.setText(format_xyz(point))
        self._align()

    def _align(self) -> None:
        from napari_brickpool.sheets.plane import sheet_normal

        self._aligning.drop()
        self._unaligned("")
        normals, point = self._bench.of_kind(Kind.NORMALS), self._point
        if point is None or normals is None or not self.along.isChecked():
            return self.refresh()
        sampler = sampler_of(normals)
        self._aligning.submit(lambda progress: tilt_and_turn(sheet_normal(sampler, point)))

    def _aligned(self, angles: tuple[float, float]) -> None:
        self.tilt.set(angles[0])
        self.turn.set(angles[1])
        self.refresh()

    def _unaligned(self, problem: str) -> None:
        self._bench.problems.report("sheet", problem and f"{problem} The plane was not turned.")
        if problem:
            self.refresh()

    def _turned(self) -> None:
        self.along.setChecked(False)
        self._align()


def _plane(
    point: Triple, tilt: float, turn: float, size: float, step_for: StepFor, device: Any
) -> "Plane":
    from napari_brickpool.sheets.plane import Plane

    step = step_for(size * size)
    return Plane(point, tilt, turn, 2 * round(size / step / 2) + 1, step)
