"""The region, and its tables as plots."""

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.picture import CONTRAST_TAIL, Limits
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.docks.inspect import jobs
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.widgets.controls import ProblemBox, note
from napari_brickpool.ui.widgets.layout import ACTION, button, column, page, reported
from napari_brickpool.ui.widgets.plots import HistogramPlot, ProfilePlots, RosePlot
from napari_brickpool.ui.widgets.task import Task

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField


class RegionTab:
    def __init__(self, scene: Scene, subject: Subject, problems: ProblemBox) -> None:
        self._scene, self._subject, self._problems = scene, subject, problems
        self.measured: jobs.Measured | None = None
        self._by_axis: dict[int, jobs.Measured] = {}
        """The same region along each axis that the viewer has looked along."""
        self._axis = scene.axis
        self.task = Task("Measure", self._on_measured, partial(problems.report, ACTION))
        self.all_button = button("All", lambda: subject.set_region(subject.loaded.region))
        self.view_button = button("In view", self._take_view, "What the window shows of each slice")
        self.title, self.table = note(), QWidget()
        QGridLayout(self.table).setContentsMargins(0, 0, 0, 0)
        self.table.layout().setVerticalSpacing(0)
        self.histogram, self.rose = HistogramPlot(self._set_contrast), RosePlot()
        self.fit_button = button(
            "Fit contrast", self._fit, f"Leave out {CONTRAST_TAIL:.1%} of the voxels at each end"
        )
        self.profile = ProfilePlots(self._go_to)
        self._values = column(self.histogram.widget, self.fit_button)
        plots = self.profile.coverage, self.profile.mean, self._values, self.rose.widget
        self.results = column(self.title, *plots, self.table)
        self.results.hide()
        ranges = (control.widget for control in subject.ranges)
        for index, choice in enumerate((self.all_button, self.view_button)):
            self.task.buttons.native.layout().insertWidget(index, choice)
        self.widget = page(*ranges, self.task.widget, self.results)
        self.task.start_button.clicked.connect(self._measure)
        scene.slid.add(self.widget, self._mark)
        scene.contrasted.add(self.widget, self._follow_contrast)

    @property
    def busy(self) -> bool:
        return self.task.busy

    def follow_scene(self) -> None:
        if self.measured is not None and not self._is_current(self.measured):
            self.measured, self._by_axis = None, {}
            self.results.hide()
        if self._axis != self._scene.axis:  # only a turn starts work, so that Cancel lasts
            self._axis = self._scene.axis
            self._follow_axis()

    def _is_current(self, measured: jobs.Measured) -> bool:
        return measured.loaded in self._scene.fields and measured.loaded.is_as_in(measured.query)

    def _follow_axis(self) -> None:
        """The plots of the last axis stay until those of the viewer's axis are ready."""
        if (known := self._by_axis.get(axis := self._scene.axis)) is not None:
            self._show(known)
        elif self.measured is not None:
            query = replace(self.measured.query, options=Options((), axis))
            self._start(self.measured.loaded, query)

    def _take_view(self) -> None:
        with reported(self._problems):
            view, whole = self._scene.viewport, self._subject.loaded.region
            if view is None or not view.is_flat or (seen := view.in_view(whole)) is None:
                raise BrickpoolError("No slice is in view. Switch to 2-D, and move onto one.")
            self._subject.set_region(seen)

    def _measure(self) -> None:
        with reported(self._problems):
            loaded = self._subject.loaded
            self._start(loaded, loaded.query(self._subject.region, Options((), self._scene.axis)))

    def _start(self, loaded: "LoadedField", query: Computation) -> None:
        self.task.start("Measuring", partial(jobs.measure, loaded, query), "bricks, ")

    def _on_measured(self, measured: jobs.Measured) -> None:
        if not self._is_current(measured):
            return
        old, query = self.measured, measured.query
        if old is None or old.loaded is not measured.loaded or old.query.region != query.region:
            self._by_axis = {}
        self._by_axis[query.options.axis] = measured
        self._show(measured)
        if query.options.axis != self._scene.axis:
            self._follow_axis()

    def _show(self, measured: jobs.Measured) -> None:
        self.measured, loaded = measured, measured.loaded
        finer = ", in its own voxels" if max(loaded.placement.ratio) > 1 else ""
        self.title.value = f"{loaded.title}: {measured.query.region}{finer}"
        is_normals = loaded.field.kind is Kind.NORMALS
        self.rose.widget.setVisible(is_normals)
        self._values.setVisible(not is_normals)
        if is_normals:
            self.rose.show(measured.distribution)
        else:
            layers = self._scene.layers_of(loaded)
            limits = layers[0].contrast_limits if layers else loaded.contrasts[0].limits
            self.histogram.show(measured.distribution, loaded.field.unit, limits)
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
        table = self.measured.distribution
        values, below = table["value"][:256], table["voxels"].reshape(-1, 256).sum(0).cumsum()
        if below[-1]:
            ranks = np.round(np.array([CONTRAST_TAIL, 1 - CONTRAST_TAIL]) * (below[-1] - 1))
            low, high = values[below.searchsorted(ranks, "right")].tolist()
            limits = low, max(high, low + values[1] - values[0])
            self.histogram.show_limits(limits)
            self._set_contrast(limits)

    def _set_contrast(self, limits: Limits) -> None:
        if self.measured is not None and limits[0] < limits[1]:
            for layer in self._scene.layers_of(self.measured.loaded):
                layer.contrast_limits = limits

    def _follow_contrast(self, layer: Any) -> None:
        if self.measured and layer in self._scene.layers_of(self.measured.loaded):
            self.histogram.show_limits(layer.contrast_limits)

    def _go_to(self, index: int) -> None:
        if self.measured is not None and (view := self._scene.viewport) is not None:
            axis = self.measured.query.options.axis
            view.slide(axis, index / self.measured.loaded.placement.ratio[axis])

    def _mark(self) -> None:
        if self.measured is not None and (view := self._scene.viewport) is not None:
            axis = self.measured.query.options.axis
            self.profile.mark(view.sliders[axis] * self.measured.loaded.placement.ratio[axis])


def _shown(name: str, value: Any) -> str:
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if math.isnan(value):
        return "no data"
    return f"{value:.2%}" if name == "coverage" else f"{value:.5g}"
