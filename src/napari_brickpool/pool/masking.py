"""Read masked voxels as dense boxes, and turn any mask into one that the kernels can read.

The kernels take only masks of bytes, and those for wide formats only in their own brick shape.
Any other mask is rewritten as flags, a box at a time.
"""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.region import Region, triple
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.tensors import allocate_slots, as_values, has_data
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.sources.occupancy import count_bricks

BOX_VOXELS = 2**22
"""The size of a dense box on the CPU, summed over channels. A GPU takes 16 times as many."""


def masked_parts(sweep: Sweep, piece: Region, axis: int) -> Iterator[tuple[Region, Bricks | None]]:
    """Yield boxes that fill a held `piece`, each with its mask. They are long along `axis`."""
    data, mask = sweep.data.bricks, sweep.mask
    is_wide = data.format.is_wide
    # A voxel has no data only if all channels say so, and a wide kernel sees one channel.
    hides_gaps = is_wide and data.channels > 1 and data.format.no_data is not None
    is_legible = mask is None or (
        mask.format == BYTES and (not is_wide or (mask.channels, mask.brick) == (1, data.brick))
    )
    if is_legible and not hides_gaps:
        yield piece, mask
        return
    for box in _boxes(data, piece, axis):
        kept = [
            _has_data(sweep, each, box) for each in (mask, data if hides_gaps else None) if each
        ]
        yield box, _as_bricks(kept[0] & kept[-1], box, data)


def byte_mask(sweep: Sweep, box: Region) -> Bricks | None:
    """Give the sweep's own mask, as bytes, over a box from `masked_parts`."""
    if (mask := sweep.mask) is None or mask.format == BYTES:
        return mask
    return _as_bricks(_has_data(sweep, mask, box), box, sweep.data.bricks)


def dense_values(sweep: Sweep) -> Generator[tuple[Region, Tensor], None, None]:
    """Yield each box that may have data, with float32 `(C, dz, dy, dx)` that are NaN elsewhere."""
    data, source = sweep.data.bricks, sweep.data.source
    total, done = math.prod(sweep.region.in_bricks(data.brick).shape), 0
    with closing(sweep.held()) as pieces:
        for box in (box for piece in pieces for box in _boxes(data, piece, 2)):
            if not sweep.pagers:  # they report their own progress
                sweep.progress(done, total, "")
                done += math.prod(box.in_bricks(data.brick).shape)
            if data.format.fill_is_data or count_bricks(source, box):
                values = as_values(_read(sweep, data, box), data.format)
                if sweep.mask is not None:
                    values.masked_fill_(~_has_data(sweep, sweep.mask, box), math.nan)
                yield box, values


def _boxes(bricks: Bricks, region: Region, axis: int) -> Iterator[Region]:
    cells, counts = region.in_bricks(bricks.brick), [1, 1, 1]
    voxels = BOX_VOXELS * (1 if bricks.slots.is_cpu else 16)
    room = max(voxels // (bricks.channels * math.prod(bricks.brick)), 1)
    for each in dict.fromkeys((axis, 2, 1, 0)):
        counts[each] = min(room, cells.shape[each])
        room //= counts[each]
    for index in np.ndindex(Region.whole(cells.shape).in_bricks(triple(counts)).shape):
        check_stop()
        first = np.multiply(index, counts) + cells.start
        yield Region(triple(first), triple(first + counts)).in_voxels(bricks.brick).clip(region)


def _read(sweep: Sweep, bricks: Bricks, box: Region) -> Tensor:
    return sweep.kernels.read(bricks, box.start, (1, 1, 1), box.shape)


def _has_data(sweep: Sweep, bricks: Bricks, box: Region) -> Tensor:
    return has_data(_read(sweep, bricks, box), bricks.format)


def _as_bricks(kept: Tensor, box: Region, like: Bricks) -> Bricks:
    """Cut flags into the bricks of `like`. The result's table is set only over `box`."""
    cells, brick = box.in_bricks(like.brick), like.brick
    voxels, count = cells.in_voxels(brick), math.prod(cells.shape)
    dense = kept.new_zeros(voxels.shape)
    dense[box.inside(voxels)] = kept
    slots = allocate_slots((1, count + 1, math.prod(brick)), torch.uint8, kept.device)
    slots[0, 0] = 0
    split = dense.view(*np.ravel((cells.shape, brick), "F").tolist())
    slots[0, 1:].view(*cells.shape, *brick).copy_(split.permute(0, 2, 4, 1, 3, 5))
    table = torch.empty_like(like.table)
    table[cells.slices] = torch.arange(1, count + 1, device=kept.device).view(cells.shape)
    return replace(like, slots=slots, table=table, region=box, is_whole=False, format=BYTES)
