"""Surfaces as grids of vertices: their quads, their size, and where planes cut them. No torch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.tifxyz import MAX_VERTICES, Grid
from napari_brickpool.sheets import checks

Segments = NDArray[np.float64]
"""`(N, 2, 3)`: both ends of each."""

NO_QUAD = "It has no quad with four valid corners."

_AROUND = np.array([(0, 0), (0, 1), (1, 1), (1, 0)])
_MEASURED_QUADS = 2**14


def as_grid(vertices: Any) -> Grid:
    grid = checks.coordinates("a surface", vertices, "rows, columns, 3", may_lack=True)
    if grid.size > 3 * MAX_VERTICES:
        raise BrickpoolError(f"A surface may have {MAX_VERTICES:,} vertices. Split that one.")
    is_valid = (np.abs(grid) <= checks.FARTHEST).all(-1, keepdims=True)
    return np.where(is_valid, grid, np.nan).astype(np.float32, copy=False)


def valid_quads(grid: Grid) -> NDArray[np.bool_]:
    """`(rows - 1, columns - 1)`."""
    is_valid = ~np.isnan(grid[..., 0])
    in_pairs = is_valid[:-1] & is_valid[1:]
    return np.asarray(in_pairs[:, :-1] & in_pairs[:, 1:])


def spacing(grid: Grid, quads: NDArray[np.bool_]) -> tuple[float, float]:
    """The median distance from row to row, and from column to column, in `quads`."""
    chosen = np.flatnonzero(quads)
    rows, columns = np.divmod(chosen[:: len(chosen) // _MEASURED_QUADS + 1], quads.shape[1])
    edges = np.stack((grid[rows + 1, columns], grid[rows, columns + 1])) - grid[rows, columns]
    down, across = np.median(np.linalg.norm(edges, axis=-1), axis=1).tolist()
    return down, across


class Cutter:
    """Where surfaces cross a plane of the volume."""

    def __init__(self, grids: Sequence[Grid]) -> None:
        self._grids = grids
        flat = [grid.reshape(-1, 3) for grid in grids]
        self._low = np.array([np.fmin.reduce(each, initial=np.inf) for each in flat])
        self._high = np.array([np.fmax.reduce(each, initial=-np.inf) for each in flat])

    def cut(self, axis: int, position: float) -> tuple[Segments, NDArray[np.intp]]:
        """Also gives the index of each segment's surface."""
        met = np.flatnonzero((self._low[:, axis] <= position) & (position <= self._high[:, axis]))
        quads = [_quads_at(self._grids[index], axis, position) for index in met.tolist()]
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


def _quads_at(grid: Grid, axis: int, position: float) -> NDArray[np.float32]:
    """`(N, 4, 3)`, with the corners in order around each."""
    heights = grid[..., axis]
    low, high = np.minimum(heights[:-1], heights[1:]), np.maximum(heights[:-1], heights[1:])
    low, high = np.minimum(low[:, :-1], low[:, 1:]), np.maximum(high[:, :-1], high[:, 1:])
    corners = np.argwhere((low <= position) & (position <= high))[:, None] + _AROUND
    return np.asarray(grid[corners[..., 0], corners[..., 1]])
