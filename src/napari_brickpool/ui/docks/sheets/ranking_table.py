"""The surfaces as a table that can be sorted by any column."""

import html
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QHeaderView, QTableView

from napari_brickpool.model.results import Table

_COLUMNS = {
    "surface": ("Surface", "{}", "Click to go there"),
    "median_degrees": ("Median", "{:.1f}°", "The median angle to the stored normals"),
    "p90_degrees": ("90%", "{:.1f}°", "A tenth of the surface is further off than this"),
    "coverage": ("Data", "{:.0%}", "The share of the surface that meets a normal"),
}
_ROW_HEIGHT, _NUMBER_WIDTH, _ROWS_SHOWN = 20, 62, 6
Role = Qt.ItemDataRole


class _Model(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.table: Table = {"surface": np.empty(0, object)}

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.table["surface"])

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(_COLUMNS)

    def headerData(self, column: int, orientation: Qt.Orientation, role: int) -> str | None:
        if orientation != Qt.Orientation.Horizontal:
            return None
        title, _, tip = list(_COLUMNS.values())[column]
        return {Role.DisplayRole: title, Role.ToolTipRole: tip}.get(role)

    def data(self, index: QModelIndex, role: int = Role.DisplayRole) -> Any:
        name, (_, form, _) = list(_COLUMNS.items())[index.column()]
        row = {key: column[index.row()] for key, column in self.table.items()}
        if role == Role.DisplayRole:
            value = row.get(name, math.nan)
            is_missing = not isinstance(value, str) and math.isnan(value)
            return ("none" if name in row else "") if is_missing else form.format(value)
        if role == Role.ToolTipRole:  # which Qt would read as markup
            return "".join(
                f"<p>{html.escape(row.get(key, ''))}</p>" for key in ("surface", "problem")
            )
        if role == Role.TextAlignmentRole and index.column():
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None


class RankingTable:
    """`on_chosen` gets the row that the user has clicked, or moved to with the keys."""

    def __init__(self, on_chosen: Callable[[dict[str, Any]], None]) -> None:
        self._on_chosen, self._is_filling = on_chosen, False
        self.widget = view = QTableView(
            showGrid=False, wordWrap=False, visible=False, toolTip="Click a row to go there"
        )
        self.model = _Model()
        self.model.setParent(view)
        view.setModel(self.model)
        view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        view.verticalHeader().hide()
        view.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        header = view.horizontalHeader()
        header.setDefaultSectionSize(_NUMBER_WIDTH)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.sectionClicked.connect(self._sort)
        view.clicked.connect(self._choose)
        view.selectionModel().currentRowChanged.connect(self._choose)

    @property
    def chosen(self) -> str | None:
        row = self.widget.currentIndex().row()
        return None if row < 0 else str(self.model.table["surface"][row])

    def show(self, table: Table, chosen: str | None = None) -> None:
        """Show a table, and select `chosen` if it is there, or else the first row."""
        names, self._is_filling = table["surface"].tolist(), True
        self.model.beginResetModel()
        self.model.table = table
        self.model.endResetModel()
        self.widget.setVisible(bool(names))
        self.widget.setFixedHeight(round((min(len(names), _ROWS_SHOWN) + 1.4) * _ROW_HEIGHT))
        self.widget.setCurrentIndex(
            self.model.index(names.index(chosen) if chosen in names else 0, 0)
        )
        self._is_filling = False

    def _sort(self, column: int) -> None:
        """Sort the largest first, and at a second click the smallest. NaN stays last."""
        table, name = self.model.table, list(_COLUMNS)[column]
        if (values := table.get(name)) is None:
            return
        keys = -values if column else np.unique(values, return_inverse=True)[1]
        if ((order := keys.argsort(kind="stable")) == np.arange(len(keys))).all():
            order = (-keys).argsort(kind="stable")
        self.show({name: values[order] for name, values in table.items()}, self.chosen)

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid() and not self._is_filling:
            self._on_chosen({key: column[index.row()] for key, column in self.model.table.items()})
