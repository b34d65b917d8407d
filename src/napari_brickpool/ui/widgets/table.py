"""`TableView`: columns of NumPy as a table in which the user picks a row, and may edit cells."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QTableView

_ROW_HEIGHT, _WIDEST_COLUMN, _ROWS_MEASURED = 20, 160, 30
Role = Qt.ItemDataRole


@dataclass(frozen=True)
class Column:
    title: str
    tip: str
    text: Callable[[int], str]
    """It gives the cell of a row. Only rows on screen are asked for."""
    edit: Callable[[int, str], object] | None = None
    short: Callable[[int], str] | None = None
    """It gives the cell as it is shown, if that is less exact than for editing."""


class _Model(QAbstractTableModel):
    def __init__(self, view: QTableView, columns: Sequence[Column]) -> None:
        super().__init__(view)
        self.columns, self.rows = columns, 0

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return self.rows

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.columns)

    def headerData(self, index: int, orientation: Qt.Orientation, role: int) -> str | None:
        if orientation != Qt.Orientation.Horizontal:
            return None
        column = self.columns[index]
        return {Role.DisplayRole: column.title, Role.ToolTipRole: column.tip}.get(role)

    def data(self, index: QModelIndex, role: int = Role.DisplayRole) -> Any:
        if role not in (Role.DisplayRole, Role.EditRole, Role.ToolTipRole):
            return None
        column = self.columns[index.column()]
        text = ((role == Role.DisplayRole and column.short) or column.text)(index.row())
        return f"<p>{html.escape(text)}</p>" if role == Role.ToolTipRole else text

    def flags(self, index: QModelIndex) -> Any:
        is_editable = self.columns[index.column()].edit is not None
        return (
            super().flags(index) | Qt.ItemFlag.ItemIsEditable
            if is_editable
            else super().flags(index)
        )

    def setData(self, index: QModelIndex, value: str, role: int = Role.EditRole) -> bool:
        column = self.columns[index.column()]
        if column.edit is not None and value != column.text(index.row()):
            column.edit(index.row(), value)
        return True


class TableView(QTableView):
    """`on_chosen` gets the row that the user has clicked, or moved to with the keys."""

    def __init__(
        self,
        columns: Sequence[Column],
        on_chosen: Callable[[int], object],
        tip: str,
        most_rows: int,
    ) -> None:
        super().__init__(showGrid=False, wordWrap=False, visible=False, toolTip=tip)
        self._on_chosen, self._most_rows, self._is_filling = on_chosen, most_rows, False
        self._model = _Model(self, columns)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setEditTriggers(
            QAbstractItemView.EditTrigger.DoubleClicked
            | QAbstractItemView.EditTrigger.EditKeyPressed
        )
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().setResizeContentsPrecision(_ROWS_MEASURED)
        self.horizontalHeader().setMaximumSectionSize(_WIDEST_COLUMN)
        self.clicked.connect(self._choose)
        self.selectionModel().currentRowChanged.connect(self._choose)

    @property
    def row(self) -> int | None:
        return row if (row := self.currentIndex().row()) >= 0 else None

    def show_rows(self, count: int, chosen: int | None = None) -> None:
        """Draw the cells anew, and select a row without calling back."""
        self._is_filling = True
        if count != self._model.rows:
            self._model.beginResetModel()
            self._model.rows = count
            self._model.endResetModel()
        if chosen != self.row:
            self.setCurrentIndex(QModelIndex() if chosen is None else self._model.index(chosen, 0))
        self._is_filling = False
        for column in range(self._model.columnCount() - 1):
            self.resizeColumnToContents(column)
        self.viewport().update()
        self.setVisible(count > 0)
        self.setFixedHeight(round((min(count, self._most_rows) + 1.5) * _ROW_HEIGHT))

    def keyPressEvent(self, event: Any) -> None:
        """Letters are the viewer's keys, and do not pick a row."""
        event.ignore() if event.text().isalpha() else super().keyPressEvent(event)

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and not self._is_filling:
            self._on_chosen(index.row())
