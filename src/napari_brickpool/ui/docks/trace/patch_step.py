"""Trace a sheet from a click, correct it with further ones, and save it."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QCheckBox, QLabel

from napari_brickpool.model.queries.sheets import Flat
from napari_brickpool.ui.controllers.tracer import PATCH
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    bind,
    button,
    column,
    follow,
    line,
    note,
    number_box,
)

_RELEASE_MS = 20


class PatchStep(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, tracer = bench.workspace, bench.controllers.tracer
        self._tracer = tracer
        self._flattened: object = None
        tip = "While this is ticked, a click in the viewer or a typed position goes to the patch"
        self.armed, self.hint = QCheckBox("Trace where I click", toolTip=tip), note()
        self.armed.toggled.connect(self.refresh)
        tip = "Keep the patch in the middle of the bright sheet, by the scan or signed distance"
        self.snaps = bind(QCheckBox("Snap", toolTip=tip), workspace, PATCH, "snaps")
        tip = "How many voxels the patch spans along the sheet, each way"
        self.side = bind(number_box(8, 4096, 0, tip), workspace, PATCH, "size")
        tip = "Voxels from one vertex to the next"
        self.spacing = bind(number_box(1, 100, 0, tip), workspace, PATCH, "spacing")
        self.undo_button = button("Undo click", tracer.undo, "Take back the last click")
        self.new_button = button("New patch", tracer.start_over, "Drop this patch")
        tip = "Write the patch for VC3D and the fitter"
        self.save_button = button("Save as tifxyz…", self._save, tip)
        self.bar, self.saving = JobBar(tracer.job), bench.bar(self, ACTION)
        self.panel = SectionPanel(bench, PATCH, "")
        column(
            line(
                "Size", self.side, QLabel(" Spacing"), self.spacing, QLabel(), self.snaps, stretch=4
            ),
            *(self.armed, self.hint, self.bar, self.panel.controls),
            line(self.undo_button, self.new_button, self.save_button),
            self.saving,
            into=self,
        )
        self._release = bench.scene.delay(self._on_released, _RELEASE_MS, self)
        follow(self, bench.controllers.navigator.placed, self._on_placed)
        for signal in (tracer.changed, workspace.events.patch):
            follow(self, signal, self.refresh)
        follow(self, tracer.changed, self._forget_saving)

    def refresh(self) -> None:
        tracer, choice = self._tracer, self._workspace.patch
        self.armed.setEnabled(tracer.normals is not None)
        self.snaps.setEnabled(tracer.can_snap)
        for each in (self.undo_button, self.new_button):
            each.setEnabled(bool(choice.clicks))
        self.save_button.setEnabled(tracer.grid is not None)
        self.panel.controls.setVisible(tracer.grid is not None)
        hint = (
            "Where the line strays, click the right sheet." if choice.clicks else "Click a sheet."
        )
        hint *= self.armed.isChecked()
        self.hint.setText("Estimate or load normals first." if tracer.normals is None else hint)
        if tracer.grid is None or not self._scene.fields:
            self._flattened = None
            return self.panel.clear()
        subject = id(tracer.grid), self._bench.loaded.ref, choice
        if subject != self._flattened:
            self._flattened = subject
            self.panel.sample(Flat(PATCH, tracer.grid))

    def _forget_saving(self) -> None:
        """The note that a patch was written would pass for one about the next patch."""
        self.saving.job.say("")

    def _on_placed(self) -> None:
        if self.armed.isChecked() and self.is_in_front and not self._bench.is_going:
            self._release.start()

    def _on_released(self) -> None:
        """In three planes a drag moves the position, and only its end is a click."""
        if QApplication.mouseButtons() != Qt.MouseButton.NoButton:
            self._release.start()
        elif (view := self._scene.viewport) is not None and self._tracer.normals is not None:
            self._tracer.click(view.sliders)

    def _save(self) -> None:
        if self._tracer.grid is not None:
            self._bench.save_surface(self.saving, self._tracer.grid, PATCH)
