"""Normals as lines on the plane on screen, as many as the zoom has room for."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Vectors
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from napari_brickpool.core.region import Region, other_axes
from napari_brickpool.ui.worker import Worker

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField
    from napari_brickpool.ui.controllers.scene import Scene

_PIXELS_APART, MOST_GLYPHS = 14, 4000
"""napari rebuilds the mesh of all glyphs on the main thread."""
_LENGTH, _WIDTH = 0.85, 0.11
"""Of the step between glyphs."""
_REST_MS = 60

Lines = tuple[NDArray[np.float32], int]


class GlyphLayer:
    def __init__(self, scene: "Scene", loaded: "LoadedField") -> None:
        self._scene, self._loaded = scene, loaded
        self.problem = ""
        self.layer = Vectors(
            ndim=3, edge_color="white", vector_style="line", opacity=1, **loaded.placing
        )
        self._timer = QTimer(singleShot=True, interval=_REST_MS, timeout=self._compute)
        self._worker = Worker(None, self._show, self._fail)
        scene.watch_view(self.refresh)
        self._is_closed = False

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self._worker.busy

    def refresh(self) -> None:
        if not self._is_closed:
            self._worker.drop()
            self._timer.start()

    def close(self) -> None:
        self._is_closed = True
        self._timer.stop()
        self._worker.drop()

    def _compute(self) -> None:
        loaded, view = self._loaded, self._scene.viewport
        seen = view.in_view(loaded.region) if view and view.is_flat else None
        plane = round(view.sliders[view.axis]) if view else 0
        if view is None or seen is None or plane not in range(*seen.ends[view.axis]):
            self._show((np.empty((0, 2, 3), np.float32), 1))
            return
        region = loaded.placement.own_region(seen.along(view.axis, plane, plane + 1))
        step = _PIXELS_APART * view.voxels_per_pixel * max(loaded.placement.ratio)
        area = math.prod(region.shape[each] for each in other_axes(view.axis))
        step = math.ceil(max(step, math.sqrt(area / MOST_GLYPHS)))
        self._worker.submit(partial(_lines, loaded, region, view.axis, step))

    def _show(self, lines: Lines) -> None:
        self.layer.data, step = lines
        self.layer.edge_width = _WIDTH * step
        self._fail("")

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            self._scene.changed()


def _lines(loaded: "LoadedField", region: Region, axis: int, step: int) -> Lines:
    """Centred on their voxels and laid into the plane, so one that stands up is shorter."""
    from napari_brickpool.analysis.reading import glyphs

    roi = [slice(start, start + 1) for start in region.start]
    for each in other_axes(axis):
        # One that stuck out of the region would stretch that axis's slider.
        (first, end), room = loaded.own_region.ends[each], math.ceil(_LENGTH * step / 2)
        low, high = max(region.start[each], first + room), min(region.stop[each], end - room)
        if (low := math.ceil(low / step) * step) >= high:
            return np.empty((0, 2, 3), np.float32), step
        roi[each] = slice(low, high, step)
    lines = glyphs(loaded.field, roi=roi, where=loaded.where)
    lines[:, 1, axis] = 0
    lines[:, 1] *= _LENGTH * step
    lines[:, 0] -= lines[:, 1] / 2 + np.array(loaded.own_region.start)
    return lines, step
