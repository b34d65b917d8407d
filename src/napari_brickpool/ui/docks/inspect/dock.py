"""The dock itself: the read-out above, and the rest in tabs."""

from napari.components import ViewerModel
from qtpy.QtWidgets import QTabWidget, QWidget

from napari_brickpool.ui.controllers.viewer import controllers_of
from napari_brickpool.ui.docks.inspect.export_tab import ExportTab
from napari_brickpool.ui.docks.inspect.layers_tab import LayersTab
from napari_brickpool.ui.docks.inspect.position_panel import PositionPanel
from napari_brickpool.ui.docks.inspect.preview_tab import PreviewTab
from napari_brickpool.ui.docks.inspect.region_tab import RegionTab
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.widgets.kit import ACTION, column, follow, line, scrolling


class InspectDock(QWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(minimumWidth=370)
        self.subject = subject = Subject(controllers_of(napari_viewer))
        self.scene, self.problems = scene, problems = subject.scene, subject.problems
        self.position, self.region = PositionPanel(scene, problems), RegionTab(subject)
        self.preview = PreviewTab(subject)
        self.layers = LayersTab(subject)
        self.export = ExportTab(subject)
        self.tabs = QTabWidget(enabled=bool(scene.fields))
        for name in ("region", "preview", "layers", "export"):
            self.tabs.addTab(scrolling(getattr(self, name)), name.capitalize())
        column(self.position, line("Field", subject.field), self.tabs, problems, into=self)
        self.layout().setContentsMargins(6, 6, 6, 6)
        follow(self, scene.changed, lambda: self.tabs.setEnabled(bool(scene.fields)))
        follow(self, scene.workspace.events.preview, lambda: problems.report(ACTION, ""))
