"""A picture's caption: its whole name, and its colour bar with the unit and round ticks."""

from dataclasses import dataclass

import numpy as np
from napari.layers import Image, Layer
from qtpy.QtCore import QLineF, QRect, QRectF, Qt
from qtpy.QtGui import QFontMetrics, QPainter

from napari_brickpool.model.results import RECORD
from napari_brickpool.model.ticks import round_ticks
from napari_brickpool.ui.panes.painting import as_image
from napari_brickpool.ui.scene.colours import colour_table
from napari_brickpool.ui.scene.grid import Role
from napari_brickpool.ui.scene.lazy_view import source_of
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.kit import breakable

_PAD, _BAR, _TICK, _LONGEST_BAR, _LEAST_WIDTH = 4, 8, 3, 300, 220
_LEAST_TICKS = 3
_WRAPPED = Qt.TextFlag.TextWordWrap | Qt.AlignmentFlag.AlignLeft


@dataclass(frozen=True)
class Caption:
    layer: Image
    title: str
    unit: str
    left: int
    width: int
    has_bar: bool

    def height(self, metrics: QFontMetrics) -> int:
        bar = self.has_bar * (_BAR + _TICK + metrics.height())
        return int(self._title_box(metrics, 0).height() + bar + 2 * _PAD)

    def draw(self, painter: QPainter, bottom: int) -> None:
        """Draw it with the painter's pen, so that it ends at the row `bottom`."""
        metrics = painter.fontMetrics()
        title = self._title_box(metrics, bottom - self.height(metrics) + _PAD)
        painter.drawText(title, _WRAPPED, self._text(metrics))
        if not self.has_bar:
            return
        room = self._unit_width(metrics)
        bar = QRect(title.left(), title.bottom() + 3, min(title.width() - room, _LONGEST_BAR), _BAR)
        table = colour_table(self.layer)[None].copy()
        painter.drawImage(bar, as_image(table))
        painter.drawRect(bar.adjusted(-1, -1, 0, 0))  # or one end may vanish in the ground
        if room:
            painter.drawText(bar.right() + 2 * _PAD, bar.bottom() + 1, self.unit)
        for x, left, label in self.ticks(metrics, bar.width()):
            x += bar.left()
            painter.drawLine(QLineF(x, bar.bottom() + 1, x, bar.bottom() + _TICK))
            box = QRectF(bar.left() + left, bar.bottom() + _TICK, bar.width(), metrics.height())
            painter.drawText(box, Qt.AlignmentFlag.AlignLeft, label)

    def ticks(self, metrics: QFontMetrics, length: int) -> list[tuple[float, float, str]]:
        """Give where each tick lies on a bar, where its label begins, and that label."""
        low, high = map(float, self.layer.contrast_limits)
        ticks = []
        for value, label in round_ticks(low, high).items():
            x, width = (value - low) / (high - low) * (length - 1), metrics.horizontalAdvance(label)
            ticks.append((x, float(np.clip(x - width / 2, 0, max(length - width, 0))), label))
        lefts, widths = [t[1] for t in ticks], [metrics.horizontalAdvance(t[2]) for t in ticks]
        if len(ticks) > _LEAST_TICKS and (np.diff(lefts) < np.add(widths[:-1], _PAD)).any():
            return ticks[::2] if len(ticks[::2]) >= _LEAST_TICKS else [ticks[0], ticks[1], ticks[3]]
        return ticks

    def _unit_width(self, metrics: QFontMetrics) -> int:
        """Give the room for the unit beside the bar. It is 0 if the unit follows the title."""
        width = metrics.horizontalAdvance(self.unit) + 2 * _PAD
        return width if self.unit and self.width - width >= _LEAST_WIDTH else 0

    def _text(self, metrics: QFontMetrics) -> str:
        is_said = not self.has_bar or self._unit_width(metrics) or self.unit in self.title
        return breakable(self.title if is_said else f"{self.title} [{self.unit}]")

    def _title_box(self, metrics: QFontMetrics, top: int) -> QRect:
        room = QRect(self.left + _PAD, top, self.width - 2 * _PAD, 0)
        room.setHeight(metrics.boundingRect(room, _WRAPPED, self._text(metrics)).height())
        return room


def captions_of(scene: Scene, cell: list[Layer], width: int) -> list[Caption]:
    """Caption the pictures of one cell from the top down, for as many as there is room."""
    is_grid, roles = scene.viewer.canvas.grid.enabled, scene.roles
    images = [each for each in reversed(cell) if isinstance(each, Image)]
    shown = [
        each
        for each in images
        if (is_grid or each in roles or source_of(each))
        and roles.get(each, Role()).cell_of is None
        and not (each.rgb and scene.grid.is_overlay(each))
    ]
    shown.sort(key=scene.grid.is_overlay)
    shown = shown[: max(width // _LEAST_WIDTH, 1)]
    captions = []
    for index, layer in enumerate(shown):
        guests = (each.name for each in images if roles.get(each, Role()).cell_of is layer)
        record, share = layer.metadata.get(RECORD), width // len(shown)
        unit = (
            record.get("unit", "")
            if isinstance(record, dict)
            else getattr(source_of(layer), "unit", "")
        )
        remark = scene.remarks.get(layer, "")
        title = "; ".join((layer.name + f": {remark}" * bool(remark), *guests))
        has_bar = not (layer.rgb or remark.startswith("radiograph"))
        captions.append(Caption(layer, title, unit, index * share, share, has_bar))
    return captions
