"""The rectangle that stands for the y and x ranges, over a map of the stored bricks."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from napari.layers import Image, Shapes
from qtpy.QtCore import QObject, QTimer

from napari_brickpool.core.region import Span
from napari_brickpool.model.queries.finding import Bricks, Estimate
from napari_brickpool.model.world import World
from napari_brickpool.ui.scene.scene import Scene

_STYLE = {"edge_color": "yellow", "face_color": "transparent"}


class RegionRectangle:
    def __init__(
        self,
        owner: QObject,
        scene: Scene,
        on_drawn: Callable[[Span, Span], None],
        on_gone: Callable[[], None],
    ) -> None:
        self._scene = scene
        self._on_drawn, self._on_gone = on_drawn, on_gone
        self.shapes: Shapes | None = None
        self._map: Image | None = None
        self._corners = np.zeros((4, 2))
        self.world = World()
        self._redraw_soon = QTimer(owner, singleShot=True, timeout=self._redraw)
        self._hide_soon = QTimer(owner, singleShot=True, timeout=self.hide)
        scene.viewer.layers.events.removed.connect(self._on_layer_removed)
        scene.viewer.dims.events.order.connect(self._on_turned)
        scene.viewer.dims.events.ndisplay.connect(self._on_turned)

    @property
    def _placing(self) -> dict[str, Any]:
        """The shapes' own coordinates are the frame's voxels."""
        world = self.world
        return {
            "scale": world.scale()[1:],
            "translate": world.position()[1:],
            "units": world.layer_units[1:],
        }

    def show(self, bricks: Bricks, estimate: Estimate) -> None:
        viewer = self._scene.viewer
        self._scene.grid.pause(True)
        viewer.dims.ndisplay = 2
        self._scene.look_along(0)
        self._map = Image(
            np.zeros((1, 1), np.float32),
            name="stored bricks along z",
            contrast_limits=(0, 1),
            **self._placing,
        )
        viewer.layers.append(self._map)
        viewer.layers.move(len(viewer.layers) - 1)  # inserting below the others upsets Qt's list
        line_width = max(estimate.shape[1:]) / 200
        self.shapes = viewer.add_shapes(
            name="region", ndim=2, edge_width=line_width, **_STYLE, **self._placing
        )
        self.shapes.events.data.connect(self._on_edited)
        self.update(bricks, estimate)
        self.shapes.mode = "add_rectangle"
        viewer.fit_to_view()

    def update(self, bricks: Bricks, estimate: Estimate) -> None:
        """`bricks` are those of the first field. With a bad region the rectangle stays put."""
        if self.shapes is None or (region := estimate.region) is None:
            return
        # A voxel reaches half a step to each side of its index.
        (top, left), (bottom, right) = np.array([region.start[1:], region.stop[1:]]) - 0.5
        self._corners = np.array([(top, left), (top, right), (bottom, right), (bottom, left)])
        if not self._redraw_soon.isActive():
            self._redraw()
        if self._map is not None:
            low, high = np.multiply(region.ends[0], estimate.ratio[0]) / bricks.sides[0]
            counts = np.count_nonzero(bricks.is_stored[math.floor(low) : math.ceil(high)], axis=0)
            voxel = np.array(self.world.scale(estimate.ratio)[1:])
            self._map.data = np.where(counts, counts, np.nan).astype(np.float32)
            self._map.scale = voxel * bricks.sides[1:]
            self._map.translate = (self._map.scale - voxel) / 2 + self.world.position()[1:]
            self._map.contrast_limits = (0, 2 * max(counts.max(), 1))

    def hide(self) -> None:
        if self.shapes is None:
            return
        layers, self.shapes, self._map = (self.shapes, self._map), None, None
        for layer in layers:
            if layer in self._scene.viewer.layers:
                self._scene.viewer.layers.remove(layer)
        self._scene.grid.pause(False)
        self._on_gone()

    def _redraw(self) -> None:
        if self.shapes is None:
            return
        if len(self.shapes.data) != 1 or not np.allclose(self.shapes.data[0], self._corners):
            with self.shapes.events.data.blocker(self._on_edited):
                self.shapes.data = [(self._corners, "rectangle")]
                self.shapes.edge_width = self.shapes.current_edge_width

    def _on_edited(self, event: Any) -> None:
        if self.shapes is None or not self.shapes.data or event.action not in ("added", "changed"):
            return
        corners = np.array([self.shapes.data_to_world(point) for point in self.shapes.data[-1]])
        corners = ((corners - self.world.position()[1:]) / self.world.scale()[1:]).round(6)
        y, x = ((math.ceil(ends.min()), math.ceil(ends.max())) for ends in corners.T)
        # napari is still handling the mouse, so its shapes must not change under it yet.
        self._redraw_soon.start()
        self._on_drawn(y, x)

    def _on_turned(self) -> None:
        """Seen from the side, a rectangle would no longer mean y and x."""
        if self.shapes is not None and (self._scene.axis or self._scene.viewer.dims.ndisplay == 3):
            self._hide_soon.start()

    def _on_layer_removed(self, event: Any) -> None:
        if event.value is self._map:
            self._map = None
        elif event.value is self.shapes:
            self._hide_soon.start()  # napari may be about to remove the map as well
