"""The Add CT button's window."""

from collections.abc import Callable

from qtpy.QtWidgets import (
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QLabel,
    QLineEdit,
    QVBoxLayout,
    QWidget,
)

_HINT = (
    "The whole scan that the fields were made from: a uint8 OME-Zarr store or a sidecar, by its "
    "path or address. The level nearest to the fields' voxels is taken, unless you give one."
)


class CtDialog:
    def __init__(self, owner: QWidget, on_chosen: Callable[[str], None]) -> None:
        self.dialog = QDialog(owner, windowTitle="Add CT")
        self.path = QLineEdit(placeholderText="scan.ome.zarr, https://… or s3://…")
        self.path.setMinimumWidth(500)
        kinds = QDialogButtonBox.StandardButton
        self.buttons = QDialogButtonBox(kinds.Ok | kinds.Cancel)
        browse = self.buttons.addButton("Choose a folder…", QDialogButtonBox.ButtonRole.ResetRole)
        layout = QVBoxLayout(self.dialog)
        for widget in (QLabel(_HINT, wordWrap=True), self.path, self.buttons):
            layout.addWidget(widget)
        browse.clicked.connect(self._browse)
        self.buttons.accepted.connect(self.dialog.accept)
        self.buttons.rejected.connect(self.dialog.reject)
        self.dialog.accepted.connect(lambda: on_chosen(self.path.text()))

    def _browse(self) -> None:
        if folder := QFileDialog.getExistingDirectory(self.dialog, "Add CT"):
            self.path.setText(folder)
