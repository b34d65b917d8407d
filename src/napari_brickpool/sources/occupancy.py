"""Count and locate a source's stored bricks, from its table alone."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape, other_axes, runs, triple
from napari_brickpool.sources.brick_source import BrickSource


def rows_in(source: BrickSource, region: Region) -> NDArray[np.int32]:
    """Give the part of the table that `region` meets."""
    return source.table[region.in_bricks(source.brick_shape).slices]


def count_bricks(source: BrickSource, region: Region) -> int:
    return int(np.count_nonzero(rows_in(source, region)))


def bricks_per_layer(source: BrickSource, region: Region, axis: int) -> NDArray[np.intp]:
    """Count the stored bricks of `region` in each layer of the grid along `axis`."""
    return np.asarray(np.count_nonzero(rows_in(source, region), axis=other_axes(axis)))


def scattered_bricks(source: BrickSource, region: Region, count: int) -> NDArray[np.intp]:
    """Pick up to `count` stored bricks of `region`, always the same, as flat grid indices."""
    part = region.in_bricks(source.brick_shape)
    stored = np.flatnonzero(source.table[part.slices])
    picks = np.random.default_rng(0).choice(stored, min(count, len(stored)), replace=False)
    cells = np.transpose(np.unravel_index(picks, part.shape)) + part.start
    return np.asarray(np.ravel_multi_index(tuple(cells.T), source.table.shape))


def data_bounds(source: BrickSource) -> Region | None:
    """Give the box around all stored bricks, or None if there are none."""
    start, stop = [], []
    for axis, side in enumerate(source.brick_shape):
        layers = np.flatnonzero(source.table.any(axis=other_axes(axis)))
        if not len(layers):
            return None
        start.append(layers[0] * side)
        stop.append(min((layers[-1] + 1) * side, source.shape[axis]))
    return Region(triple(start), triple(stop))


def z_ranges(source: BrickSource) -> list[tuple[int, int]]:
    """List the bands of z that hold stored bricks."""
    ends = runs(source.table.any(axis=(1, 2))) * source.brick_shape[0]
    return [(low, min(high, source.shape[0])) for low, high in ends.tolist()]


def overlapping(
    cells: NDArray[np.bool_],
    side: Shape,
    other_side: Shape,
    other_grid: Shape,
    first: Shape = (0, 0, 0),
) -> NDArray[np.bool_]:
    """Mark the cells of another grid over the same voxels, from `first` on, that meet `cells`."""
    for axis, (size, other, count) in enumerate(zip(side, other_side, other_grid, strict=True)):
        starts = np.arange(first[axis], count) * other
        ends = (starts // size, -(-(starts + other) // size))
        before = np.insert(cells.cumsum(axis, dtype=np.int32), 0, 0, axis)
        low, high = (before.take(end, axis, mode="clip") for end in ends)
        cells = high > low
    return cells


def central_plane(source: BrickSource, region: Region, axis: int) -> int:
    """Give the plane through the median stored brick. Unlike the middle plane, it has data."""
    counts = bricks_per_layer(source, region, axis).cumsum()
    side = source.brick_shape[axis]
    low = (region.start[axis] // side + int(np.searchsorted(counts, counts[-1] / 2))) * side
    return (max(low, region.start[axis]) + min(low + side, region.stop[axis])) // 2


def why_unpacked(source: BrickSource, region: Region) -> str | None:
    """Explain that part of `region` was left out of the pack, or return None if none was."""
    if (packed := source.packed_region).covers(region):
        return None
    return f"{source.path} was packed over {packed} only. The rest reads as no data."


def why_empty(source: BrickSource, region: Region) -> str | None:
    """Explain where the data is if `region` holds none, or else return None."""
    if (packed := source.packed_region).meet(region) is None:
        return f"{source.path} was packed over {packed} only, and holds nothing of {region}."
    if any(layer.any() for layer in rows_in(source, region)):  # this usually stops at layer 0
        return None
    if (bounds := data_bounds(source)) is None:
        return f"{source.path} holds no stored brick at all. Check what it was packed from."
    cells = np.argwhere(source.table)
    centre = np.add(region.start, region.stop) / 2 / source.brick_shape - 0.5
    nearest = cells[np.square(cells - centre).sum(axis=1).argmin()] * source.brick_shape
    return (
        f"{source.path} has no stored brick in {region}. Its data lies within {bounds}, and the "
        f"nearest brick starts at z, y, x = {triple(nearest)}. Move the region there."
    )
