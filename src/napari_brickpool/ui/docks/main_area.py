"""`MainArea`: what the plugin adds around napari's canvas. It outlives the docks.

From the top: the position bar, the bar for 3-D, the captions, the canvas, the two side planes, and
a section.
"""

from weakref import WeakValueDictionary

from qtpy.QtCore import QEvent, QObject, Qt
from qtpy.QtWidgets import QSplitter, QWidget

from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.commands import bind_commands
from napari_brickpool.ui.docks.position_bar import PositionBar
from napari_brickpool.ui.docks.volume_bar import VolumeBar
from napari_brickpool.ui.napari_internals import main_area
from napari_brickpool.ui.panes.canvas_overlay import CanvasOverlay
from napari_brickpool.ui.panes.side_panes import SidePanes
from napari_brickpool.ui.widgets.kit import column

_BY_CONTROLLERS: "WeakValueDictionary[int, MainArea]" = WeakValueDictionary()
_CANVAS_SHARE = 1.3
"""The canvas gets so many times a pane's height, because it also has the bar and the slider."""


class MainArea(QObject):
    def __init__(self, controllers: Controllers) -> None:
        super().__init__()
        scene = controllers.scene
        if hasattr(scene.viewer, "window"):
            splitter, canvas = main_area(scene.viewer)
        else:
            self._stand_in = splitter = QSplitter(Qt.Orientation.Vertical)
            splitter.addWidget(column(canvas := QWidget()))
        self.setParent(splitter)
        self.sides = SidePanes(controllers)
        self.bar = PositionBar(controllers, self.sides)
        self.overlay = CanvasOverlay(canvas, controllers)
        self.volume_bar = VolumeBar(controllers)
        for index, widget in enumerate((self.bar, self.volume_bar, self.overlay.strip)):
            canvas.parent().layout().insertWidget(index, widget)
        self.add_pane(self.sides)
        bind_commands(scene.viewer, self.bar)

    @property
    def splitter(self) -> QSplitter:
        """In a window it is napari's own, which a reference would keep alive after closing."""
        return self.parent()

    def add_pane(self, pane: QWidget) -> None:
        """Put a hidden widget under the canvas. It takes its share of the height as it is shown."""
        self.splitter.addWidget(pane)
        self.splitter.setCollapsible(self.splitter.indexOf(pane), False)
        pane.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.ShowToParent:
            shares = [_CANVAS_SHARE] + [1] * (self.splitter.count() - 1)
            self.splitter.setSizes([round(share * self.splitter.height()) for share in shares])
        return False


def main_area_of(controllers: Controllers) -> MainArea:
    if (known := _BY_CONTROLLERS.get(id(controllers))) is None:
        known = _BY_CONTROLLERS[id(controllers)] = MainArea(controllers)
    return known
