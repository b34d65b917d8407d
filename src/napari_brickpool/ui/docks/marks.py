"""The "Marks" dock: the points of one layer as a table, and their files."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.components import ViewerModel
from qtpy.QtWidgets import QLineEdit

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.settings import remember
from napari_brickpool.model.marks import MarkKind, MarkSet
from napari_brickpool.model.positions import as_index, parse_xyz
from napari_brickpool.model.results import Table
from napari_brickpool.ui.controllers.mark_saving import saving
from napari_brickpool.ui.docking import MARKS
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.exporting import ask_for_file, export_folder
from napari_brickpool.ui.docks.import_row import FrameRow, PathRow
from napari_brickpool.ui.widgets import kit
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import ACTION, Choice, button, follow, heading, line, note
from napari_brickpool.ui.widgets.table import Column, TableView

_FILES = {
    "points": {"Point collections for VC3D (*.json)": ".json", "CSV (*.csv)": ".csv"},
    "umbilicus": {"Umbilicus (*.json)": ".json"},
}
_HINT = "Click a place and press M to mark it. Marks are saved automatically."
_ROWS = 12


class MarksDock(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, MARKS)
        self._marker = marker = self.controllers.marker
        self._count = 0
        self.layer = Choice(tip="The layer that is listed here, and that gets the next mark")
        self.layer.textActivated.connect(self._choose)
        self.new_button = button(
            "New", partial(marker.start, "points"), "Start another layer of marks"
        )
        tip = "Remove this layer and its marks. Undo brings them back, and a file stays as it is"
        self.close_button = button("Remove", lambda: marker.close(marker.chosen), tip)
        tip = "The named group that the next mark joins"
        self.collection = kit.narrow(QLineEdit(marker.collection, toolTip=tip))
        self.collection.textChanged.connect(partial(setattr, marker, "collection"))
        tip = "The winding number of the next mark. It may stay empty"
        self.winding = QLineEdit(placeholderText="winding", toolTip=tip, maximumWidth=70)
        self.winding.setText("" if marker.winding is None else f"{marker.winding:.12g}")
        self.winding.textChanged.connect(self._on_winding_typed)
        self.mark_button = button("Mark", self.area.bar.mark_button.click, "Mark the crosshair (M)")
        self.next_button = button("Next", self._go_on, "Go to the next mark (N)")
        self.delete_button = button("Delete", self._delete, "Delete the mark that is chosen below")
        self.undo_button = button("Undo", marker.undo, "Take back the last change (Ctrl+Z)")
        self.redo_button = button("Redo", marker.redo, "Make it again (Ctrl+Shift+Z)")
        titles = {name: name.title() for name in ("collection", "winding", "note")}
        tip = "Click a row to go there, and double-click a cell to edit it"
        columns = [
            Column(title, tip, partial(self._text, name), partial(self._edit, name))
            for name, title in ({"zyx": "Position"} | titles).items()
        ]
        columns[0] = replace(columns[0], short=partial(self._text, "zyx", decimals=0))
        self.table, self.summary = TableView(columns, self._go_to, tip, _ROWS), note()
        self.file = FrameRow(lambda frame: marker.set_frame(self._own, frame))
        self.save_button = button(
            "Save as…", self._save, "Write this layer for VC3D and the fitter, or as CSV"
        )
        self.saving = JobBar(self.scene.job(self.problems.reporter(ACTION), self))
        kinds: tuple[MarkKind, ...] = ("points", "umbilicus")
        self.openers = {kind: PathRow(kind, partial(self._open, kind)) for kind in kinds}
        self.lay_out(
            note(_HINT),
            line("Layer", self.layer, self.new_button, self.close_button, stretch=1),
            line("Collection", self.collection, self.winding),
            line(
                self.mark_button,
                self.next_button,
                self.delete_button,
                self.undo_button,
                self.redo_button,
            ),
            *(self.table, self.summary, self.file, self.save_button, self.saving),
            *(heading("Open a file to edit"), *self.openers.values()),
        )
        for signal in (marker.changed, self.scene.changed, self.workspace.events.display):
            follow(self, signal, self._show)
        self._show()

    @property
    def _own(self) -> MarkSet | None:
        return self._marker.named(self._marker.chosen)

    @property
    def _points(self) -> Table:
        return self._marker.tables.get(self._marker.chosen) or MarkSet("").table(None)

    def _show(self) -> None:
        marker, own, zyx = self._marker, self._own, self._points["zyx"]
        self.scroller.setEnabled(bool(self.scene.fields))
        names = *(each.name for each in self.workspace.marks), marker.chosen
        self.layer.offer({name: name for name in names}, marker.chosen)
        row, self._count = len(zyx) - 1 if len(zyx) == self._count + 1 else self.table.row, len(zyx)
        self.table.show_rows(
            len(zyx), None if row is None or not len(zyx) else min(row, len(zyx) - 1)
        )
        text = f"{len(zyx):,} point{'s' * (len(zyx) != 1)}, as x, y, z in {self.scene.frame.name}."
        if self.scene.fields and (outside := np.count_nonzero(~self.scene.fields[0].holds(zyx))):
            text += f" {outside:,} outside the loaded region are not shown, but are saved."
        if own and own.file.path and own.is_edited:
            text += f" {Path(own.file.path).name} does not have your edits yet."
        self.summary.setText(text)
        self.file.show_for(marker.importers.get(marker.chosen))
        for control, is_on in (
            *((each, len(zyx)) for each in (self.next_button, self.delete_button)),
            *((each, own) for each in (self.close_button, self.save_button)),
            *((self.undo_button, marker.can_undo), (self.redo_button, marker.can_redo)),
        ):
            control.setEnabled(bool(is_on))

    def _choose(self, name: str) -> None:
        self._marker.choose(name)
        if (layer := self.controllers.mark_layers.reveal(name)) is not None:
            self.scene.viewer.layers.selection.active = layer

    def _text(self, name: str, row: int, decimals: int = 2) -> str:
        if row >= len(column := self._points[name]):
            return ""
        if name == "winding":
            return "" if np.isnan(column[row]) else f"{column[row]:.12g}"
        return self.scene.frame.xyz(column[row], decimals) if name == "zyx" else str(column[row])

    def _edit(self, name: str, row: int, text: str) -> None:
        with self.problems.catching():
            value: Any = text.strip()
            if name == "zyx":
                value = as_index(parse_xyz(text), self.scene.frame.world)
            elif name == "winding":
                value = _parse_winding(text)
            elif name == "collection" and not value:
                raise BrickpoolError("A collection needs a name. Type one.")
            if (own := self._own) is not None:
                self._marker.edit(own, changed={row: {name: value}})

    def _on_winding_typed(self, text: str) -> None:
        self._marker.winding = None
        with self.problems.catching():
            self._marker.winding = _parse_winding(text.strip().removesuffix("-"))

    def _go_to(self, row: int) -> None:
        with self.problems.catching():
            self.controllers.mark_layers.reveal(self._marker.chosen)
            self.controllers.navigator.go_to(tuple(self._points["zyx"][row].tolist()))

    def _go_on(self) -> None:
        """Go to the next row that lies in the loaded region, and from the last to the first."""
        rows = np.flatnonzero(self.scene.fields[0].holds(self._points["zyx"]))
        later = rows[rows > (-1 if self.table.row is None else self.table.row)]
        if not len(rows):
            return self.problems.report(ACTION, "No mark of this layer is in the loaded region.")
        for row in (*later[:1], *rows[:1])[:1]:
            self.table.show_rows(self._count, int(row))
            self._go_to(row)

    def _delete(self) -> None:
        with self.problems.catching():
            if (own := self._own) is None or (row := self.table.row) is None:
                raise BrickpoolError("No mark is chosen. Click its row first.")
            self._marker.edit(own, deleted=[row])

    def _open(self, kind: MarkKind, path: str) -> None:
        if path:
            self.openers[kind].path.clear()
            self._marker.start(kind, path)

    def _save(self) -> None:
        if (own := self._own) is None or self.saving.job.busy:
            return
        start = Path(own.file.path) if own.file.path else export_folder() / f"{own.name}.json"
        self.saving.job.say("")
        if (path := ask_for_file(self, "Save marks", start, _FILES[own.kind])) is None:
            return
        with self.problems.catching():
            work, then = saving(self.scene, self._marker, own, path)

            def on_saved(text: str) -> None:
                then()
                self.saving.job.say(text)
                self.scene.report("settings", remember(export=str(path)))

            self.saving.job.start(work, on_saved, "Saving")


def _parse_winding(text: str) -> float | None:
    try:
        number = float(text) if text.strip() else None
    except ValueError:
        number = math.nan
    if number is not None and not math.isfinite(number):
        raise BrickpoolError(
            f"Cannot use {text!r:.40} as a winding number. Give one such as 12 or 3.5."
        )
    return number
