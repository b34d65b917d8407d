"""Normals as lines on the plane on screen, as many as the zoom has room for."""

import math
from functools import partial

import numpy as np
from napari.layers import Vectors
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, other_axes, triple
from napari_brickpool.model.queries.viewing import Glyphs
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene

_PIXELS_APART, MOST_GLYPHS = 14, 4000
"""napari rebuilds the mesh of all glyphs on the main thread."""
_LENGTH, _WIDTH = 0.85, 0.11
"""As shares of the step between glyphs."""
_REST_MS = 60


class GlyphLayer:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._shown: tuple[Vectors, LoadedField] | None = None
        self._job = scene.job(partial(scene.report, "glyphs"))
        self._rest = scene.delay(self._compute, _REST_MS)
        scene.looked.connect(self.refresh)

    def make(self, loaded: LoadedField) -> Vectors:
        """Give a new layer, which is kept up to date for as long as it is in the viewer."""
        layer = Vectors(
            ndim=3, edge_color="white", vector_style="line", opacity=1, **loaded.placing
        )
        self._shown = layer, loaded
        return layer

    def refresh(self) -> None:
        if self._shown is not None:
            self._job.drop()
            self._rest.restart()

    def _compute(self) -> None:
        if self._shown is None or self._shown[0] not in self._scene.viewer.layers:
            self._shown = None
            return self._scene.report("glyphs", "")
        (layer, loaded), view = self._shown, self._scene.viewport
        seen = view.in_view(loaded.region) if view and view.is_flat else None
        plane = round(view.sliders[view.axis]) if view else 0
        if view is not None and seen is not None and plane in range(*seen.ends[view.axis]):
            region = loaded.own(seen.along(view.axis, plane, plane + 1))
            step = _PIXELS_APART * view.voxels_per_pixel * max(loaded.ratio)
            area = math.prod(region.shape[each] for each in other_axes(view.axis))
            step = math.ceil(max(step, math.sqrt(area / MOST_GLYPHS)))
            if (query := _query(loaded, region, view.axis, step)) is not None:
                return self._job.start(
                    self._scene.work(query), partial(_draw, layer, loaded, view.axis, step)
                )
        layer.data = np.empty((0, 2, 3), np.float32)


def _query(loaded: LoadedField, region: Region, axis: int, step: int) -> Glyphs | None:
    region = region.along(axis, region.start[axis], region.start[axis] + 1)
    for each in other_axes(axis):
        # A glyph that stuck out of the loaded region would stretch that axis's slider.
        (first, end), room = loaded.own_region.ends[each], math.ceil(_LENGTH * step / 2)
        low, high = max(region.start[each], first + room), min(region.stop[each], end - room)
        if (low := math.ceil(low / step) * step) >= high:
            return None
        region = region.along(each, low, high)
    return Glyphs(loaded.ref, region, triple([step] * 3))


def _draw(
    layer: Vectors, loaded: LoadedField, axis: int, step: int, lines: NDArray[np.float32]
) -> None:
    """Centre glyphs on their voxels and lay them into the plane, so an upright one is short."""
    lines[:, 1, axis] = 0
    lines[:, 1] *= _LENGTH * step
    lines[:, 0] -= lines[:, 1] / 2 + np.array(loaded.own_region.start)
    layer.data, layer.edge_width = lines, _WIDTH * step
