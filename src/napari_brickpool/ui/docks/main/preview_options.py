"""The preview's further options: several statistics, slices, mu and an offset."""

import math
from functools import partial
from pathlib import Path

import numpy as np
from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QFileDialog, QLineEdit, QMenu, QPushButton, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.layers import record_of
from napari_brickpool.model.results import RECORD, NamedMap
from napari_brickpool.model.statistics import STATISTICS
from napari_brickpool.model.workspace import Offset
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.shared import FieldPicker
from napari_brickpool.ui.scene.lazy_view import finest_data
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    ProblemBox,
    bind,
    button,
    column,
    follow,
    line,
    note,
    show_text,
)

_HINT = (
    "A picture to subtract from each slice. A layer is taken as it is at that "
    "moment, so a mean can serve as the offset of the next range."
)


class PreviewOptions(QWidget):
    def __init__(self, controllers: Controllers, problems: ProblemBox) -> None:
        super().__init__()
        self._scene, self._problems = controllers.scene, problems
        self._previewer, workspace = controllers.previewer, controllers.workspace
        self._edit = partial(workspace.edit, "preview")
        self.field = FieldPicker(self._scene, "inspecting", "The field that gets the offset")
        self.ticks = {
            name: QCheckBox(
                name, toolTip=f"Show the {name} beside the others", clicked=self._on_ticked
            )
            for name in STATISTICS
        }
        self.slices = bind(
            QLineEdit(
                placeholderText="All. Or 0:100:4, or 3, 7, 20-40", toolTip="Use only these planes"
            ),
            workspace,
            "preview",
            "slices",
        )
        self.cells = bind(
            QLineEdit(
                placeholderText="Each slice's map: a list, or its file",
                toolTip="For a stack of maps: which of them each slice takes",
            ),
            workspace,
            "preview",
            "cells",
        )
        self.mu = QLineEdit(
            toolTip="A radiograph is exp(-mu x sum)", editingFinished=self._on_mu_typed
        )
        self.halve = button("÷ 2", partial(self._scale_mu, 0.5), "Halve mu", 44)
        self.double = button("x 2", partial(self._scale_mu, 2), "Double mu", 44)
        self.offset = QPushButton("Choose", toolTip=_HINT)
        self.offset_name = note()
        self.offset.setMenu(QMenu(self.offset, aboutToShow=self._list_offsets))
        ticks = list(self.ticks.values())
        column(
            *(line(*ticks[first : first + 3]) for first in range(0, len(ticks), 3)),
            *(line("Slices", self.slices), line("mu", self.mu, self.halve, self.double)),
            *(
                line("Offset", self.offset_name, self.offset, stretch=1),
                self.field,
                line("Cells", self.cells),
            ),
            into=self,
        )
        follow(self, self._previewer.changed, self._show)
        self._show()

    def _show(self) -> None:
        choice, offset = self._previewer.choice, self._previewer.choice.offset
        for name, tick in self.ticks.items():
            tick.setChecked(name in choice.statistics)
        show_text(self.mu, "" if choice.mu is None else f"{choice.mu:g}")
        self.mu.setPlaceholderText("Fitted" if self._mu is None else f"Fitted: {self._mu:g}")
        self.mu.parent().setEnabled("radiograph" in choice.statistics)
        name = "none" if offset is None else Path(offset.file).name if offset.file else ""
        name = name or (offset.map.name if offset and offset.map else "")
        self.offset_name.setText(name)
        self.cells.setEnabled(bool(offset and offset.map and offset.map.values.ndim > 2))

    @property
    def _mu(self) -> float | None:
        previews = self._previewer.result.previews if self._previewer.result else []
        return next((each.record["mu"] for each in previews if "mu" in each.record), None)

    def _on_ticked(self) -> None:
        self._edit(statistics=tuple(name for name, tick in self.ticks.items() if tick.isChecked()))

    def _on_mu_typed(self) -> None:
        if self.mu.isModified():
            with self._problems.catching():
                mu = _parse_mu(self.mu.text())
                self.mu.setModified(False)
                self._edit(mu=mu)

    def _scale_mu(self, factor: float) -> None:
        if (mu := self._previewer.choice.mu or self._mu) is not None:
            self.mu.setModified(False)
            self._edit(mu=float(f"{mu * factor:.6g}"))

    def _list_offsets(self) -> None:
        menu = self.offset.menu()
        menu.clear()
        menu.addAction("none", lambda: self._edit(offset=None))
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
        if path := QFileDialog.getOpenFileName(self, "Offset", "", kinds)[0]:
            self._use(path, None)

    def _use_layer(self, layer: Image) -> None:
        origin = {"layer": layer.name, "multiscale": layer.multiscale}
        record = layer.metadata.get(RECORD)
        previews = self._previewer.layers
        if isinstance(record, dict) and "coarse" in record:
            return self._problems.report(ACTION, "That preview is still coarse. Wait for it.")
        plain = (
            previews.layers_of(f) for f in self._scene.fields if len(f.facts.channel_names) == 1
        )
        # A count's layer has NaN where the count itself has 0, so no code makes it again.
        if any(layer in own.values() for own in plain) and record["statistic"] != "count":
            origin["made_by"] = record
        if not isinstance(record, dict):  # it may be an export that napari has opened
            record = record_of(layer.source.path) if layer.source.path else None
        self._use(None, NamedMap(finest_data(layer).copy(), origin, record))

    def _use(self, file: str | None, values: NamedMap | None) -> None:
        with self._problems.catching():
            if (loaded := self.field.loaded).is_directional:
                raise BrickpoolError(
                    "An offset is for scalar fields. Choose one in the list below it."
                )
            offset = Offset(loaded.name, self._scene.axis, loaded.value_scale, file, values)
            self._edit(offset=offset, statistics=self._previewer.choice.statistics or ("mean",))


def _parse_mu(text: str) -> float | None:
    try:
        mu = float(text) if text.strip() else None
    except ValueError:
        mu = math.nan
    if mu is not None and not 0 <= mu < math.inf:
        raise BrickpoolError(f"Cannot use {text!r:.40} as mu. Give 0 or more, as in 0.5 or 2e-4.")
    return mu
