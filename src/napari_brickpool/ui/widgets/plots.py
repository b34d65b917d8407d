"""The histogram, the rose, and coverage and mean against an axis."""

import html
from collections.abc import Callable
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import NDArray
from qtpy.QtCore import QSignalBlocker

from napari_brickpool.model.results import Limits, Table

_MOST_BARS = 256
COLOURS = ("#4aa3ff", "#ffb84a", "#6fd08c", "#e377c2")
_HEIGHT = 135


class Plot(pg.PlotWidget):
    """Its axes take the colour of the theme's text."""

    def __init__(self) -> None:
        super().__init__(background=None, enableMenu=False)
        self.getPlotItem().layout.setContentsMargins(1, 7, 1, 5)
        self._ink = ""

    def paintEvent(self, event: Any) -> None:
        if (ink := self.parent().palette().windowText().color().name()) != self._ink:
            self._ink = ink
            for axis in (item for item in self.scene().items() if isinstance(item, pg.AxisItem)):
                axis.setTextPen(ink)
        super().paintEvent(event)


def small_plot(**labels: str) -> pg.PlotWidget:
    plot = Plot()
    plot.setFixedHeight(_HEIGHT)
    plot.setMouseEnabled(False, False)
    plot.hideButtons()
    plot.setLabels(**labels)
    for side in ("left", "bottom"):
        plot.getAxis(side).enableAutoSIPrefix(False)
    plot.getAxis("left").setWidth(68)
    return plot


def label_axis(axis: pg.AxisItem, text: str) -> None:
    """Label an axis with plain text, which pyqtgraph would read as markup and centre late."""
    axis.setLabel(html.escape(text))
    axis.resizeEvent()


def by_channel(histogram: Table) -> tuple[NDArray[Any], NDArray[Any]]:
    """Give the value of each bin, and the `(channels, bins)` counts."""
    counts = histogram["voxels"].reshape(histogram["channel"][-1] + 1, -1)
    return histogram["value"][: counts.shape[1]], counts


class HistogramPlot:
    """A histogram with a band whose ends are the contrast limits."""

    def __init__(self, on_dragged: Callable[[Limits], None]) -> None:
        self.widget = small_plot(left="% of voxels")
        self.band = pg.LinearRegionItem(brush=(128, 128, 128, 45))
        self.band.sigRegionChanged.connect(lambda: on_dragged(self.band.getRegion()))

    def show(self, table: Table, unit: str, limits: Limits) -> None:
        self.widget.clear()
        values, counts = by_channel(table)
        step, starts = values[1] - values[0], range(0, len(values), -(-len(values) // _MOST_BARS))
        values, counts = (
            values[starts] + step * (starts.step - 1) / 2,
            np.add.reduceat(counts, starts, 1),
        )
        step *= starts.step
        edges = np.append(values, values[-1] + step) - step / 2
        for own, colour in zip(counts, COLOURS * len(counts), strict=False):
            shares = 100 * own / max(own.sum(), 1)
            self.widget.plot(edges, shares, stepMode="center", fillLevel=0, brush=colour + "90")
        used = values[counts.any(0)] if counts.any() else values
        self.widget.setXRange(min(used[0], limits[0]) - step, max(used[-1], limits[1]) + step)
        label_axis(self.widget.getAxis("bottom"), unit)
        self.widget.addItem(self.band)
        self.show_limits(limits)

    def show_limits(self, limits: Limits) -> None:
        with QSignalBlocker(self.band):
            self.band.setRegion(limits)


class RosePlot:
    """A rose, turned as the viewer shows the y, x plane. A petal's area stands for its voxels."""

    def __init__(self) -> None:
        self.widget = small_plot()
        self.widget.setAspectLocked()
        self.widget.invertY()
        for side in ("left", "bottom"):
            self.widget.hideAxis(side)

    def show(self, table: Table) -> None:
        self.widget.clear()
        radii = np.tile(np.sqrt(table["voxels"] / max(table["voxels"].max(), 1)), 2).repeat(2)
        edges = (np.arange(len(radii)) + 1) // 2
        angles = (edges - 0.5) * np.pi / len(table["voxels"])
        circle = np.linspace(0, 2 * np.pi, 90)
        self.widget.plot(np.cos(circle), np.sin(circle), pen="#808080")
        petals = radii * np.cos(angles), radii * np.sin(angles)
        self.widget.plot(*petals, pen=COLOURS[0], fillLevel="enclosed", brush=COLOURS[0] + "90")
        for text, place, anchor in (("x", (1, 0), (0, 0.5)), ("y", (0, 1), (0.5, 0))):
            self.widget.addItem(label := pg.TextItem(text, anchor=anchor))
            label.setPos(*place)
        self.widget.setRange(xRange=(-1, 1), yRange=(-1, 1.3))


class ProfilePlots:
    """Coverage and mean against an axis. A click reports the nearest slice."""

    def __init__(self, on_click: Callable[[int], None]) -> None:
        self._on_click, self._indices = on_click, np.zeros(1, int)
        self.coverage, self.mean = small_plot(left="coverage, %"), small_plot(left="mean")
        self._markers = [pg.InfiniteLine(pen="#a0a0a0") for _ in range(2)]
        self.mean.addLegend(offset=(-1, 1), colCount=3, verSpacing=-6)
        for plot in (self.coverage, self.mean):
            plot.setToolTip("Click to go to that slice")
            view = plot.getViewBox()
            plot.scene().sigMouseClicked.connect(lambda event, v=view: self._clicked(v, event))

    def show(self, table: Table) -> None:
        axis, self._indices = next(iter(table.items()))
        means = {name: values for name, values in table.items() if name.startswith("mean")}
        curves = {"coverage": 100 * table["coverage"]}, means
        for plot, own, marker in zip(
            (self.coverage, self.mean), curves, self._markers, strict=True
        ):
            plot.clear()
            for (name, values), colour in zip(own.items(), COLOURS * len(own), strict=False):
                label = name.removeprefix("mean_") if len(own) > 1 else None
                dots = {"symbol": "o", "symbolSize": 3} if len(values) < 30 else {}
                plot.plot(self._indices, values, pen=colour, name=label, connect="finite", **dots)
            plot.addItem(marker, ignoreBounds=True)
            plot.setXRange(self._indices[0] - 0.5, self._indices[-1] + 0.5, padding=0)
        self.mean.setLabel("bottom", axis)

    def mark(self, index: float) -> None:
        for marker in self._markers:
            marker.setValue(index)

    def _clicked(self, view: pg.ViewBox, event: Any) -> None:
        index = round(view.mapSceneToView(event.scenePos()).x())
        self._on_click(int(np.clip(index, self._indices[0], self._indices[-1])))
