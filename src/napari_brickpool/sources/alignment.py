"""Lay fields of different resolutions over one another."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, format_shape, triple
from napari_brickpool.model.queries.finding import Bricks, Footprint
from napari_brickpool.model.world import own_region
from napari_brickpool.sources.brick_source import BrickSource

MAX_RATIO = 16
"""The largest ratio between aligned fields. Beyond it, almost any two shapes would match."""


@dataclass(frozen=True)
class Placement:
    """A source and its frame, which is the shape whose voxels count regions and layers."""

    source: BrickSource
    frame: Shape
    ratio: Shape
    """Source voxels per frame voxel."""

    @classmethod
    def alone(cls, source: BrickSource) -> Self:
        return cls(source, source.shape, (1, 1, 1))

    def own_region(self, region: Region) -> Region:
        return own_region(region, self.frame, self.ratio, self.source.shape)

    def footprint(self, region: Region) -> Footprint:
        """Say where the source has data, once `region` of the frame is loaded."""
        source = self.source
        bricks = Bricks(source.table != 0, source.brick_shape, source.is_listed)
        return Footprint(bricks, source.shape, self.frame, self.ratio, region)


def rescaled(region: Region, frame: Shape, shape: Shape, subject: object) -> Region:
    """Convert a region of `frame` to the voxels of a finer or coarser `shape` of one volume."""
    if ratio := whole_ratio(shape, frame):
        return own_region(region, frame, ratio, shape)
    if ratio := whole_ratio(frame, shape):
        return own_region(region.in_bricks(ratio), shape, (1, 1, 1), shape)
    raise BrickpoolError(
        f"{subject} ({format_shape(shape)}) is no whole ratio (up to {MAX_RATIO}) from the voxels "
        f"that the region counts ({format_shape(frame)}). Give it on its own, with its own region."
    )


def place(chosen: Sequence[BrickSource], among: Sequence[BrickSource] = ()) -> list[Placement]:
    """Align `chosen` in the frame of the coarsest source that suits them all.

    Sources in `among` may supply the frame too, so that it stays the same when the choice changes.
    """
    for base in sorted([*chosen, *among], key=lambda source: math.prod(source.shape)):
        ratios = [whole_ratio(source.shape, base.shape) for source in chosen]
        placements = [
            Placement(source, base.shape, ratio)
            for source, ratio in zip(chosen, ratios, strict=True)
            if ratio is not None
        ]
        if len(placements) == len(chosen):
            return placements
    base = min(chosen, key=lambda source: math.prod(source.shape))
    odd = next(source for source in chosen if whole_ratio(source.shape, base.shape) is None)
    raise BrickpoolError(
        f"{odd.path} ({format_shape(odd.shape)}) and {base.path} ({format_shape(base.shape)}) "
        f"are no whole ratio apart (up to {MAX_RATIO}), so they cannot be aligned. "
        "Load one at a time, or check that both come from the same scan."
    )


def whole_ratio(fine: Shape, coarse: Shape) -> Shape | None:
    """Find the whole ratios that scale `coarse` to `fine` within one coarse voxel, or None."""

    def suits(ratio: int, axis: int) -> bool:
        return abs(fine[axis] - ratio * coarse[axis]) <= ratio

    ratios = triple(max(1, round(many / few)) for many, few in zip(fine, coarse, strict=True))
    if max(ratios) > MAX_RATIO:
        return None
    # A thin axis admits several ratios. The longest axis has the surest one.
    surest = ratios[coarse.index(max(coarse))]
    for candidate in ((surest, surest, surest), ratios):
        if all(suits(ratio, axis) for axis, ratio in enumerate(candidate)):
            return candidate
    return None
