"""Find the bricks of an array or a file that hold only the fill value, and so need no memory."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.volume import Channel
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.sources.budgets import pool_bytes
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.tiles import tile_for
from napari_brickpool.sources.volume_source import VolumeSource

_BLOCK_BYTES = 8 * MIB


def sifted(
    found: FoundField, region: Region, budget: int, progress: Progress, *, may_page: bool
) -> FoundField:
    """Give the field without those bricks of `region` that hold only 0, NaN or its no-data number.

    The commonest of these becomes the fill value. The search ends once the other bricks are past
    the `budget`, and is left out if it would decode a volume that is then paged anyway.
    """
    source, voxels = found.source, found.voxel_format
    if not isinstance(source, VolumeSource) or source.zarr_array:  # the others list their bricks
        return found
    chunks = [member.volume.chunk for member in source.members]
    if may_page and any(chunks) and pool_bytes(source, region) > budget:
        return found
    fills = {0.0, voxels.no_data or 0.0, *[math.nan] * voxels.is_float}
    blanks = {fill: np.zeros(source.table.shape, bool) for fill in fills}
    brick, cells = source.brick_shape, region.in_bricks(source.brick_shape)
    tile = tile_for(source.shape, brick, chunks, source.brick_bytes // source.brick_voxels)
    done = stored = 0
    for block in _blocks(cells, np.floor_divide(tile, brick), _BLOCK_BYTES // source.brick_bytes):
        progress(0, 0, f"looking for empty bricks, {done / math.prod(cells.shape):.0%}")
        box = block.in_voxels(brick).clip(Region.whole(source.shape))
        # Most bricks show in their first plane that they hold more than one value.
        is_quick = block.shape[0] == 1 and all(not chunk or chunk[0] == 1 for chunk in chunks)
        parts = [box.along(0, box.start[0], box.start[0] + 1)] * is_quick + [box]
        flags = {fill: np.ones(block.shape, bool) for fill in fills}
        for part in parts:
            for member in source.members:
                _rule_out(flags, member, part, brick)
        for fill, own in flags.items():
            blanks[fill][block.slices] = own
        done += math.prod(block.shape)
        stored += int((~np.any(list(flags.values()), axis=0)).sum())
        if stored * source.brick_bytes > budget:
            break
    fill = max(blanks, key=lambda each: (blanks[each].sum(), each == 0))
    return found.reading(source.without(blanks[fill], fill))


def _blocks(cells: Region, tile: NDArray[np.integer], at_once: int) -> list[Region]:
    """Join tiles along x and then y, to about `at_once` bricks. All of these count bricks."""
    size = tile.copy()
    for axis in (2, 1):
        size[axis] *= max(min(at_once // size.prod(), -(-cells.stop[axis] // size[axis])), 1)
    grid = cells.in_bricks(triple(size))
    indices = (np.add(index, grid.start) for index in np.ndindex(grid.shape))
    return [Region.cell(index).in_voxels(triple(size)).clip(cells) for index in indices]


def _rule_out(
    flags: dict[float, NDArray[np.bool_]], member: Channel, part: Region, brick: Shape
) -> None:
    """Clear each fill value's flags for the bricks in which `part` holds anything else."""
    values: Any = None
    for fill, own in flags.items():
        if not own.any():
            continue
        if values is None:
            values = member.volume.read(part, slice(member.index, member.index + 1))[0]
        for layer, top in zip(own, range(0, len(values), brick[0]), strict=True):
            same = VoxelFormat(fill=fill).are_fill(values[top : top + brick[0]]).all(0)
            for axis in (0, 1):
                starts = range(0, same.shape[axis], brick[axis + 1])
                same = np.logical_and.reduceat(same, starts, axis)
            layer &= same
