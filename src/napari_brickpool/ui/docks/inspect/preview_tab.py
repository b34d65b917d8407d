"""The preview's further options: several statistics, slices, mu and an offset."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QMenu, QPushButton, QSizePolicy

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.export_records import read_named_map, read_record
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.records import RECORD, NamedMap, Record
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.ui.controllers.preview_choice import Correction
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.layers.lazy_view import finest_data
from napari_brickpool.ui.widgets.controls import ProblemBox, note
from napari_brickpool.ui.widgets.layout import ACTION, button, line, page, reported
from napari_brickpool.ui.widgets.preview_panel import PreviewPanel
from napari_brickpool.ui.worker import Worker

_HINT = (
    "An offset is subtracted from the field chosen above. A layer is taken as it is at that "
    "moment, so a mean can serve as the offset of the next range."
)


class PreviewTab:
    def __init__(self, scene: Scene, subject: Subject, problems: ProblemBox) -> None:
        self._scene, self._subject, self._problems = scene, subject, problems
        self._previewer = scene.previewer
        self.panel = PreviewPanel(scene, problems)
        self.ticks = {name: QCheckBox(name) for name in STATISTICS}
        self.slices = QLineEdit(placeholderText="All. Or 0:100:4, or 3, 7, 20-40")
        self.mu = QLineEdit(toolTip="A radiograph is exp(-mu x sum)")
        self.halve = button("÷ 2", partial(self._scale_mu, 0.5))
        self.double = button("x 2", partial(self._scale_mu, 2))
        self.offset = QPushButton()
        self.offset.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.offset.setMenu(QMenu(self.offset))
        self.cells = QLineEdit(placeholderText="Each slice's map: a list, or its file")
        self._hint, ticks = note(), list(self.ticks.values())
        self._hint.value = _HINT
        self.halve.setFixedWidth(44)
        self.double.setFixedWidth(44)
        self.widget = page(
            self.panel.widget,
            *(line(*ticks[first : first + 3]) for first in range(0, len(ticks), 3)),
            line("Slices", self.slices),
            line("mu", self.mu, self.halve, self.double),
            line("Offset", self.offset),
            line("Cells", self.cells),
            self._hint,
        )
        for tick in ticks:
            tick.toggled.connect(self._on_ticked)
        for name in ("slices", "cells"):
            getattr(self, name).editingFinished.connect(partial(self._on_typed, name))
        self.mu.editingFinished.connect(self._on_mu_typed)
        self.offset.menu().aboutToShow.connect(self._list_offsets)
        self._reader = Worker(self.widget, self._use, partial(problems.report, ACTION))
        self._previewer.changed.add(self.widget, self._show)
        self._show()

    @property
    def busy(self) -> bool:
        return self._reader.busy

    def _show(self) -> None:
        choice = self._previewer.choice
        for name, tick in self.ticks.items():
            with QSignalBlocker(tick):
                tick.setChecked(name in choice.statistics)
        mu = "" if choice.mu is None else f"{choice.mu:g}"
        for box, text in ((self.slices, choice.slices), (self.cells, choice.cells), (self.mu, mu)):
            if not box.isModified() and box.text() != text:
                box.setText(text)
        self.mu.setPlaceholderText("Fitted" if self._mu is None else f"Fitted: {self._mu:g}")
        self.mu.parent().setEnabled("radiograph" in choice.statistics)
        offset = choice.correction.offset if choice.correction else None
        origin = offset.origin if offset else {"layer": "none"}
        name = origin["layer"] if "layer" in origin else Path(origin["file"]).name
        short = self.offset.fontMetrics().elidedText(name, Qt.TextElideMode.ElideRight, 240)
        self.offset.setText(short.replace("&", "&&"))
        self.cells.setEnabled(offset is not None and offset.values.ndim > 2)

    @property
    def _mu(self) -> float | None:
        records = self._previewer.result.records if self._previewer.result else []
        return next((record["mu"] for record in records if "mu" in record), None)

    def _on_ticked(self) -> None:
        names = tuple(name for name, tick in self.ticks.items() if tick.isChecked())
        self._previewer.choose(statistics=names)

    def _on_typed(self, name: str) -> None:
        box = getattr(self, name)
        box.setModified(False)
        if box.text() != getattr(self._previewer.choice, name):
            self._previewer.choose(**{name: box.text()})

    def _on_mu_typed(self) -> None:
        if self.mu.isModified():
            with reported(self._problems):
                mu = _parse_mu(self.mu.text())
                self.mu.setModified(False)
                self._previewer.choose(mu=mu)

    def _scale_mu(self, factor: float) -> None:
        if (mu := self._previewer.choice.mu or self._mu) is not None:
            self.mu.setModified(False)
            self._problems.report(ACTION, "")
            self._previewer.choose(mu=float(f"{mu * factor:.6g}"), is_drag=True)

    def _list_offsets(self) -> None:
        menu = self.offset.menu()
        menu.clear()
        menu.addAction("none", partial(self._use, None))
        menu.addAction("From a file…", self._browse)
        for layer in self._scene.viewer.layers:
            if (
                isinstance(layer, Image)
                and not layer.rgb
                and isinstance(finest_data(layer), np.ndarray)
            ):
                menu.addAction(layer.name.replace("&", "&&"), partial(self._use_layer, layer))

    def _browse(self) -> None:
        kinds = "Maps (*.npy *.tif *.tiff *.npz);;All files (*)"
        if path := QFileDialog.getOpenFileName(self.widget, "Offset", "", kinds)[0]:
            self._reader.submit(partial(read_named_map, path))

    def _use_layer(self, layer: Image) -> None:
        origin = {"layer": layer.name, "multiscale": layer.multiscale}
        previews = self._scene.previews
        plain = (previews.layers_of(f) for f in previews.fields if f.field.pool.channels == 1)
        # A count's layer has NaN where the count itself has 0.
        if (
            any(layer in own.values() for own in plain)
            and layer.metadata[RECORD]["statistic"] != "count"
        ):
            origin["made_by"] = layer.metadata[RECORD]
        self._use(NamedMap(finest_data(layer).copy(), origin, _record_of(layer)))

    def _use(self, offset: NamedMap | None) -> None:
        with reported(self._problems):
            if offset is None:
                self._previewer.choose(correction=None)
                return
            loaded, names = self._subject.loaded, self._previewer.choice.statistics or ("mean",)
            if loaded.field.kind is Kind.NORMALS:
                raise BrickpoolError("An offset is for scalar fields. Choose one under Field.")
            correction = Correction(
                offset, loaded, self._scene.axis, loaded.field.codec.decoding.scale
            )
            self._previewer.choose(correction=correction, statistics=names)


def _record_of(layer: Image) -> Record | None:
    """Give the record of a preview, of a copy of one, or of an export that napari has opened."""
    if isinstance(record := layer.metadata.get(RECORD), dict):
        return record
    return read_record(Path(layer.source.path)) if layer.source.path else None


def _parse_mu(text: str) -> float | None:
    try:
        mu = float(text) if text.strip() else None
    except ValueError:
        mu = math.nan
    if mu is not None and not 0 <= mu < math.inf:
        raise BrickpoolError(f"Cannot use {text!r:.40} as mu. Give 0 or more, as in 0.5 or 2e-4.")
    return mu
