"""The dock itself: the read-out above, and the rest in tabs."""

from napari.components import ViewerModel
from qtpy.QtWidgets import QFrame, QScrollArea, QTabWidget, QWidget

from napari_brickpool.ui.controllers.scene import scene_of
from napari_brickpool.ui.docks.inspect.export_tab import ExportTab
from napari_brickpool.ui.docks.inspect.layers_tab import LayersTab
from napari_brickpool.ui.docks.inspect.position_panel import PositionPanel
from napari_brickpool.ui.docks.inspect.preview_tab import PreviewTab
from napari_brickpool.ui.docks.inspect.region_tab import RegionTab
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.widgets.controls import ProblemBox
from napari_brickpool.ui.widgets.layout import ACTION, column, line


class InspectDock(QWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.scene = scene = scene_of(napari_viewer)
        self.problems = problems = ProblemBox()
        self.subject = subject = Subject(scene)
        self.position = PositionPanel(scene, problems)
        self.preview = PreviewTab(scene, subject, problems)
        self.region = RegionTab(scene, subject, problems)
        self.layers = LayersTab(scene, subject, problems)
        self.export = ExportTab(scene, subject, problems)
        self.tabs = QTabWidget()
        for name in ("region", "preview", "layers", "export"):
            page = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
            page.setWidget(getattr(self, name).widget)
            self.tabs.addTab(page, name.capitalize())
        rows = self.position.widget, line("Field", subject.field), self.tabs, problems.widget
        column(*rows, into=self).layout().setContentsMargins(6, 6, 6, 6)
        self.setMinimumWidth(370)
        scene.changed.add(self, self._on_scene_changed)
        self._choice = scene.previewer.choice
        scene.previewer.changed.add(self, self._on_preview_changed)
        self._on_scene_changed()

    @property
    def busy(self) -> bool:
        """Whether any work is under way or waiting."""
        parts = self.scene, self.position, self.preview, self.region, self.layers, self.export
        return any(part.busy for part in parts)

    def _on_preview_changed(self) -> None:
        if (choice := self.scene.previewer.choice) is not self._choice:
            self._choice = choice
            self.problems.report(ACTION, "")

    def _on_scene_changed(self) -> None:
        self.problems.report("bricks", self.scene.problems)
        for part in (self.subject, self.position, self.region, self.layers):
            part.follow_scene()
        self.tabs.setEnabled(bool(self.scene.fields))
