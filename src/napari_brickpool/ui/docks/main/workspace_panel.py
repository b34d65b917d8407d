"""Save the workspace, reopen the last one, and locate the files that a workspace misses."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QInputDialog, QMenu, QPushButton, QWidget

from napari_brickpool.engine.user_files.paths import tidy
from napari_brickpool.engine.user_files.workspace import recent_workspaces
from napari_brickpool.model.names import WORKSPACE_SUFFIX
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.shared import confirmed
from napari_brickpool.ui.widgets.kit import ProblemBox, button, column, follow, line, narrow, note

_FILE_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".npy", ".npz", ".tif", ".tiff")


class WorkspacePanel(QWidget):
    def __init__(
        self, controllers: Controllers, problems: ProblemBox, open_it: Callable[[Path], None]
    ) -> None:
        super().__init__()
        self._scene, self._keeper, self._problems = controllers.scene, controllers.keeper, problems
        tip = "Save what is loaded and how it is shown, as a small file that opens it again"
        self.save_button = button("Save workspace…", self._save, tip)
        tip = "Open what the viewer showed last, which it saves by itself"
        self._open = open_it
        self.reopen_button = button("Reopen last workspace", self._reopen, tip)
        self.recent = QMenu(self, aboutToShow=self._list_recent)
        self.recent_button = QPushButton("Recent", toolTip="Open an earlier state of any viewer")
        self.recent_button.setMenu(self.recent)
        self.said = narrow(note())
        self.said.setWordWrap(False)
        self.locate_button = button("Locate…", self._locate, "Say where it is now")
        self.skip_button = button("Skip", self._keeper.skip, "Try to open the workspace without it")
        self.cancel_button = button("Cancel", self._keeper.cancel, "Do not open the workspace")
        self._choices = line(self.locate_button, self.skip_button, self.cancel_button)
        self._saving = line(
            self.save_button, self.reopen_button, self.recent_button, self.said, stretch=3
        )
        column(self._saving, self._choices, into=self)
        for signal in (self._scene.changed, self._keeper.changed):
            follow(self, signal, self._show)
        for name in controllers.workspace.saved_parts().keys() - {"view"}:
            follow(self, controllers.workspace.events[name], self.said.clear)
        self._show()

    def _show(self) -> None:
        missing, is_loaded = self._keeper.missing, bool(self._scene.fields)
        has_recent = is_loaded or bool(recent_workspaces())
        self._saving.setVisible(has_recent and not missing)
        self.save_button.setVisible(is_loaded)
        self.reopen_button.setVisible(not is_loaded)
        self._choices.setVisible(bool(missing))
        self.skip_button.setEnabled(self._keeper.can_skip)
        text = ""
        if missing and "://" in missing[0]:
            text = f"Press Locate… to give a login for {tidy(missing[0])}, or another address."
        elif missing:
            more = f" {len(missing) - 1} more may have moved with it." * (len(missing) > 1)
            text = f"The workspace needs {missing[0]}, which is missing.{more}"
        self._problems.report("missing", text)

    def _reopen(self) -> None:
        for path in recent_workspaces()[:1]:
            self._open(path)

    def _list_recent(self) -> None:
        self.recent.clear()
        for path in recent_workspaces():
            with suppress(OSError):  # another viewer has just removed it
                saved = datetime.fromtimestamp(path.stat().st_mtime).astimezone()
                label = f"{path.name.partition('.')[0]}, {saved:%d %b %H:%M:%S}"
                self.recent.addAction(label, partial(self._open, path))

    def _save(self) -> None:
        source = Path(tidy(self._scene.workspace.data.fields[0].source))
        folder = source.parent if source.exists() else Path.home()
        start = self._keeper.path or folder / (source.name.partition(".")[0] + WORKSPACE_SUFFIX)
        kinds = f"Brick pool workspace (*{WORKSPACE_SUFFIX})"
        if not (typed := QFileDialog.getSaveFileName(self, "Save workspace", str(start), kinds)[0]):
            return
        path = Path(typed)
        if not typed.lower().endswith(WORKSPACE_SUFFIX):  # so the dialog has not asked about it
            path = Path(typed.removesuffix(".json").removesuffix(".brickpool") + WORKSPACE_SUFFIX)
            if path.exists() and not confirmed(self, f"Replace {path.name}?"):
                return
        self.said.clear()
        with self._problems.catching():
            self.said.setText(f"Saved {self._keeper.save(path).name}")

    def _locate(self) -> None:
        missing = Path(self._keeper.missing[0])
        title, start = f"Locate {missing.name}", str((self._keeper.path or missing).parent)
        if "://" in (address := self._keeper.missing[0]):
            label = "Address. A login is written as https://USER:PASSWORD@HOST/PATH, and not saved."
            text, is_given = QInputDialog.getText(self, "Locate", label, text=tidy(address))
            path = text.strip() * is_given
        elif missing.suffix.lower() in _FILE_SUFFIXES:
            path = QFileDialog.getOpenFileName(self, title, start)[0]
        else:
            path = QFileDialog.getExistingDirectory(self, title, start)
        if path:
            self._keeper.locate(path)
