"""Save the workspace, reopen the last one, and locate the files that a workspace misses."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QInputDialog, QMenu, QPushButton, QWidget

from napari_brickpool.engine.user_files.paths import is_on_a_server, tidy
from napari_brickpool.engine.user_files.workspace import recent_workspaces
from napari_brickpool.model.names import WORKSPACE_SUFFIX
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.exporting import ask_for_file
from napari_brickpool.ui.widgets.kit import (
    ProblemBox,
    button,
    column,
    follow,
    heading,
    line,
    narrow,
    note,
)

_RECENT_BUTTONS = 3
_FILE_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".npy", ".npz", ".tif", ".tiff")


class WorkspacePanel(QWidget):
    def __init__(
        self, controllers: Controllers, problems: ProblemBox, open_it: Callable[[Path], None]
    ) -> None:
        super().__init__()
        self._scene, self._keeper, self._problems = controllers.scene, controllers.keeper, problems
        tip = (
            "Save what is loaded and how it is shown, as a small file that opens it again (Shift+S)"
        )
        self.save_button = button("Save workspace…", self._save, tip)
        self._open = open_it
        self.recent_buttons = [
            narrow(
                button(
                    "",
                    partial(self._reopen, n),
                    "Open this work again. The viewer saved it by itself",
                )
            )
            for n in range(_RECENT_BUTTONS)
        ]
        self.recent_list = column(heading("Recent work"), *self.recent_buttons)
        self._listed: list[Path] = []
        self.recent = QMenu(self, aboutToShow=self._list_recent)
        self.recent_button = QPushButton("Recent", toolTip="Open an earlier state of any viewer")
        self.recent_button.setMenu(self.recent)
        self.said = note()
        self.locate_button = button("Locate…", self._locate, "Say where it is now")
        self.skip_button = button("Skip", self._keeper.skip, "Try to open the workspace without it")
        self.cancel_button = button("Cancel", self._keeper.cancel, "Do not open the workspace")
        self._choices = line(self.locate_button, self.skip_button, self.cancel_button)
        self._saving = line(self.save_button, self.recent_button)
        column(self._saving, self.said, self._choices, into=self)
        for signal in (self._scene.changed, self._keeper.changed):
            follow(self, signal, self._show)
        for name in controllers.workspace.saved_parts().keys() - {"view"}:
            follow(self, controllers.workspace.events[name], self.said.clear)
        self._show()

    def _show(self) -> None:
        missing, is_loaded = self._keeper.missing, bool(self._scene.fields)
        if not is_loaded:
            self._listed = recent_workspaces()
            self.recent_list.setVisible(bool(self._listed))
            for index, each in enumerate(self.recent_buttons):
                each.setVisible(index < len(self._listed))
                each.setText("".join(map(_label, self._listed[index : index + 1])))
        self._saving.setVisible((is_loaded or bool(self._listed)) and not missing)
        self.save_button.setVisible(is_loaded)
        self._choices.setVisible(bool(missing))
        self.skip_button.setEnabled(self._keeper.can_skip)
        text = ""
        if missing and is_on_a_server(missing[0]):
            text = f"Press Locate… to give the present address of {tidy(missing[0])}."
        elif missing and "://" in missing[0]:
            text = f"Press Locate… to give a login for {tidy(missing[0])}, or another address."
        elif missing:
            more = f" {len(missing) - 1} more may have moved with it." * (len(missing) > 1)
            text = f"The workspace needs {missing[0]}, which is missing.{more}"
        self._problems.report("missing", text)

    def _reopen(self, index: int) -> None:
        self._open(self._listed[index])

    def _list_recent(self) -> None:
        self.recent.clear()
        for path in recent_workspaces():
            self.recent.addAction(_label(path), partial(self._open, path))

    def _save(self) -> None:
        source = Path(tidy(self._scene.workspace.data.fields[0].source))
        folder = source.parent if source.exists() else Path.home()
        start = self._keeper.path or folder / (source.name.partition(".")[0] + WORKSPACE_SUFFIX)
        kinds = {f"Brick pool workspace (*{WORKSPACE_SUFFIX})": WORKSPACE_SUFFIX}
        if (path := ask_for_file(self, "Save workspace", start, kinds)) is None:
            return
        self.said.clear()
        with self._problems.catching():
            self.said.setText(f"Saved {self._keeper.save(path).name}")

    def _locate(self) -> None:
        missing = Path(self._keeper.missing[0])
        title, start = f"Locate {missing.name}", str((self._keeper.path or missing).parent)
        if "://" in (address := self._keeper.missing[0]):
            label = "Address. A login is written as https://USER:PASSWORD@HOST/PATH, and not saved."
            if is_on_a_server(address):
                label = "The address that `brickpool serve` has printed. Its token is not saved."
            text, is_given = QInputDialog.getText(self, "Locate", label, text=tidy(address))
            path = text.strip() * is_given
        elif missing.suffix.lower() in _FILE_SUFFIXES:
            path = QFileDialog.getOpenFileName(self, title, start)[0]
        else:
            path = QFileDialog.getExistingDirectory(self, title, start)
        if path:
            self._keeper.locate(path)


def _label(recent: Path) -> str:
    name = recent.name.partition(".")[0]
    with suppress(OSError):  # another viewer has just removed it
        return (
            f"{name}, {datetime.fromtimestamp(recent.stat().st_mtime).astimezone():%d %b %H:%M:%S}"
        )
    return name
