"""Trilinear samples on CUDA: one thread takes a point's eight corners."""

import triton
import triton.language as tl

from napari_brickpool.kernels import constants
from napari_brickpool.kernels.triton.deferral import Kernel
from napari_brickpool.kernels.triton.voxelwise import SQUARINGS, leading_axis, locate
from napari_brickpool.model import kinds

LEAST_WEIGHT = tl.constexpr(constants.LEAST_WEIGHT)
NORMAL_ZERO, NORMAL_UNIT = tl.constexpr(kinds.NORMAL_ZERO), tl.constexpr(kinds.NORMAL_UNIT)


@triton.jit
def _ends(position: tl.tensor, is_within: tl.tensor, start: tl.tensor, stop: tl.tensor) -> tl.tuple:
    """Give both neighbours and their weights. One outside the region is clamped, with weight 0."""
    safe = tl.where(is_within, position, 0)
    below = tl.floor(safe)
    past, low = (safe - below).to(tl.float32), below.to(tl.int32)
    # Unsigned, so that dividing by a brick's side is a shift.
    indices = (tl.maximum(low, start).to(tl.uint32), tl.minimum(low + 1, stop - 1).to(tl.uint32))
    return indices, (tl.where(low >= start, 1 - past, 0.0), tl.where(low + 1 < stop, past, 0.0))


@triton.jit
def _axis(stored: tl.tuple, weights: tl.tuple, CHANNELS: tl.constexpr) -> tl.tuple:
    """Interpolate z, y, x, and give the weight that counted. A normal of length 0 has none."""
    total = tl.zeros_like(weights[0])
    xx, yy, xy, xz, yz = total, total, total, total, total
    sum_z, sum_y, sum_x = total, total, total
    for corner in tl.static_range(8):
        x = stored[0][corner] - NORMAL_ZERO
        y = stored[1][corner] - NORMAL_ZERO
        if CHANNELS == 3:
            z = stored[2][corner] - NORMAL_ZERO
        else:
            z = tl.sqrt(tl.maximum(NORMAL_UNIT * NORMAL_UNIT - x * x - y * y, 0.0))
        square = x * x + y * y + z * z
        weight, shrink = tl.where(square > 0, weights[corner], 0.0), tl.rsqrt(tl.maximum(square, 1))
        z, y, x = z * shrink, y * shrink, x * shrink
        total += weight
        sum_z, sum_y, sum_x = sum_z + weight * z, sum_y + weight * y, sum_x + weight * x
        xx, yy, xy = xx + weight * x * x, yy + weight * y * y, xy + weight * x * y
        xz, yz = xz + weight * x * z, yz + weight * y * z
    share = 1 / total
    z, y, x, _ = leading_axis(xx * share, yy * share, xy * share, xz * share, yz * share, SQUARINGS)
    shrink = tl.rsqrt(z * z + y * y + x * x)
    shrink = tl.where(z * sum_z + y * sum_y + x * sum_x < 0, -shrink, shrink)
    return (z * shrink, y * shrink, x * shrink), total


@Kernel
def sample(
    slots: tl.tensor,
    table: tl.tensor,
    slot_count: tl.int64,
    table_z: tl.int32,
    table_y: tl.int32,
    table_x: tl.int32,
    z0: tl.int32,
    y0: tl.int32,
    x0: tl.int32,
    z1: tl.int32,
    y1: tl.int32,
    x1: tl.int32,
    low_z: tl.float64,
    low_y: tl.float64,
    low_x: tl.float64,
    high_z: tl.float64,
    high_y: tl.float64,
    high_x: tl.float64,
    points: tl.tensor,
    point_count: tl.int64,
    per_point: tl.int64,
    per_axis: tl.int64,
    no_data: tl.float32,
    zero: tl.float32,
    scale: tl.float64,
    out: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
    AS_AXES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < point_count
    z = tl.load(points + index * per_point, mask=live)
    y = tl.load(points + index * per_point + per_axis, mask=live)
    x = tl.load(points + index * per_point + 2 * per_axis, mask=live)
    is_within = live & (z >= low_z) & (z <= high_z) & (y >= low_y) & (y <= high_y)
    is_within &= (x >= low_x) & (x <= high_x)
    planes, by_plane = _ends(z, is_within, z0, z1)
    rows, by_row = _ends(y, is_within, y0, y1)
    columns, by_column = _ends(x, is_within, x0, x1)

    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    voxels = ()
    for corner in tl.static_range(8):
        position = (planes[corner // 4], rows[corner // 2 % 2], columns[corner % 2])
        voxels += (locate(table, (table_z, table_y, table_x), position, is_within, BRICK, STRIDES),)
    stored, fill = (), tl.load(slots)
    for channel in tl.static_range(CHANNELS):
        own = ()
        for corner in tl.static_range(8):
            at = slots + channel * slot_count * VOXELS + voxels[corner]
            own += (tl.load(at, voxels[corner] >= VOXELS, other=fill).to(tl.float32),)
        stored += (own,)
    weights = ()
    for corner in tl.static_range(8):
        is_seen = stored[0][corner] != no_data
        for channel in tl.static_range(1, CHANNELS):
            is_seen |= stored[channel][corner] != no_data
        weight = by_plane[corner // 4] * by_row[corner // 2 % 2] * by_column[corner % 2]
        weights += (tl.where(is_seen & is_within, weight, 0.0),)

    if AS_AXES:
        axis, weight = _axis(stored, weights, CHANNELS)
        for part in tl.static_range(3):
            component = tl.where(weight >= LEAST_WEIGHT, axis[part], float("nan"))
            tl.store(out + index * 3 + part, component, mask=live)
    else:
        for channel in tl.static_range(CHANNELS):
            value, total = (tl.zeros([BLOCK], tl.float32),) * 2
            for corner in tl.static_range(8):
                voxel = stored[channel][corner]  # type: ignore[var-annotated]
                counts = (weights[corner] > 0) & (voxel == voxel)
                value += tl.where(counts, weights[corner] * (voxel - zero), 0.0)
                total += tl.where(counts, weights[corner], 0.0)
            value = tl.div_rn(value, total) * tl.cast(scale, tl.float32)
            value = tl.where(total >= LEAST_WEIGHT, value, float("nan"))
            tl.store(out + index * CHANNELS + channel, value, mask=live)
