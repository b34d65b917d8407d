"""The CPU's histograms and weighted sums of slices."""

import numpy as np
from numpy import uint64

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import NO_WEIGHT
from napari_brickpool.kernels.numba.transposition import mask, room_to_turn, turn
from napari_brickpool.kernels.numba.voxelwise import (
    Int64s,
    Layout,
    allocating_kernel,
    kernel,
    locate,
)


@allocating_kernel
def tally(
    first: int,
    last: int,
    pool: Layout,
    where: Layout,
    masked: bool,
    start: Shape,
    stop: Shape,
    weights: Int64s,
    setting: int,
    out: Int64s,
) -> None:
    """Tally bricks `first` to `last`. `setting` is the unit with `weights`, else the channel."""
    depth, height, width = pool.brick
    view = room_to_turn(pool)
    spare = room_to_turn(where) if masked and where.brick == pool.brick else where
    rows = (stop[1] - 1) // height - start[1] // height + 1
    columns = (stop[2] - 1) // width - start[2] // width + 1
    seen = np.empty(width, np.uint16)
    for index in range(first, last):
        front = (start[0] // depth + index // columns // rows) * depth
        top = (start[1] // height + index // columns % rows) * height
        left = (start[2] // width + index % columns) * width
        brick = locate(pool, front, top, left)
        if brick == 0:
            continue
        low = max(start[0] - front, 0), max(start[1] - top, 0), max(start[2] - left, 0)
        high = min(stop[0] - front, depth), min(stop[1] - top, height), min(stop[2] - left, width)
        turn(pool, brick, low[0], high[0], view, brick)
        if masked:
            mask(where, spare, view, (front, top, left), low, high)
        length = high[2] - low[2]
        for plane in range(low[0], high[0]):
            for row in range(low[1], high[1]):
                source = plane * view.voxel_strides[0] + row * width + low[2]
                _add_channels(view, source, length, seen)
                if len(weights):
                    pixel = (top + row - start[1]) * (stop[2] - start[2]) + left + low[2] - start[2]
                    total, count = _weigh(seen, length, weights, pixel, setting, pool.channels)
                    out[front + plane - start[0]] += total
                    out[front + plane - start[0] + stop[0] - start[0]] += count
                else:
                    _count(view, source + setting * view.per_channel, length, seen, out)


@kernel
def _add_channels(view: Layout, source: int, length: int, sums: Int64s) -> None:
    for n in range(length):
        sums[n] = view.voxels[uint64(source + n)]
    for channel in range(1, view.channels):
        for n in range(length):
            sums[n] += view.voxels[uint64(channel * view.per_channel + source + n)]


@kernel
def _weigh(
    sums: Int64s, length: int, weights: Int64s, pixel: int, unit: int, channels: int
) -> tuple[int, int]:
    stored = weighed = count = 0
    for n in range(length):
        weight = weights[uint64(pixel + n)]
        is_valid = (sums[n] != 0) & (weight != NO_WEIGHT)
        stored += sums[n] if is_valid else 0
        weighed += weight if is_valid else 0
        count += is_valid
    return stored * unit - weighed * channels, count


@kernel
def _count(view: Layout, source: int, length: int, seen: Int64s, counts: Int64s) -> None:
    second, factor = (source + view.per_channel, 256) if len(counts) > 256 else (source, 0)
    for n in range(length):
        code = view.voxels[uint64(source + n)] + factor * view.voxels[uint64(second + n)]
        counts[uint64(code)] += seen[n] != 0
