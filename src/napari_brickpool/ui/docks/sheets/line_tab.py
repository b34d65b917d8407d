"""A drawn line: its profile, and the windings that it crosses."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyqtgraph as pg
from napari.layers import Shapes
from numpy.typing import NDArray
from qtpy.QtCore import Qt

from napari_brickpool.core.progress import Progress
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.records import Record
from napari_brickpool.ui.docks.sheets import jobs
from napari_brickpool.ui.docks.sheets.exporter import Exporter, Save
from napari_brickpool.ui.docks.sheets.live_job import LiveJob
from napari_brickpool.ui.docks.sheets.tab import Tab
from napari_brickpool.ui.docks.sheets.workbench import Workbench, sampler_of
from napari_brickpool.ui.napari_internals import compile_shapes
from napari_brickpool.ui.widgets.controls import note
from napari_brickpool.ui.widgets.export_dialog import TABLE_FILES
from napari_brickpool.ui.widgets.layout import button, line, page
from napari_brickpool.ui.widgets.plots import COLOURS, label_axis, small_plot

if TYPE_CHECKING:
    from napari_brickpool.model.records import Table
    from napari_brickpool.sheets.sampler import Sampler

LINES = "lines"

_HINT = "Draw a line across the sheets. A path of several legs works too."
_PLOT_HEIGHT = 220


@dataclass(frozen=True)
class Measured:
    profile: "Table"
    record: Record
    windings: dict[str, float] | None
    text: str


class LineTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self.measured: Measured | None = None
        self._compiling = LiveJob("Preparing", "", self._start_drawing, bench.reporter("drawing"))
        self.job = LiveJob("Measuring", "", self._show, self._fail)
        self.draw_button = button("Draw a line", self._draw)
        self.exporter = Exporter(bench, "line", TABLE_FILES, self._prepare_export)
        self.result = note()
        self.result.native.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.plot = small_plot(bottom="distance, voxels")
        self.plot.setFixedHeight(_PLOT_HEIGHT)
        self.plot.setMouseEnabled(True, False)
        self.plot.setToolTip("Scroll to zoom, click to go there")
        self.plot.scene().sigMouseClicked.connect(self._clicked)
        self.parts += self._compiling, self.job, self.exporter
        buttons, waits = line(self.draw_button, self.exporter.button), (self._compiling, self.job)
        self.widget = page(buttons, *(each.widget for each in waits), self.result, self.plot)
        bench.scene.overlays.edited.add(self.widget, self._edited)
        self._show(None)

    def follow_fields(self) -> None:
        self.job.drop()
        self._show(None)

    def refresh(self) -> None:
        """The newest line of the layer counts."""
        layer, bench = self._scene.overlays.get(LINES), self._bench
        shapes = zip(layer.data, layer.shape_type, strict=True) if layer else ()
        if not (lines := [data for data, kind in shapes if kind in ("line", "path")]):
            self._fail("")
            return self.follow_fields()
        fields = bench.of_kind(Kind.GRADIENT_MAGNITUDE), bench.of_kind(Kind.NORMALS)
        points, pair = (
            self._scene.overlays.voxels(layer, lines[-1]),
            map(sampler_of, filter(None, fields)),
        )
        self.job.submit(partial(_measure, sampler_of(bench.loaded), list(pair), points))

    def _draw(self) -> None:
        self._compiling.submit(lambda progress: compile_shapes())

    def _start_drawing(self, is_ready: bool) -> None:
        overlays, viewer = self._scene.overlays, self._scene.viewer
        if (view := self._scene.viewport) is None:
            return
        viewer.dims.ndisplay = 2
        if (layer := overlays.get(LINES)) is None:
            layer = Shapes(name=LINES, ndim=3, edge_color="lime", opacity=1)
            overlays.put(LINES, layer, is_drawn=True)
        layer.selected_data = set()
        layer.current_edge_width = 2 * view.voxels_per_pixel
        viewer.layers.selection.active, layer.mode = layer, "add_line"

    def _edited(self, key: object) -> None:
        if key == LINES:
            self.refresh()

    def _fail(self, problem: str) -> None:
        self._bench.problems.report("line", problem)
        if problem:
            self._show(None)

    def _show(self, measured: Measured | None) -> None:
        self.measured = measured
        self.result.value = _HINT if measured is None else measured.text
        self.exporter.button.setEnabled(measured is not None)
        self.plot.setVisible(measured is not None)
        self.plot.clear()
        if measured is None:
            return
        table, is_normals = measured.profile, "degrees_to_line" in measured.profile
        curves = [table[name] for name in table if name.startswith(("value", "degrees"))]
        for index, values in enumerate(curves):
            pen = pg.mkPen(COLOURS[index % len(COLOURS)])
            self.plot.plot(table["distance"], values, pen=pen, connect="finite")
        unit = "normal to line, degrees" if is_normals else measured.record["unit"]
        label_axis(self.plot.getAxis("left"), unit)
        self.plot.setXRange(0, table["distance"][-1] + table["distance"][0], padding=0.01)

    def _clicked(self, event: Any) -> None:
        if self.measured is not None:
            table, place = (
                self.measured.profile,
                self.plot.getViewBox().mapSceneToView(event.scenePos()),
            )
            nearest = np.abs(table["distance"] - place.x()).argmin()
            self._bench.go_to((table["z"][nearest], table["y"][nearest], table["x"][nearest]))

    def _prepare_export(self) -> Save:
        assert self.measured is not None
        table, counted = self.measured.profile, self.measured.windings or {}
        rows = len(table["distance"])
        totals = {f"line_{name}": np.full(rows, value) for name, value in counted.items()}
        return partial(jobs.save_table, table | totals, self.measured.record)


def _measure(
    shown: "Sampler", pair: list["Sampler"], points: NDArray[np.float64], progress: Progress
) -> Measured:
    from napari_brickpool.sheets.lines import Pieces, line_profile, why_no_windings, windings

    pieces, counted = Pieces.of(points), None
    profile = line_profile(shown, pieces)
    record = jobs.record_of(shown, "line", unit=shown.field.unit)
    if len(pair) < 2:
        text = "Counting windings needs both the normals and the gradient magnitude."
    elif lack := why_no_windings(pair[0].field):
        text = lack
    else:
        counted = windings(pair[0], pair[1], pieces)
        text = (
            f"About {counted['windings']:.2f} windings crossed: an unsigned estimate.\n"
            f"{counted['gap_share']:.0%} of the line has no data, and is left out."
        )
        if math.isnan(counted["windings"]):
            text = "No estimate of windings: the whole line has no data."
    return Measured(
        profile, record, counted, f"{text}\nLength: {pieces.lengths.sum():,.1f} voxels."
    )
