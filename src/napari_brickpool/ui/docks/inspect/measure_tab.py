"""The tables of the region, as plots."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_brickpool.model.queries import Request
from napari_brickpool.model.queries.viewing import Measure, Measured
from napari_brickpool.model.results import CONTRAST_TAIL, Limits
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.docks.shared import FieldPicker
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    ACTION,
    ProblemBox,
    button,
    column,
    follow,
    note,
    page,
)
from napari_brickpool.ui.widgets.plots import HistogramPlot, ProfilePlots, RosePlot, by_channel


class MeasureTab(QWidget):
    def __init__(self, scene: Scene, field: FieldPicker, problems: ProblemBox) -> None:
        super().__init__()
        self._field, self._scene, self._problems = field, scene, problems
        self.measured: Measured | None = None
        self._loaded: LoadedField | None = None
        """The field that was measured."""
        self._by_axis: dict[int, Measured] = {}
        """The same region along each axis that the viewer has looked along."""
        self._axis = self._scene.axis
        self.measure_button = button("Measure", self._measure, "Count every voxel of the region")
        self.bar = JobBar(
            self._scene.job(self._problems.reporter(ACTION), self), self.measure_button
        )
        self.title, self.table = note(), QWidget()
        QGridLayout(self.table).setContentsMargins(0, 0, 0, 0)
        self.table.layout().setVerticalSpacing(0)
        self.histogram, self.rose = HistogramPlot(self._set_contrast), RosePlot()
        tip = f"Leave out {CONTRAST_TAIL:.1%} of the voxels at each end"
        self.fit_button = button("Fit contrast", self._fit, tip)
        self.profile = ProfilePlots(self._go_to)
        self._values = column(self.histogram.widget, self.fit_button)
        plots = self.profile.coverage, self.profile.mean, self._values, self.rose.widget
        self.results = column(self.title, *plots, self.table)
        self.results.hide()
        page(self.measure_button, self.bar, self.results, into=self)
        follow(self, self._scene.changed, self._follow_scene)
        follow(self, self._scene.slid, self._mark)
        follow(self, self._scene.contrasted, self._follow_contrast, takes=1)

    def _follow_scene(self) -> None:
        if self.measured is not None and not self._is_current(self.measured):
            self.measured, self._loaded, self._by_axis = None, None, {}
            self.results.hide()
        if self._axis != self._scene.axis:  # only a turn starts work, so that Cancel lasts
            self._axis = self._scene.axis
            self._follow_axis()

    def _is_current(self, measured: Measured) -> bool:
        return any(each.ref == measured.request.field for each in self._scene.fields)

    def _follow_axis(self) -> None:
        """The plots of the last axis stay until those of the viewer's axis are ready."""
        if self._loaded is None or self.measured is None:
            return
        if (known := self._by_axis.get(axis := self._scene.axis)) is not None:
            self._show(self._loaded, known)
        elif not self.bar.job.busy:
            self._start(self._loaded, replace(self.measured.request, options=Options((), axis)))

    def _measure(self) -> None:
        with self._problems.catching():
            loaded = self._field.loaded
            self._start(loaded, loaded.request(self._scene.region, Options((), self._scene.axis)))

    def _start(self, loaded: LoadedField, request: Request) -> None:
        work, then = self._scene.work(Measure(request)), partial(self._on_measured, loaded)
        self.bar.job.start(work, then, "Measuring", "bricks, ")

    def _on_measured(self, loaded: LoadedField, measured: Measured) -> None:
        if not self._is_current(measured):
            return
        old, request = self.measured, measured.request
        if old is None or loaded is not self._loaded or old.request.region != request.region:
            self._by_axis = {}
        self._by_axis[request.options.axis] = measured
        self._show(loaded, measured)
        if request.options.axis != self._scene.axis:
            self._follow_axis()

    def _show(self, loaded: LoadedField, measured: Measured) -> None:
        self._loaded, self.measured = loaded, measured
        region, scene = measured.request.region, self._scene
        ranges = scene.frame.ranges(region.in_bricks(loaded.ratio), scene.axis_names)
        self.title.setText(f"{loaded.title}: {ranges}")
        self.rose.widget.setVisible(loaded.is_directional)
        self._values.setVisible(not loaded.is_directional)
        if loaded.is_directional:
            self.rose.show(measured.distribution)
        else:
            layers = self._scene.layers_of(loaded)
            limits = layers[0].contrast_limits if layers else loaded.contrasts[0].limits
            self.histogram.show(measured.distribution, measured.summary["unit"], limits)
        self.profile.show(measured.profile)
        self._fill_table(measured.summary)
        self._mark()
        self.results.show()

    def _fill_table(self, summary: dict[str, Any]) -> None:
        grid = self.table.layout()
        while (old := grid.takeAt(0)) is not None:
            old.widget().setParent(None)
        for index, (name, value) in enumerate(summary.items()):
            for side, text in enumerate(
                (name.replace("_um", " µm").replace("_", " "), _shown(name, value))
            ):
                label = QLabel(text, textFormat=Qt.TextFormat.PlainText)
                label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
                grid.addWidget(label, index, side)

    def _fit(self) -> None:
        assert self.measured is not None
        values, counts = by_channel(self.measured.distribution)
        below = counts.sum(0).cumsum()
        if below[-1]:
            ranks = np.round(np.array([CONTRAST_TAIL, 1 - CONTRAST_TAIL]) * (below[-1] - 1))
            low, high = values[below.searchsorted(ranks, "right")].tolist()
            limits = low, max(high, low + values[1] - values[0])
            self.histogram.show_limits(limits)
            self._set_contrast(limits)

    def _set_contrast(self, limits: Limits) -> None:
        if self._loaded is not None and limits[0] < limits[1]:
            for layer in self._scene.layers_of(self._loaded):
                layer.contrast_limits = limits

    def _follow_contrast(self, layer: Any) -> None:
        if self._loaded and layer in self._scene.layers_of(self._loaded):
            self.histogram.show_limits(layer.contrast_limits)

    def _go_to(self, index: int) -> None:
        if self.measured and self._loaded and (view := self._scene.viewport):
            axis = self.measured.request.options.axis
            view.slide(axis, index / self._loaded.ratio[axis])

    def _mark(self) -> None:
        if self.measured and self._loaded and (view := self._scene.viewport):
            axis = self.measured.request.options.axis
            self.profile.mark(view.sliders[axis] * self._loaded.ratio[axis])


def _shown(name: str, value: Any) -> str:
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if math.isnan(value):
        return "no data"
    return f"{value:.2%}" if name == "coverage" else f"{value:.5g}"
