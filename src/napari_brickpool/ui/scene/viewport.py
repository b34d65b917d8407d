"""Where the viewer stands and looks, in the voxels of the fields' frame."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.components import ViewerModel
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, other_axes, triple
from napari_brickpool.model.casting import Camera, as_triple
from napari_brickpool.model.units import Triple
from napari_brickpool.model.world import World


@dataclass(frozen=True)
class PaneView:
    """How a pane lays out a plane. Each pair is of its rows, and then of its columns."""

    axes: tuple[int, int]
    centre: NDArray[np.float64]
    scale: NDArray[np.float64]
    """Pixels to a voxel. It is negative on a flipped axis."""
    size: NDArray[np.float64]

    @property
    def axis(self) -> int:
        """The axis that it looks along."""
        return 3 - sum(self.axes)

    def to_pixels(self, zyx: Any) -> NDArray[np.float64]:
        """Give the `(..., 2)` y and x in the pane of `(..., 3)` positions."""
        return np.asarray((np.take(zyx, self.axes, -1) - self.centre) * self.scale + self.size / 2)

    def to_voxel(self, pixel: Any, position: Triple) -> Triple:
        """Give the position under a pixel, on the plane through `position`."""
        voxel = np.array(position, float)
        voxel[list(self.axes)] = (np.subtract(pixel, self.size / 2)) / self.scale + self.centre
        z, y, x = voxel.tolist()
        return z, y, x

    def seen(self, within: Region) -> Region | None:
        """Give the part of `within` that is in view, with all of its depth."""
        corners = np.round([self.to_voxel(each, (0, 0, 0)) for each in ((0, 0), self.size)])
        box = Region(triple(corners.min(0)), triple(corners.max(0) + 1))
        return box.along(self.axis, *within.ends[self.axis]).meet(within)


class Viewport:
    """The fields lie on the viewer's last three axes."""

    def __init__(self, viewer: ViewerModel, world: World, axis: int) -> None:
        self._viewer, self._dims, self.axis = viewer, viewer.dims, axis
        self._origin, self._scale = np.array(world.position()), np.array(world.scale())
        self._sizes = np.abs(self._scale)
        self._shown = [each - self._dims.ndim + 3 for each in self._dims.displayed]
        if self._dims.ndim < 3:  # only previews are left, so there is a camera but no slider
            self._shown = list(other_axes(axis))

    @property
    def is_flat(self) -> bool:
        """Whether it shows a plane of the fields."""
        return len(self._shown) == 2 and min(self._shown) >= 0

    @property
    def is_solid(self) -> bool:
        """Whether it shows the fields in 3-D."""
        return sorted(self._shown) == [0, 1, 2]

    @property
    def camera(self) -> Camera:
        """One cell's camera in 3-D, in the viewer's coordinates along z, y and x."""
        camera, order = self._viewer.scene.camera, np.argsort(self._shown)
        down, forward = np.negative(camera.up_direction), np.array(camera.view_direction)
        across = np.cross(down, forward) * (1 if camera.handedness.value == "right" else -1)
        steps, (rows, columns) = np.array((down, across)) / camera.zoom, np.ceil(self._cell).clip(1)
        centre = camera.center + (np.array((rows, columns)) // 2 + 0.5 - self._cell / 2) @ steps
        ways = [as_triple(each[order]) for each in (centre, *steps, forward)]
        return Camera(ways[0], ways[1], ways[2], ways[3], (int(rows), int(columns)))

    @property
    def sliders(self) -> Triple:
        return self._index(self._dims.point[-3:])

    @property
    def centre(self) -> Triple:
        return self._on_plane(self._viewer.scene.camera.center[-len(self._shown) :])

    @property
    def cursor(self) -> Triple:
        position = self._viewer.cursor.position
        return self._on_plane([position[each] for each in self._dims.displayed])

    @property
    def margins(self) -> tuple[float, float]:
        """napari's thickness, before and behind the slider."""
        ends = (self._dims.margin_left, self._dims.margin_right)
        before, behind = (round(end[self.axis - 3] / self._scale[self.axis], 4) for end in ends)
        return (-behind, -before) if self._scale[self.axis] < 0 else (before, behind)  # a flip

    @property
    def slab(self) -> tuple[int, int]:
        """The planes that napari's own thick slice would take."""
        point, (before, behind) = self.sliders[self.axis], self.margins
        low, high = round(point - before), round(point + behind)
        return low, high + (math.isclose(high, point + behind, abs_tol=1e-3) or low == high)

    @property
    def voxels_per_pixel(self) -> float:
        return float(
            1 / self._viewer.scene.camera.zoom / self._sizes[np.maximum(self._shown, 0)].min()
        )

    def in_view(self, within: Region) -> Region | None:
        """Give the part of `within` that is on screen, with all of its depth."""
        return self.canvas_pane.seen(within)

    def set_margins(self, before: float, behind: float) -> None:
        if self._scale[self.axis] < 0:
            before, behind = -behind, -before
        for name, voxels in (("margin_left", before), ("margin_right", behind)):
            margins = list(getattr(self._dims, name))
            margins[self.axis - 3] = voxels * self._scale[self.axis]
            setattr(self._dims, name, margins)

    def slide(self, axis: int, index: float) -> None:
        position = self._origin[axis] + index * self._scale[axis]
        self._dims.set_point(self._dims.ndim - 3 + axis, position)

    def place(self, index: Any) -> None:
        """Move the position on all three axes at once, which slices the layers only once."""
        point = (self._origin + np.multiply(index, self._scale)).tolist()
        self._dims.set_point(range(self._dims.ndim)[-3:], point)

    def pane(self, rows: int, columns: int, size: Any, depth: float | None = None) -> PaneView:
        """Lay any two axes out at the canvas's zoom. `depth` is the centre along its own axis."""
        centre, camera = np.array(self.centre), self._viewer.scene.camera
        centre[self.axis] = centre[self.axis] if depth is None else depth
        signs = [1 if way.value in ("down", "right") else -1 for way in camera.orientation[1:]]
        scale = camera.zoom * self._scale[[rows, columns]] * signs
        return PaneView((rows, columns), centre[[rows, columns]], scale, np.asarray(size, float))

    @property
    def canvas_pane(self) -> PaneView:
        """One cell of the canvas, if it shows a plane."""
        return self.pane(self._shown[0], self._shown[1], self._cell)

    def go_to(self, index: Triple, least_zoom: float = 0) -> None:
        self.place(np.round(index))
        self.aim(index, max(1 / self.voxels_per_pixel, least_zoom))

    def aim(self, centre: Triple, pixels_per_voxel: float, angles: Triple | None = None) -> None:
        camera = self._viewer.scene.camera
        if min(self._shown) >= 0:
            camera.center = tuple((self._origin + np.multiply(centre, self._scale))[self._shown])
            camera.zoom = pixels_per_voxel / self._sizes[self._shown].min()
            camera.angles = angles or camera.angles

    def show_whole(self, ends: NDArray[np.float64]) -> None:
        """Fit a box into the view, however it is turned. `ends` is shaped `(3, 2)`."""
        camera = self._viewer.scene.camera
        if min(self._shown) >= 0:
            camera.center = tuple((self._origin + (ends.mean(1) - 0.5) * self._scale)[self._shown])
            camera.zoom = self._cell.min() / np.linalg.norm(np.ptp(ends, axis=1) * self._scale)

    @property
    def _cell(self) -> NDArray[np.float64]:
        """The size of one cell of the grid, in pixels."""
        canvas = self._viewer.canvas
        return np.array(canvas.viewbox_size(self._viewer.layers), float)

    def _on_plane(self, shown: Sequence[float]) -> Triple:
        position = np.array(self._dims.point[-3:] if self._dims.ndim >= 3 else self._origin)
        if min(self._shown) >= 0:
            position[self._shown] = shown
        return self._index(position)

    def _index(self, position: Sequence[float] | np.ndarray) -> Triple:
        z, y, x = (np.subtract(position, self._origin) / self._scale).round(6).tolist()
        return z, y, x
