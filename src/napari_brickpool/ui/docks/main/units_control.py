"""The calibration: a line in the dock, and a dialog in which each constant can be edited."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

from qtpy.QtWidgets import QDialog, QGridLayout, QLabel, QLineEdit, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries.finding import Estimate
from napari_brickpool.model.units import AS_STORED, OF_POSITIONS, OF_VALUES, Constant, Name
from napari_brickpool.model.workspace import Workspace
from napari_brickpool.model.world import chosen_world, worlds
from napari_brickpool.ui.widgets.kit import Choice, note, show_text, taken

_HINT = (
    "A voxel is one of those that the ranges count. Usual values, in grey, count only once you "
    "type them. Clear a box to undo what you typed."
)


class UnitsDialog(QDialog):
    def __init__(self, owner: QWidget, workspace: Workspace) -> None:
        super().__init__(owner, windowTitle="Units", minimumWidth=620)
        self._workspace = workspace
        self._mistyped: set[Name] = set()
        self.summary, self.remarks, self.unit = (
            note(),
            note(),
            Choice(tip="The unit of the layers' scale, and of napari's scale bar"),
        )
        self.unit.textActivated.connect(lambda unit: self._edit(positions_in=unit))
        self.boxes = {
            name: QLineEdit(toolTip="Type a number to use in place of the dataset's")
            for name in (*OF_POSITIONS, *Name)
        }
        self.origins = {name: note() for name in self.boxes}
        self._rows = {
            name: (QLabel(name.label), box, self.origins[name]) for name, box in self.boxes.items()
        }
        first = (
            QLabel("Positions in"),
            self.unit,
            QLabel("Choose those of the CT layer, if there is one"),
        )
        grid = QGridLayout(self)
        for row, widgets in enumerate((first, *self._rows.values())):
            for column, widget in enumerate(widgets):
                grid.addWidget(widget, row, column)
        grid.addWidget(self.remarks, grid.rowCount(), 0, 1, 3)
        grid.setColumnStretch(2, 1)
        grid.setRowStretch(grid.rowCount(), 1)
        for name, box in self.boxes.items():
            box.editingFinished.connect(partial(self._on_typed, name))

    def show_for(
        self, estimate: Estimate | None, kinds: Collection[Kind], *, is_layer: bool
    ) -> None:
        if estimate is None:
            self._mistyped.clear()
            self.summary.clear()
            self.hide()
            return
        constants, calibrated = estimate.constants, [kind for kind in OF_VALUES if kind in kinds]
        unit = chosen_world(constants, self._workspace.draft.units.positions_in).unit
        size = constants.known(Name.VOXEL)
        frame = "Positions as in the layer" if is_layer else f"Positions in {unit}"
        self.unit.setDisabled(is_layer)
        self.summary.setText(frame + (f"; a voxel is {size} µm" if size else ""))
        self.unit.offer({each.unit: each.unit for each in worlds(constants)}, unit)
        for name, box in self.boxes.items():
            for widget in self._rows[name]:
                widget.setVisible(
                    name in OF_POSITIONS or any(name in OF_VALUES[k] for k in calibrated)
                )
            known, usual = constants.known(name), constants.get(name)
            blank = "0" if name is Name.OFFSET else "not known"
            box.setPlaceholderText(f"usually {usual}" if usual else blank)
            if name not in self._mistyped:
                show_text(box, str(known or ""))
                self.origins[name].setText(known.origin if known else "")
        values = (
            f"{kind.label.capitalize()} is in {(constants.calibration(kind) or AS_STORED).unit}."
            for kind in calibrated
        )
        self.remarks.setText("\n".join((*values, *constants.problems, _HINT)))

    def _edit(self, **changes: Any) -> None:
        self._workspace.edit("draft", units=replace(self._workspace.draft.units, **changes))

    def _on_typed(self, name: Name) -> None:
        if not self.boxes[name].isModified():
            return
        text, typed = taken(self.boxes[name]), self._workspace.draft.units.typed
        try:
            own = {name: Constant.typed(name, text).values} if text.strip() else {}
        except BrickpoolError as error:
            self._mistyped.add(name)
            self.origins[name].setText(str(error))
        else:
            self._mistyped.discard(name)
            self.origins[name].clear()
            self._edit(typed={each: typed[each] for each in typed if each != name} | own)
