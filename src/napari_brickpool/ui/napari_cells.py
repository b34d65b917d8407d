"""Change how napari fills its grid. Like `napari_internals`, this uses its private names.

napari gives each layer a cell of its own, so points would lie in a black cell beside the data.
Here a layer may share a cell, be left out, or be drawn in every cell.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

import numpy as np
from napari.components import ViewerModel
from napari.components.grid import GridCanvas
from napari.layers import Layer

EVERY_CELL, NO_CELL = -1, -2
_ON_TOP = 1000


class Plan(Protocol):
    gaps: tuple[int, int]
    """The pixels between rows, and between columns."""

    def cells(self, layers: Sequence[Layer]) -> list[int] | None:
        """Give each layer's cell, or None to leave the grid to napari."""

    def is_plane(self, cell: int) -> bool:
        """Say whether the layers that are in every cell belong into this one too."""


_PLANS: "WeakValueDictionary[int, Plan]" = WeakValueDictionary()


def _cells(grid: GridCanvas, layers: Sequence[Layer]) -> list[int] | None:
    return plan.cells(layers) if (plan := _PLANS.get(id(grid))) else None


class _PlannedGrid(GridCanvas):
    def _effective_indices(self, layers: Sequence[Layer]) -> Any:
        if (cells := _cells(self, layers)) is None:
            return super()._effective_indices(layers)
        return [index for index, cell in enumerate(cells) if cell != NO_CELL]

    def _viewbox_groups(self, layers: Sequence[Layer]) -> Any:
        if (cells := _cells(self, layers)) is None:
            return super()._viewbox_groups(layers)
        return {n: max(cell, 0) for n, cell in enumerate(cells)}, list(range(max(cells) + 1))

    def _compute_canvas_spacing(self, canvas_size: Any, layers: Sequence[Layer]) -> Any:
        if _cells(self, layers) is None:
            return super()._compute_canvas_spacing(canvas_size, layers)
        most = np.floor_divide(canvas_size, 2 * np.array(self.actual_shape(layers)))
        return np.minimum(_PLANS[id(self)].gaps, most)


def gaps_of(viewer: ViewerModel) -> tuple[int, int]:
    """Give the pixels between the grid's rows, and between its columns."""
    gaps = viewer.canvas.grid._compute_canvas_spacing(viewer.canvas.size, viewer.layers)
    rows, columns = np.broadcast_to(gaps, 2).tolist()
    return rows, columns


class PlannedCanvas:
    """It makes a viewer follow a plan, and draws a copy of each overlay in the further cells."""

    def __init__(self, viewer: ViewerModel, plan: Plan) -> None:
        self._viewer, self._grid = viewer, viewer.canvas.grid
        _PLANS[id(self._grid)] = plan
        object.__setattr__(self._grid, "__class__", _PlannedGrid)
        self._copies: dict[tuple[Layer, int], Any] = {}
        self._sizes: object = None
        self._lit: object = None
        if (canvas := self._canvas) is None:
            return
        _after(canvas, "_reorder_layers", self._place_layers)
        _after(canvas, "_update_world_units", self._pass_units_on)
        canvas._update_grid_spacing = self._space_cells
        canvas._scene_canvas.events.draw.connect(self._lay_out, position="first")

    @property
    def _canvas(self) -> Any:
        window = getattr(getattr(self._viewer, "window", None), "_qt_window", None)
        return window and window._qt_viewer.canvas

    def refresh(self) -> None:
        """Follow a change of the plan."""
        if (canvas := self._canvas) is not None:
            canvas._update_scenegraph()

    def _space_cells(self) -> None:
        if (grid := self._canvas.grid).spacing != (gaps := gaps_of(self._viewer)[::-1]):
            grid.spacing = gaps

    def _lay_out(self, event: object) -> None:
        """napari sizes its cells only as it draws them, and then changes the zoom to suit."""
        if (canvas := self._canvas) is None:
            return
        camera = self._viewer.scene.camera
        if self._lit != (lit := (camera.view_direction, camera.up_direction, [*self._copies])):
            self._lit = lit
            for copy in self._copies.values():  # napari lights only its own meshes
                copy._on_view_direction_change(np.flip(lit[0]), np.flip(lit[1]))
        if self._grid.enabled:
            self._space_cells()
            canvas.grid._update_child_widget_dim()
        if (sizes := (tuple(canvas._current_viewbox_size), canvas.grid)) != self._sizes:
            self._sizes = sizes
            for each in (canvas.camera, *canvas.grid_cameras):
                each._on_zoom_change()
            canvas.on_draw()

    def _place_layers(self) -> None:
        from napari._vispy.utils.visual import create_vispy_layer

        canvas, layers = self._canvas, self._viewer.layers
        cells = (_cells(self._grid, layers) if self._grid.enabled else None) or []
        unused, self._copies = self._copies, {}
        for index, (layer, cell) in enumerate(zip(layers, cells, strict=False)):
            if (visual := canvas.layer_to_visual.get(layer)) is None:
                continue
            if cell == NO_CELL:
                visual.node.parent = None
            elif cell == EVERY_CELL:
                visual.order, visual.first_visible = _ON_TOP + index, False
                visual._on_blending_change()
                for number in filter(_PLANS[id(self._grid)].is_plane, range(1, max(cells) + 1)):
                    copy = unused.pop((layer, number), None)
                    copy = copy or create_vispy_layer(layer, font_info=canvas.font_info())
                    self._copies[layer, number] = copy
                    copy.node.parent, copy.order = canvas.grid_views[number].scene, visual.order
        for copy in unused.values():
            copy.close()
        self._pass_units_on()

    def _pass_units_on(self) -> None:
        for (layer, _), copy in self._copies.items():
            if (visual := self._canvas.layer_to_visual.get(layer)) is not None:
                copy.world_units = visual.world_units


def _after(owner: Any, method: str, callback: Callable[[], None]) -> None:
    def extended(*arguments: Any) -> None:
        getattr(type(owner), method)(owner, *arguments)
        callback()

    setattr(owner, method, extended)
