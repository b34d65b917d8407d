"""A drawn line: its profile, and the windings that it crosses."""

from functools import partial
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import Qt

from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries.files import Save
from napari_brickpool.model.queries.sheets import LineProfile, MeasureLine
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.docks.exporting import Exporter, Prepared
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.napari_internals import compile_shapes
from napari_brickpool.ui.widgets.kit import ACTION, button, follow, line, note, page
from napari_brickpool.ui.widgets.plots import COLOURS, label_axis, small_plot

_HINT = "Draw a line across the sheets. A path of several legs works too."
_PLOT_HEIGHT = 220


class LineTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self.measured: LineProfile | None = None
        self._compiling = bench.bar(self, "drawing")
        self.bar = bench.bar(self, "line", partial(self._show, None))
        self.draw_button = button(
            "Draw a line",
            partial(self._compiling.job.start, compile_shapes, self._draw, "Preparing"),
            "Then drag across the sheets in the viewer",
        )
        self.exporter = Exporter(
            bench.scene,
            bench.problems.reporter(ACTION),
            self._prepare_export,
            "Export…",
            "Write the profile as CSV",
        )
        self.result = note()
        self.result.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.plot = small_plot(bottom="distance, voxels")
        self.plot.setFixedHeight(_PLOT_HEIGHT)
        self.plot.setMouseEnabled(True, False)
        self.plot.setToolTip("Scroll to zoom, click to go there")
        self.plot.scene().sigMouseClicked.connect(self._clicked)
        bars = self._compiling, self.bar, self.exporter.bar
        page(line(self.draw_button, self.exporter.button), *bars, self.result, self.plot, into=self)
        follow(self, bench.workspace.events.drawings, self.refresh)

    def follow_fields(self) -> None:
        self.bar.job.drop()
        self._bench.problems.report("line", "")
        self._show(None)

    def refresh(self) -> None:
        """The newest line of the layer counts."""
        drawing, bench = self._workspace.drawing, self._bench
        lines = [s for s in drawing.strokes if s.kind in ("line", "path")] if drawing else []
        if not lines:
            return self.follow_fields()
        pair = (
            each.ref if each else None
            for each in map(bench.of_kind, (Kind.GRADIENT_MAGNITUDE, Kind.NORMALS))
        )
        query = MeasureLine(bench.loaded.ref, np.array(lines[-1].points), *pair)
        self.bar.job.start(self._scene.work(query), self._show, "Measuring")

    def _draw(self, nothing: None) -> None:
        if (view := self._scene.viewport) is not None:
            layer = self._bench.overlays.draw_lines()
            layer.selected_data = set()
            layer.current_edge_width, layer.mode = 2 * view.voxels_per_pixel, "add_line"

    def _show(self, measured: LineProfile | None) -> None:
        self.measured = measured
        self.result.setText(_HINT if measured is None else measured.summary)
        self.exporter.button.setEnabled(measured is not None)
        self.plot.setVisible(measured is not None)
        self.plot.clear()
        if measured is None:
            return
        table, is_normals = measured.table, "degrees_to_line" in measured.table
        curves = [table[name] for name in table if name.startswith(("value", "degrees"))]
        for index, values in enumerate(curves):
            pen = pg.mkPen(COLOURS[index % len(COLOURS)])
            self.plot.plot(table["distance"], values, pen=pen, connect="finite")
        unit = "normal to line, degrees" if is_normals else measured.record["unit"]
        label_axis(self.plot.getAxis("left"), unit)
        self.plot.setXRange(0, table["distance"][-1] + table["distance"][0], padding=0.01)

    def _clicked(self, event: Any) -> None:
        if self.measured is not None:
            table = self.measured.table
            place = self.plot.getViewBox().mapSceneToView(event.scenePos())
            nearest = np.abs(table["distance"] - place.x()).argmin()
            self._bench.go_to((table["z"][nearest], table["y"][nearest], table["x"][nearest]))

    def _prepare_export(self) -> Prepared:
        assert self.measured is not None
        table, counted = self.measured.table, self.measured.windings or {}
        totals = {f"line_{name}": np.full(len(table["z"]), n) for name, n in counted.items()}
        return Options(("line",), 0), True, partial(Save, table | totals, self.measured.record)
