"""The two panes under the canvas that show the other planes through the position."""

from typing import Any

import numpy as np
from napari.layers import Image, Points
from qtpy.QtCore import QLineF, QRectF, QSize, Qt
from qtpy.QtGui import QColor, QMouseEvent, QPainter, QPen, QTransform, QWheelEvent
from qtpy.QtWidgets import QWidget

from napari_brickpool.core.region import other_axes
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.panes import painting
from napari_brickpool.ui.panes.points import draw_points
from napari_brickpool.ui.panes.side_plane import Patch, SidePlane
from napari_brickpool.ui.scene.colours import colour_table, coloured
from napari_brickpool.ui.scene.viewport import PaneView
from napari_brickpool.ui.widgets.kit import follow, line

_TIP = (
    "Click or drag to move the crosshair. Drag with Shift or the right button to pan. "
    "Scroll to zoom, or with Ctrl to step through the planes."
)
_ZOOM_PER_NOTCH, _NOTCH = 1.1, 120


class SidePane(QWidget):
    def __init__(self, controllers: Controllers) -> None:
        super().__init__(toolTip=_TIP, focusPolicy=Qt.FocusPolicy.ClickFocus)
        self._scene, self._navigator = controllers.scene, controllers.navigator
        self._controllers = controllers
        self.plane = SidePlane(controllers, self)
        self.view: PaneView | None = None
        self._last = np.zeros(2)
        follow(self, self.plane.changed, self.update)

    def sizeHint(self) -> QSize:
        return QSize(100, 100)

    def show_plane(self, view: PaneView | None) -> None:
        self.view = view
        self.plane.show(view)

    def paintEvent(self, event: Any) -> None:
        scene, view = self._scene, self.view
        paper, ink = painting.paper_and_ink(scene.viewer)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), paper)
            if view is None or scene.viewport is None:
                return
            for layer, part in self.plane.parts.items():
                painter.setOpacity(layer.opacity)
                if part.patch is not None:
                    _draw_patch(painter, view, layer, part.patch)
                elif part.lines is not None:
                    _draw_lines(painter, view, *part.lines)
                elif isinstance(layer, Points) and layer.ndim == 3:
                    draw_points(painter, self._controllers, view, layer, has_rings=True)
            painter.setOpacity(1)
            painting.draw_region(painter, scene, view)
            painting.draw_guides(painter, scene, view, is_full=True)
            if problem := "\n".join(filter(None, (p.problem for p in self.plane.parts.values()))):
                painter.setPen(ink)
                flags = Qt.AlignmentFlag.AlignBottom | Qt.TextFlag.TextWordWrap
                box = painter.boundingRect(self.rect().adjusted(6, 0, -6, -6), flags, problem)
                painter.fillRect(box, paper)
                painter.drawText(box, flags, problem)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._last = _pixel(event)
        self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        before, self._last = self._last, _pixel(event)
        if self.view is None or (viewport := self._scene.viewport) is None or not event.buttons():
            return
        if event.buttons() == Qt.MouseButton.LeftButton and not event.modifiers():
            inside = self._last.clip(0, self.view.size)
            self._navigator.place(self.view.to_voxel(inside, viewport.sliders))
            self._scene.viewer.cursor.position = self._scene.viewer.dims.point  # for read-outs
        else:
            self._navigator.pan(self.view.axes, (self._last - before) / self.view.scale)

    def wheelEvent(self, event: QWheelEvent) -> None:
        notches = event.angleDelta().y() / _NOTCH
        if self.view is None or (viewport := self._scene.viewport) is None:
            return
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            self._navigator.place(viewport.sliders - np.sign(notches) * np.eye(3)[self.view.axis])
            return
        # The voxel under the pointer stays under it.
        factor, pointed = _ZOOM_PER_NOTCH**notches, _pixel(event) - self.view.size / 2
        self._navigator.pan(self.view.axes, pointed * (1 / factor - 1) / self.view.scale)
        self._scene.viewer.scene.camera.zoom *= factor


class SidePanes(QWidget):
    def __init__(self, controllers: Controllers) -> None:
        super().__init__(visible=False)
        self._scene, self._navigator = scene, navigator = controllers.scene, controllers.navigator
        self.panes = [SidePane(controllers) for _ in range(2)]
        line(*self.panes, into=self)
        self._position: object = None
        self._soon = scene.delay(self._show, 0, self)
        for signal in (
            *(scene.looked, scene.restyled, scene.changed, scene.reloaded, scene.grid.changed),
            *(navigator.placed, navigator.panned, controllers.previewer.changed),
            *(scene.workspace.events.display, scene.workspace.events.region),
        ):
            follow(self, signal, self._show_soon)
        follow(self, scene.unloading, self._clear)

    def resizeEvent(self, event: Any) -> None:
        self._show_soon()

    def _show_soon(self) -> None:
        if self._navigator.has_three_planes or not self.isHidden():
            self._soon.start()

    def _clear(self) -> None:
        for pane in self.panes:
            pane.show_plane(None)

    def _show(self) -> None:
        navigator, view = self._navigator, self._scene.viewport
        self.setVisible(navigator.has_three_planes)
        if view is None or not navigator.has_three_planes:
            return self._clear()
        for pane, axis in zip(self.panes, other_axes(view.axis), strict=True):
            layout = *other_axes(axis), (pane.height(), pane.width())
            if axis == other_axes(view.axis)[0]:
                self._keep_in_view(view.pane(*layout, navigator.depth), view.axis, view.sliders)
            pane.show_plane(view.pane(*layout, navigator.depth))

    def _keep_in_view(self, view: PaneView, axis: int, position: Any) -> None:
        """Centre the panes anew once the slider has left them, on as much data as can be."""
        own = view.axes.index(axis)
        has_moved, self._position = position[axis] != self._position, position[axis]
        is_out = has_moved and not 0 <= view.to_pixels(position)[own] <= view.size[own]
        reach = view.size[own] / 2 / abs(view.scale[own])
        first, end = np.subtract(self._scene.fields[0].region.ends[axis], 0.5)
        if self._navigator.depth is None or is_out:
            reach = min(reach, (end - first) / 2)
            self._navigator.depth = float(np.clip(position[axis], first + reach, end - reach))


def _pixel(event: Any) -> Any:
    return np.array((event.position().y(), event.position().x()))


def _draw_patch(painter: QPainter, view: PaneView, layer: Image, patch: Patch) -> None:
    rgba = patch.pixels
    if rgba.ndim == 2:
        rgba = coloured(rgba, layer.contrast_limits, colour_table(layer))
    elif rgba.dtype != np.uint8:  # the red, green and blue of a user's own layer
        shades = np.interp(np.nan_to_num(rgba), layer.contrast_limits, (0, 255))
        rgba = np.dstack((shades, np.full(rgba.shape[:2], 255))).astype(np.uint8)
    rgba, box = np.ascontiguousarray(rgba), painting.box_of(view, *patch.corners)
    painter.save()
    if layer.blending == "additive":
        painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_Plus)
    painter.setTransform(QTransform(box.width(), 0, 0, box.height(), box.left(), box.top()))
    painter.drawImage(QRectF(0, 0, 1, 1), painting.as_image(rgba))
    painter.restore()


def _draw_lines(painter: QPainter, view: PaneView, vectors: Any, colours: Any) -> None:
    ends = view.to_pixels(vectors.cumsum(1))[..., ::-1].reshape(-1, 4)
    for colour in np.unique(colours, axis=0):
        painter.setPen(QPen(QColor.fromRgbF(*colour.tolist()), 2))
        painter.drawLines([QLineF(*each) for each in ends[(colours == colour).all(1)].tolist()])
