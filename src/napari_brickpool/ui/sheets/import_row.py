"""A file to open, the frame that it is in, and whether that fits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFileDialog, QLineEdit

from napari_brickpool.progress import Progress
from napari_brickpool.sheets.frames import FIT_VOXELS, Fit, Frame, Setting, some_of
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
        self.job = LiveJob("Opening", "files", self._show, bench.reporter(f"import {id(self)}"))
        self._details = column(line("Frame", self.frame), self.status, self._advice)
        self._details.hide()
        path = line(kind.caption, self.path, self.browse_button)
        self.widget = column(path, self.job.widget, self._details)

    def follow_fields(self) -> None:
        """Their frames or their region may have changed."""
        if not self._bench.scene.fields:
            self.job.drop()
        elif self.imported is not None:
            self._use(self._chosen_frame)

    def close(self) -> None:
        self.job.drop()
        self.imported = None
        self.path.clear()
        self._details.hide()
        self._bench.problems.report(f"import {id(self)}", "")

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
        if self.path.text().strip():
            self._submit(partial(self._kind.read, self.path.text()), self._chosen_frame)
        else:
            self.close()
            self._on_change()

    def _use(self, frame: str) -> None:
        if (imported := self.imported) is not None:
            self._submit(lambda progress: imported.opened, frame)

    def _use_better(self) -> None:
        if self.imported is not None and self.imported.fit.better is not None:
            self._use(self.imported.fit.better)

    def _submit(self, read: Callable[[Progress], Opened[Content]], frame: str) -> None:
        self.job.submit(partial(_import, read, self._bench.setting, frame, self._kind.is_axis))

    def _show(self, answer: tuple[Imported[Content], str]) -> None:
        imported, self._chosen_frame = answer
        self.imported, known = imported, self._bench.setting.known
        with QSignalBlocker(self.frame):
            self.frame.clear()
            self.frame.addItems(known)
            self.frame.setCurrentText(imported.frame.name)
        unknown = "" if self._chosen_frame or FIT_VOXELS in known else _NO_FIT_SCALE
        self.status.value = f"{imported.opened.summary}, taken as {imported.frame}.{unknown}"
        self.misfit.value = imported.fit.text
        self._advice.setVisible(bool(imported.fit.text))
        self.better_button.setVisible(imported.fit.better is not None)
        self._details.show()
        self._on_change()


def _import(
    read: Callable[[Progress], Opened[Content]],
    setting: Setting,
    chosen: str,
    is_axis: bool,
    progress: Progress,
) -> tuple[Imported[Content], str]:
    """With no frame chosen it takes the usual one."""
    opened = read(progress)
    frame = setting.frame(chosen or setting.known[0])
    return Imported(
        opened, frame, setting.fit(some_of(opened.points), frame, is_axis=is_axis)
    ), chosen
