"""How normals are coloured, and the key to it."""

from collections.abc import Callable
from typing import Any

from magicgui.widgets import ComboBox, Container, Label
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QImage, QPainter, QPixmap

from napari_brickpool.model.picture import Colouring
from napari_brickpool.ui.widgets.controls import note, row, tighten

_DISC, _MARGIN = 64, 12


class Legend:
    """A disc of all normals, seen along z: the rim lies in the y, x plane, the centre is z."""

    def __init__(self, first: Colouring, on_change: Callable[[Colouring], None]) -> None:
        self._on_change = on_change
        choices = [(f"Normals: {each.value}", each) for each in Colouring]
        self.colouring = ComboBox(choices=choices, value=first)
        self.colouring.changed.connect(self._on_chosen)
        self.disc, self.key = Label(), note()
        self.disc.native.setFixedSize(_DISC + _MARGIN, _DISC + _MARGIN)
        words = tighten(Container(widgets=[self.colouring, self.key], labels=False))
        self.widget: Container[Any] = row(self.disc, words)
        self.widget.visible = False

    def set_visible(self, visible: bool) -> None:
        self.widget.visible = visible
        if visible and not self.key.value:
            self._paint()

    def _on_chosen(self) -> None:
        self._paint()
        self._on_change(self.colouring.value)

    def _paint(self) -> None:
        from napari_brickpool.fields.normals import colour_key  # with a pool, torch is loaded

        rgba = colour_key(self.colouring.value).numpy().tobytes()
        pixmap = QPixmap(2 * (_DISC + _MARGIN), 2 * (_DISC + _MARGIN))
        pixmap.setDevicePixelRatio(2)
        pixmap.fill(Qt.GlobalColor.transparent)
        painter = QPainter(pixmap)
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        image = QImage(rgba, 256, 256, QImage.Format.Format_RGBA8888)
        painter.drawImage(QRectF(0, 0, _DISC, _DISC), image)
        painter.setPen(Qt.GlobalColor.gray)
        painter.drawText(QPointF(_DISC + 3, _DISC / 2 + 4), "x")
        painter.drawText(QPointF(_DISC / 2 - 3, _DISC + 9), "y")
        painter.setPen(Qt.GlobalColor.white)
        painter.drawText(QPointF(_DISC / 2 - 3, _DISC / 2 + 4), "z")
        painter.end()
        self.disc.native.setPixmap(pixmap)
        self.key.value = self.colouring.value.key
