"""Draw the points of a layer that lie on a pane's plane, with labels that can be read anywhere."""

import numpy as np
from napari.layers import Points
from qtpy.QtCore import QPointF
from qtpy.QtGui import QColor, QPainter, QPen

from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.panes.painting import draw_label
from napari_brickpool.ui.scene.viewport import PaneView

_RING, _MOST_LABELS = 6, 100
_LABEL_OFFSET = QPointF(9, -25)
_APART, _SAME_APART = np.array((18, 40)), np.array((150, 150))
"""A label is left out if another is within so many pixels, down and across."""


def draw_points(
    painter: QPainter, controllers: Controllers, view: PaneView, layer: Points, *, has_rings: bool
) -> None:
    """A live preview shows the points of its whole slab, as napari's own canvas does."""
    scene, previewer = controllers.scene, controllers.previewer
    if scene.viewport is None or not len(layer.data):
        return
    zyx, reach = scene.voxels_of(layer, layer.data), previewer.depth / 2 * previewer.choice.is_live
    is_near = np.abs(zyx[:, view.axis] - scene.viewport.sliders[view.axis]) <= max(reach, 0.5)
    pixels = view.to_pixels(zyx)
    rows = np.flatnonzero(is_near & layer.shown & ((pixels >= 0) & (pixels <= view.size)).all(1))
    is_labelled = layer.text.visible or controllers.mark_layers.name_of(layer)
    labels = np.broadcast_to(layer.text.values if is_labelled else "", len(zyx))
    labelled: list[int] = []
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    for row in rows.tolist():
        centre, face = QPointF(*pixels[row, ::-1]), layer.face_color[row]
        colour = QColor.fromRgbF(*(face if face[3] else layer.border_color[row]).tolist())
        for pen in (QPen(QColor("black"), 4), QPen(colour, 2)) if has_rings else ():
            painter.setPen(pen)
            painter.drawEllipse(centre, _RING, _RING)
        if labels[row] and len(labelled) < _MOST_LABELS:
            room = np.where((labels[labelled] == labels[row])[:, None], _SAME_APART, _APART)
            if not (np.abs(pixels[labelled] - pixels[row]) < room).all(1).any():
                labelled.append(row)
                draw_label(painter, centre + _LABEL_OFFSET, str(labels[row]), QColor("white"))
    painter.restore()
