"""Trilinear samples on the CPU."""

import math

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import LEAST_WEIGHT
from napari_brickpool.kernels.eigen import SQUARINGS
from napari_brickpool.kernels.numba.voxelwise import (
    Floats,
    Int64s,
    Layout,
    allocating_kernel,
    inlined,
    inlined_leading_axis,
)
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

Reals = NDArray[np.floating]
Bounds = tuple[Shape, Shape, tuple[float, ...], tuple[float, ...]]
"""The loaded region's start and stop, and the low and high end of the bounds."""
Ends = tuple[tuple[int, int], tuple[int, int], tuple[float, float]]

_NEARLY_PARALLEL, _FEW_SQUARINGS = 0.9, 3
"""Above this trace of its square, the second eigenvalue is under 0.06 of the first."""


@inlined
def _ends(pool: Layout, bounds: Bounds, axis: int, position: float) -> Ends:
    """Give the table offsets, voxel offsets and weights of both neighbours along one axis."""
    below, side = math.floor(position), pool.brick[axis]
    low, high = max(below, bounds[0][axis]), min(below + 1, bounds[1][axis] - 1)
    cell = int(np.uint32(low) // np.uint32(side))
    next_cell, past = cell + (high >= (cell + 1) * side), position - below
    per_cell, per_voxel = pool.table_strides[axis], pool.voxel_strides[axis]
    return (
        (cell * per_cell, next_cell * per_cell),
        ((low - cell * side) * per_voxel, (high - next_cell * side) * per_voxel),
        ((1 - past) * (low == below), past * (high > below)),
    )


@inlined
def _find_corners(
    pool: Layout, bounds: Bounds, points: Reals, n: int, voxels: Int64s, weights: Reals
) -> int:
    """Fill in the corners. Give -1 out of bounds, and 0 if no corner is in a stored brick."""
    z, y, x = float(points[n, 0]), float(points[n, 1]), float(points[n, 2])
    _, _, low, high = bounds
    if not (low[0] <= z <= high[0] and low[1] <= y <= high[1] and low[2] <= x <= high[2]):
        return -1
    a, b, c = _ends(pool, bounds, 0, z), _ends(pool, bounds, 1, y), _ends(pool, bounds, 2, x)
    size, stored = pool.brick[0] * pool.brick[1] * pool.brick[2], 0
    for corner in range(8):
        i, j, k = corner >> 2, corner >> 1 & 1, corner & 1
        slot = max(pool.table[np.uint64(a[0][i] + b[0][j] + c[0][k])], 0)
        voxels[corner] = slot * size + a[1][i] + b[1][j] + c[1][k]
        weights[corner] = a[2][i] * b[2][j] * c[2][k]
        stored |= slot
    return stored


@inlined
def _stored(pool: Layout, channel: int, voxel: int) -> float:
    return np.float64(pool.voxels[np.uint64(channel * pool.per_channel + voxel)])


@allocating_kernel
def sample_values(
    first: int,
    last: int,
    pool: Layout,
    bounds: Bounds,
    points: Reals,
    out: Floats,
    no_data: float,
    fill_is_data: bool,
    zero: float,
    scale: float,
) -> None:
    voxels, weights = np.empty(8, np.int64), np.empty(8)
    for n in range(first, last):
        if _find_corners(pool, bounds, points, n, voxels, weights) + fill_is_data <= 0:
            for channel in range(pool.channels):
                out[n, channel] = np.nan
            continue
        for corner in range(8):
            is_seen = _stored(pool, 0, voxels[corner]) != no_data
            for channel in range(1, pool.channels):
                is_seen |= _stored(pool, channel, voxels[corner]) != no_data
            weights[corner] *= is_seen
        for channel in range(pool.channels):
            value = total = 0.0
            for corner in range(8):
                own, weight = _stored(pool, channel, voxels[corner]), weights[corner]
                counts = (weight > 0) & (not np.isnan(own))
                value += weight * (own - zero) if counts else 0.0
                total += weight if counts else 0.0
            out[n, channel] = value * (scale / total) if total >= LEAST_WEIGHT else np.nan


@allocating_kernel
def sample_axes(
    first: int, last: int, pool: Layout, bounds: Bounds, points: Reals, out: Floats
) -> None:
    voxels, weights = np.empty(8, np.int64), np.empty(8)
    for n in range(first, last):
        out[n, 0] = out[n, 1] = out[n, 2] = np.nan
        if _find_corners(pool, bounds, points, n, voxels, weights) <= 0:
            continue
        total = xx = yy = xy = xz = yz = sum_z = sum_y = sum_x = 0.0
        for corner in range(8):
            x = _stored(pool, 0, voxels[corner]) - NORMAL_ZERO
            y = _stored(pool, 1, voxels[corner]) - NORMAL_ZERO
            is_valid = x != -NORMAL_ZERO or y != -NORMAL_ZERO
            if pool.channels == 3:
                z = _stored(pool, 2, voxels[corner]) - NORMAL_ZERO
                is_valid = (is_valid or z != -NORMAL_ZERO) and (x != 0 or y != 0 or z != 0)
            else:
                z = math.sqrt(max(NORMAL_UNIT**2 - x * x - y * y, 0.0))
            shrink, weight = (
                1 / math.sqrt(max(x * x + y * y + z * z, 1.0)),
                weights[corner] * is_valid,
            )
            z, y, x = z * shrink, y * shrink, x * shrink
            total += weight
            sum_z, sum_y, sum_x = sum_z + weight * z, sum_y + weight * y, sum_x + weight * x
            xx, yy, xy = xx + weight * x * x, yy + weight * y * y, xy + weight * x * y
            xz, yz = xz + weight * x * z, yz + weight * y * z
        if total < LEAST_WEIGHT:
            continue
        share = 1 / total
        xx, yy, xy, xz, yz = xx * share, yy * share, xy * share, xz * share, yz * share
        purity = xx * xx + yy * yy + (1 - xx - yy) ** 2 + 2 * (xy * xy + xz * xz + yz * yz)
        squarings = _FEW_SQUARINGS if purity > _NEARLY_PARALLEL else SQUARINGS
        z, y, x, _ = inlined_leading_axis(xx, yy, xy, xz, yz, squarings)
        shrink = math.copysign(
            1 / math.sqrt(z * z + y * y + x * x), z * sum_z + y * sum_y + x * sum_x
        )
        out[n, 0], out[n, 1], out[n, 2] = z * shrink, y * shrink, x * shrink
