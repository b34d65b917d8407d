"""The dock itself: a field, and a tab for each tool."""

from typing import get_args

from napari.components import ViewerModel
from qtpy.QtGui import QShowEvent
from qtpy.QtWidgets import QTabWidget

from napari_brickpool.model.workspace import TabName
from napari_brickpool.ui.docking import SHEETS
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.shared import FieldPicker
from napari_brickpool.ui.docks.sheets.density_tab import DensityTab
from napari_brickpool.ui.docks.sheets.line_tab import LineTab
from napari_brickpool.ui.docks.sheets.plane_tab import PlaneTab
from napari_brickpool.ui.docks.sheets.surfaces_tab import SurfacesTab
from napari_brickpool.ui.docks.sheets.unroll_tab import UnrollTab
from napari_brickpool.ui.docks.sheets.workbench import GUIDE, Workbench
from napari_brickpool.ui.scene.scene import NO_FIELD
from napari_brickpool.ui.widgets.kit import ACTION, follow, note

_TABS = get_args(TabName)


class SheetsDock(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, SHEETS)
        self.field = picker = FieldPicker(self.scene, "sheets", "The field that the tools sample")
        self.bench = bench = Workbench(self, lambda: picker.loaded)
        workspace = self.workspace
        self.plane, self.unroll, self.line = PlaneTab(bench), UnrollTab(bench), LineTab(bench)
        self.surfaces = SurfacesTab(bench)
        picker.activated.connect(self.surfaces.show_values)
        self.points = DensityTab(bench, self.surfaces)
        self.tabs, self.no_field = QTabWidget(), note(NO_FIELD)
        for name in _TABS:
            self.tabs.addTab(getattr(self, name), name.replace("points", "density").capitalize())
        self.lay_out(picker, self.no_field, self.tabs)
        self._refs: list[object] | None = None
        self._tab, self._colouring = workspace.sheets.tab, workspace.display.colouring
        self.tabs.setCurrentIndex(_TABS.index(self._tab))
        self.tabs.currentChanged.connect(lambda index: workspace.edit("sheets", tab=_TABS[index]))
        follow(self, workspace.events.sheets, self._follow_choice)
        follow(self, self.scene.changed, self._follow_scene)
        self._follow_scene()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._refresh()

    def _refresh(self) -> None:
        if self.scene.fields and not self.scene.is_editing:
            getattr(self, self._tab).refresh()

    def _follow_choice(self) -> None:
        if (tab := self.bench.workspace.sheets.tab) != self._tab:
            for origin in (
                ACTION,
                "sheet",
                "plane",
                "unroll",
                "line",
            ):  # a refresh finds them again
                self.problems.report(origin, "")
            self._tab = tab
            self.tabs.setCurrentIndex(_TABS.index(tab))
            self.bench.overlays.stop_drawing()
            self.bench.overlays.cuts(GUIDE).hide()
            for each in (self.plane, self.unroll, self.surfaces):
                each.panel.clear()
        self._refresh()

    def _follow_scene(self) -> None:
        if self.scene.is_editing:
            return
        fields, colouring = self.scene.fields, self.bench.workspace.display.colouring
        self.tabs.setEnabled(bool(fields))
        self.no_field.setVisible(not fields)
        refs: list[object] = [each.ref for each in fields]
        are_new, is_recoloured = refs != self._refs, colouring != self._colouring
        self._refs, self._colouring = refs, colouring
        for name in _TABS if are_new else ():
            getattr(self, name).follow_fields()
        if are_new or is_recoloured:
            self._refresh()
