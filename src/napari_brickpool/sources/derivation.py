"""Describe a field that is computed from others, and work out which bricks it needs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Region, Shape
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.model.results import Record
from napari_brickpool.model.units import Constants
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.occupancy import overlapping, rows_in
from napari_brickpool.sources.tiles import plain_brick

_KEPT_SIDES = range(8, 33)


@dataclass(frozen=True, eq=False)
class Derivation:
    unit: str
    constants: Constants
    record: Record
    """Names what it is computed from. A comparison has its runs under the key "compared"."""
    change: Literal["difference", "angle"] | None = None
    """What a comparison holds. None for all other fields."""


def difference_brick(source: BrickSource) -> Shape:
    """Keep a run's bricks, unless they would be too large or too flat for floats."""
    is_kept = all(side in _KEPT_SIDES for side in source.brick_shape)
    return source.brick_shape if is_kept else plain_brick(source.shape)


def stored_by_any(sources: Sequence[BrickSource], region: Region, side: Shape) -> NDArray[np.bool_]:
    """Mark the boxes of `region.in_bricks(side)` that meet a stored brick of any source."""
    boxes = region.in_bricks(side)
    stored = np.zeros(boxes.shape, bool)
    for source in sources:
        if source.brick_shape == side:
            stored |= rows_in(source, region) != 0
        else:
            stored |= overlapping(
                source.table != 0, source.brick_shape, side, boxes.stop, boxes.start
            )
    return stored


def difference_bytes(a: BrickSource, b: BrickSource, region: Region, channels: int) -> int:
    """Give the size of a resident pool of the difference of two runs."""
    brick = difference_brick(a)
    slots = 1 + int(stored_by_any([a, b], region, brick).sum())
    return 4 * (slots * channels * math.prod(brick) + math.prod(grid_shape(a.shape, brick)))
