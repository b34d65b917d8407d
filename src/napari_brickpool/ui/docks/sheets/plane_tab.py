"""An oblique plane through the position."""

import math
from functools import partial

import numpy as np
from qtpy.QtWidgets import QCheckBox, QLabel

from napari_brickpool.core.region import Region
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries.sheets import AlignPlane, Oblique
from napari_brickpool.model.sections import plane_axes
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    Dial,
    bind,
    button,
    follow,
    line,
    number_box,
    page,
)

_VERTEX_STEP = 5
"""Voxels between the vertices of a saved plane. That is the usual 20 fit voxels."""


class PlaneTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, self._followed = bench.workspace, bench.workspace.plane
        self._edit = partial(workspace.edit, "plane")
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
        self.panel = SectionPanel(
            bench, "plane", "Click a sheet in the viewer, or go to a position."
        )
        self._aligning = bench.bar(self, "sheet", self.refresh)
        self.save_button = button(
            "Save as tifxyz…", self._save, "Write the plane as a surface for VC3D"
        )
        self.saving = bench.bar(self, ACTION)
        size = line("Size", self.side, QLabel(), self.along, stretch=2)
        controls = size, self.tilt, self.turn, self.panel.controls, self._aligning
        page(*controls, self.save_button, self.saving, into=self)
        self.panel.close_button.clicked.connect(lambda: self._edit(point=None))
        follow(self, bench.controllers.navigator.placed, self._follow_position)
        follow(self, bench.scene.slid, self._on_slid)
        follow(self, workspace.events.plane, self._follow_choice)

    def follow_fields(self) -> None:
        self._aligning.job.drop()
        self.along.setEnabled(self._bench.of_kind(Kind.NORMALS) is not None)
        self.panel.clear()

    def refresh(self) -> None:
        choice = self._workspace.plane
        self.save_button.setEnabled(choice.point is not None)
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

    def _on_slid(self) -> None:
        if not self.panel.isHidden():
            self._follow_position()

    def _follow_position(self) -> None:
        scene = self._scene
        is_wanted = self.is_in_front or not self.panel.isHidden()
        if is_wanted and not scene.is_editing and (view := scene.viewport) is not None:
            self._edit(point=view.sliders)

    def _save(self) -> None:
        choice = self._workspace.plane
        sides = np.linspace(-0.5, 0.5, math.ceil(choice.size / _VERTEX_STEP) + 1) * choice.size
        steps = np.stack(np.meshgrid(sides, sides, indexing="ij"), -1)
        grid = np.add(choice.point or 0, steps @ plane_axes(choice.tilt, choice.turn)[:2])
        # VC3D takes a vertex that is not above z = 0 for a hole.
        is_inside = Region.whole(self._scene.fields[0].facts.frame).holds(grid) & (grid[..., 0] > 0)
        grid[~is_inside] = np.nan
        self._bench.save_surface(self.saving, grid.astype(np.float32), "plane")
