"""A file to open, the frame that it is in, and whether that fits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFileDialog, QLineEdit

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.progress import Progress
from napari_brickpool.sheets.frames import FIT_VOXELS, Fit, Frame, Setting, UnknownFrame
from napari_brickpool.ui.controls import note
from napari_brickpool.ui.parts import button, column, line, narrow_choice
from napari_brickpool.ui.sheets.live_job import LiveJob
from napari_brickpool.ui.sheets.workbench import Workbench

Content = TypeVar("Content")

_WARNING_STYLE = "QLabel { color: #f0ad4e; }"
_NO_FIT_SCALE = " The dataset gives no fit scale."


@dataclass(frozen=True)
class Opened(Generic[Content]):
    content: Content
    summary: str
    points: NDArray[Any]
    """To judge the frame by."""


@dataclass(frozen=True)
class Imported(Generic[Content]):
    opened: Opened[Content]
    frame: Frame
    fit: Fit


@dataclass(frozen=True)
class FileKind(Generic[Content]):
    caption: str
    hint: str
    read: Callable[[str, Progress], Opened[Content]]
    is_folder: bool = False
    is_axis: bool = False


class ImportRow(Generic[Content]):
    """`on_change` is called when `imported` is new, or None. An empty path closes the file."""

    def __init__(
        self, bench: Workbench, kind: FileKind[Content], on_change: Callable[[], None]
    ) -> None:
        self._bench, self._kind, self._on_change = bench, kind, on_change
        self.imported: Imported[Content] | None = None
        self._chosen_frame = ""
        self.unread = ""
        """A path that is still to be read, or has failed."""
        self._report = bench.reporter(f"import {id(self)}")
        self.path = QLineEdit(placeholderText=kind.hint, returnPressed=self._open)
        self.browse_button = button("…", self._browse)
        self.browse_button.setFixedWidth(28)
        self.frame = narrow_choice()
        self.frame.setEditable(True)
        self.frame.setInsertPolicy(self.frame.InsertPolicy.NoInsert)
        self.frame.setCompleter(None)
        self.frame.setToolTip("What the file counts in. Or type its units to a pool voxel")
        self.frame.textActivated.connect(self._use)
        self.frame.lineEdit().returnPressed.connect(lambda: self._use(self.frame.currentText()))
        self.status, self.misfit = note(), note()
        self.misfit.native.setStyleSheet(_WARNING_STYLE)
        self.better_button = button("Use it", self._use_better)
        self._advice = line(self.misfit, self.better_button)
        self._advice.layout().setStretch(0, 1)
        self.job = LiveJob("Opening", "files", self._show, self._report)
        self._details = column(line("Frame", self.frame), self.status, self._advice)
        self._details.hide()
        path = line(kind.caption, self.path, self.browse_button)
        self.widget = column(path, self.job.widget, self._details)

    def follow_fields(self) -> None:
        """Their frames or their region may have changed."""
        self.job.drop()
        if self._bench.scene.fields:
            self._submit()

    def close(self) -> None:
        self._forget()
        self._chosen_frame = ""
        self.path.clear()

    def _forget(self) -> None:
        self.job.drop()
        self.imported, self.unread = None, ""
        self._details.hide()
        self._report("")

    def _browse(self) -> None:
        title, start = self._kind.hint, self.path.text()
        if self._kind.is_folder:
            path = QFileDialog.getExistingDirectory(self.widget, title, start)
        else:
            path, _ = QFileDialog.getOpenFileName(
                self.widget, title, start, "JSON (*.json);;All (*)"
            )
        if path:
            self.path.setText(path)
            self._open()

    def _open(self) -> None:
        """The file before it goes at once, or it would pass for one that fails."""
        if self.path.text().strip():
            self._forget()
            self.unread = self.path.text()
            self._submit()
        else:
            self.close()
        self._on_change()

    def _use(self, frame: str) -> None:
        try:
            self._bench.setting.frame(frame)
        except BrickpoolError as error:
            return self._report(str(error))
        self._chosen_frame = frame
        self._submit()

    def _use_better(self) -> None:
        if self.imported is not None and self.imported.fit.better is not None:
            self._use(self.imported.fit.better)

    def _submit(self) -> None:
        if source := self.imported.opened if self.imported else self.unread:
            frame, _ = self._frame()
            self.job.submit(partial(_import, self._kind, source, self._bench.setting, frame))

    def _frame(self) -> tuple[Frame, str]:
        """The chosen one while the dataset knows it, and else the usual one with the reason."""
        setting = self._bench.setting
        try:
            return setting.frame(self._chosen_frame or FIT_VOXELS), ""
        except UnknownFrame as error:
            reason = f" {error}" if self._chosen_frame else _NO_FIT_SCALE
            return setting.frame(setting.known[0]), reason

    def _show(self, imported: Imported[Content]) -> None:
        self.imported, self.unread, known = imported, "", self._bench.setting.known
        with QSignalBlocker(self.frame):
            self.frame.clear()
            self.frame.addItems(known)
            self.frame.setCurrentText(imported.frame.name)
        _, unknown = self._frame()
        self.status.value = f"{imported.opened.summary}, taken as {imported.frame}.{unknown}"
        self.misfit.value = imported.fit.text
        self._advice.setVisible(bool(imported.fit.text))
        self.better_button.setVisible(imported.fit.better is not None)
        self._details.show()
        self._on_change()


def _import(
    kind: FileKind[Content],
    source: Opened[Content] | str,
    setting: Setting,
    frame: Frame,
    progress: Progress,
) -> Imported[Content]:
    opened = kind.read(source, progress) if isinstance(source, str) else source
    return Imported(opened, frame, setting.fit(opened.points, frame, is_axis=kind.is_axis))
