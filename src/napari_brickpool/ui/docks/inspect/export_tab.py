"""Files of what is on screen, and the code that makes the preview again."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QApplication, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.codegen import as_command, as_python
from napari_brickpool.model.queries.viewing import Export
from napari_brickpool.model.results import Record
from napari_brickpool.model.statistics import PLANES, TABLES, Options
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.exporting import (
    Exporter,
    Prepared,
    preview_request,
    slice_request,
    styles_of,
)
from napari_brickpool.ui.docks.shared import FieldPicker
from napari_brickpool.ui.widgets.kit import ACTION, Choice, ProblemBox, button, line, note, page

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
    def __init__(self, controllers: Controllers, field: FieldPicker, problems: ProblemBox) -> None:
        super().__init__()
        self._controllers, self._scene = controllers, controllers.scene
        self._field, self._problems = field, problems
        self.what, self.copied = Choice(_SUBJECTS, "What is written"), note()
        tip = "Write it as TIFF, NumPy, PNG or CSV"
        self.exporter = Exporter(
            self._scene, problems.reporter(ACTION), self._prepare, "Export…", tip
        )
        tip = "Copy {} that computes the preview again"
        self.python_button = button(
            "Copy as Python", partial(self._copy, as_python), tip.format("code")
        )
        self.command_button = button(
            "Copy as command", partial(self._copy, as_command), tip.format("a command")
        )
        exporting = line("Export", self.what), self.exporter.button, self.exporter.bar
        page(*exporting, line(self.python_button, self.command_button), self.copied, into=self)

    def _prepare(self) -> Prepared:
        scene, loaded, what = self._scene, self._field.loaded, self.what.value
        if what == "preview":
            request = preview_request(self._controllers, loaded)
        elif what in PLANES:
            request = slice_request(scene, loaded, what, scene.axis)
        else:
            request = loaded.request(scene.region, Options((what,), scene.axis))
        styles = styles_of(self._controllers, loaded, what)
        query = partial(Export, request, colouring=loaded.colouring, styles=styles)
        return request.options, what in TABLES, query

    def _copy(self, written_as: Callable[[list[Record]], str]) -> None:
        self.copied.clear()
        with self._problems.catching():
            if (result := self._controllers.previewer.result) is None:
                raise BrickpoolError("There is no preview. Choose a statistic first.")
            QApplication.clipboard().setText(written_as([each.record for each in result.previews]))
            self.copied.setText("Copied.")
