"""A file to open, the frame that it counts in, and whether it then fits the data."""

from collections.abc import Callable
from dataclasses import replace

from psygnal import Signal
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QFileDialog, QLineEdit, QWidget

from napari_brickpool.model.queries.files import FileContent, FileKind, ReadFile
from napari_brickpool.model.queries.sheets import Place, Placed
from napari_brickpool.model.workspace import Import
from napari_brickpool.ui.docks.sheets.workbench import Workbench
from napari_brickpool.ui.widgets.kit import Choice, button, column, line, note, show_text, taken

_KINDS = {
    "umbilicus": ("Axis", "An umbilicus file", "JSON or text (*.json *.txt *.csv *.tsv)"),
    "surfaces": ("Open", "A tifxyz, or a folder of them", None),
    "points": ("Open", "VC3D's point collections", "JSON (*.json)"),
}
"""The caption, the hint, and the files to choose from, or None for a folder."""


class ImportRow(QWidget):
    """It hands edits to `on_edit`, and `follow` shows the result. An empty path closes the file."""

    changed = Signal()
    """`imported` is new, or None."""

    def __init__(self, bench: Workbench, kind: FileKind, on_edit: Callable[[Import], None]) -> None:
        super().__init__()
        self._bench, self._kind, self._on_edit = bench, kind, on_edit
        self._file = Import()
        self._content: FileContent | None = None
        self.imported: tuple[FileContent, Placed] | None = None
        caption, hint, _ = _KINDS[kind]
        self.path = QLineEdit(placeholderText=hint, returnPressed=self._open)
        self.browse_button = button("…", self._browse, width=28)
        self.frame = Choice(tip="What the file counts in. Or type its units to a pool voxel")
        self.frame.setEditable(True)
        self.frame.setInsertPolicy(self.frame.InsertPolicy.NoInsert)
        self.frame.setCompleter(None)
        self.frame.textActivated.connect(self._use)
        self.frame.lineEdit().returnPressed.connect(lambda: self._use(self.frame.currentText()))
        self.status, self.misfit = note(), note()
        self.misfit.setStyleSheet("QLabel { color: #f0ad4e; }")
        self.better_button = button("Use it", self._use_better)
        self._advice = line(self.misfit, self.better_button, stretch=0)
        self._details = column(line("Frame", self.frame), self.status, self._advice)
        self._details.hide()
        self.bar = bench.bar(self, self)
        column(line(caption, self.path, self.browse_button), self.bar, self._details, into=self)

    def follow(self, file: Import) -> None:
        old, self._file = self._file, file
        if file.path != old.path:
            self._read()
        elif file.frame != old.frame:
            self.place()

    def place(self) -> None:
        """Place the file again, because its frame, the fields or their units have changed."""
        scene = self._bench.scene
        if self._content is None:  # it is placed once it has been read
            return
        if not scene.fields:
            return self.bar.job.drop()
        query = Place(self._content, scene.main_fields[0].id, scene.constants, self._file.frame)
        self.bar.job.start(scene.work(query), self._show, "Placing")

    def _read(self) -> None:
        """The file before it goes at once, or it would pass for one that fails."""
        self.bar.job.drop()
        self._content = self.imported = None
        self._details.hide()
        self._bench.problems.report(self, "")
        show_text(self.path, self._file.path)
        if self._file.path:
            work = self._bench.scene.work(ReadFile(self._kind, (self._file.path,)))
            self.bar.job.start(work, self._on_read, "Opening", "files")
        self.changed.emit()

    def _on_read(self, content: FileContent) -> None:
        self._content = content
        self.place()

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
        """A chosen frame holds for one file. The same path is read again."""
        path = taken(self.path) if self.path.text().strip() else ""
        self._read() if path == self._file.path else self._on_edit(Import(path))

    def _use(self, frame: str) -> None:
        self._on_edit(replace(self._file, frame=frame))

    def _use_better(self) -> None:
        if self.imported is not None and (better := self.imported[1].fit.better) is not None:
            self._use(better)

    def _show(self, placed: Placed) -> None:
        assert self._content is not None
        if placed.frame is None:
            self.imported = None
            self.status.setText("Choose the frame that this file counts in.")
            self._bench.problems.report(self, placed.reason)
        else:
            self.imported = self._content, placed
            self.status.setText(f"{self._content.summary}, taken as {placed.frame}.{placed.reason}")
        self.frame.offer(dict.fromkeys(placed.known_frames))
        with QSignalBlocker(self.frame):
            self.frame.setCurrentText(placed.frame.name if placed.frame else "")
        self.misfit.setText(placed.fit.text)
        self._advice.setVisible(bool(placed.fit.text))
        self.better_button.setVisible(placed.fit.better is not None)
        self._details.show()
        self.changed.emit()
