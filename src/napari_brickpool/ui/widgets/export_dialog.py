"""Ask where an export goes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

from napari_brickpool.analysis.targets import CSV, IMAGE_SUFFIXES, Target
from napari_brickpool.io.paths import Place, user_path
from napari_brickpool.ui.controllers.settings import recalled

IMAGE_FILES = {
    "Calibrated TIFF (*.tif *.tiff)": ".tif",
    "NumPy (*.npy)": ".npy",
    "PNG with a colour bar (*.png)": ".png",
    "SciPy CSR (*.npz)": ".npz",
}
TABLE_FILES = {"CSV (*.csv)": ".csv"}


def ask_for_target(
    parent: QWidget, names: Sequence[str], kinds: dict[str, str], inputs: Iterable[Place]
) -> Target | None:
    """Give None if the user declines. A file among the `inputs` is refused without a question."""
    last = Path(recalled("export") or "export")
    kind = next((k for k in kinds if kinds[k] == last.suffix), next(iter(kinds)))
    start = str(last.parent / ("_".join(names) + kinds[kind]))
    text, kind = QFileDialog.getSaveFileName(parent, "Export", start, ";;".join(kinds), kind)
    if not text:
        return None
    typed = user_path(text)
    path = typed if typed.suffix else typed.with_suffix(kinds[kind])  # not every dialog adds it
    target = Target(path, force=True, inputs=tuple(inputs))
    for each in (parts := target.split(names)):
        each.check([CSV] if kinds == TABLE_FILES else IMAGE_SUFFIXES)
    others = [file for each in parts for file in each.other_files()]
    # The dialog has asked about the typed name, but not said that it is no export.
    unasked = [each.path for each in parts if each.path != typed and each.path.exists()]
    if (others or unasked) and not _may_replace(parent, sorted({*others, *unasked}), others):
        return None
    return replace(target, force=bool(others))


def _may_replace(parent: QWidget, files: list[Path], others: list[Path]) -> bool:
    text = f"Replace {', '.join(file.name for file in files)}?"
    for file in others:
        text += f"\n{file.name} is not an earlier export, or has changed since."
    answers = QMessageBox.StandardButton
    box = QMessageBox(parent, text=text)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setStandardButtons(answers.Yes | answers.No)
    box.setDefaultButton(answers.No)
    return bool(box.exec() == answers.Yes)
