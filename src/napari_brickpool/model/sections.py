"""The geometry of sections: their limits, a plane's axes, and where surfaces cross a slice."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region

Grid = NDArray[np.float32]
"""A surface's vertices as z, y, x, shaped `(rows, columns, 3)`. An invalid one is NaN."""
Points = NDArray[np.float64]
"""Points as z, y, x, shaped `(N, 3)`."""


MARK_RADIUS = 1 / 150
"""The circle that marks an umbilicus, as a share of the region's width."""


class Axis(NamedTuple):
    label: str
    first: float
    step: float
    pixels: int


def plane_axes(tilt: float, turn: float) -> NDArray[np.float64]:
    """Give down, across and the normal as z, y, x. With no tilt or turn they are y, x and z.

    The turn takes "across" from x towards y, and the tilt then lifts "down" towards z.
    """
    (lift, level), (sine, cosine) = ((np.sin(a), np.cos(a)) for a in np.radians((tilt, turn)))
    down, across = (lift, level * cosine, -level * sine), (0, sine, cosine)
    # Rounded, so that a right angle keeps to its plane of voxels.
    return np.array([down, across, np.cross(down, across)]).round(15)


STATISTICS = ("mean", "max", "sum", "stdev")
MAX_THICKNESS = 1024
MAX_SIDE, MAX_PIXELS = 2**17, 2**28


def tilt_and_turn(normal: NDArray[np.float64]) -> tuple[float, float]:
    """Give a normal's tilt, from 0 to 180, and turn, from -90 to 90. n and -n give the same."""
    if not normal.any():
        raise BrickpoolError("The normal is 0, 0, 0. Give a direction as z, y, x.")
    z, y, x = normal if (-normal[1], normal[2], normal[0]) > (0, 0, 0) else -normal
    return float(np.degrees(np.arctan2(np.hypot(y, x), z))), float(
        np.degrees(np.arctan2(x, abs(y)))
    )


Segments = NDArray[np.float64]
"""Both ends of each segment, shaped `(N, 2, 3)`."""

_AROUND = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])


class Cutter:
    def __init__(self, grids: Sequence[Grid]) -> None:
        self.grids = grids
        flat = [grid.reshape(-1, 3) for grid in grids]
        self._low = np.array([np.fmin.reduce(each, initial=np.inf) for each in flat])
        self._high = np.array([np.fmax.reduce(each, initial=-np.inf) for each in flat])

    def cut(self, axis: int, position: float) -> tuple[Segments, NDArray[np.intp]]:
        """Give the segments on a plane, and the index of each segment's surface."""
        met = np.flatnonzero((self._low[:, axis] <= position) & (position <= self._high[:, axis]))
        quads = [_quads_at(self.grids[index], axis, position) for index in met.tolist()]
        corners = np.concatenate([np.empty((0, 4, 3)), *quads])
        heights = corners[..., axis] - position
        heights[~heights.any(1)] = -1, -1, 1, 1  # one that lies in the plane shows its midline
        # A quad that only touches the plane shows the edge with which it does.
        is_above = np.where(heights.max(1, keepdims=True) > 0, heights > 0, heights == 0)
        quad, start = np.nonzero(is_above != np.roll(is_above, -1, 1))  # two or four for each
        stop = (start + 1) % 4
        share = heights[quad, start] / (heights[quad, start] - heights[quad, stop])
        ends = corners[quad, start] + share[:, None] * (corners[quad, stop] - corners[quad, start])
        ends[:, axis] = position
        segments, owners = ends.reshape(-1, 2, 3), met.repeat(list(map(len, quads)))[quad[::2]]
        has_length = (segments[:, 0] != segments[:, 1]).any(1)
        return segments[has_length], owners[has_length]


def clipped(segments: Segments, region: Region) -> tuple[Segments, NDArray[np.bool_]]:
    """Cut segments down to a region, and say which of them have a part in it."""
    low, high = np.array(region.start), np.subtract(region.stop, 1)
    start, span = segments[:, 0], segments[:, 1] - segments[:, 0]
    is_level, is_between = span == 0, (low <= start) & (start <= high)
    shares = np.stack((low - start, high - start)) / np.where(is_level, 1, span)
    first = np.where(is_level, np.where(is_between, 0, 1), shares.min(0)).max(1, initial=0)
    last = np.where(is_level, 1, shares.max(0)).min(1, initial=1)
    is_kept = first < last
    parts = start[:, None] + np.stack((first, last), 1)[..., None] * span[:, None]
    return parts[is_kept].clip(low, high), is_kept


def triangles(
    grids: Sequence[Grid], region: Region, most: int
) -> tuple[NDArray[np.float32], NDArray[np.intp], NDArray[np.intp]]:
    """Mesh what lies of some surfaces in a region, from about `most` of their vertices.

    It gives the `(N, 3)` vertices, the `(M, 3)` triangles, and the index of each vertex's surface.
    """
    inside = [region.holds(grid) for grid in grids]
    step = math.ceil(math.sqrt(sum(map(np.count_nonzero, inside)) / most)) or 1
    vertices, faces, count = [np.empty((0, 3), np.float32)], [np.empty((0, 3), np.intp)], 0
    for grid, is_inside in zip(grids, inside, strict=True):
        rows, columns = (
            np.append(np.arange(0, side - 1, step), side - 1) for side in grid.shape[:2]
        )
        is_kept = is_inside[rows[:, None], columns]
        index = np.where(is_kept, is_kept.cumsum().reshape(is_kept.shape) - 1 + count, -1)
        quads = np.stack((index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]), -1)
        faces.append(quads[(quads >= 0).all(-1)][:, [(0, 1, 2), (0, 2, 3)]].reshape(-1, 3))
        vertices.append(grid[rows[:, None], columns][is_kept])
        count += len(vertices[-1])
    owners = np.arange(len(grids)).repeat(list(map(len, vertices[1:])))
    return np.concatenate(vertices), np.concatenate(faces), owners


def _quads_at(grid: Grid, axis: int, position: float) -> NDArray[np.float32]:
    """Give the quads that meet a plane, shaped `(N, 4, 3)`, with their corners in order."""
    heights = grid[..., axis]
    low, high = np.minimum(heights[:-1], heights[1:]), np.maximum(heights[:-1], heights[1:])
    low, high = np.minimum(low[:, :-1], low[:, 1:]), np.maximum(high[:, :-1], high[:, 1:])
    corners = np.argwhere((low <= position) & (position <= high))[:, None] + _AROUND
    return np.asarray(grid[corners[..., 0], corners[..., 1]])
