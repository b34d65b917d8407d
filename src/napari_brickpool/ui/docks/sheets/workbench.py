"""What the tabs of the Sheets dock work with, and what the dock asks of each."""

from typing import Any

import numpy as np
from qtpy.QtGui import QResizeEvent
from qtpy.QtWidgets import QBoxLayout, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.shared import FieldPicker, scene_problems
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import column, follow

GUIDE = "section"
"""The layer that shows where the plane or the unrolled view lies."""

_WIDE, _CONTROLS_WIDTH = 720, 360


class Workbench:
    def __init__(self, controllers: Controllers) -> None:
        self.scene = controllers.scene
        self.workspace = controllers.workspace
        self.overlays = controllers.overlays
        self.problems, self.field = scene_problems(self.scene), FieldPicker(self.scene, "sheets")

    @property
    def loaded(self) -> LoadedField:
        return self.field.loaded

    def of_kind(self, kind: Kind) -> LoadedField | None:
        """Give the chosen field if it is of that kind, and else the first that is."""
        fields = (self.loaded, *self.scene.fields) if self.scene.fields else ()
        return next((each for each in fields if each.kind is kind), None)

    def bar(self, owner: QWidget, origin: object, on_failure: Any = lambda: None) -> JobBar:
        """Make a job for work that follows its controls. Its Cancel counts as a failure."""

        def report(problem: str) -> None:
            self.problems.report(origin, problem)
            if problem:
                on_failure()

        def on_cancelled() -> None:
            job.say("")
            report(f"{job.activity} was cancelled.")

        job = self.scene.job(report, owner)
        follow(owner, job.cancelled, on_cancelled)
        return JobBar(job)

    def go_to(self, point: Triple) -> None:
        with self.problems.catching():
            if not np.isfinite(point).all():
                raise BrickpoolError("There is no valid quad there.")
            region = self.loaded.region
            if not region.covers(Region.cell(np.round(np.clip(point, -1, 2**31)).tolist())):
                raise BrickpoolError(
                    f"x, y, z = {format_xyz(point, 0)} is outside the loaded region ({region})."
                )
            if (view := self.scene.viewport) is not None:
                view.go_to(point)


class Tab(QWidget):
    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self._bench, self._scene, self._workspace = bench, bench.scene, bench.workspace
        self._controls: QWidget | None = None

    def follow_fields(self) -> None:
        """Fields were loaded, unloaded, masked or calibrated anew."""

    def refresh(self) -> None:
        """The tab has come to the front, or what it shows has changed."""

    def lay_out(self, *controls: Any, picture: QWidget) -> None:
        """Put the controls above the picture, or beside it in a wide dock."""
        self._controls = column(*controls)
        self._controls.layout().addStretch()
        layout = QBoxLayout(QBoxLayout.Direction.TopToBottom, self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.addWidget(self._controls)
        layout.addWidget(picture, 1)

    def resizeEvent(self, event: QResizeEvent) -> None:
        if self._controls is not None:
            is_wide, directions = self.width() >= _WIDE, QBoxLayout.Direction
            self.layout().setDirection(
                directions.LeftToRight if is_wide else directions.TopToBottom
            )
            self._controls.setMaximumWidth(_CONTROLS_WIDTH if is_wide else _WIDE)
