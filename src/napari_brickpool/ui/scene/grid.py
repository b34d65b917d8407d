"""`Grid`: which layers lie side by side on the canvas, and how large they are shown."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from weakref import ref

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer
from psygnal import Signal

from napari_brickpool.ui.napari_cells import EVERY_CELL, NO_CELL, PlannedCanvas
from napari_brickpool.ui.scene.loaded_field import LoadedField

_COLUMN_GAP, _MARGIN = 8, 0.02
_NEARLY_FITTED = 0.06
"""napari's own fit leaves a wider margin than ours, and counts as fitted too."""


@dataclass(frozen=True)
class Role:
    """What one of the plugin's layers is for."""

    key: str | None = None
    """Its name in a saved workspace. None if it is not saved."""
    is_overlay: bool = False
    """An overlay stays on top, and is drawn in every cell of the grid."""
    keeps: LoadedField | None = None
    """This field stays loaded for as long as the layer is there."""
    cell_of: Layer | None = None
    """The layer whose cell it shares."""
    is_apart: bool = False
    """Its pixels are no plane of the volume, so overlays and positions do not apply to it."""


class Grid:
    """It turns napari's grid on only in a viewer that held nothing of the user's own."""

    changed = Signal()
    """The cells hold other layers, or have another size."""

    def __init__(self, viewer: ViewerModel, roles: Mapping[Layer, Role]) -> None:
        self._viewer, self._roles = viewer, roles
        self._users_settings: tuple[bool, tuple[int, int]] | None = None
        self._columns, self._fitted_zoom = 1, 0.0
        self._is_single = False
        self._before_insisting: tuple[bool, bool] | None = None
        self._selected: ref[Layer] | None = None
        self.is_active = False
        """Whether fields are loaded. Without them the grid is napari's own."""
        self.gaps = 0, _COLUMN_GAP
        self.left_halves: list[Image] = []
        """Each of these layers stays in one row with the next layer."""
        self._canvas = PlannedCanvas(viewer, self)
        viewer.canvas.events.size.connect(self._on_changed)
        viewer.canvas.grid.events.enabled.connect(self._on_changed)
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.reordered.connect(self._on_changed)
        viewer.layers.selection.events.active.connect(self._on_selected)

    def is_overlay(self, layer: Layer) -> bool:
        return not isinstance(layer, Image) or self._roles.get(layer, Role()).is_overlay

    @property
    def is_fitted(self) -> bool:
        """Whether the zoom is the one that shows the whole plane."""
        zoom = self._viewer.scene.camera.zoom
        return math.isclose(zoom, self._fitted_zoom, rel_tol=_NEARLY_FITTED)

    @property
    def focus(self) -> Image | None:
        """The picture that was selected last, or else the one on top."""
        pictures = self._pictures(self._viewer.layers)
        return self._focus_among([each for each in pictures if not self._is_apart(each)])

    @property
    def contents(self) -> list[list[Layer]]:
        """The visible layers of each cell, from the bottom up. With no grid there is one cell."""
        layers, grid = self._viewer.layers, self._viewer.canvas.grid
        if not grid.enabled:
            return [[layer for layer in layers if layer.visible]]
        if (cells := self.cells(layers)) is None:
            return [[layers[n] for n in own] for _, own in grid.iter_viewboxes(layers) if own]
        pairs = sorted(zip(layers, cells, strict=True), key=lambda pair: pair[1] == EVERY_CELL)
        return [
            [each for each, own in pairs if own == n or (own == EVERY_CELL and self.is_plane(n))]
            for n in range(max(cells) + 1)
        ]

    @property
    def cell_under_cursor(self) -> int:
        viewer = self._viewer
        row, column = viewer.cursor.viewbox or (0, 0)
        return int(row * viewer.canvas.grid.actual_shape(viewer.layers)[1] + column)

    def is_plane(self, cell: int) -> bool:
        """Say whether a cell shows a plane of the volume, and so gets overlays and clicks."""
        layers = self._viewer.layers
        cells = self.cells(layers) if self._viewer.canvas.grid.enabled else None
        pairs = zip(layers, cells or (), strict=False)
        return not any(own == cell and self._is_apart(each) for each, own in pairs)

    def cells(self, layers: Sequence[Layer]) -> list[int] | None:
        pictures = self._pictures(layers) if self.is_active else []
        if not pictures or self._viewer.canvas.grid.stride != 1:
            return None
        planes = [each for each in pictures if not self._is_apart(each)]
        shown = sorted(pictures, key=self._is_apart)
        shown = [self._focus_among(planes)] if self._is_single and planes else shown
        own = {layer: cell for cell, layer in enumerate(shown)}

        def cell(layer: Layer) -> int:
            if not layer.visible or (self.is_overlay(layer) and not planes):
                return NO_CELL
            host = self._roles.get(layer, Role()).cell_of or layer
            return EVERY_CELL if self.is_overlay(layer) else own.get(host, NO_CELL)

        return list(map(cell, layers))

    def take_over(self) -> None:
        grid = self._viewer.canvas.grid
        self._users_settings = self._users_settings or (grid.enabled, grid.shape)
        grid.enabled = True

    def hand_back(self) -> None:
        if self._users_settings is not None:
            grid = self._viewer.canvas.grid
            (grid.enabled, grid.shape), self._users_settings = self._users_settings, None
        self._before_insisting = None

    def pause(self, is_paused: bool) -> None:
        if self._users_settings is not None:
            self._viewer.canvas.grid.enabled = not is_paused
            self.fit()

    def insist(self, is_needed: bool) -> bool:
        """Turn the grid of any viewer on while previews are compared. Say if that switches it."""
        grid, before = self._viewer.canvas.grid, self._before_insisting
        was_on = grid.enabled
        if is_needed and before is None:
            self._before_insisting = self._users_settings is not None, was_on
            self.take_over()
        elif not is_needed and before is not None:
            self._before_insisting, (was_ours, grid.enabled) = None, before
            if not was_ours:
                self.hand_back()
        return bool(grid.enabled != was_on)

    def show_single(self, is_single: bool) -> None:
        """Give the whole canvas to the picture in focus."""
        if is_single != self._is_single:
            self._is_single = is_single
            self.refresh()

    def leave_room(self, pixels: int) -> None:
        """Keep so many pixels free above each row but the first, for its captions."""
        if pixels != self.gaps[0]:
            self.gaps = pixels, _COLUMN_GAP
            self.refresh()

    def dress(self, layer: Image, *, covers_another: bool) -> None:
        """A layer that covers another is made translucent."""
        is_covering = covers_another and not self._viewer.canvas.grid.enabled
        layer.opacity = 0.5 if is_covering and layer.blending != "additive" else 1

    def refresh(self) -> None:
        self.arrange()
        self._canvas.refresh()

    def fit(self) -> None:
        """Show the whole plane, and keep it whole as the cells change."""
        self._viewer.fit_to_view(margin=_MARGIN)
        self._fitted_zoom = self._viewer.scene.camera.zoom
        self.arrange()

    def arrange(self) -> None:
        """Take the columns that show the layers largest. A view that was fitted stays fitted."""
        viewer, camera, grid = self._viewer, self._viewer.scene.camera, self._viewer.canvas.grid
        volumes = [each for each in viewer.layers if each.ndim >= 3 and not self.is_overlay(each)]
        if self.is_active and volumes:
            extent = viewer.layers.get_extent(volumes)
            shown = [axis - viewer.dims.ndim for axis in viewer.dims.displayed[-2:]]
            sides = (np.ptp(extent.world, axis=0) + extent.step)[
                np.maximum(shown, -len(extent.step))
            ]
            is_ours = self._users_settings is not None and grid.enabled
            if is_ours and grid.shape in ((-1, -1), (-1, self._columns)):  # else the user chose
                centre, zoom, self._columns = camera.center, camera.zoom, self._best_columns(sides)
                grid.shape = -1, self._columns
                camera.center, camera.zoom = centre, zoom
            fitted = float(min(viewer.canvas.viewbox_size(viewer.layers) / sides)) * (1 - _MARGIN)
            if fitted > 0 and viewer.dims.ndisplay == 2:
                if self.is_fitted:
                    camera.zoom = fitted
                self._fitted_zoom = fitted
        self.changed.emit()

    def _best_columns(self, sides: Sequence[float]) -> int:
        shown = [cell[0] for cell in self.contents if cell]
        count = max(len(shown), 1)

        def zoom(columns: int) -> float:
            shape = np.array((math.ceil(count / columns), columns))
            return float(min((self._viewer.canvas.size - (shape - 1) * self.gaps) / shape / sides))

        ends = [n for n, layer in enumerate(shown[:-1], 1) if layer in self.left_halves]
        return max((n for n in range(1, count + 1) if all(end % n for end in ends)), key=zoom)

    def _is_apart(self, layer: Layer) -> bool:
        return self._roles.get(layer, Role()).is_apart

    def _pictures(self, layers: Sequence[Layer]) -> list[Image]:
        """List the layers that can have a cell of their own."""
        shown = (each for each in layers if each.visible and not self.is_overlay(each))
        return [each for each in shown if self._roles.get(each, Role()).cell_of is None]

    def _focus_among(self, pictures: list[Image]) -> Image | None:
        selected = self._selected and self._selected()
        return selected if selected in pictures else next(reversed(pictures), None)

    def _on_selected(self) -> None:
        layer = self._viewer.layers.selection.active
        if layer in self._pictures(self._viewer.layers) and not self._is_apart(layer):
            self._selected = ref(layer)
            self.refresh() if self._is_single else self.changed.emit()

    def _on_inserted(self, event: object) -> None:
        for layer in self._viewer.layers:
            layer.events.visible.connect(self._on_changed)

    def _on_changed(self) -> None:
        self.arrange()
