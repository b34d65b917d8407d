"""Layers side by side with linked views, so that each keeps the colours of its legend."""

import math

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

_FONT_SIZE = 7
_COLORBAR = {"size": (8, 110), "tick_length": 3, "position": "bottom_right"}


class Grid:
    """napari's grid mode, used only in a viewer that held nothing of the user's own."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._users_settings: tuple[bool, tuple[int, int]] | None = None
        self._cells = (1, 1)
        viewer.canvas.events.size.connect(self._on_resized)

    def take_over(self) -> None:
        grid = self._viewer.canvas.grid
        self._users_settings = self._users_settings or (grid.enabled, grid.shape)
        grid.enabled = True

    def hand_back(self) -> None:
        if self._users_settings is not None:
            grid = self._viewer.canvas.grid
            (grid.enabled, grid.shape), self._users_settings = self._users_settings, None

    def pause(self, is_paused: bool) -> None:
        if self._users_settings is not None:
            self._viewer.canvas.grid.enabled = not is_paused
            self._viewer.fit_to_view()

    def dress(self, layer: Image, *, covers_another: bool) -> None:
        """In a cell a layer gets its name and colour bar. Overlaid, it lets the other through."""
        if self._viewer.canvas.grid.enabled:
            self.label(layer)
        else:
            layer.opacity = 0.5 if covers_another else 1

    def label(self, layer: Image) -> None:
        layer.name_overlay.update({"font_size": _FONT_SIZE, "visible": True})
        if not layer.rgb:
            layer.colorbar.update({**_COLORBAR, "font_size": _FONT_SIZE, "visible": True})

    def _on_resized(self) -> None:
        if self._viewer.canvas.grid.shape == (-1, self._cells[1]):  # else the user chose one
            self.arrange()

    def arrange(self) -> None:
        """Take the columns that show the layers largest, and keep the same part of them in view."""
        viewer = self._viewer
        volumes = [layer for layer in viewer.layers if layer.ndim >= 3]
        if self._users_settings is None or not viewer.canvas.grid.enabled or not volumes:
            return
        sides = np.ptp(viewer.layers.get_extent(volumes).world, axis=0) + 1
        whole_canvas_zoom = np.divide(viewer.canvas.size, sides[list(viewer.dims.displayed[-2:])])

        def zoom(cells: tuple[int, int]) -> float:
            return float(min(whole_canvas_zoom / cells))

        count = max(sum(layer.visible for layer in viewer.layers), 1)
        best = max(((math.ceil(count / n), n) for n in range(1, count + 1)), key=zoom)
        if best != self._cells or viewer.canvas.grid.shape != (-1, best[1]):
            camera = viewer.scene.camera
            centre, wanted_zoom = camera.center, camera.zoom * zoom(best) / zoom(self._cells)
            viewer.canvas.grid.shape, self._cells = (-1, best[1]), best
            camera.center, camera.zoom = centre, wanted_zoom
