"""`Keeper`: it saves the workspace, also by itself after each change, and opens saved ones."""

import os
from functools import partial
from pathlib import Path

import numpy as np
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import triple
from napari_brickpool.engine.user_files import workspace as files
from napari_brickpool.model.names import LAYER_SCHEME
from napari_brickpool.model.workspace import PreviewChoice, Workspace
from napari_brickpool.ui.controllers.loader import Loader
from napari_brickpool.ui.controllers.marker import Marker
from napari_brickpool.ui.controllers.view_mirror import ViewMirror
from napari_brickpool.ui.docking import SHEETS, TRACE, find_dock, open_dock
from napari_brickpool.ui.jobs import Delay
from napari_brickpool.ui.scene.scene import Scene

_AUTOSAVE_MS = 1000


class Keeper:
    changed = Signal()

    def __init__(self, scene: Scene, loader: Loader, mirror: ViewMirror, marker: Marker) -> None:
        self._marker = marker
        self._scene, self._loader, self._mirror = scene, loader, mirror
        self.path: Path | None = None
        """The file that was last saved or opened."""
        self.missing: list[str] = []
        """The paths that the user must locate or skip before a workspace opens."""
        self._as_saved = Workspace()
        self._opening: Workspace | None = None
        """The workspace as it was saved, and with what the user has located or skipped since."""
        self._opened_from: Path | None = None
        self._skipped: set[str] = set()
        self._recent: Path | None = None
        """Where this viewer saves by itself. Each load takes a new file."""
        self._autosave = Delay(self._save_last, _AUTOSAVE_MS)
        events = (scene.workspace.events[name] for name in scene.workspace.saved_parts())
        for signal in (mirror.outdated, *events):
            signal.connect(self._autosave.restart, max_args=0)
        scene.unloading.connect(self._flush, priority=1)  # before any layer is cleared away
        scene.shown.connect(self._on_loaded)
        scene.viewer.layers.events.removing.connect(self._on_removing)

    def save(self, path: str | os.PathLike[str]) -> Path:
        self._mirror.capture()
        self.path = files.write_workspace(self._scene.workspace, path)
        return self.path

    def open(self, path: str) -> None:
        """Raises if the file cannot be used, and then nothing has changed."""
        self._opening = self._as_saved = files.read_workspace(path)
        self._skipped, self.missing = set(), []
        self._opened_from = None if files.is_recent(Path(path)) else Path(path)
        self._go_on()

    @property
    def can_skip(self) -> bool:
        return self._opening is not None and self._without_missing(self._opening).has_field

    def locate(self, path: str) -> None:
        """Say where the first missing file, folder or address is now."""
        if self._opening is not None:
            self._opening = files.relocated(self._opening, self.missing[0], path)
            named = {each.source for each in self._opening.data.fields}  # others may have moved too
            self.missing[1:] = [each for each in self.missing[1:] if each in named]
            self._go_on()

    def skip(self) -> None:
        """A field or CT is left out. Any other path stays, and its control then reports it."""
        self._opening = self._opening and self._without_missing(self._opening)
        self._skipped.update(self.missing[:1])
        self._go_on()

    def _without_missing(self, saved: Workspace) -> Workspace:
        return saved.without(lambda each: each.source in self.missing[:1])

    def cancel(self) -> None:
        self._opening, self.missing = None, []
        self.changed.emit()

    def _go_on(self) -> None:
        if (saved := self._opening) is None:
            return
        addresses = [each for each in self.missing[1:] if "://" in each]
        lost = [each for each in files.missing_paths(saved) if each not in self._skipped]
        self.missing = lost + addresses
        if not self.missing:
            view, restore = saved.view, partial(self._restore, saved)
            position, axis = (triple(np.round(view.position)), view.order[0]) if view else (None, 0)
            self._loader.reopen(saved.data, position, axis, restore, self._start_over)
        self.changed.emit()

    def _start_over(self) -> None:
        """The data did not open. The user may have located the wrong folder, or lack a login."""
        if self._opening is not None:
            self._opening, self._skipped = self._as_saved, set()
            sources = dict.fromkeys(each.source for each in self._as_saved.data.fields)
            addresses = (s for s in sources if "://" in s and not s.startswith(LAYER_SCHEME))
            self.missing = [*files.missing_paths(self._as_saved), *addresses]
            self.changed.emit()

    def _restore(self, saved: Workspace) -> None:
        """Apply all but the data, which the loader has just shown."""
        workspace, shape = self._scene.workspace, self._scene.workspace.data.shape
        self.path, self._opening = self._opened_from, None
        pairs = zip(workspace.draft.fields, workspace.data.fields, strict=True)
        saved = saved.with_names(
            {old.name: new.name for old, new in pairs if old.name and new.name}
        )
        workspace.preview, workspace.view = PreviewChoice(), None
        others = tuple(each for each in workspace.drawings if each.shape != shape)
        parts = saved.saved_parts() | {"data": workspace.data, "drawings": others + saved.drawings}
        del parts["marks"]
        self._marker.restore(saved.marks)
        workspace.edit("draft", ranges=saved.region or workspace.draft.ranges)
        for name, part in parts.items():
            setattr(workspace, name, part)
        if saved.uses_sheets and hasattr(self._scene.viewer, "window"):
            open_dock(self._scene.viewer, SHEETS)
        if saved.patch.clicks and hasattr(self._scene.viewer, "window"):
            open_dock(self._scene.viewer, TRACE)

    def _on_loaded(self) -> None:
        viewer, fresh, self._recent = self._scene.viewer, Workspace(), None
        # Without their dock, these choices do not show on new data, and so must not be saved.
        if hasattr(viewer, "window") and find_dock(viewer, SHEETS) is None:
            for name in ("sheets", "plane", "unroll", "surfaces", "points"):
                setattr(self._scene.workspace, name, getattr(fresh, name))

    def _on_removing(self) -> None:
        if not self._scene.is_editing:  # napari removes all layers as its window closes
            self._flush()

    def _flush(self) -> None:
        """Save a change that is still waiting, while all the layers are there."""
        if self._autosave.busy and not self._scene.is_losing_layers:
            self._save_last()

    def _save_last(self) -> None:
        try:
            # A layer is not there again after a restart, so such work is not offered.
            if self._scene.fields and self._scene.fields[0].layer is None:
                self._mirror.capture()
                source = self._scene.workspace.data.fields[0].source
                self._recent = self._recent or files.new_recent_path(source)
                files.write_recent(self._scene.workspace, self._recent)
            self._scene.report("autosave", "")
        except BrickpoolError as error:
            self._scene.report("autosave", f"The workspace is not being saved by itself. {error}")
        self._autosave.stop()
