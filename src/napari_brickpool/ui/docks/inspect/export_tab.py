"""Files of what is on screen, and the code that makes the preview again."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtWidgets import QApplication, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.codegen import as_command, as_python
from napari_brickpool.model.queries import Request
from napari_brickpool.model.queries.viewing import Export, FieldPreview
from napari_brickpool.model.results import Contrast, Record
from napari_brickpool.model.statistics import PLANES, TABLES, Options
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.docks.shared import Exporter, Prepared
from napari_brickpool.ui.scene.lazy_view import source_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.widgets.kit import Choice, button, line, note, page

_SUBJECTS = {
    "The slice on screen": "slice",
    "Its sheet spacing": "spacing",
    "The preview": "preview",
    "The region's histogram": "histogram",
    "The region's summary": "summary",
    "The region's rose": "rose",
    "Coverage and mean of each slice": "profile",
}


class ExportTab(QWidget):
    def __init__(self, subject: Subject) -> None:
        super().__init__()
        self._subject, self._scene, self._controllers = subject, subject.scene, subject.controllers
        self.what, self.copied = Choice(_SUBJECTS), note()
        self.exporter = Exporter(subject.scene, subject.problems, self._prepare)
        self.python_button = button("Copy as Python", partial(self._copy, as_python))
        self.command_button = button("Copy as command", partial(self._copy, as_command))
        exporting = line("Export", self.what), self.exporter.button, self.exporter.bar
        page(*exporting, line(self.python_button, self.command_button), self.copied, into=self)

    @property
    def _previews(self) -> list[FieldPreview]:
        if (result := self._controllers.previewer.result) is None:
            raise BrickpoolError("There is no preview. Choose a statistic first.")
        return result.previews

    def _prepare(self) -> Prepared:
        loaded, what = self._subject.loaded, self.what.value
        request, layers = self._request(loaded, what), self._layers(loaded, what)
        styles = {title: _style(layer) for title, layer in layers.items() if not layer.rgb}
        return (
            request.options,
            what in TABLES,
            partial(Export, request, colouring=loaded.colouring, styles=styles),
        )

    def _request(self, loaded: LoadedField, what: str) -> Request:
        if what == "preview":
            for each in self._previews:
                if each.request.field.id == loaded.id:
                    return each.request
            raise BrickpoolError(f"The preview is not of {loaded.name}. Choose another field.")
        options, view = Options((what,), axis := self._scene.axis), self._scene.viewport
        if what not in PLANES:
            return loaded.request(self._subject.region, options)
        plane = round(view.sliders[axis] * loaded.ratio[axis]) if view else -1
        if plane not in range(*loaded.own_region.ends[axis]):
            raise BrickpoolError(f"No slice of {loaded.name} is on screen. Move the slider.")
        return replace(
            loaded.request(loaded.region, options),
            region=loaded.own_region.along(axis, plane, plane + 1),
        )

    def _layers(self, loaded: LoadedField, what: str) -> dict[str, Any]:
        """Give the layers whose colours a PNG takes, by the titles of their pictures."""
        if what == "preview":
            return self._controllers.previewer.layers.layers_of(loaded)
        if what == "spacing" and (own := self._controllers.extras.layer("spacing")):
            return {what: own}
        layers: dict[str, Any] = {}
        for layer in reversed(self._scene.layers_of(loaded)):
            channel = loaded.facts.channel_names[getattr(source_of(layer), "channel", 0)]
            layers |= {"slice": layer, f"slice of {channel}": layer}
        return layers

    def _copy(self, written_as: Callable[[list[Record]], str]) -> None:
        self.copied.clear()
        with self._subject.problems.catching():
            QApplication.clipboard().setText(written_as([each.record for each in self._previews]))
            self.copied.setText("Copied.")


def _style(layer: Any) -> tuple[Contrast, Any]:
    colours = layer.colormap.map(np.linspace(0, 1, 256) ** layer.gamma)
    low, high = map(float, layer.contrast_limits)
    return Contrast((low, high), (low, high)), np.round(colours * 255).astype(np.uint8)
