"""Add the planes that enter a slab to its totals, and take off those that leave it."""

from typing import Any

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.numba.simd import prefetch
from napari_brickpool.kernels.numba.voxelwise import Int32s, Int64s, Layout, inlined, kernel, locate

NOTHING = 2**16
"""A number to skip that no voxel holds."""
_ROWS_AHEAD = 2

Sums = tuple[NDArray[Any], NDArray[Any], Int32s]


@kernel
def slide(
    first: int,
    last: int,
    pool: Layout,
    start: Shape,
    stop: Shape,
    planes: Int64s,
    skipped: int,
    totals: Sums,
    is_wide: bool,
) -> None:
    """Update rows `first` to `last` of the picture, for any format but a sidecar's bytes.

    Each row of `planes` has one that enters and one that leaves, or -1 for none.
    A row of the totals takes all planes in turn, so that it stays in the cache.
    """
    total, squares, count = totals
    has_scatter, width = is_wide and len(squares) > 0, stop[2] - start[2]
    step = pool.voxel_strides[2]
    if skipped == NOTHING and min(planes[-1, 0], planes[-1, 1]) >= 0:
        totals = total, squares, count[:0]  # every count stays as it is
    for row in range(first, last):
        pixels = range(uint64(row * width), uint64(row * width + width))
        for channel in range(pool.channels):
            if has_scatter:  # it becomes an exact sum of squares for the while
                for n in pixels:
                    of_mean = total[channel, n] ** 2 / max(count[channel, n], 1)
                    squares[channel, n] = np.rint(squares[channel, n] + of_mean)
            for index in range(len(planes)):
                entering, leaving, column = planes[index, 0], planes[index, 1], start[2]
                signs = int(entering >= 0), -int(leaving >= 0)
                while column < stop[2]:
                    length = min(pool.brick[2] - column % pool.brick[2], stop[2] - column)
                    new = _run(pool, channel, max(entering, 0), start[1] + row, column)
                    old = _run(pool, channel, max(leaving, 0), start[1] + row, column)
                    run = new, old, row * width + column - start[2], length
                    if step == 1:  # with a constant step the loops vectorise
                        _add(pool.voxels, run, 1, signs, skipped, totals, channel)
                    else:
                        _add(pool.voxels, run, step, signs, skipped, totals, channel)
                    column += length
            if has_scatter:
                for n in pixels:
                    voxels = count[channel, n]
                    spread = int64(squares[channel, n]) * voxels - int64(total[channel, n]) ** 2
                    squares[channel, n] = spread / max(voxels, 1)


@inlined
def _run(pool: Layout, channel: int, plane: int, row: int, column: int) -> int:
    voxel = channel * pool.per_channel + locate(pool, plane, row, column)
    prefetch(pool.voxels, voxel + _ROWS_AHEAD * pool.voxel_strides[1])
    return int(voxel)


@inlined
def _add(
    voxels: NDArray[Any],
    run: tuple[int, int, int, int],
    step: int,
    signs: tuple[int, int],
    skipped: int,
    totals: Sums,
    channel: int,
) -> None:
    (total, squares, count), (new, old, at, length) = totals, run
    for part in range(3):
        if channel >= (len(total), len(squares), len(count))[part]:
            continue
        for n in range(length):
            a, b = voxels[uint64(new + n * step)], voxels[uint64(old + n * step)]
            up, down = np.int32(signs[0] * (a != skipped)), np.int32(signs[1] * (b != skipped))
            if part == 0:
                total[channel, uint64(at + n)] += np.int32(up * a + down * b)
            elif part == 1:
                squares[channel, uint64(at + n)] += up * int64(a) ** 2 + down * int64(b) ** 2
            else:
                count[channel, uint64(at + n)] += up + down
