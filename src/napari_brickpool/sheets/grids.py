"""Surfaces as grids of vertices: their quads and their size. No torch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.tifxyz import MAX_VERTICES, Grid
from napari_brickpool.sheets import checks

NO_QUAD = "It has no quad with four valid corners."

_MEASURED_QUADS = 2**14


def as_grid(vertices: Any, name: str = "a surface") -> Grid:
    grid = checks.coordinates(name, vertices, "rows, columns, 3", may_lack=True)
    if grid.size > 3 * MAX_VERTICES:
        raise BrickpoolError(f"Cannot use {name} of over {MAX_VERTICES:,} vertices. Split it.")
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
