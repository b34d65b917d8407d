"""The "Brick pool" dock."""

import os
from typing import Any

from magicgui.widgets import Container, PushButton
from napari.components import ViewerModel
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QDockWidget

from napari_brickpool.core.region import Roi
from napari_brickpool.io.paths import PathLike
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.picture import Colouring
from napari_brickpool.ui.controllers.scene import scene_of
from napari_brickpool.ui.controllers.settings import recalled, remember
from napari_brickpool.ui.docks.main.load_panel import LoadPanel
from napari_brickpool.ui.plugin.docking import INSPECT, SHEETS, open_dock
from napari_brickpool.ui.plugin.drops import DropCatcher
from napari_brickpool.ui.warming import set_up_units
from napari_brickpool.ui.widgets.controls import ProblemBox
from napari_brickpool.ui.widgets.legend import Legend
from napari_brickpool.ui.widgets.preview_panel import PreviewPanel


class BrickPoolDock(Container[Any]):
    """Needs only a `ViewerModel`, so it also runs where there is no display."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self.scene = scene = scene_of(napari_viewer)
        self.problems = ProblemBox()
        self.loading = LoadPanel(scene, self.problems)
        self.previewing = PreviewPanel(scene, self.problems)
        names = {each.name: each for each in Colouring}
        first = names.get(recalled("colouring"), Colouring.DIRECTION)
        self.legend = Legend(scene.colouring if scene.fields else first, self._on_recoloured)
        scene.colouring = self.legend.colouring.value
        self.inspect_button = PushButton(text="Inspect…", tooltip="Read out, measure and export")
        self.sheets_button = PushButton(text="Sheets…", tooltip="Planes, surfaces and lines")
        self.inspect_button.clicked.connect(lambda: open_dock(scene.viewer, INSPECT))
        self.sheets_button.clicked.connect(lambda: open_dock(scene.viewer, SHEETS))
        self.loading.buttons.extend([self.inspect_button, self.sheets_button])
        parts = self.loading, self.previewing, self.legend, self.problems
        self.extend([part.widget for part in parts])
        self.margins = (6, 6, 6, 6)
        self.native.layout().setSpacing(4)
        self.native.layout().addStretch(1)
        self.native.setMinimumWidth(330)
        self._drops = DropCatcher(self.native, self.open)
        QTimer(self.native, singleShot=True, timeout=set_up_units).start()

        scene.changed.add(self.native, self._on_scene_changed)
        self._on_scene_changed()

    @property
    def busy(self) -> bool:
        """Whether any work is under way or waiting."""
        return self.loading.busy or self.scene.busy

    def open(
        self,
        *paths: PathLike,
        roi: Roi = None,
        device: str | None = None,
        memory: str | None = None,
        ct: PathLike | None = None,
    ) -> None:
        """Load the fields at `paths` in the background, over the scan at `ct` if there is one."""
        if isinstance(frame := self.native.parent(), QDockWidget):
            frame.show()
            frame.raise_()
        if device is not None:
            self.loading.device.choose(device)
        if memory is not None:
            self.loading.device.limit.value = str(memory)
        scan = None if ct is None else os.fspath(ct)
        self.loading.open(tuple(os.fspath(path) for path in paths), roi, scan, then_load=True)

    def _on_scene_changed(self) -> None:
        self.loading.on_scene_changed()
        self.legend.set_visible(any(f.field.kind is Kind.NORMALS for f in self.scene.fields))
        has_window = hasattr(self.scene.viewer, "window")
        self.inspect_button.enabled = self.sheets_button.enabled = has_window

    def _on_recoloured(self, colouring: Colouring) -> None:
        self.scene.recolour(colouring)
        self.problems.report("settings", remember(colouring=colouring.name))
