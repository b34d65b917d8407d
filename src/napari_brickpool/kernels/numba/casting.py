"""Cast rays on the CPU. A ray crosses one brick at a time, and steps over an absent one."""

from typing import Any

import numpy as np
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import ABSENT, NO_HIT, PRODUCT_SCALE, RAY_BITS
from napari_brickpool.kernels.numba.voxelwise import Int32s, Int64s, Layout, inlined, kernel, locate
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

TILE = 16
"""The side of a square of rays. Neighbours find each other's voxels in the cache."""

_ONE = 2**RAY_BITS

Paths = tuple[Int64s, Shape, Int32s]
"""The starts, slopes and spans of `Rays`."""
Rule = tuple[int, float, bool, float, float]
"""The channel, the no-data number, whether the fill value is data, and the opaque limits."""
Results = tuple[NDArray[Any], NDArray[Any], Int64s, Int32s]
"""The maximum, total and products, of which at most one has rows, and the counts or the hits."""


@kernel
def cast(
    first: int,
    last: int,
    pool: Layout,
    where: Layout,
    masked: bool,
    paths: Paths,
    rule: Rule,
    out: Results,
) -> None:
    """Cast the tiles `first` to `last`. With no totals to fill, it finds the first hits."""
    height, width = out[3].shape
    for tile in range(first, last):
        top, left = divmod(tile, -(-width // TILE))
        for row in range(top * TILE, min(top * TILE + TILE, height)):
            for column in range(left * TILE, min(left * TILE + TILE, width)):
                _follow(pool, where, masked, paths, rule, out, row, column)


@inlined
def _follow(
    pool: Layout,
    where: Layout,
    masked: bool,
    paths: Paths,
    rule: Rule,
    out: Results,
    row: int,
    column: int,
) -> None:
    (starts, slopes, spans), (maximum, total, products, count) = paths, out
    channel, no_data, fill_is_data, low, high = rule
    (depth, height, width), (per_plane, per_row, per_column) = pool.brick, pool.voxel_strides
    (onward, down, across), finds_hit = slopes, len(maximum) + len(total) + len(products) == 0
    tick, stop = spans[0, row, column], spans[1, row, column]
    hit, seen, highest = NO_HIT, 0, float32(-np.inf if maximum.itemsize > 1 else 0)
    summed = xx = yy = xy = xz = yz = 0.0
    while tick < stop and hit == NO_HIT:
        w = (onward >> 1) + tick * onward
        u, v = starts[0, row, column] + tick * down, starts[1, row, column] + tick * across
        i = np.int64(uint32(w >> RAY_BITS) // uint32(depth))
        j = np.int64(uint32(u >> RAY_BITS) // uint32(height))
        k = np.int64(uint32(v >> RAY_BITS) // uint32(width))
        w, u, v = w - i * depth * _ONE, u - j * height * _ONE, v - k * width * _ONE
        steps = _steps_within(w, onward, depth, stop - tick)
        steps = _steps_within(v, across, width, _steps_within(u, down, height, steps))
        strides = pool.table_strides
        slot = pool.table[uint64(i * strides[0] + j * strides[1] + k * strides[2])]
        # One voxel stands for all of an absent brick.
        end, weight = (1, steps) if slot == ABSENT and not masked else (steps, 1)
        end, brick = end if slot > ABSENT - fill_is_data else 0, slot * depth * height * width
        # A voxel begins where the ray enters the brick, or where it steps along one of the axes.
        for axis in range(1 if abs(onward) == _ONE or end < 2 else 3):
            step, period = _next_voxels((w, u, v)[axis], slopes[axis])
            following = 0 if axis == 0 else int(step)
            step += period * (axis > 0)
            while following < end:
                n, following, step = following, int(step), step + period
                z, y = w + n * onward >> RAY_BITS, u + n * down >> RAY_BITS
                x = v + n * across >> RAY_BITS
                voxel = brick + z * per_plane + y * per_row + x * per_column
                value = float32(pool.voxels[uint64(channel * pool.per_channel + voxel)])
                if np.isnan(value) or (value == no_data and not _has_data(pool, voxel, no_data)):
                    continue
                if masked:
                    at = locate(where, i * depth + z, j * height + y, k * width + x)
                    if not _has_data(where, at, 0):
                        continue
                if finds_hit:
                    if value <= low or value >= high:
                        hit, end = tick + n, n
                    continue
                seen, summed = seen + weight, summed + np.float64(value) * weight
                highest = max(highest, value)
                if len(products):
                    a, b, c, shrink = _normal(pool, voxel)
                    xx, yy, xy = xx + a * a * shrink, yy + b * b * shrink, xy + a * b * shrink
                    xz, yz = xz + a * c * shrink, yz + b * c * shrink
        tick += steps
    count[row, column] = hit if finds_hit else seen
    if len(maximum):
        maximum[0, row, column] = highest
    if len(total):
        total[0, row, column] = summed
    for part in range(len(products)):
        products[part, row, column] = round((xx, yy, xy, xz, yz)[part] * PRODUCT_SCALE)


@inlined
def _steps_within(position: int, slope: int, side: int, most: int) -> int:
    """Count the steps, up to `most`, for which a position stays inside its brick."""
    room = (side << RAY_BITS) - 1 - position if slope > 0 else position
    return most if room >= abs(slope) * most else room // abs(slope) + 1


@inlined
def _next_voxels(position: int, slope: int) -> tuple[float, float]:
    """Give the ticks to the next voxel along an axis, and from there to each further one.

    The whole part of their sum is exact, and costs no division for each voxel.
    """
    room, pace = (~position if slope > 0 else position) & _ONE - 1, 1 / max(abs(slope), 1)
    return ((room + 0.5) * pace + 1, _ONE * pace) if slope else (float(NO_HIT), 0.0)


@inlined
def _has_data(pool: Layout, voxel: int, no_data: float) -> bool:
    is_seen = False
    for channel in range(pool.channels):
        is_seen |= float32(pool.voxels[uint64(channel * pool.per_channel + voxel)]) != no_data
    return is_seen


@inlined
def _normal(pool: Layout, voxel: int) -> tuple[float, float, float, float]:
    """Give a stored normal's x, y and z, and the reciprocal of its squared length."""
    x = np.float64(pool.voxels[uint64(voxel)]) - NORMAL_ZERO
    y = np.float64(pool.voxels[uint64(pool.per_channel + voxel)]) - NORMAL_ZERO
    if pool.channels == 3:
        z = np.float64(pool.voxels[uint64(2 * pool.per_channel + voxel)]) - NORMAL_ZERO
    else:
        z = np.sqrt(max(NORMAL_UNIT**2 - x * x - y * y, 0.0))
    return x, y, z, 1 / max(x * x + y * y + z * z, 1.0)
