"""The windows of the Add and Verify buttons."""

from collections.abc import Callable
from functools import partial

from qtpy.QtGui import QFontDatabase
from qtpy.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QLineEdit,
    QPlainTextEdit,
    QWidget,
)

from napari_brickpool.engine.protocol import Engine
from napari_brickpool.model.queries import Selection
from napari_brickpool.model.queries.sidecars import Verified, Verify
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import button, column, note, page

RUN_HINT = (
    "Another dataset of the same scan, by its path or address. Its fields load beside those of the "
    "first, over the same region and with the same contrast."
)
CT_HINT = (
    "The whole scan that the fields were made from: an OME-Zarr store or a sidecar, by its path "
    "or address. Finer levels show as you zoom in, unless you give the path of one level."
)


class PathDialog(QDialog):
    def __init__(
        self, owner: QWidget, title: str, hint: str, on_chosen: Callable[[str], None]
    ) -> None:
        super().__init__(owner, windowTitle=title)
        self.path = QLineEdit(
            placeholderText="A folder, a file, https://… or s3://…", toolTip=hint, minimumWidth=500
        )
        kinds = QDialogButtonBox.StandardButton
        self.buttons = QDialogButtonBox(
            kinds.Ok | kinds.Cancel, accepted=self.accept, rejected=self.reject
        )
        browse = button("Choose a folder…", self._browse, "Choose it in a dialog")
        self.buttons.addButton(browse, QDialogButtonBox.ButtonRole.ResetRole)
        page(note(hint), self.path, self.buttons, into=self, margin=9)
        self.accepted.connect(lambda: on_chosen(self.path.text()))

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self, self.windowTitle()):
            self.path.setText(folder)


class VerifyDialog(QDialog):
    def __init__(self, owner: QWidget, scene: Scene) -> None:
        super().__init__(owner, windowTitle="Verify")
        self._engine, self._fields = scene.local, Selection({})
        self.resize(760, 480)
        self.report = QPlainTextEdit(readOnly=True)
        self.report.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.full = QCheckBox(
            "Compare all of each source, not a sample", toolTip="This reads the whole source"
        )
        self.start_button = button("Verify", self._start, "Check the fields again")
        self.bar = JobBar(scene.job(self.report.setPlainText, self), self.start_button)
        column(self.report, self.full, self.start_button, self.bar, into=self)
        self.layout().setContentsMargins(9, 9, 9, 9)
        self.finished.connect(self.bar.job.cancel)

    def open_for(self, engine: Engine, fields: Selection) -> None:
        self._engine, self._fields = engine, fields
        self.show()
        self.raise_()
        self._start()

    def _start(self) -> None:
        self.report.clear()
        self.bar.job.say("")
        query = Verify(self._fields, self.full.isChecked())
        self.bar.job.start(partial(self._engine.run, query), self._show, "Verifying")

    def _show(self, verified: Verified) -> None:
        self.report.setPlainText(verified.text)
        self.bar.job.say(verified.summary)
