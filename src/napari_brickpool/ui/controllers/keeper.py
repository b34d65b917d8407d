"""`Keeper`: it saves the workspace, also by itself after each change, and opens saved ones."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import triple
from napari_brickpool.engine.user_files import workspace as files
from napari_brickpool.model.workspace import PreviewChoice, Workspace
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.controllers.view_mirror import ViewMirror
from napari_brickpool.ui.docking import SHEETS, open_dock
from napari_brickpool.ui.jobs import Delay
from napari_brickpool.ui.scene.scene import Scene

_AUTOSAVE_MS = 1000


class Keeper:
    changed = Signal()

    def __init__(self, scene: Scene, loader: Loader, mirror: ViewMirror) -> None:
        self._scene, self._loader, self._mirror = scene, loader, mirror
        self.path: Path | None = None
        """The file that was last saved or opened."""
        self.missing: list[str] = []
        """The paths that the user must locate or skip before a workspace opens."""
        self._opening: Workspace | None = None
        self._skipped: set[str] = set()
        self._autosave = Delay(self._save_last, _AUTOSAVE_MS)
        events = (scene.workspace.events[name] for name in scene.workspace.saved_parts())
        for signal in (mirror.outdated, *events):
            signal.connect(self._autosave.restart, max_args=0)
        scene.unloading.connect(self._flush)
        scene.viewer.layers.events.removing.connect(self._on_removing)

    def save(self, path: str | os.PathLike[str]) -> Path:
        self._mirror.capture()
        self.path = files.write_workspace(self._scene.workspace, path)
        return self.path

    def open(self, path: str) -> None:
        """Raises if the file cannot be used, and then nothing has changed."""
        self._opening, self._skipped = files.read_workspace(path), set()
        self.path = None if Path(path) == files.last_workspace() else Path(path)
        self._go_on()

    def locate(self, path: str) -> None:
        """Say where the first missing file or folder is now."""
        if self._opening is not None:
            self._opening = files.relocated(self._opening, self.missing[0], path)
            self._go_on()

    def skip(self) -> None:
        """The missing path stays in the workspace, and its control then reports it."""
        self._skipped.update(self.missing[:1])
        self._go_on()

    def cancel(self) -> None:
        self._opening = None
        self._go_on()

    def _go_on(self) -> None:
        saved = self._opening
        self.missing = (
            [p for p in files.missing_paths(saved) if p not in self._skipped] if saved else []
        )
        if saved is not None and not self.missing:
            self._opening, view = None, saved.view
            position, axis = (triple(np.round(view.position)), view.order[0]) if view else (None, 0)
            self._loader.reopen(saved.data, position, axis, partial(self._restore, saved))
        self.changed.emit()

    def _restore(self, saved: Workspace) -> None:
        """Apply all but the data, which the loader has just shown."""
        workspace, shape = self._scene.workspace, self._scene.workspace.data.shape
        workspace.preview, workspace.view = PreviewChoice(), None
        others = tuple(each for each in workspace.drawings if each.shape != shape)
        parts = saved.saved_parts() | {"data": workspace.data, "drawings": others + saved.drawings}
        for name, part in parts.items():
            setattr(workspace, name, part)
        if saved.uses_sheets and hasattr(self._scene.viewer, "window"):
            open_dock(self._scene.viewer, SHEETS)

    def _on_removing(self) -> None:
        if not self._scene.is_editing:  # napari removes all layers as its window closes
            self._flush()

    def _flush(self) -> None:
        """Save a change that is still waiting, while all the layers are there."""
        if self._autosave.busy and not self._scene.is_losing_layers:
            self._save_last()

    def _save_last(self) -> None:
        try:
            if self._scene.fields:
                self._mirror.capture()
                files.write_workspace(self._scene.workspace, files.last_workspace())
            self._scene.report("autosave", "")
        except BrickpoolError as error:
            self._scene.report("autosave", f"The workspace is not being saved by itself. {error}")
        self._autosave.stop()
