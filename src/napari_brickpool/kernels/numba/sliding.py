"""Add the planes that enter a slab to its totals, and take off those that leave it."""

from typing import Any

import numpy as np
from numpy import int64, uint64
from numpy.typing import NDArray

from napari_brickpool.kernels.numba.voxelwise import Int32s, inlined, kernel

NOTHING = 2**16
"""A number to skip that no voxel holds."""
_BLOCK = 2048
"""The pixels that take all planes in turn, so that their totals stay in the cache."""


@kernel
def slide(
    first: int,
    last: int,
    planes: tuple[NDArray[Any], NDArray[Any]],
    skipped: int,
    totals: tuple[NDArray[Any], NDArray[Any], Int32s],
    is_wide: bool,
) -> None:
    """Wide totals hold a scatter, which is turned into an exact sum of squares for the while."""
    total, squares, count = totals
    has_scatter = is_wide and len(squares) > 0
    if skipped == NOTHING and planes[0].shape[1] == planes[1].shape[1]:
        totals = total, squares, count[:0]  # every count stays as it is
    for channel in range(len(planes[0])):
        for start in range(first, last, _BLOCK):
            pixels = range(uint64(start), uint64(min(start + _BLOCK, last)))
            if has_scatter:
                for n in pixels:
                    of_mean = total[channel, n] ** 2 / max(count[channel, n], 1)
                    squares[channel, n] = np.rint(squares[channel, n] + of_mean)
            for side, sign in ((0, 1), (1, -1)):
                for plane in range(planes[side].shape[1]):
                    _add(planes[side][channel, plane], sign, skipped, totals, channel, pixels)
            if has_scatter:
                for n in pixels:
                    voxels = count[channel, n]
                    spread = int64(squares[channel, n]) * voxels - int64(total[channel, n]) ** 2
                    squares[channel, n] = spread / max(voxels, 1)


@inlined
def _add(
    plane: NDArray[Any],
    sign: int,
    skipped: int,
    totals: tuple[NDArray[Any], NDArray[Any], Int32s],
    channel: int,
    pixels: range,
) -> None:
    total, squares, count = totals
    if len(total):
        for n in pixels:
            total[channel, n] += np.int32(sign * plane[n] if plane[n] != skipped else 0)
    if len(squares):
        for n in pixels:
            squares[channel, n] += sign * int64(plane[n]) ** 2 if plane[n] != skipped else 0
    if channel < len(count):
        for n in pixels:
            count[channel, n] += sign if plane[n] != skipped else 0
