"""Draw over and above napari's canvas: the captions of its cells, the crosshair and the region."""

from typing import Any

from qtpy.QtCore import QEvent, QObject, QRect, Qt
from qtpy.QtGui import QFont, QFontMetrics, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.napari_cells import gaps_of
from napari_brickpool.ui.panes.captions import Caption, captions_of
from napari_brickpool.ui.panes.painting import draw_cross, draw_guides, draw_region, paper_and_ink
from napari_brickpool.ui.panes.points import draw_points
from napari_brickpool.ui.widgets.kit import follow

_FONT_PIXELS = 11


class _Strip(QWidget):
    """The captions of the first row. Those of further rows lie in the gaps of the grid."""

    def __init__(self, overlay: "CanvasOverlay") -> None:
        super().__init__(visible=False)
        self._overlay = overlay

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), paper_and_ink(self._overlay.scene.viewer)[0])
            self._overlay.draw_captions(painter, self.height(), is_first_row=True)


class CanvasOverlay(QWidget):
    def __init__(self, canvas: QWidget, controllers: Controllers) -> None:
        super().__init__(canvas)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setStyleSheet("background: transparent")
        self.scene, self._navigator = scene, navigator = controllers.scene, controllers.navigator
        self._controllers = controllers
        self.strip = _Strip(self)
        self.cells: list[tuple[QRect, list[Caption]]] = []
        self._font = QFont(self.font())
        self._font.setPixelSize(_FONT_PIXELS)
        self._subject: object = None
        self._soon = scene.delay(self._lay_out, 0, self)
        canvas.installEventFilter(self)
        for signal in (scene.grid.changed, scene.layers_changed, scene.changed, scene.restyled):
            follow(self, signal, self._soon.start)
        events = scene.workspace.events
        for signal in (scene.looked, navigator.placed, events.region, events.display):
            follow(self, signal, self.update)
        self.resize(canvas.size())
        self._lay_out()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(event.size())
        return False

    def _lay_out(self) -> None:
        scene, viewer = self.scene, self.scene.viewer
        contents = scene.grid.contents if scene.fields else []
        height, width = viewer.canvas.viewbox_size(viewer.layers)
        captions = [captions_of(scene, cell, int(width)) for cell in contents]
        metrics = QFontMetrics(self._font)
        room = max((each.height(metrics) for own in captions for each in own), default=0)
        # A live preview's name changes with each step, and the pictures should not jump with it.
        before, self._subject = self._subject, ([list(map(id, c)) for c in contents], int(width))
        room = max(room, scene.grid.gaps[0]) if before == self._subject else room
        self.strip.setFixedHeight(room)
        self.strip.setVisible(room > 0)
        scene.grid.leave_room(room)
        (height, width), gaps = viewer.canvas.viewbox_size(viewer.layers), gaps_of(viewer)
        columns, self.cells = viewer.canvas.grid.actual_shape(viewer.layers)[1], []
        for index, own in enumerate(captions):
            top, left = index // columns * (height + gaps[0]), index % columns * (width + gaps[1])
            self.cells.append((QRect(*map(round, (left, top, width, height))), own))
        self.setVisible(bool(self.cells))
        self.update()
        self.strip.update()

    def draw_captions(self, painter: QPainter, offset: int, *, is_first_row: bool) -> None:
        painter.setFont(self._font)
        painter.setPen(paper_and_ink(self.scene.viewer)[1])
        for box, captions in self.cells:
            painter.resetTransform()
            painter.translate(box.left(), box.top() + offset)
            for caption in captions if is_first_row == (box.top() == 0) else ():
                caption.draw(painter, 0)

    def paintEvent(self, event: Any) -> None:
        view, navigator = self.scene.viewport, self._navigator
        marks = self._controllers.mark_layers
        with QPainter(self) as painter:
            self.draw_captions(painter, 0, is_first_row=False)
            boxes = (box for n, (box, _) in enumerate(self.cells) if self.scene.grid.is_plane(n))
            for box in boxes if view and (view.is_flat or view.is_solid) else ():
                assert view is not None
                painter.resetTransform()
                painter.setClipRect(box)
                painter.translate(box.topLeft())
                if view.is_solid:
                    if navigator.is_placed:
                        draw_cross(
                            painter, view.camera.locate(self.scene.viewer.dims.point[-3:]) + 0.5
                        )
                    continue
                draw_region(painter, self.scene, pane := view.canvas_pane)
                if navigator.has_three_planes or navigator.is_placed:
                    draw_guides(painter, self.scene, pane, is_full=navigator.has_three_planes)
                for layer in self.scene.viewer.layers:
                    if layer.visible and marks.name_of(layer) and not layer.text.visible:
                        draw_points(painter, self._controllers, pane, layer, has_rings=False)
