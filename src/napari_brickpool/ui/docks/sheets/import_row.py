"""A file to open, the frame that it is in, and whether that fits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFileDialog, QLineEdit

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.model.positions import FIT_VOXELS, Fit, Frame
from napari_brickpool.sheets.frames import Setting, UnknownFrame
from napari_brickpool.ui.docks.sheets.live_job import LiveJob
from napari_brickpool.ui.docks.sheets.workbench import Workbench
from napari_brickpool.ui.widgets.controls import note
from napari_brickpool.ui.widgets.layout import button, column, line, narrow_choice

Content = TypeVar("Content")

_WARNING_STYLE = "QLabel { color: #f0ad4e; }"
_STATED = " The file states this frame."
_NO_FIT_SCALE = " The dataset gives no fit scale."


@dataclass(frozen=True)
class Opened(Generic[Content]):
    content: Content
    summary: str
    points: NDArray[Any]
    """To judge the frame by."""
    stated_frame: Callable[[Setting], Frame | None] = lambda setting: None
    """Gives the frame that the file itself states, and raises if that does not suit."""


@dataclass(frozen=True)
class Imported(Generic[Content]):
    opened: Opened[Content]
    frame: Frame
    fit: Fit
    reason: str
    """Why that frame was taken, unless it is the user's or the usual one."""


@dataclass(frozen=True)
class _Unplaced:
    """The file was read, and waits for the user to choose its frame."""

    problem: str


@dataclass(frozen=True)
class FileKind(Generic[Content]):
    caption: str
    hint: str
    read: Callable[[str, Progress], Opened[Content]]
    is_folder: bool = False
    is_axis: bool = False
    files: str = "JSON (*.json)"


class ImportRow(Generic[Content]):
    """`on_change` is called when `imported` is new, or None. An empty path closes the file."""

    def __init__(
        self, bench: Workbench, kind: FileKind[Content], on_change: Callable[[], None]
    ) -> None:
        self._bench, self._kind, self._on_change = bench, kind, on_change
        self.imported: Imported[Content] | None = None
        self._file = self._chosen_frame = ""
        """A chosen frame holds for that one file."""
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
        self._file = self._chosen_frame = ""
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
                self.widget, title, start, f"{self._kind.files};;All (*)"
            )
        if path:
            self.path.setText(path)
            self._open()

    def _open(self) -> None:
        """The file before it goes at once, or it would pass for one that fails."""
        if self.path.text().strip():
            self._forget()
            if self.path.text() != self._file:
                self._file, self._chosen_frame = self.path.text(), ""
            self.unread = self._file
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
            setting, chosen = self._bench.setting, self._chosen_frame
            self.job.submit(partial(_import, self._kind, source, setting, chosen))

    def _show(self, answer: Imported[Content] | _Unplaced) -> None:
        if isinstance(answer, _Unplaced):
            self.imported, self.unread, fit, name = None, self._file, Fit(), ""
            self.status.value = "Choose the frame that this file counts in."
            self._report(answer.problem)
        else:
            self.imported, self.unread, fit, name = answer, "", answer.fit, answer.frame.name
            self.status.value = f"{answer.opened.summary}, taken as {answer.frame}.{answer.reason}"
        with QSignalBlocker(self.frame):
            self.frame.clear()
            self.frame.addItems(self._bench.setting.known)
            self.frame.setCurrentText(name)
        self.misfit.value = fit.text
        self._advice.setVisible(bool(fit.text))
        self.better_button.setVisible(fit.better is not None)
        self._details.show()
        self._on_change()


def _import(
    kind: FileKind[Content],
    source: Opened[Content] | str,
    setting: Setting,
    chosen: str,
    progress: Progress,
) -> Imported[Content] | _Unplaced:
    opened = kind.read(source, progress) if isinstance(source, str) else source
    try:
        frame, reason = _frame(opened, setting, chosen)
    except BrickpoolError as error:
        return _Unplaced(str(error))
    return Imported(opened, frame, setting.fit(opened.points, frame, is_axis=kind.is_axis), reason)


def _frame(opened: Opened[Content], setting: Setting, chosen: str) -> tuple[Frame, str]:
    """Take the chosen one while the dataset knows it, else the file's own, else the usual one."""
    reason = ""
    if chosen:
        try:
            return setting.frame(chosen), ""
        except UnknownFrame as error:
            reason = f" {error}"
    if (stated := opened.stated_frame(setting)) is not None:
        return stated, reason + _STATED
    usual = setting.frame(setting.known[0])
    return usual, reason or _NO_FIT_SCALE * (usual.name != FIT_VOXELS)
