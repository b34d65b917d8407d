"""Files of what is on screen, and the code that makes the preview again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtWidgets import QApplication, QComboBox

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.targets import inputs_of
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.codegen import as_command, as_python
from napari_brickpool.model.picture import Contrast, Picture
from napari_brickpool.model.records import Record
from napari_brickpool.model.statistics import PLANES, TABLES, Options
from napari_brickpool.ui.controllers.jobs import PreviewResult
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.controllers.settings import remember
from napari_brickpool.ui.docks.inspect import jobs
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.layers.extras import Extra
from napari_brickpool.ui.layers.lazy_view import source_of
from napari_brickpool.ui.widgets.controls import ProblemBox, note
from napari_brickpool.ui.widgets.export_dialog import IMAGE_FILES, TABLE_FILES, ask_for_target
from napari_brickpool.ui.widgets.layout import ACTION, button, line, page, reported
from napari_brickpool.ui.widgets.task import Task

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

_SUBJECTS = {
    "slice": "The slice on screen",
    "spacing": "Its sheet spacing",
    "preview": "The preview",
    "histogram": "The region's histogram",
    "summary": "The region's summary",
    "rose": "The region's rose",
    "profile": "Coverage and mean of each slice",
}


class ExportTab:
    def __init__(self, scene: Scene, subject: Subject, problems: ProblemBox) -> None:
        self._scene, self._subject, self._problems = scene, subject, problems
        self.what = QComboBox()
        for name, label in _SUBJECTS.items():
            self.what.addItem(label, name)
        self.task = Task("Export…", self._on_written, partial(problems.report, ACTION))
        self.python_button = button("Copy as Python", partial(self._copy, as_python))
        self.command_button = button("Copy as command", partial(self._copy, as_command))
        self.copied = note()
        copying = line(self.python_button, self.command_button)
        self.widget = page(line("Export", self.what), self.task.widget, copying, self.copied)
        self.task.start_button.clicked.connect(self._export)

    @property
    def busy(self) -> bool:
        return self.task.busy

    @property
    def _preview(self) -> PreviewResult:
        if (result := self._scene.previewer.result) is None:
            raise BrickpoolError("There is no preview. Choose a statistic first.")
        return result

    def _export(self) -> None:
        with reported(self._problems):
            loaded, what = self._subject.loaded, self.what.currentData()
            query = self._query(loaded, what)
            kinds = TABLE_FILES if what in TABLES else IMAGE_FILES
            sources = (each.placement.source for each in self._scene.fields)
            inputs = *query.inputs(), *inputs_of(sources)
            if target := ask_for_target(self.widget, query.options.statistics, kinds, inputs):
                restyle = self._as_on_screen(loaded, what)
                job = partial(jobs.export, query, target, loaded.colouring, restyle)
                self.task.start("Exporting", job, "bricks, ")

    def _query(self, loaded: "LoadedField", what: str) -> Computation:
        if what == "preview":
            request = self._preview.request
            if loaded not in request.fields:
                raise BrickpoolError(f"The preview is not of {loaded.name}. Choose another field.")
            return request.queries[request.fields.index(loaded)]
        options = Options((what,), axis := self._scene.axis)
        if what not in PLANES:
            return loaded.query(self._subject.region, options)
        query, view = loaded.query(loaded.region, options), self._scene.viewport
        plane = round(view.sliders[axis] * loaded.placement.ratio[axis]) if view else -1
        if plane not in range(*query.region.ends[axis]):
            raise BrickpoolError(f"No slice of {loaded.name} is on screen. Move the slider.")
        return replace(query, region=query.region.along(axis, plane, plane + 1))

    def _as_on_screen(self, loaded: "LoadedField", what: str) -> Callable[[Picture], Picture]:
        """The layers' colours and contrast as they are now, for a PNG."""
        layers: dict[str, Any] = {}
        if what == "preview":
            layers = self._scene.previews.layers_of(loaded)
        elif what == "spacing" and (own := self._scene.extras.layers.get(Extra.SPACING)):
            layers = {what: own}
        else:
            for layer in reversed(self._scene.layers_of(loaded)):
                channel = loaded.field.codec.channel_names[source_of(layer).channel]
                layers |= {"slice": layer, f"slice of {channel}": layer}
        styles = {title: _style(layer) for title, layer in layers.items() if not layer.rgb}
        return lambda picture: replace(picture, **styles.get(picture.title, {}))

    def _on_written(self, paths: list[Path]) -> None:
        self.task.progress.end(f"Wrote {', '.join(path.name for path in paths)}")
        self._problems.report("settings", remember(export=str(paths[0])))

    def _copy(self, written_as: Callable[[list[Record]], str]) -> None:
        self.copied.value = ""
        with reported(self._problems):
            QApplication.clipboard().setText(written_as(self._preview.records))
            self.copied.value = "Copied."


def _style(layer: Any) -> dict[str, Any]:
    colours = layer.colormap.map(np.linspace(0, 1, 256) ** layer.gamma)
    low, high = map(float, layer.contrast_limits)
    contrast = Contrast((low, high), (low, high))
    return {"contrast": contrast, "colours": np.round(colours * 255).astype(np.uint8)}
