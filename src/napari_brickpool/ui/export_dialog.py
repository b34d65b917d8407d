"""Ask where an export goes."""

from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

from napari_brickpool.analysis.saving import files_for
from napari_brickpool.formats.places import user_path
from napari_brickpool.ui.settings import recalled

IMAGE_FILES = {
    "Calibrated TIFF (*.tif *.tiff)": ".tif",
    "NumPy (*.npy)": ".npy",
    "PNG with a colour bar (*.png)": ".png",
    "SciPy CSR (*.npz)": ".npz",
}
TABLE_FILES = {"CSV (*.csv)": ".csv"}


def ask_for_path(parent: QWidget, names: Sequence[str], kinds: dict[str, str]) -> Path | None:
    last = Path(recalled("export") or "export")
    kind = next((k for k in kinds if kinds[k] == last.suffix), next(iter(kinds)))
    start = str(last.parent / ("_".join(names) + kinds[kind]))
    text, kind = QFileDialog.getSaveFileName(parent, "Export", start, ";;".join(kinds), kind)
    if not text:
        return None
    typed = user_path(text)
    path = typed if typed.suffix else typed.with_suffix(kinds[kind])  # not every dialog adds it
    unasked = [each.name for each in files_for(path, names) if each != typed and each.exists()]
    return path if not unasked or _may_replace(parent, unasked) else None


def _may_replace(parent: QWidget, names: list[str]) -> bool:
    answers = QMessageBox.StandardButton
    box = QMessageBox(parent, text=f"Replace {', '.join(names)}?")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setStandardButtons(answers.Yes | answers.No)
    return bool(box.exec() == answers.Yes)
