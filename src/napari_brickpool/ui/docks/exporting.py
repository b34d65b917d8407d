"""The Export buttons: asking where to, and what a slice or a figure is made of."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.queries import Destination, Query, Request
from napari_brickpool.model.queries.files import CheckDestination
from napari_brickpool.model.queries.viewing import Written
from napari_brickpool.model.results import Contrast
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.scene.colours import colour_table
from napari_brickpool.ui.scene.lazy_view import source_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    button,
)

_IMAGE_FILES = {
    "Calibrated TIFF (*.tif *.tiff)": ".tif",
    "NumPy (*.npy)": ".npy",
    "PNG with a colour bar (*.png)": ".png",
    "SciPy CSR (*.npz)": ".npz",
}
FIGURE_FILES = {"PNG (*.png)": ".png"}
_TABLE_FILES = {"CSV (*.csv)": ".csv"}

Prepared = tuple[Options, bool, Callable[[Destination], Query[list[Written]]]]
"""What is to be exported, whether that is a table, and how to ask for it."""


class Exporter:
    """An Export button that asks where to, and writes in the background."""

    def __init__(
        self,
        scene: Scene,
        report: Callable[[str], None],
        prepare: Callable[[], Prepared],
        text: str,
        tip: str,
        kinds: dict[str, str] | None = None,
        noun: str = "bricks, ",
    ) -> None:
        self._scene, self._report, self._prepare, self._kinds = scene, report, prepare, kinds
        self.button, self._noun = button(text, self._export, tip), noun
        self.bar = JobBar(scene.job(report, self.button))

    def _export(self) -> None:
        if self.bar.job.busy:  # a second export would stop the first
            return
        self.bar.job.say("")
        self._report("")
        try:
            options, is_table, query_for = self._prepare()
            kinds = self._kinds or (_TABLE_FILES if is_table else _IMAGE_FILES)
            if destination := _ask_where(self.button, self._scene, options, kinds):
                work = self._scene.work(query_for(destination))
                self.bar.job.start(work, self._on_written, "Exporting", self._noun)
        except BrickpoolError as error:
            self._report(str(error))

    def _on_written(self, files: list[Written]) -> None:
        self.bar.job.say(f"Wrote {', '.join(Path(each.path).name for each in files)}")
        self._scene.report("settings", remember(export=files[0].path))


def _ask_where(
    parent: QWidget, scene: Scene, options: Options, kinds: dict[str, str]
) -> Destination | None:
    """Give None if the user declines. A source of the fields is refused without a question."""
    is_table, last = kinds is _TABLE_FILES, Path(recalled("export") or "export")
    kind = next((k for k in kinds if kinds[k] == last.suffix), next(iter(kinds)))
    start = str(last.parent / ("_".join(options.statistics) + kinds[kind]))
    text, kind = QFileDialog.getSaveFileName(parent, "Export", start, ";;".join(kinds), kind)
    if not text:
        return None
    typed = Path(text).absolute()
    path = typed if typed.suffix else typed.with_suffix(kinds[kind])  # not every dialog adds it
    destination = Destination(str(path), True, tuple(each.id for each in scene.fields))
    suffixes = () if kinds is _IMAGE_FILES else tuple(kinds.values())
    replaced = scene.engine.run(CheckDestination(destination, options, is_table, suffixes))
    # The dialog has asked about the typed name, but has not said that it is no export.
    files = [Path(file) for file in sorted(replaced) if replaced[file] or Path(file) != typed]
    question = f"Replace {', '.join(file.name for file in files)}?"
    for file in (file for file in files if replaced[str(file)]):
        question += f"\n{file.name} is not an earlier export, or has changed since."
    if files and not confirmed(parent, question):
        return None
    return replace(destination, force=any(replaced.values()))


def confirmed(parent: QWidget, question: str) -> bool:
    answers = QMessageBox.StandardButton
    box = QMessageBox(parent, text=question)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setStandardButtons(answers.Yes | answers.No)
    box.setDefaultButton(answers.No)
    return bool(box.exec() == answers.Yes)


def ask_for_file(parent: QWidget, title: str, start: Path, kinds: dict[str, str]) -> Path | None:
    """Ask where to save, and before a file is replaced. `kinds` maps filters to their endings."""
    kind = next((k for k in kinds if start.name.endswith(kinds[k])), next(iter(kinds)))
    text, chosen = QFileDialog.getSaveFileName(parent, title, str(start), ";;".join(kinds), kind)
    if not text or text.lower().endswith(tuple(kinds.values())):
        return Path(text).absolute() if text else None
    # Not every dialog adds the ending, and then it has not asked about the file.
    ending = kinds[chosen or kind]
    path = Path(text.removesuffix(".json").removesuffix(ending.removesuffix(".json")) + ending)
    return (
        None
        if path.exists() and not confirmed(parent, f"Replace {path.name}?")
        else path.absolute()
    )


def ask_for_folder(parent: QWidget, title: str, name: str) -> Destination | None:
    """Ask for the name of a sidecar or a surface. Dialogs do not ask before replacing a folder."""
    if not (path := QFileDialog.getSaveFileName(parent, title, str(export_folder() / name))[0]):
        return None
    exists = Path(path).exists()
    is_declined = exists and not confirmed(parent, f"Replace {Path(path).name}?")
    return None if is_declined else Destination(path, exists)


def export_folder() -> Path:
    return Path(recalled("export") or "export").parent


def slice_request(scene: Scene, loaded: LoadedField, what: str, axis: int) -> Request:
    """Ask for the region's part of the plane through the position."""
    view = scene.viewport
    plane = round(view.sliders[axis] * loaded.ratio[axis]) if view else -1
    if plane not in range(*loaded.own_region.ends[axis]):
        raise BrickpoolError(f"No slice of {loaded.name} is on screen. Move the slider.")
    region = loaded.own(scene.region).along(axis, plane, plane + 1)
    return Request(loaded.ref, region, Options((what,), axis))


def preview_request(controllers: Controllers, loaded: LoadedField) -> Request:
    if (result := controllers.previewer.result) is None:
        raise BrickpoolError("There is no preview. Choose a statistic first.")
    for each in result.previews:
        if each.request.field.id == loaded.id:
            return each.request
    raise BrickpoolError(f"The preview is not of {loaded.name}. Choose another field.")


def styles_of(controllers: Controllers, loaded: LoadedField, what: str) -> dict[str, Any]:
    """Give the contrast and colours that a PNG takes from the layers, by the pictures' titles."""
    layers: dict[str, Any] = {}
    if what == "preview":
        layers = controllers.previewer.layers.layers_of(loaded)
    elif what == "spacing" and (own := controllers.extras.layer("spacing")):
        layers = {what: own}
    else:
        for layer in reversed(controllers.scene.layers_of(loaded)):
            channel = loaded.facts.channel_names[getattr(source_of(layer), "channel", 0)]
            layers |= {"slice": layer, f"slice of {channel}": layer}
    limits = {title: tuple(map(float, each.contrast_limits)) for title, each in layers.items()}
    return {
        title: (Contrast(ends, ends), colour_table(layers[title]))  # type: ignore[arg-type]
        for title, ends in limits.items()
        if not layers[title].rgb
    }
