"""A file to open, the frame that it counts in, and whether it then fits the data."""

from collections.abc import Callable

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFileDialog, QLineEdit, QWidget

from napari_brickpool.model.queries.files import FileKind
from napari_brickpool.ui.controllers.importer import Importer
from napari_brickpool.ui.widgets.kit import Choice, button, column, line, narrow, note, taken

_KINDS = {
    "umbilicus": ("Umbilicus", "An umbilicus file", "JSON or text (*.json *.txt *.csv *.tsv)"),
    "surfaces": ("Open", "A tifxyz, or a folder of them", None),
    "points": ("Points", "VC3D's point collections, or CSV", "Points (*.json *.csv)"),
}
"""The caption, the hint, and the files to choose from, or None for a folder."""


class PathRow(QWidget):
    def __init__(self, kind: FileKind, on_open: Callable[[str], object]) -> None:
        super().__init__()
        self._kind, self._on_open = kind, on_open
        caption, hint, _ = _KINDS[kind]
        tip = f"{hint}. Type its path, and press Enter"
        self.path = narrow(QLineEdit(placeholderText=hint, toolTip=tip, returnPressed=self._open))
        self.browse_button = button("…", self._browse, "Choose it in a dialog", 28)
        line(caption, self.path, self.browse_button, into=self)

    def _browse(self) -> None:
        (_, title, files), start = _KINDS[self._kind], self.path.text()
        if files is None:
            path = QFileDialog.getExistingDirectory(self, title, start)
        else:
            path, _ = QFileDialog.getOpenFileName(self, title, start, f"{files};;All (*)")
        if path:
            self.path.setText(path)
            self._open()

    def _open(self) -> None:
        self._on_open(taken(self.path) if self.path.text().strip() else "")


class FrameRow(QWidget):
    """`on_frame` gets the frame that the user says a file counts in."""

    def __init__(self, on_frame: Callable[[str], object]) -> None:
        super().__init__(visible=False)
        self._better: str | None = None
        self.frame = Choice(tip="What the file counts in. Or type its units to a pool voxel")
        self.frame.setEditable(True)
        self.frame.setInsertPolicy(self.frame.InsertPolicy.NoInsert)
        self.frame.setCompleter(None)
        self.frame.textActivated.connect(on_frame)
        self.frame.lineEdit().returnPressed.connect(lambda: on_frame(self.frame.currentText()))
        self.status, self.misfit = note(), note()
        self.misfit.setStyleSheet("QLabel { color: #d98200; }")
        tip = "Take the frame in which the points fit"
        self.better_button = button("Use it", lambda: on_frame(self._better or ""), tip)
        self._advice = line(self.misfit, self.better_button, stretch=0)
        column(line("File is in", self.frame), self.status, self._advice, into=self)

    def show_for(self, importer: Importer | None) -> None:
        content, placed = (importer.content, importer.placed) if importer else (None, None)
        self.setVisible(bool(content and placed))
        if importer is None or content is None or placed is None:
            return
        if placed.frame is None:
            self.status.setText("Choose the frame that this file counts in.")
        else:
            self.status.setText(f"{content.summary}, taken as {placed.frame}.{placed.reason}")
        self.frame.offer(dict.fromkeys(placed.known_frames))
        with QSignalBlocker(self.frame):
            self.frame.setCurrentText(importer.file.frame or getattr(placed.frame, "name", ""))
        self._better = placed.fit.better
        self.misfit.setText(placed.fit.text)
        self._advice.setVisible(bool(placed.fit.text))
        self.better_button.setVisible(self._better is not None)
