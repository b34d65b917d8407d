"""The calibration: a line in the dock, and a dialog in which each constant can be edited."""

from collections.abc import Callable, Sequence
from functools import partial

from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import QComboBox, QDialog, QGridLayout, QLabel, QLineEdit, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.units import (
    AS_STORED,
    OF_POSITIONS,
    OF_VALUES,
    Constant,
    Constants,
    Name,
)
from napari_brickpool.model.world import World, worlds
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.selection import frame_constants
from napari_brickpool.ui.widgets.controls import note

_HINT = (
    "A voxel is one of those that the ranges count. Usual values, in grey, count only once you "
    "type them. Clear a box to undo what you typed."
)


class UnitsControl:
    def __init__(self, owner: QWidget, on_edit: Callable[[], None]) -> None:
        self._on_edit = on_edit
        self.typed: dict[Name, Constant] = {}
        self.constants = Constants()
        self._unit: str | None = None
        self._mistakes: dict[Name, str] = {}
        self.summary = note()

        self.dialog = QDialog(owner, windowTitle="Units")
        self.dialog.setMinimumWidth(620)
        grid = QGridLayout(self.dialog)
        grid.setColumnStretch(2, 1)
        self.unit = QComboBox()
        self.unit.textActivated.connect(self._on_unit_chosen)
        self._add_row(
            grid,
            QLabel("Positions in"),
            self.unit,
            QLabel("Choose those of the CT layer, if there is one"),
        )
        self.boxes = {name: QLineEdit() for name in (*OF_POSITIONS, *Name)}
        self.origins = {name: note().native for name in self.boxes}
        self._labels = {name: QLabel(name.label) for name in self.boxes}
        for name, box in self.boxes.items():
            box.editingFinished.connect(partial(self._on_typed, name))
            self._add_row(grid, self._labels[name], box, self.origins[name])
        self.remarks = note()
        grid.addWidget(self.remarks.native, grid.rowCount(), 0, 1, 3)
        grid.setRowStretch(grid.rowCount(), 1)

    @property
    def world(self) -> World:
        possible = worlds(self.constants)
        return next((each for each in possible if each.unit == self._unit), possible[0])

    def reset(self) -> None:
        self.typed, self._unit, self._mistakes = {}, None, {}
        self.constants, self.summary.value = Constants(), ""
        self.dialog.hide()

    def show_for(self, fields: Sequence[FoundField], placements: Sequence[Placement]) -> None:
        of_values = {
            name: f.constants.found[name]
            for f in reversed(fields)
            for name in OF_VALUES.get(f.kind, ())
            if name in f.constants.found
        }
        frame = frame_constants(fields, placements)
        self.constants = constants = frame.edited(of_values).edited(self.typed)
        size = constants.known(Name.VOXEL)
        unit = f"Positions in {self.world.unit}"
        self.summary.value = f"{unit}; a voxel is {size} µm" if size else unit
        with QSignalBlocker(self.unit):
            self.unit.clear()
            self.unit.addItems([each.unit for each in worlds(constants)])
            self.unit.setCurrentText(self.world.unit)
        for name, box in self.boxes.items():
            constant = constants.get(name)
            for widget in (self._labels[name], box, self.origins[name]):
                widget.setVisible(name in OF_POSITIONS or name in of_values)
            if name not in self._mistakes and not box.isModified():
                box.setText(str(constant) if constant and not constant.is_guess else "")
            blank = "0" if name is Name.OFFSET else "not known"
            box.setPlaceholderText(f"usually {constant}" if constant else blank)
            self.origins[name].setText(
                self._mistakes.get(
                    name, constant.origin if constant and not constant.is_guess else ""
                )
            )
        kinds = dict.fromkeys(field.kind for field in fields if field.kind in OF_VALUES)
        values = (
            f"{kind.label.capitalize()} is in {(constants.calibration(kind) or AS_STORED).unit}."
            for kind in kinds
        )
        self.remarks.value = "\n".join((*values, *constants.problems, _HINT))

    def _add_row(self, grid: QGridLayout, *widgets: QWidget) -> None:
        row = grid.rowCount()
        for column, widget in enumerate(widgets):
            grid.addWidget(widget, row, column)

    def _on_typed(self, name: Name) -> None:
        box = self.boxes[name]
        if not box.isModified():
            return
        box.setModified(False)
        self._mistakes.pop(name, None)
        try:
            if box.text().strip():
                self.typed[name] = Constant.typed(name, box.text())
            else:
                self.typed.pop(name, None)
        except BrickpoolError as error:
            self._mistakes[name] = str(error)
        self._on_edit()

    def _on_unit_chosen(self, unit: str) -> None:
        self._unit = unit
        self._on_edit()
