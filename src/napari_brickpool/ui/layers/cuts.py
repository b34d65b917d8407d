"""Lines where surfaces cross the slice on screen."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Vectors
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from napari_brickpool.core.region import Region
from napari_brickpool.model.cuts import Cutter, clipped
from napari_brickpool.ui.worker import Worker

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.scene import Scene

MOST_SEGMENTS = 20_000
"""napari rebuilds their mesh on the main thread. More are thinned out, into dashes."""
CHOSEN, OTHERS = (1.0, 1.0, 1.0, 1.0), (0.0, 0.9, 1.0, 1.0)

_WIDTH_PIXELS, _REST_MS = 2, 15

Cuts = tuple[NDArray[np.float64], NDArray[np.float64]]
"""Vectors and their colours."""


class CutsLayer:
    def __init__(self, scene: "Scene", name: str) -> None:
        self._scene, self._name = scene, name
        self._cutter: Cutter | None = None
        self._chosen = 0
        self.problem = ""
        self._timer = QTimer(singleShot=True, interval=_REST_MS, timeout=self._compute)
        self._worker = Worker(None, self._draw, self._fail)
        scene.watch_view(self._refresh)

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self._worker.busy

    def show(self, cutter: Cutter, chosen: int = 0) -> None:
        self._cutter, self._chosen = cutter, chosen
        if self._scene.overlays.get(self) is None:
            style = {"vector_style": "line", "opacity": 1, "projection_mode": "none"}
            self._scene.overlays.put(self, Vectors(name=self._name, ndim=3, **style))
        self._refresh()

    def hide(self) -> None:
        if self._cutter is not None:
            self._cutter, self.problem = None, ""
            self._worker.drop()
            self._scene.overlays.remove(self)

    def _refresh(self) -> None:
        if self._cutter is not None and not self._timer.isActive():
            self._timer.start()

    def _compute(self) -> None:
        if (view := self._scene.viewport) is None or self._cutter is None:
            return
        region, plane = self._scene.fields[0].region, round(view.sliders[view.axis])
        seen = view.in_view(region) if view.is_flat else None
        job: Callable[[], Cuts] = partial(_cuts, self._cutter, self._chosen, view.axis, plane, seen)
        self._worker.submit(job, keep_running=True)

    def _draw(self, cuts: Cuts) -> None:
        layer, view = self._scene.overlays.get(self), self._scene.viewport
        if layer is None or view is None:
            return
        layer.data, colours = cuts
        if len(colours):
            layer.edge_color = colours
            layer.edge_width = _WIDTH_PIXELS * view.voxels_per_pixel
        self._fail("")

    def _fail(self, problem: str) -> None:
        if problem != self.problem:
            self.problem = problem
            self._scene.changed()


def _cuts(cutter: Cutter, chosen: int, axis: int, plane: int, seen: Region | None) -> Cuts:
    """A line that stuck out of the region would stretch the sliders."""
    if seen is None:
        return np.empty((0, 2, 3)), np.empty((0, 4))
    segments, owners = cutter.cut(axis, plane)
    segments, is_kept = clipped(segments, seen)
    step = len(segments) // MOST_SEGMENTS + 1
    segments, owners = segments[::step], owners[is_kept][::step]
    segments[:, 1] -= segments[:, 0]
    return segments, np.where(owners[:, None] == chosen, CHOSEN, OTHERS)
