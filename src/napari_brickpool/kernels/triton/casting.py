"""Cast rays on CUDA. A warp's rays cross the planes in step, so that their loads lie together."""

import triton
import triton.language as tl

from napari_brickpool.kernels import constants
from napari_brickpool.kernels.triton.deferral import Kernel
from napari_brickpool.kernels.triton.sampling import NORMAL_UNIT, NORMAL_ZERO
from napari_brickpool.kernels.triton.voxelwise import PRODUCT_SCALE, locate

RAY_BITS, NO_HIT = tl.constexpr(constants.RAY_BITS), tl.constexpr(constants.NO_HIT)
FAR = tl.constexpr(2**30)


@triton.jit
def _across(
    start: tl.tensor, slope: tl.tensor, top: tl.tensor, ends: tl.tuple, SIDE: tl.constexpr
) -> tl.tuple:
    """Give one axis's voxel and fraction at the plane `top`, and its bricks at two later planes."""
    position = start + top.to(tl.int64) * slope
    whole = (position >> RAY_BITS).to(tl.int32)
    fraction = (position & (2**RAY_BITS - 1)).to(tl.int32)
    first = (whole + ((fraction + ends[0] * slope) >> RAY_BITS)).to(tl.uint32) // SIDE
    last = (whole + ((fraction + ends[1] * slope) >> RAY_BITS)).to(tl.uint32) // SIDE
    return whole, fraction, first, last


