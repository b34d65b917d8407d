"""`Dock`: what all of the plugin's docks share. They scroll, and are tabs of one column."""

from typing import Any

from napari.components import ViewerModel
from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QDockWidget, QMainWindow, QTabWidget, QWidget

from napari_brickpool.ui.controllers.viewer import controllers_of
from napari_brickpool.ui.docks.main_area import main_area_of
from napari_brickpool.ui.docks.shared import scene_problems
from napari_brickpool.ui.widgets.kit import column, page, scrolling

_WIDTH = 360


class Dock(QWidget):
    """It needs only a `ViewerModel`, so it also runs where there is no display."""

    def __init__(self, viewer: ViewerModel, title: str) -> None:
        super().__init__(minimumWidth=_WIDTH)
        self.controllers = controllers_of(viewer)
        self.scene, self.workspace = self.controllers.scene, self.controllers.workspace
        self.area, self.problems = main_area_of(self.controllers), scene_problems(self.scene)
        self._title, self._has_joined = title, False

    def lay_out(self, *parts: Any) -> None:
        """Problems stay in sight under the part that scrolls."""
        self.scroller = scrolling(page(*parts, margin=6))
        column(self.scroller, self.problems, into=self, stretch=0)

    def showEvent(self, event: Any) -> None:
        if not self._has_joined and isinstance(self.parent(), QDockWidget):
            self._has_joined = True
            self.parent().setWindowTitle(self._title)  # napari's own is too long for a tab
            QTimer(self, singleShot=True, timeout=self._join_the_others).start()

    def _join_the_others(self) -> None:
        """napari stacks the docks that its Plugins menu opens."""
        frame, window = self.parent(), self.window()
        if not isinstance(window, QMainWindow):
            return
        side = window.dockWidgetArea(frame)
        if side == Qt.DockWidgetArea.RightDockWidgetArea:
            window.setTabPosition(side, QTabWidget.TabPosition.North)
        frames = (each.parent() for each in window.findChildren(Dock) if each is not self)
        others = [
            f for f in frames if isinstance(f, QDockWidget) and not (f.isFloating() or f.isHidden())
        ]
        if others and not {*others} & {*window.tabifiedDockWidgets(frame)}:
            window.tabifyDockWidget(others[0], frame)
            frame.raise_()
