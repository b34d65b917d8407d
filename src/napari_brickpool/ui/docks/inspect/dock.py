"""The dock itself: the read-out above, and the rest in tabs."""

from napari.components import ViewerModel
from qtpy.QtWidgets import QTabWidget

from napari_brickpool.ui.docking import INSPECT
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.inspect.export_tab import ExportTab
from napari_brickpool.ui.docks.inspect.layers_tab import LayersTab
from napari_brickpool.ui.docks.inspect.measure_tab import MeasureTab
from napari_brickpool.ui.docks.inspect.read_out import ReadOut
from napari_brickpool.ui.docks.shared import FieldPicker, RegionNote
from napari_brickpool.ui.widgets.kit import ACTION, follow


class InspectDock(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, INSPECT)
        scene, problems = self.scene, self.problems
        self.field = FieldPicker(scene, "inspecting", "The field that the tabs below are about")
        self.read_out, self.region = ReadOut(scene), RegionNote(scene)
        self.measure = MeasureTab(scene, self.field, problems)
        self.layers = LayersTab(self.controllers, self.field, problems)
        self.export = ExportTab(self.controllers, self.field, problems)
        self.tabs = QTabWidget(enabled=bool(scene.fields))
        for name in ("measure", "layers", "export"):
            self.tabs.addTab(getattr(self, name), name.capitalize())
        self.lay_out(self.read_out, self.field, self.region, self.tabs)
        follow(self, scene.changed, lambda: self.tabs.setEnabled(bool(scene.fields)))
        follow(self, scene.workspace.events.preview, lambda: problems.report(ACTION, ""))
