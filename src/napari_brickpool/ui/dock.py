"""The "Brick pool" dock."""

import os
from typing import Any

from magicgui.widgets import Container
from napari.components import ViewerModel
from qtpy.QtWidgets import QDockWidget

from napari_brickpool.formats.places import PathLike
from napari_brickpool.region import Roi
from napari_brickpool.ui.controls import ProblemBox
from napari_brickpool.ui.drops import DropCatcher
from napari_brickpool.ui.load_panel import LoadPanel
from napari_brickpool.ui.preview_panel import PreviewPanel
from napari_brickpool.ui.scene import scene_of


class BrickPoolDock(Container[Any]):
    """Needs only a `ViewerModel`, so it also runs where there is no display."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(labels=False)
        self.scene = scene = scene_of(napari_viewer)
        self.problems = ProblemBox()
        self.loading = LoadPanel(scene, self.problems)
        self.previewing = PreviewPanel(scene, self.problems)
        self.extend([self.loading.widget, self.previewing.widget, self.problems.widget])
        self.margins = (6, 6, 6, 6)
        self.native.layout().addStretch(1)
        self.native.setMinimumWidth(330)
        self._drops = DropCatcher(self.native, self.open)

        scene.on_change = listener = self._on_scene_changed

        def stop_listening() -> None:
            if scene.on_change is listener:
                scene.on_change = None

        self.native.destroyed.connect(stop_listening)
        self._on_scene_changed()

    @property
    def busy(self) -> bool:
        """Whether any work is under way or waiting."""
        return self.loading.busy or self.previewing.busy or self.scene.redrawing.busy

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
        self.previewing.on_scene_changed()
