"""Draw what all panes have in common: the crosshair, the region's outline and the plane's name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.components import ViewerModel
from numpy.typing import NDArray
from qtpy.QtCore import QLineF, QPointF, QRectF, Qt
from qtpy.QtGui import QColor, QImage, QPainter, QPen

from napari_brickpool.model.positions import in_frame
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.viewport import PaneView

_AXIS_COLOURS = ("#5aa9ff", "#4fe06a", "#ff6b6b")
"""A line of the crosshair has the colour of the plane that it stands for."""
_SHADOW = QColor(0, 0, 0, 150)
_GAP, _ARM = 6, 16


def paper_and_ink(viewer: ViewerModel) -> tuple[QColor, QColor]:
    """Give the canvas's background, and a colour for text on it."""
    paper = QColor.fromRgbF(*map(float, viewer.canvas.background_color[:3]))
    return paper, QColor("#202020" if paper.lightness() > 127 else "#e8e8e8")


def as_image(rgba: NDArray[np.uint8]) -> QImage:
    """The image shares the array's memory, so the caller must keep that."""
    height, width = rgba.shape[:2]
    return QImage(rgba.data, width, height, 4 * width, QImage.Format.Format_RGBA8888)


def box_of(view: PaneView, first: Any, last: Any) -> QRectF:
    """Give the rectangle between two z, y, x corners. A flipped axis makes its size negative."""
    (top, left), (bottom, right) = view.to_pixels([first, last]).tolist()
    return QRectF(QPointF(left, top), QPointF(right, bottom))


def draw_cross(
    painter: QPainter, pixel: Any, colours: Sequence[str] = ("white",) * 2, reach: float = _ARM
) -> None:
    """Draw a level and an upright line that leave a gap at the y and x of a pixel."""
    middle = QPointF(float(pixel[1]), float(pixel[0]))
    for colour, way in zip(colours, (QPointF(1, 0), QPointF(0, 1)), strict=True):
        arms = [QLineF(middle + way * s * _GAP, middle + way * s * reach) for s in (-1, 1)]
        for pen in (QPen(_SHADOW, 3), QPen(QColor(colour), 1)):
            painter.setPen(pen)
            painter.drawLines(arms)


def draw_guides(painter: QPainter, scene: Scene, view: PaneView, *, is_full: bool) -> None:
    """Draw the crosshair: across the pane and with the plane's name, or else small."""
    position = scene.viewport.sliders if scene.viewport else (0, 0, 0)
    colours = [_AXIS_COLOURS[axis] if is_full else "white" for axis in view.axes]
    draw_cross(painter, view.to_pixels(position), colours, 1e4 if is_full else _ARM)
    if is_full:
        names, at = scene.axis_names, in_frame(position, scene.frame.world)[view.axis]
        rows, columns = (names[axis] for axis in view.axes)
        text = f"{names[view.axis]} = {round(at, 2):.9g}   {rows} ↕  {columns} ↔"
        draw_label(painter, QPointF(6, 6), text, QColor(_AXIS_COLOURS[view.axis]))


def draw_region(painter: QPainter, scene: Scene, view: PaneView) -> None:
    """Outline the region, if it is only a part of what is loaded."""
    region, loaded = scene.region, scene.fields[0].region
    if any(region.ends[axis] != loaded.ends[axis] for axis in view.axes):
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for pen in (QPen(_SHADOW, 1), QPen(QColor("yellow"), 1, Qt.PenStyle.DashLine)):
            painter.setPen(pen)
            painter.drawRect(box_of(view, *(np.array([region.start, region.stop]) - 0.5)))


def draw_label(painter: QPainter, corner: QPointF, text: str, colour: QColor) -> None:
    """Write text on a dark ground, so that it can be read over any picture."""
    box = QRectF(painter.fontMetrics().boundingRect(text)).adjusted(-4, 0, 4, 0)
    box.moveTopLeft(corner)
    right = (
        painter.clipBoundingRect().right() if painter.hasClipping() else painter.device().width()
    )
    box.moveRight(min(box.right(), max(right, box.width())))
    painter.fillRect(box, QColor(0, 0, 0, 190))
    painter.setPen(colour)
    painter.drawText(box, Qt.AlignmentFlag.AlignCenter, text)
