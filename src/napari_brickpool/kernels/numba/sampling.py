"""Trilinear samples on the CPU."""

import math

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.eigen import SQUARINGS
from napari_brickpool.kernels.interface import LEAST_WEIGHT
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
) -> bool:
    """Fill in the corners' `voxels` and `weights`, and say whether any is in a stored brick."""
    z, y, x = float(points[n, 0]), float(points[n, 1]), float(points[n, 2])
    _, _, low, high = bounds
    if not (low[0] <= z <= high[0] and low[1] <= y <= high[1] and low[2] <= x <= high[2]):
        return False
    a, b, c = _ends(pool, bounds, 0, z), _ends(pool, bounds, 1, y), _ends(pool, bounds, 2, x)
    size, stored = pool.brick[0] * pool.brick[1] * pool.brick[2], 0
    for corner in range(8):
        i, j, k = corner >> 2, corner >> 1 & 1, corner & 1
        slot = max(pool.table[np.uint64(a[0][i] + b[0][j] + c[0][k])], 0)
        voxels[corner] = slot * size + a[1][i] + b[1][j] + c[1][k]
        weights[corner] = a[2][i] * b[2][j] * c[2][k]
        stored |= slot
    return stored != 0


@inlined
def _byte(pool: Layout, channel: int, voxel: int) -> int:
    return int(pool.voxels[np.uint64(channel * pool.per_channel + voxel)])


@allocating_kernel
def sample_values(
    first: int,
    last: int,
    pool: Layout,
    bounds: Bounds,
    points: Reals,
    out: Floats,
    zero: int,
    scale: float,
) -> None:
    voxels, weights, seen = np.empty(8, np.int64), np.empty(8), np.empty(8, np.int64)
    for n in range(first, last):
        total = 0.0
        if _find_corners(pool, bounds, points, n, voxels, weights):
            for corner in range(8):
                seen[corner] = 0
            for channel in range(pool.channels):
                for corner in range(8):
                    seen[corner] |= _byte(pool, channel, voxels[corner])
            for corner in range(8):
                weights[corner] *= seen[corner] != 0
                total += weights[corner]
        for channel in range(pool.channels):
            value = np.nan
            if total >= LEAST_WEIGHT:
                value = 0.0
                for corner in range(8):
                    value += weights[corner] * (_byte(pool, channel, voxels[corner]) - zero)
                value *= scale / total
            out[n, channel] = value


@allocating_kernel
def sample_axes(
    first: int, last: int, pool: Layout, bounds: Bounds, points: Reals, out: Floats
) -> None:
    voxels, weights = np.empty(8, np.int64), np.empty(8)
    for n in range(first, last):
        out[n, 0] = out[n, 1] = out[n, 2] = np.nan
        if not _find_corners(pool, bounds, points, n, voxels, weights):
            continue
        total = xx = yy = xy = xz = yz = sum_z = sum_y = sum_x = 0.0
        for corner in range(8):
            x = float(_byte(pool, 0, voxels[corner]) - NORMAL_ZERO)
            y = float(_byte(pool, 1, voxels[corner]) - NORMAL_ZERO)
            is_valid = x != -NORMAL_ZERO or y != -NORMAL_ZERO
            if pool.channels == 3:
                z = float(_byte(pool, 2, voxels[corner]) - NORMAL_ZERO)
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
