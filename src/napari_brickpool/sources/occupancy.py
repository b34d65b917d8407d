"""Where a source's stored bricks lie, from its table alone."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.region import Region, other_axes, triple
from napari_brickpool.sources.brick_source import BrickSource


def rows_in(source: BrickSource, region: Region) -> NDArray[np.int32]:
    """The part of the table that `region` meets."""
    return source.table[region.in_bricks(source.brick_shape).slices]


def count_bricks(source: BrickSource, region: Region) -> int:
    return int(np.count_nonzero(rows_in(source, region)))


def bricks_per_layer(source: BrickSource, region: Region, axis: int) -> NDArray[np.intp]:
    """Stored bricks in each layer of the grid that `region` meets along `axis`."""
    return np.asarray(np.count_nonzero(rows_in(source, region), axis=other_axes(axis)))


def data_bounds(source: BrickSource) -> Region | None:
    """The box around all stored bricks, if there are any."""
    start, stop = [], []
    for axis, side in enumerate(source.brick_shape):
        layers = np.flatnonzero(source.table.any(axis=other_axes(axis)))
        if not len(layers):
            return None
        start.append(layers[0] * side)
        stop.append(min((layers[-1] + 1) * side, source.shape[axis]))
    return Region(triple(start), triple(stop))


def central_plane(source: BrickSource, region: Region, axis: int) -> int:
    """The plane through the median stored brick: unlike the middle, it is never in a void."""
    counts = bricks_per_layer(source, region, axis).cumsum()
    side = source.brick_shape[axis]
    low = (region.start[axis] // side + int(np.searchsorted(counts, counts[-1] / 2))) * side
    return (max(low, region.start[axis]) + min(low + side, region.stop[axis])) // 2


def why_empty(source: BrickSource, region: Region) -> str | None:
    """Say where the data is, if none of it is in `region`."""
    if count_bricks(source, region):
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
