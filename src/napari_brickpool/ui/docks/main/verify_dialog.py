"""The Verify button's window."""

from collections.abc import Sequence
from functools import partial

from magicgui.widgets import CheckBox
from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import QDialog, QPlainTextEdit, QVBoxLayout, QWidget

from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.ui.controllers import jobs
from napari_brickpool.ui.widgets.task import Task


class VerifyDialog:
    def __init__(self, owner: QWidget) -> None:
        self._fields: Sequence[FoundField] = ()
        self.dialog = QDialog(owner, windowTitle="Verify")
        self.dialog.resize(760, 480)
        self.report = QPlainTextEdit(readOnly=True)
        self.report.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.full = CheckBox(text="Compare all of each source, not a sample")
        self.task: Task[tuple[str, str]] = Task("Verify", self._show, self.report.setPlainText)
        layout = QVBoxLayout(self.dialog)
        for widget in (self.report, self.full.native, self.task.widget.native):
            layout.addWidget(widget)
        self.task.start_button.clicked.connect(self._start)
        self.dialog.finished.connect(self.task.cancel)

    def open(self, fields: Sequence[FoundField]) -> None:
        self._fields = fields
        self.dialog.show()
        self.dialog.raise_()
        self._start()

    def _start(self) -> None:
        self.report.clear()
        self.task.start("Verifying", partial(jobs.verify_fields, self._fields, self.full.value))

    def _show(self, answer: tuple[str, str]) -> None:
        text, self.task.progress.status.value = answer
        self.report.setPlainText(text)
