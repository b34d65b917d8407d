"""Check the numbers, points and surface grids that callers give. It imports no torch."""

import warnings
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.io.tifxyz import MAX_VERTICES
from napari_brickpool.model.sections import Grid

FARTHEST = 1e9


def number(name: str, value: Any, low: float = -FARTHEST, high: float = FARTHEST) -> float:
    value = value.item() if getattr(value, "ndim", None) == 0 else value
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        raise BrickpoolError(f"{name} is {value!r:.40}. Give a number from {low:g} to {high:g}.")
    return float(value)


def count(name: str, value: Any, most: int) -> int:
    if (given := number(name, value, 1, most)) % 1:
        raise BrickpoolError(f"{name} is {given:g}. Give a whole number.")
    return int(given)


def voxels_per_pixel(step: Any) -> float:
    return number("The step", step, 1e-3, 1e5)


def warn_if_outside(name: str, place: Any, region: Region) -> None:
    """Warn if z, or z, y and x, is not loaded. A picture of NaN would not show the mistake."""
    ends = zip(np.ravel(place), region.ends, strict=False)
    if not all(start - 0.5 <= value <= stop - 0.5 for value, (start, stop) in ends):
        text = f"{name} lies outside the loaded region ({region}). Is it in the field's voxels?"
        warnings.warn(text, stacklevel=3)


def coordinates(name: str, given: Any, shape: str, *, may_lack: bool = False) -> NDArray[Any]:
    """Check points against a `shape` such as "N, 3". With `may_lack`, NaN is allowed."""
    try:
        array = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
    except (ValueError, TypeError):
        array = np.empty(0, object)
    is_shaped = shape.startswith("...") or array.ndim == shape.count(",") + 1
    if array.dtype.kind not in "iuf" or array.shape[-1:] != (3,) or not is_shaped:
        raise BrickpoolError(f"Cannot use that as {name}. Give z, y, x numbers, shaped ({shape}).")
    if not may_lack and not (array.size and (np.abs(array) <= FARTHEST).all()):
        raise BrickpoolError(f"Cannot use that as {name}: it is empty, or not finite.")
    return array if may_lack and array.dtype == np.float32 else array.astype(float)


NO_QUAD = "It has no quad with four valid corners."

_MEASURED_QUADS = 2**14


def as_grid(vertices: Any, name: str = "a surface") -> Grid:
    grid = coordinates(name, vertices, "rows, columns, 3", may_lack=True)
    if grid.size > 3 * MAX_VERTICES:
        raise BrickpoolError(f"Cannot use {name} of over {MAX_VERTICES:,} vertices. Split it.")
    is_valid = (np.abs(grid) <= FARTHEST).all(-1, keepdims=True)
    return np.where(is_valid, grid, np.nan).astype(np.float32, copy=False)


def valid_quads(grid: Grid) -> NDArray[np.bool_]:
    """Say which quads have four valid corners, shaped `(rows - 1, columns - 1)`."""
    is_valid = ~np.isnan(grid[..., 0])
    in_pairs = is_valid[:-1] & is_valid[1:]
    return np.asarray(in_pairs[:, :-1] & in_pairs[:, 1:])


def spacing(grid: Grid, quads: NDArray[np.bool_]) -> tuple[float, float]:
    """Give the median distance from row to row, and from column to column, within `quads`."""
    chosen = np.flatnonzero(quads)
    rows, columns = np.divmod(chosen[:: len(chosen) // _MEASURED_QUADS + 1], quads.shape[1])
    edges = np.stack((grid[rows + 1, columns], grid[rows, columns + 1])) - grid[rows, columns]
    down, across = np.median(np.linalg.norm(edges, axis=-1), axis=1).tolist()
    return down, across
