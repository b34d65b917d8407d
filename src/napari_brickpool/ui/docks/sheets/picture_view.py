"""A section's picture with its axes and colour bar, to zoom, point at and click."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyqtgraph as pg
from qtpy.QtCore import QPointF, QRectF, QSize, Qt
from qtpy.QtWidgets import QGraphicsRectItem

from napari_brickpool.model.queries.sheets import Sampled
from napari_brickpool.model.results import NO_DATA, Contrast, Picture, colours_of
from napari_brickpool.ui.widgets.plots import Plot, label_axis

Pixel = tuple[int, int]

_LEAST_HEIGHT = 120


class _Plot(Plot):
    def sizeHint(self) -> QSize:
        """Ask for little room, because the plot's own hint would squeeze the canvas."""
        return QSize(_LEAST_HEIGHT, _LEAST_HEIGHT)


class PictureView:
    def __init__(
        self, on_hover: Callable[[Pixel | None], None], on_click: Callable[[Pixel], None]
    ) -> None:
        self._on_click = on_click
        self.widget = _Plot()
        self.widget.setMinimumHeight(_LEAST_HEIGHT)
        self.widget.setToolTip("Scroll to zoom, drag to pan, click to go there")
        self.image = pg.ImageItem(axisOrder="row-major")
        self.widget.addItem(self.image)
        self.widget.invertY()
        self._backing = QGraphicsRectItem(self.image)
        self._backing.setFlag(self._backing.GraphicsItemFlag.ItemStacksBehindParent)
        self._backing.setBrush(pg.mkBrush(*NO_DATA[0].tolist()))
        self._backing.setPen(pg.mkPen(None))
        self.widget.getViewBox().setDefaultPadding(0)
        for side in ("left", "bottom"):
            self.widget.getAxis(side).enableAutoSIPrefix(False)
        self.bar = pg.ColorBarItem(width=10, colorMapMenu=False)
        self.bar.getAxis("right").enableAutoSIPrefix(False)
        self.bar.getAxis("right").setWidth(62)
        self.bar.setImageItem(self.image, insert_in=self.widget.getPlotItem())
        self.bar.hide()
        self.bar.sigLevelsChanged.connect(self._on_dragged)
        self._showing, self._box, self._has_own_limits = ("", ""), QRectF(), False
        self.widget.scene().sigMouseMoved.connect(lambda at: on_hover(self._pixel(at)))
        self.widget.scene().sigMouseClicked.connect(self._clicked)

    def show(self, picture: Picture, section: Sampled, subject: str) -> None:
        """Limits that the user has dragged hold for as long as the same thing is shown."""
        showing = subject, f"{picture.title} {picture.record['unit']}"
        self._has_own_limits &= showing == self._showing
        self._showing = showing
        self.image.setImage(picture.pixels, autoLevels=False)
        self.bar.setVisible(picture.colormap is not None)
        if picture.colormap is None:
            self.image.setLookupTable(None)
            self.image.setLevels((0, 255))
        else:
            limits = self.bar.levels() if self._has_own_limits else picture.contrast.limits
            self.bar.rounding = (limits[1] - limits[0]) / 1000
            self.bar.setColorMap(pg.ColorMap(None, colours_of(picture)))
            self.bar.setLevels(limits)
            label_axis(self.bar.getAxis("right"), picture.record["unit"])
        rows, columns = section.rows, section.columns
        corner = (axis.first - axis.step / 2 for axis in (columns, rows))
        box = QRectF(*corner, columns.pixels * columns.step, rows.pixels * rows.step)
        self.image.setRect(box)
        self._backing.setRect(self.image.boundingRect())
        label_axis(self.widget.getAxis("left"), rows.label)
        label_axis(self.widget.getAxis("bottom"), columns.label)
        self.widget.setAspectLocked(section.is_to_scale)
        if not math.isclose(
            box.height() * box.width(), self._box.height() * self._box.width(), rel_tol=0.03
        ):
            self.widget.enableAutoRange()
        self._box = box

    def clear(self) -> None:
        self.image.clear()
        self._backing.setRect(QRectF())
        self.bar.hide()

    def as_shown(self, picture: Picture) -> Picture:
        low, high = map(float, self.bar.levels())
        return replace(picture, contrast=Contrast((low, high), (low, high)))

    def _on_dragged(self) -> None:
        self._has_own_limits = True

    def _pixel(self, position: QPointF) -> Pixel | None:
        if self.image.image is None or not self.widget.getViewBox().sceneBoundingRect().contains(
            position
        ):
            return None
        place = self.image.mapFromScene(position)
        pixel = math.floor(place.y()), math.floor(place.x())
        return (
            pixel if min(pixel) >= 0 and np.less(pixel, self.image.image.shape[:2]).all() else None
        )

    def _clicked(self, event: Any) -> None:
        is_ours = event.button() == Qt.MouseButton.LeftButton and not event.isAccepted()
        if is_ours and (pixel := self._pixel(event.scenePos())) is not None:
            self._on_click(pixel)
