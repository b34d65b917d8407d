"""The "Brick pool" dock."""

import os
from collections.abc import Callable
from functools import partial

from napari import Viewer
from napari.components import ViewerModel
from napari.layers import Image
from numpy.typing import DTypeLike
from qtpy.QtCore import QEvent, QObject, Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Roi
from napari_brickpool.engine.choosing import without_token
from napari_brickpool.engine.user_files.paths import is_only_ours, is_workspace
from napari_brickpool.model.names import LAYER_SCHEME
from napari_brickpool.model.voxel_format import AS_IT_IS, LoadOptions, NoData
from napari_brickpool.ui.docking import COMPARE, DOCK, INSPECT, MARKS, SHEETS, TRACE, open_dock
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.main.legend import Legend
from napari_brickpool.ui.docks.main.load_panel import LoadPanel
from napari_brickpool.ui.docks.main.preview_options import PreviewOptions
from napari_brickpool.ui.docks.main.preview_panel import PreviewPanel
from napari_brickpool.ui.docks.main.source_controls import LIVE_STATISTICS
from napari_brickpool.ui.docks.main.start_panel import StartPanel
from napari_brickpool.ui.docks.main.workspace_panel import WorkspacePanel
from napari_brickpool.ui.napari_internals import add_to_context_menu, set_up_units
from napari_brickpool.ui.scene.lazy_view import field_of
from napari_brickpool.ui.scene.source_layer import can_be_source
from napari_brickpool.ui.widgets.kit import ACTION, Fold, button, column, follow, heading, line

_TOOLS = {
    INSPECT: "Read values, measure the region, and export",
    COMPARE: "Find where two runs differ",
    MARKS: "List, edit and save marks",
    SHEETS: "Cut planes, unroll the scroll, and check surfaces",
    TRACE: "Estimate normals from a scan, find the umbilicus, trace a sheet, and label",
}

Path = str | os.PathLike[str]


def _live(statistic: str) -> Callable[[Viewer], None]:
    """Make an entry of the context menu. napari passes it the viewer, by its annotation."""

    def preview(viewer: Viewer) -> None:
        open_dock(viewer, DOCK).preview_live(statistic)

    return preview


class BrickPoolDock(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, DOCK)
        self.setAcceptDrops(True)
        controllers, scene, problems = self.controllers, self.scene, self.problems
        self.loading = loading = LoadPanel(
            controllers, problems, self._open, self.open, self.preview_live
        )
        self.keeping = WorkspacePanel(controllers, problems, self.open)
        self.start = StartPanel(self._open, self.open, self.keeping.recent_list)
        self.previewing, self.legend = PreviewPanel(controllers, problems), Legend(scene, problems)
        self.options = PreviewOptions(controllers, problems)
        self.more = Fold(
            "More preview options", "Several statistics, some slices, an offset", self.options
        )
        self.tools = {
            name: button(f"{name}…", partial(open_dock, scene.viewer, name), tip)
            for name, tip in _TOOLS.items()
        }
        buttons = list(self.tools.values())
        tools = column(line(*buttons[:3]), line(*buttons[3:]))
        tools.setEnabled(hasattr(scene.viewer, "window"))
        self._shown = column(
            heading("3  Preview"), self.previewing, self.more, self.legend, heading("Tools"), tools
        )
        self.lay_out(self.start, loading, self._shown, self.keeping, loading.settings)
        for signal in (controllers.loader.changed, scene.changed):
            follow(self, signal, self._show)
        self._show()
        self.installEventFilter(self)
        add_to_context_menu("Live preview", {name: _live(name) for name in LIVE_STATISTICS})
        QTimer(self, singleShot=True, timeout=set_up_units).start()

    @property
    def busy(self) -> bool:
        return self.controllers.busy

    def _show(self) -> None:
        loader = self.controllers.loader
        self.start.setHidden(
            bool(self.scene.fields or loader.planner.found) or loader.job.is_wanted
        )
        self._shown.setVisible(bool(self.scene.fields))

    def open(
        self,
        *paths: Path | Image,
        roi: Roi = None,
        device: str | None = None,
        memory: str | None = None,
        ct: Path | None = None,
        no_data: NoData = "auto",
        t: int | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        """Load a workspace, an image layer, or the fields at `paths`, in the background.

        The fields lie over any scan at `ct`. The other options are those of `bp.load`.
        """
        options = LoadOptions.checked(no_data, t, dtype)
        if isinstance(frame := self.parent(), QDockWidget):
            frame.show()
            frame.raise_()
        if device is not None:
            self.workspace.device = device
        if memory is not None:
            self.workspace.memory = str(memory)
        scan = None if ct is None else os.fspath(ct)
        sources = (
            LAYER_SCHEME + each.name if isinstance(each, Image) else os.fspath(each)
            for each in paths
        )
        self._open(*sources, roi=roi, ct=scan, options=options, then_load=True)

    def preview_live(self, statistic: str) -> None:
        """Show a statistic of the selected layer, over the planes around the slider."""
        layers = self.scene.viewer.layers
        stacks = list(filter(can_be_source, layers))
        layer = layers.selection.active
        if len(stacks) == 1 and not self.scene.fields:  # nothing else can be meant
            (layer,) = stacks
        is_ours = layer is not None and (field_of(layer) or layer in self.scene.roles)
        if not is_ours and not can_be_source(layer):
            problem = "A preview needs a stack of images. Select one such layer."
            return self.problems.report(ACTION, problem)
        if not is_ours and layer is not self.scene.source_layer:
            self.scene.unload()  # or its fields would be previewed first
            self.open(layer)
        self.workspace.edit("preview", statistics=(statistic,), is_live=True, dismissed=())

    def _open(
        self,
        *paths: str,
        roi: Roi = None,
        ct: str | None = None,
        options: LoadOptions = AS_IT_IS,
        then_load: bool = False,
    ) -> None:
        if not paths[-1].startswith(LAYER_SCHEME):
            self.loading.path.setText(without_token(paths[-1]))
        with self.problems.catching():
            if not any(map(is_workspace, paths)):
                self.controllers.keeper.cancel()
                self.controllers.loader.open(paths, roi, ct, options, then_load=then_load)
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
            # On the dock itself any file is meant for it, even one that napari could read.
            if (
                paths
                and not wants_chooser
                and all(paths)
                and (watched is self or all(map(is_only_ours, paths)))
            ):
                event.setDropAction(Qt.DropAction.CopyAction)
                event.accept()
                if kind == QEvent.Type.Drop:
                    self.open(*paths)
                return True
        return False
