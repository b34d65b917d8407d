"""The dock itself: the scan, and one step under another."""

from napari.components import ViewerModel

from napari_brickpool.ui.docking import TRACE
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.sheets.workbench import Workbench
from napari_brickpool.ui.docks.trace.labels_step import LabelsStep
from napari_brickpool.ui.docks.trace.normals_step import NormalsStep
from napari_brickpool.ui.docks.trace.patch_step import PatchStep
from napari_brickpool.ui.docks.trace.umbilicus_step import UmbilicusStep
from napari_brickpool.ui.scene.scene import NO_FIELD
from napari_brickpool.ui.widgets.kit import Choice, Fold, column, follow, heading, line, note


class TraceDock(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, TRACE)
        tracer = self._tracer = self.controllers.tracer
        bench = Workbench(self, lambda: tracer.scan or self.scene.named(""))
        self.scan = Choice(tip="The field that the steps read, and that a patch shows")
        self.scan.activated.connect(lambda: self.workspace.edit("tracing", field=self.scan.value))
        self.normals, self.umbilicus = NormalsStep(bench), UmbilicusStep(bench)
        self.patch, self.labels = PatchStep(bench), LabelsStep(bench)
        tip = "Paint a few strokes, and let a random walker label the rest"
        self.labelling, self.no_field = (
            Fold("Labels from scribbles", tip, self.labels),
            note(NO_FIELD),
        )
        self._steps = column(
            line("Scan", self.scan),
            *(heading("1  Normals"), self.normals, heading("2  Umbilicus"), self.umbilicus),
            *(heading("3  Sheet"), self.patch, self.labelling),
        )
        self.lay_out(self.no_field, self._steps)
        for signal in (self.scene.changed, self.workspace.events.tracing):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        scan, is_loaded = self._tracer.scan, bool(self.scene.fields)
        self.scan.offer({each.name: each.name for each in self._tracer.scans}, scan and scan.name)
        self.no_field.setVisible(not is_loaded)
        self._steps.setEnabled(is_loaded)
        for step in (self.normals, self.umbilicus, self.patch, self.labels):
            step.refresh()
