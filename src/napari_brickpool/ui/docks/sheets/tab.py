"""What the dock asks of each tab."""

from typing import Any

from qtpy.QtGui import QResizeEvent
from qtpy.QtWidgets import QBoxLayout, QWidget

from napari_brickpool.ui.docks.sheets.workbench import Workbench
from napari_brickpool.ui.widgets.layout import column

_WIDE, _CONTROLS_WIDTH = 720, 360


class Tab:
    widget: QWidget

    def __init__(self, bench: Workbench) -> None:
        self._bench, self._scene = bench, bench.scene
        self.parts: list[Any] = []
        """Those that can be busy."""

    @property
    def busy(self) -> bool:
        return any(part.busy for part in self.parts)

    def follow_fields(self) -> None:
        """Fields were loaded, unloaded, masked or calibrated anew."""

    def refresh(self) -> None:
        """The tab has come to the front, or what it shows has changed."""


class Page(QWidget):
    """Controls above a picture, or beside it in a wide dock."""

    def __init__(self, *controls: Any, picture: QWidget) -> None:
        super().__init__()
        self._controls = column(*controls)
        self._controls.layout().addStretch()
        layout = QBoxLayout(QBoxLayout.Direction.TopToBottom, self)
        layout.setContentsMargins(4, 4, 4, 4)
        layout.addWidget(self._controls)
        layout.addWidget(picture, 1)

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_wide, directions = self.width() >= _WIDE, QBoxLayout.Direction
        self.layout().setDirection(directions.LeftToRight if is_wide else directions.TopToBottom)
        self._controls.setMaximumWidth(_CONTROLS_WIDTH if is_wide else _WIDE)
