"""How normals are coloured, and the key to it."""

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QPointF, QRectF, Qt
from qtpy.QtGui import QImage, QPainter, QPixmap
from qtpy.QtWidgets import QLabel, QWidget

from napari_brickpool.engine.user_files.settings import remember
from napari_brickpool.model.queries.loading import ColourKey
from napari_brickpool.model.results import Colouring
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.kit import Choice, ProblemBox, bind, column, follow, line, note

_DISC, _MARGIN = 64, 12


class Legend(QWidget):
    """A disc of all normals, seen along z: the rim lies in the y, x plane, and the centre is z."""

    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        super().__init__()
        self._scene = scene
        choice = Choice(
            {f"Normals: {each.value}": each for each in Colouring}, "How normals are coloured"
        )
        self.colouring = bind(choice, scene.workspace, "display", "colouring")
        choice.currentIndexChanged.connect(
            lambda: problems.report("settings", remember(colouring=choice.value.name))
        )
        self.disc, self.key = QLabel(), note()
        self._job = scene.job(problems.reporter("legend"), self)
        self.disc.setFixedSize(_DISC + _MARGIN, _DISC + _MARGIN)
        column(line(self.disc, column(choice, self.key)), into=self)
        follow(self, scene.changed, self._show)
        self._show()

    def _show(self) -> None:
        colouring = self._scene.workspace.display.colouring
        self.setHidden(not any(each.is_directional for each in self._scene.fields))
        if self.isHidden() or self.key.text() == colouring.key:
            return
        self.key.setText(colouring.key)
        self._job.start(self._scene.work(ColourKey(colouring)), self._draw)

    def _draw(self, key: NDArray[np.uint8]) -> None:
        rgba = key.tobytes()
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
        self.disc.setPixmap(pixmap)