@Kernel
def cast(
    slots: tl.tensor,
    table: tl.tensor,
    slot_count: tl.int64,
    per_layer: tl.int32,
    per_row: tl.int32,
    per_column: tl.int32,
    where_slots: tl.tensor,
    where_table: tl.tensor,
    where_count: tl.int64,
    where_layer: tl.int32,
    where_row: tl.int32,
    where_column: tl.int32,
    starts: tl.tensor,
    spans: tl.tensor,
    down: tl.int32,
    across: tl.int32,
    step: tl.int32,
    height: tl.int32,
    width: tl.int32,
    channel: tl.int32,
    no_data: tl.float32,
    least_slot: tl.int32,
    low: tl.float32,
    high: tl.float32,
    out: tl.tensor,
    counts: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
    WHERE_BRICK: tl.constexpr,
    WHERE_STRIDES: tl.constexpr,
    WHERE_CHANNELS: tl.constexpr,
    GOAL: tl.constexpr,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`GOAL` is the name of an accumulator, or None for the first hits, which go into `counts`."""
    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    lane, tiles = tl.arange(0, ROWS * COLUMNS), tl.cdiv(width, COLUMNS)
    row = tl.program_id(0) // tiles * ROWS + lane // COLUMNS
    column = tl.program_id(0) % tiles * COLUMNS + lane % COLUMNS
    inside, pixel, size = (row < height) & (column < width), row * width + column, height * width
    near, far = tl.load(spans + pixel, inside, 0), tl.load(spans + size + pixel, inside, 0)
    u, v = tl.load(starts + pixel, inside, 0), tl.load(starts + size + pixel, inside, 0)
    front = tl.min(tl.where(near < far, near, FAR)) // RUN * RUN
    back = tl.cdiv(tl.max(tl.where(near < far, far, 0)), RUN) * RUN
    top, left = tl.where(step > 0, front, back - RUN), back - front
    per_channel = slot_count * VOXELS
    own = slots + channel * per_channel

    seen, best = tl.zeros_like(near), tl.zeros_like(near) + FAR
    zeros = tl.zeros([ROWS * COLUMNS], tl.float32)
    highest = zeros + (float("-inf") if out.dtype.element_ty.is_floating() else 0)
    total = zeros.to(tl.float64 if out.dtype.element_ty.is_floating() else tl.int64)
    xx, yy, xy, xz, yz = total, total, total, total, total
    while left > 0:
        first, last = tl.maximum(near - top, 0), tl.minimum(far - top, RUN) - 1
        live = (first <= last) & (best == FAR)
        y0, y_fraction, j0, j1 = _across(u, down, top, (first, last), BRICK[1])
        x0, x_fraction, k0, k1 = _across(v, across, top, (first, last), BRICK[2])
        layer = table + top // BRICK[0] * per_layer
        s00 = tl.load(layer + (j0 * per_row + k0 * per_column), live, -1)
        s01 = tl.load(layer + (j0 * per_row + k1 * per_column), live, -1)
        s10 = tl.load(layer + (j1 * per_row + k0 * per_column), live, -1)
        s11 = tl.load(layer + (j1 * per_row + k1 * per_column), live, -1)
        if tl.max(tl.maximum(tl.maximum(s00, s01), tl.maximum(s10, s11))) >= least_slot:
            # float32 holds the sum of this many 16-bit integers exactly.
            part = zeros.to(tl.float64 if slots.dtype.element_ty.is_floating() else tl.float32)
            a, b, c, d, e = zeros, zeros, zeros, zeros, zeros
            for n in tl.static_range(RUN):
                y = (y0 + ((y_fraction + n * down) >> RAY_BITS)).to(tl.uint32)
                x = (x0 + ((x_fraction + n * across) >> RAY_BITS)).to(tl.uint32)
                stays = x // BRICK[2] == k0
                slot = tl.where(
                    y // BRICK[1] == j0, tl.where(stays, s00, s01), tl.where(stays, s10, s11)
                )
                is_valid = (first <= n) & (n <= last) & (slot >= least_slot)
                offset = (top % BRICK[0] + n) * STRIDES[0]
                offset += y % BRICK[1] * STRIDES[1] + x % BRICK[2] * STRIDES[2]
                voxel = slot.to(tl.int64) * VOXELS + offset
                value = tl.load(own + voxel, is_valid, 0).to(tl.float32)
                has_data, stored = value != no_data, (value,)
                for other in tl.static_range(1, CHANNELS):
                    at = slots + (channel + other) % CHANNELS * per_channel + voxel
                    stored += (tl.load(at, is_valid, 0).to(tl.float32),)
                    has_data |= stored[other] != no_data
                is_valid &= has_data & (value == value)
                if WHERE_CHANNELS:
                    strides, position = (where_layer, where_row, where_column), (top + n, y, x)
                    spot = locate(
                        where_table, strides, position, is_valid, WHERE_BRICK, WHERE_STRIDES
                    )
                    flags = tl.load(where_slots + spot)
                    for other in tl.static_range(1, WHERE_CHANNELS):
                        size_of_one = where_count * WHERE_BRICK[0] * WHERE_BRICK[1] * WHERE_BRICK[2]
                        flags |= tl.load(where_slots + other * size_of_one + spot)
                    is_valid &= flags != 0
                seen += is_valid.to(tl.int32)
                if GOAL == "MAXIMUM":
                    highest = tl.where(is_valid, tl.maximum(highest, value), highest)
                elif GOAL == "TOTAL":
                    part += tl.where(is_valid, value, 0.0)
                elif GOAL == "PRODUCTS":
                    nx, ny = stored[0] - NORMAL_ZERO, stored[1] - NORMAL_ZERO
                    if CHANNELS == 3:
                        nz = stored[2] - NORMAL_ZERO
                    else:
                        nz = tl.sqrt(tl.maximum(NORMAL_UNIT * NORMAL_UNIT - nx * nx - ny * ny, 0.0))
                    square = tl.maximum(nx * nx + ny * ny + nz * nz, 1.0)
                    weight = tl.where(is_valid, PRODUCT_SCALE / square, 0.0)
                    wx, wy = weight * nx, weight * ny
                    a, b, c, d, e = a + wx * nx, b + wy * ny, c + wx * ny, d + wx * nz, e + wy * nz
                else:
                    is_hit = is_valid & ((value <= low) | (value >= high))
                    best = tl.where(is_hit, tl.minimum(best, (top + n) * step), best)
            if GOAL == "TOTAL":
                total += part.to(total.dtype)
            if GOAL == "PRODUCTS":
                xx, yy, xy = xx + a.to(tl.int32), yy + b.to(tl.int32), xy + c.to(tl.int32)
                xz, yz = xz + d.to(tl.int32), yz + e.to(tl.int32)
            if GOAL is None:
                left *= tl.max(((best == FAR) & (near < far)).to(tl.int32))
        top, left = top + step * RUN, left - RUN

    if GOAL is None:
        seen = tl.where(best == FAR, NO_HIT, best * step)
    elif GOAL == "PRODUCTS":
        for entry in tl.static_range(5):
            tl.store(out + entry * size + pixel, (xx, yy, xy, xz, yz)[entry], inside)
    else:
        tl.store(out + pixel, highest if GOAL == "MAXIMUM" else total, inside)
    tl.store(counts + pixel, seen, inside)
