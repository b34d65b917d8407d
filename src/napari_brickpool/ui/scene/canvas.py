"""Lay out the canvas: layers side by side with their labels, the scale bar, the plane's number."""

import math
from typing import Any
from weakref import WeakSet

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image

from napari_brickpool.core.region import AXES
from napari_brickpool.model.world import MICROMETRES, World
from napari_brickpool.ui.scene.loaded_field import LoadedField

_FONT_SIZE = 7
_COLORBAR = {"size": (8, 110), "tick_length": 3, "position": "bottom_right"}


class Grid:
    """napari's grid mode, used only in a viewer that held nothing of the user's own."""

    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._users_settings: tuple[bool, tuple[int, int]] | None = None
        self._cells = (1, 1)
        self._is_paused = self._is_stacked = self._is_insisted_on = self._is_borrowed = False
        self.left_halves: list[Image] = []
        """Each of these layers stays in one row with the next layer."""
        self._labelled: WeakSet[Image] = WeakSet()
        viewer.canvas.events.size.connect(self._on_resized)
        for event in (viewer.layers.events.removed, viewer.layers.events.reordered):
            event.connect(self._on_pile_changed)

    def take_over(self) -> None:
        grid = self._viewer.canvas.grid
        self._users_settings = self._users_settings or (grid.enabled, grid.shape)
        grid.enabled = True

    def hand_back(self) -> None:
        if self._users_settings is not None:
            grid = self._viewer.canvas.grid
            (grid.enabled, grid.shape), self._users_settings = self._users_settings, None
        self._is_borrowed = False

    def pause(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        if self._users_settings is not None:
            self._switch()
            self._viewer.fit_to_view()

    def stack(self, is_stacked: bool) -> None:
        """napari gives each layer a cell of its own, so an overlay needs the grid off."""
        if is_stacked != self._is_stacked:
            self._is_stacked = is_stacked
            self._switch()

    def insist(self, is_needed: bool) -> bool:
        """Keep the grid on under overlays, to compare previews. Say whether that is a change."""
        if is_needed == self._is_insisted_on:
            return False
        self._is_insisted_on = is_needed
        if is_needed and self._users_settings is None:
            self._is_borrowed = True
            self.take_over()
        elif self._is_borrowed:
            self.hand_back()
        self._switch()
        return True

    def _switch(self) -> None:
        """Turn the grid on or off as needed, and keep the same part in view."""
        grid, camera = self._viewer.canvas.grid, self._viewer.scene.camera
        is_on = not self._is_paused and (self._is_insisted_on or not self._is_stacked)
        if self._users_settings is not None and is_on != grid.enabled:
            centre, zoom, cells = camera.center, camera.zoom, min(self._cells)
            grid.enabled = is_on
            camera.center, camera.zoom = centre, zoom / cells if is_on else zoom * cells
            self._show_labels()

    def dress(self, layer: Image, *, covers_another: bool) -> None:
        """Label a layer that has its own cell. One that covers another is made translucent."""
        if self._viewer.canvas.grid.enabled or self._is_piled:
            self.label(layer)
        else:
            layer.opacity = 0.5 if covers_another and layer.blending != "additive" else 1

    def label(self, layer: Image) -> None:
        layer.name_overlay.update({"font_size": _FONT_SIZE, "visible": True})
        if not layer.rgb:
            layer.colorbar.update({**_COLORBAR, "font_size": _FONT_SIZE, "visible": True})
        self._labelled.add(layer)
        layer.events.visible.connect(self._on_pile_changed)
        self._on_pile_changed()

    @property
    def _is_piled(self) -> bool:
        """Whether the layers would be in the grid, but for an overlay."""
        is_ours = self._users_settings is not None
        return is_ours and self._is_stacked and not self._viewer.canvas.grid.enabled

    def _on_pile_changed(self) -> None:
        if self._is_piled:
            self._show_labels()

    def _show_labels(self) -> None:
        """Show all labels in the grid, but in a pile only those of the layer on top."""
        layers = [layer for layer in self._viewer.layers if layer in self._labelled]
        top = next((layer for layer in reversed(layers) if layer.visible), None)
        for layer in layers:
            layer.name_overlay.visible = is_shown = layer is top or not self._is_piled
            layer.colorbar.visible = is_shown and not layer.rgb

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

        shown = [layer for layer in viewer.layers if layer.visible]
        count = max(len(shown), 1)
        ends = [n for n, layer in enumerate(shown[:-1], 1) if layer in self.left_halves]
        widths = (n for n in range(1, count + 1) if all(end % n for end in ends))
        best = max(((math.ceil(count / n), n) for n in widths), key=zoom)
        if best != self._cells or viewer.canvas.grid.shape != (-1, best[1]):
            camera = viewer.scene.camera
            centre, wanted_zoom = camera.center, camera.zoom * zoom(best) / zoom(self._cells)
            viewer.canvas.grid.shape, self._cells = (-1, best[1]), best
            camera.center, camera.zoom = centre, wanted_zoom


_STYLE = {"position": "bottom_left", "font_size": 8}
_PARTIAL = "Not all is loaded: dots mark the rest"


class CanvasLabels:
    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._world, self._axis_names = World(), AXES
        self._ours: set[str] = set()
        self._is_cropped = self._is_partial = False
        for event in (
            viewer.dims.events.point,
            viewer.dims.events.order,
            viewer.dims.events.ndisplay,
        ):
            event.connect(self._name_the_plane)

    def show_for(self, loaded: LoadedField | None) -> None:
        """napari's slider counts from the region's start, so a cropped load names its plane."""
        self._world = loaded.world if loaded else World()
        self._axis_names = loaded.facts.axis_names if loaded else AXES
        self._switch("scale_bar", self._world.unit == MICROMETRES)
        self._is_cropped = loaded is not None and loaded.layer is None and any(loaded.region.start)
        self._name_the_plane()

    def note_partial(self, is_partial: bool) -> None:
        """3-D also says in words that bricks are lacking, since dots can be missed."""
        if is_partial != self._is_partial:
            self._is_partial = is_partial
            self._name_the_plane()

    def _switch(self, name: str, is_wanted: bool) -> None:
        overlay = self._viewer.canvas.overlays[name]
        if is_wanted and not overlay.visible:
            overlay.update({"visible": True, **_STYLE})
            self._ours.add(name)
        elif not is_wanted and name in self._ours:
            overlay.visible = False
            self._ours.remove(name)

    def _name_the_plane(self, event: Any = None) -> None:
        dims, world = self._viewer.dims, self._world
        names = [_PARTIAL] if self._is_partial and dims.ndisplay == 3 else []
        self._switch("text", self._is_cropped or bool(names))
        if "text" not in self._ours:
            return
        for axis in (each - dims.ndim for each in dims.not_displayed if each >= dims.ndim - 3):
            index = (dims.point[axis] - world.position()[axis]) / world.scale()[axis]
            place = (
                ""
                if world.unit == World.unit
                else f" ({round(dims.point[axis], 3):g} {world.unit})"
            )
            names.append(f"{self._axis_names[axis]} = {round(index, 2):.9g}{place}")
        self._viewer.canvas.overlays.text.text = "\n".join(names)
