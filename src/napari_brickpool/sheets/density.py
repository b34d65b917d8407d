"""Where annotations lie, and where there are none."""

import math
from itertools import product

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.fields.field import Field, check_field
from napari_brickpool.sheets import checks
from napari_brickpool.sheets.sampler import precise
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.occupancy import overlapping

MAX_CELLS = 2**26

_POINTS_AT_ONCE = 2**20


def point_density(field: Field, zyx: ArrayLike | Tensor, *, cell: int = 32) -> Tensor:
    """Count points in each cube of `cell` voxels of the whole array, as float32 `(gz, gy, gx)`.

    Each of the `(..., 3)` points inside the array is shared trilinearly among the eight nearest
    centres, at index x `cell` + `cell` // 2. With none, a cell is 0 if it meets a stored brick of
    `field`, and else NaN.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> counts = bp.point_density(field, [(96, 300, 384)], cell=16)
    """
    placement = Placement.alone(check_field(field).pool.storage.source)
    return splat(zyx, placement, Region.whole(placement.frame), cell, field.pool.device)


def splat(
    zyx: ArrayLike | Tensor, placement: Placement, region: Region, cell: int, device: torch.device
) -> Tensor:
    """Count points in the cells that meet `region`, which counts the voxels of the frame."""
    points = checks.coordinates("points", zyx, "..., 3", may_lack=True).reshape(-1, 3)
    side = checks.count("The cell", cell, 2**16)
    cells = region.in_bricks((side,) * 3)
    if math.prod(cells.shape) > MAX_CELLS:
        raise BrickpoolError(
            f"Cells of {side} voxels would make {math.prod(cells.shape):,} of them, and the limit "
            f"is {MAX_CELLS:,}. Take larger ones."
        )
    # With a margin of one cell, so that a region's map is a part of the whole array's.
    whole = Region.whole(placement.frame).in_bricks((side,) * 3)
    start = np.maximum(np.subtract(cells.start, 1), 0)
    stop = np.minimum(np.add(cells.stop, 1), whole.stop)
    counts = precise(0, device).new_zeros(triple(stop - start))
    low, high = start * side - 0.5, np.minimum(stop * side, placement.frame) - 0.5
    for first in range(0, len(points), _POINTS_AT_ONCE):
        part = points[first : first + _POINTS_AT_ONCE].astype(float)
        inside = part[((part >= low) & (part <= high)).all(1)]
        _add(counts, precise((inside - side // 2) / side - start, device))
    counts = counts[tuple(map(slice, cells.start - start, cells.stop - start))]
    is_stored = torch.from_numpy(_stored(placement, cells, side)).to(device)
    return counts.float().where(is_stored | (counts > 0), math.nan)


def _add(counts: Tensor, places: Tensor) -> None:
    """Weight that would fall outside goes to the outermost cells."""
    below, last = places.floor(), places.new_tensor(counts.shape) - 1
    for corner in map(places.new_tensor, product((0, 1), repeat=3)):
        weights = (1 - (below + corner - places).abs()).prod(1)
        index = (below + corner).clamp(min=0).minimum(last).long()
        counts.index_put_(index.unbind(1), weights, accumulate=True)


def _stored(placement: Placement, cells: Region, side: int) -> np.ndarray:
    source = placement.source
    own_side: Shape = triple(np.multiply(placement.ratio, side))
    return overlapping(source.table != 0, source.brick_shape, own_side, cells.stop, cells.start)
