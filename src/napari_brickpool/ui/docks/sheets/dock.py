"""The dock itself: a field, and a tab for each tool."""

from napari.components import ViewerModel
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QFrame, QScrollArea, QTabWidget, QWidget

from napari_brickpool.ui.controllers.scene import scene_of
from napari_brickpool.ui.docks.sheets.line_tab import LineTab
from napari_brickpool.ui.docks.sheets.plane_tab import PlaneTab
from napari_brickpool.ui.docks.sheets.points_tab import PointsTab
from napari_brickpool.ui.docks.sheets.surfaces_tab import SurfacesTab
from napari_brickpool.ui.docks.sheets.tab import Tab
from napari_brickpool.ui.docks.sheets.unroll_tab import UnrollTab
from napari_brickpool.ui.docks.sheets.workbench import GUIDE, Workbench
from napari_brickpool.ui.widgets.controls import note
from napari_brickpool.ui.widgets.field_choice import NO_FIELD
from napari_brickpool.ui.widgets.layout import ACTION, column, line


class SheetsDock(QWidget):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__()
        self.scene = scene = scene_of(napari_viewer)
        self.bench = bench = Workbench(scene)
        self.problems = bench.problems
        self.plane, self.unroll, self.line = PlaneTab(bench), UnrollTab(bench), LineTab(bench)
        self.surfaces = SurfacesTab(bench)
        self.points = PointsTab(bench, self.surfaces)
        self.tabs = QTabWidget()
        self._tabs: list[Tab] = []
        for name in ("plane", "unroll", "surfaces", "line", "points"):
            self._tabs.append(tab := getattr(self, name))
            page = QScrollArea(widgetResizable=True, frameShape=QFrame.Shape.NoFrame)
            page.setWidget(tab.widget)
            self.tabs.addTab(page, name.capitalize())
        self.no_field = note()
        self.no_field.value = NO_FIELD
        rows = line("Field", bench.field), self.no_field, self.tabs, bench.said
        column(*rows, self.problems.widget, into=self).layout().setContentsMargins(6, 6, 6, 6)
        self.setMinimumWidth(400)
        self._fields: list[object] | None = None
        self._colouring = scene.colouring
        self.tabs.currentChanged.connect(self._on_tab_chosen)
        bench.field.currentIndexChanged.connect(self._refresh)
        scene.changed.add(self, self._on_scene_changed)
        self._on_scene_changed()

    @property
    def busy(self) -> bool:
        """Whether any work is under way or waiting."""
        return self.scene.busy or any(tab.busy for tab in self._tabs)

    def showEvent(self, event: QShowEvent) -> None:
        self._refresh()

    def _refresh(self) -> None:
        if self.scene.fields and not self.scene.is_editing:
            self._tabs[self.tabs.currentIndex()].refresh()

    def _on_tab_chosen(self) -> None:
        self.bench.said.visible = False
        for origin in (ACTION, "sheet", "plane", "unrolled", "line"):  # a refresh finds them again
            self.problems.report(origin, "")
        self.scene.overlays.stop_drawing()
        self.scene.overlays.cuts(GUIDE).hide()
        self._refresh()

    def _on_scene_changed(self) -> None:
        scene = self.scene
        self.problems.report(
            "bricks", "\n".join(filter(None, (scene.problems, *scene.overlays.problems)))
        )
        self.bench.follow_scene()
        self.tabs.setEnabled(bool(scene.fields))
        self.no_field.visible = not scene.fields
        fields: list[object] = [(each, each.field, each.where) for each in scene.fields]
        are_new, is_recoloured = fields != self._fields, scene.colouring != self._colouring
        self._fields, self._colouring = fields, scene.colouring
        for tab in self._tabs if are_new else ():
            tab.follow_fields()
        if are_new or is_recoloured:
            self._refresh()
