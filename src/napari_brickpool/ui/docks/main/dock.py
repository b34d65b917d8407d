"""The "Brick pool" dock."""

import os

from napari.components import ViewerModel
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Roi
from napari_brickpool.engine.user_files.paths import is_only_ours, is_workspace
from napari_brickpool.ui.controllers.viewer import controllers_of
from napari_brickpool.ui.docking import INSPECT, SHEETS, open_dock
from napari_brickpool.ui.docks.main.legend import Legend
from napari_brickpool.ui.docks.main.load_panel import LoadPanel
from napari_brickpool.ui.docks.main.workspace_panel import WorkspacePanel
from napari_brickpool.ui.docks.shared import PreviewPanel, scene_problems
from napari_brickpool.ui.napari_internals import set_up_units
from napari_brickpool.ui.widgets.kit import button, page

Path = str | os.PathLike[str]


class BrickPoolDock(QWidget):
    """It needs only a `ViewerModel`, so it also runs where there is no display."""

    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(minimumWidth=330, acceptDrops=True)
        self.controllers = controllers = controllers_of(napari_viewer)
        self.scene, self.workspace = scene, _ = controllers.scene, controllers.workspace
        self.problems = problems = scene_problems(scene)
        self.loading = LoadPanel(controllers, problems, self._open)
        self.keeping = WorkspacePanel(controllers, problems, self.open)
        self.previewing, self.legend = PreviewPanel(controllers, problems), Legend(scene, problems)
        self.inspect_button = button(
            "Inspect…", lambda: open_dock(scene.viewer, INSPECT), "Read out, measure and export"
        )
        self.sheets_button = button(
            "Sheets…", lambda: open_dock(scene.viewer, SHEETS), "Planes, surfaces and lines"
        )
        for each in (self.inspect_button, self.sheets_button):
            each.setEnabled(hasattr(scene.viewer, "window"))
            self.loading.buttons.layout().addWidget(each)
        page(
            self.loading, self.previewing, self.legend, self.keeping, problems, into=self, margin=6
        )
        self.installEventFilter(self)
        QTimer(self, singleShot=True, timeout=set_up_units).start()

    @property
    def busy(self) -> bool:
        return self.controllers.busy

    def open(
        self,
        *paths: Path,
        roi: Roi = None,
        device: str | None = None,
        memory: str | None = None,
        ct: Path | None = None,
    ) -> None:
        """Load a workspace, or the fields at `paths` over any scan at `ct`, in the background."""
        if isinstance(frame := self.parent(), QDockWidget):
            frame.show()
            frame.raise_()
        if device is not None:
            self.workspace.device = device
        if memory is not None:
            self.workspace.memory = str(memory)
        scan = None if ct is None else os.fspath(ct)
        self._open(*(os.fspath(each) for each in paths), roi=roi, ct=scan, then_load=True)

    def _open(
        self, *paths: str, roi: Roi = None, ct: str | None = None, then_load: bool = False
    ) -> None:
        self.loading.path.setText(paths[-1])
        with self.problems.catching():
            if not any(map(is_workspace, paths)):
                self.controllers.keeper.cancel()
                self.controllers.loader.open(paths, roi, ct, then_load=then_load)
            elif len(paths) > 1:
                raise BrickpoolError("A workspace opens alone. Leave the other files out.")
            else:
                self.controllers.keeper.open(paths[0])

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Take our own files as they are dropped on the window, before napari asks how to."""
        kind = event.type()
        if kind == QEvent.Type.Show and watched is self:
            central = getattr(self.window(), "centralWidget", lambda: None)()
            for widget in central.findChildren(QWidget) if central else ():
                if widget.acceptDrops():
                    widget.installEventFilter(self)
        elif kind in (QEvent.Type.DragEnter, QEvent.Type.Drop) and self.parent() is not None:
            paths = [url.toLocalFile() for url in event.mimeData().urls()]
            wants_chooser = event.modifiers() & Qt.KeyboardModifier.AltModifier
            if paths and not wants_chooser and all(map(is_only_ours, paths)):
                event.setDropAction(Qt.DropAction.CopyAction)
                event.accept()
                if kind == QEvent.Type.Drop:
                    self.open(*paths)
                return True
        return False
