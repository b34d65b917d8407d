"""A real window on the sample, in which the manual's pictures are taken."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import napari
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QAbstractButton, QFileDialog, QLineEdit, QWidget

from napari_brickpool.engine.user_files.settings import FILE_VARIABLE
from napari_brickpool.ui.docking import DOCK, open_dock
from napari_brickpool.ui.docks.dock import Dock

LEFT = Qt.MouseButton.LeftButton


class Studio:
    """It clicks and types as a user does, and raises if a dock then shows a problem."""

    def __init__(
        self,
        viewer: napari.Viewer,
        folder: Path,
        prefix: str,
        *,
        is_scan: bool = False,
        address: str = "",
    ) -> None:
        self._viewer, self._folder, self._prefix = viewer, folder.absolute(), prefix
        self.dock = open_dock(viewer, DOCK)
        viewer.window.resize(1440, 900)
        if address:
            self.enter(self.dock.loading.path, address)
            self.click(self.dock.loading.load_button)
        else:
            self.click(self.dock.start.scan_button if is_scan else self.dock.start.sample_button)

    def open(self, name: str) -> Any:
        dock = open_dock(self._viewer, name)
        self.settle()
        return dock

    def click(self, button: QAbstractButton) -> None:
        button.click()
        self.settle()

    def enter(self, box: QLineEdit, text: object) -> None:
        box.setText(str(text))
        QTest.keyClick(box, Qt.Key.Key_Return)
        self.settle()

    def press(self, keys: str, modifier: Any = Qt.KeyboardModifier.NoModifier) -> None:
        """Send keys to whatever has the focus."""
        window: QWidget = self.dock.window()
        QTest.keyClicks(window.focusWidget() or self.dock.area.splitter, keys, modifier)
        self.settle()

    def save_as(self, button: QAbstractButton, path: Path) -> None:
        with saving_as(path):
            self.click(button)

    def settle(self) -> None:
        QTest.qWait(50)
        while self.dock.busy:
            QTest.qWait(20)
        for each in self.dock.window().findChildren(Dock):
            if each.problems.text:
                raise RuntimeError(each.problems.text)

    def save(self, name: str) -> None:
        for _ in range(2):  # napari picks each layer's resolution as it draws
            self.settle()
            QTest.qWait(150)
        self.dock.window().grab().save(str(self._folder / f"{self._prefix}-{name}.png"))


def saving_as(path: Path) -> AbstractContextManager[object]:
    """Answer the dialog that asks for a name."""
    return patch.object(QFileDialog, "getSaveFileName", lambda *given: (str(path), given[-1]))


def main(follow: Callable[[napari.Viewer, Path], None]) -> None:
    with TemporaryDirectory() as scratch:
        os.environ[FILE_VARIABLE] = str(Path(scratch, "settings.json"))
        follow(napari.Viewer(), Path(sys.argv[1]))
        napari.Viewer.close_all()
