"""An oblique plane through a point."""

from functools import partial

import numpy as np
from qtpy.QtWidgets import QCheckBox, QLabel, QLineEdit

from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.positions import format_xyz, parse_xyz
from napari_brickpool.model.queries.sheets import AlignPlane, Oblique
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import Dial, bind, follow, line, number_box, show_text


class PlaneTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, self._followed = bench.workspace, bench.workspace.plane
        self._edit = partial(workspace.edit, "plane")
        self.point = QLineEdit(placeholderText="x, y, z in pool voxels", returnPressed=self._typed)
        tip = "Each new point turns the plane to the normals there"
        self.along = bind(
            QCheckBox("Along the sheet", toolTip=tip), workspace, "plane", "is_along_sheet"
        )
        self.tilt = Dial("Tilt", 0, 180, "Degrees away from the y, x plane")
        self.turn = Dial("Turn", -90, 90, "Degrees about z, from x towards y")
        for name in ("tilt", "turn"):
            getattr(self, name).bind(workspace, "plane", name, is_along_sheet=False)
        self.side = bind(
            number_box(2, 99_999, 0, "The plane's side, in voxels"), workspace, "plane", "size"
        )
        self.side.setSingleStep(32)
        self.panel = SectionPanel(bench, "plane", "Click a sheet in the viewer.")
        self._aligning = bench.bar(self, "sheet", self.refresh)
        rows = line("Point", self.point), line("Size", self.side, QLabel(), self.along, stretch=2)
        self.lay_out(
            *rows, self.tilt, self.turn, self.panel.controls, self._aligning, picture=self.panel
        )
        follow(self, bench.scene.clicked, self._clicked, takes=1)
        follow(self, workspace.events.plane, self._follow_choice)

    def follow_fields(self) -> None:
        self._aligning.job.drop()
        self.along.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)
        self.panel.clear()

    def refresh(self) -> None:
        choice = self._workspace.plane
        show_text(self.point, "" if choice.point is None else format_xyz(choice.point))
        if choice.point is None or not self._scene.fields:
            return self.panel.clear()
        self.panel.sample(Oblique(choice.point, choice.tilt, choice.turn, choice.size))

    def _follow_choice(self) -> None:
        old, new = self._followed, self._workspace.plane
        self._followed, normals = new, self._bench.of_kind(Kind.NORMALS)
        if (old.point, old.is_along_sheet) != (new.point, new.is_along_sheet):
            self._aligning.job.drop()
            self._bench.problems.report("sheet", "")
            if new.point is not None and new.is_along_sheet and normals is not None:
                work = self._scene.work(AlignPlane(normals.ref, new.point))
                return self._aligning.job.start(work, self._aligned, "Finding the sheet")
        self.refresh()

    def _aligned(self, angles: tuple[float, float]) -> None:
        before = self._workspace.plane
        self._edit(tilt=round(angles[0], 1), turn=round(angles[1], 1))
        if self._workspace.plane == before:
            self.refresh()

    def _clicked(self, cursor: Triple) -> None:
        active = self._scene.viewer.layers.selection.active
        if not self.visibleRegion().isEmpty() and (not active or active.mode == "pan_zoom"):
            self.point.setModified(False)
            self._edit(point=tuple(np.round(cursor).tolist()))

    def _typed(self) -> None:
        with self._bench.problems.catching():
            point = parse_xyz(self.point.text())
            self.point.setModified(False)
            self._edit(point=point)
            self._bench.go_to(point)
