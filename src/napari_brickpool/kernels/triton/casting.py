"""Cast rays on CUDA. A warp's rays cross the planes in step, so that their loads lie together."""

import triton
import triton.language as tl

from napari_brickpool.kernels import constants
from napari_brickpool.kernels.triton.deferral import Kernel
from napari_brickpool.kernels.triton.sampling import NORMAL_UNIT, NORMAL_ZERO
from napari_brickpool.kernels.triton.voxelwise import PRODUCT_SCALE, locate

RAY_BITS, NO_HIT = tl.constexpr(constants.RAY_BITS), tl.constexpr(constants.NO_HIT)
ONE, FAR = tl.constexpr(2**constants.RAY_BITS), tl.constexpr(2**30)


@triton.jit
def _across(
    start: tl.tensor, slope: tl.tensor, top: tl.tensor, ends: tl.tuple, SIDE: tl.constexpr
) -> tl.tuple:
    """Give one axis's voxel and fraction at the tick `top`, and its bricks at two later ticks."""
    position = start + top.to(tl.int64) * slope
    whole = (position >> RAY_BITS).to(tl.int32)
    fraction = (position & (ONE - 1)).to(tl.int32)
    first = (whole + ((fraction + ends[0] * slope) >> RAY_BITS)).to(tl.uint32) // SIDE
    last = (whole + ((fraction + ends[1] * slope) >> RAY_BITS)).to(tl.uint32) // SIDE
    return whole, fraction, first, last


@triton.jit
def _is_kept(
    memory: tl.tuple,
    table_strides: tl.tuple,
    position: tl.tuple,
    inside: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tl.tensor:
    slots, table, slot_count = memory
    voxel = slots + locate(table, table_strides, position, inside, BRICK, STRIDES)
    flags = tl.load(voxel)
    for channel in tl.static_range(1, CHANNELS):
        flags |= tl.load(voxel + channel * slot_count * BRICK[0] * BRICK[1] * BRICK[2])
    return flags != 0


@triton.jit
def _repeated(value: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    values = ()
    for _ in tl.static_range(COUNT):
        values += (value,)
    return values


@triton.jit
def _added(sums: tl.tuple, more: tl.tuple) -> tl.tuple:
    added = ()
    for n in tl.static_range(len(sums)):
        added += (sums[n] + more[n].to(sums[n].dtype),)
    return added


@triton.jit
def _gathered(old: tl.tuple, stored: tl.tuple, is_valid: tl.tensor, GOAL: tl.constexpr) -> tl.tuple:
    """Add a voxel to the maximum, the total or the count of each channel. NaN is skipped."""
    new = ()
    for n in tl.static_range(len(old)):
        if GOAL == "MAXIMUM":
            value = tl.maximum(old[n], stored[n])
        else:
            value = old[n] + (stored[n] if GOAL == "TOTAL" else 1)
        new += (tl.where(is_valid & (stored[n] == stored[n]), value, old[n]),)
    return new


@triton.jit
def _products(stored: tl.tuple, is_valid: tl.tensor) -> tl.tuple:
    nx, ny = stored[0] - NORMAL_ZERO, stored[1] - NORMAL_ZERO
    if len(stored) == 3:
        nz = stored[2] - NORMAL_ZERO
    else:
        nz = tl.sqrt(tl.maximum(NORMAL_UNIT * NORMAL_UNIT - nx * nx - ny * ny, 0.0))
    weight = tl.where(is_valid, PRODUCT_SCALE / tl.maximum(nx * nx + ny * ny + nz * nz, 1.0), 0.0)
    wx, wy = weight * nx, weight * ny
    return wx * nx, wy * ny, wx * ny, wx * nz, wy * nz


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
    onward: tl.int32,
    down: tl.int32,
    across: tl.int32,
    rows_crossed: tl.int32,
    columns_crossed: tl.int32,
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
    OUTS: tl.constexpr,
    COUNTS: tl.constexpr,
    RUN: tl.constexpr,
    TICKS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`GOAL` is the name of an accumulator, or None for the first hits, which go into `counts`.

    It takes `OUTS` channels from `channel` on, and counts the first `COUNTS` of them. The rays
    cross `RUN` planes at a time, of `TICKS` ticks each.
    """
    SPAN: tl.constexpr = RUN * TICKS
    AT_ONCE: tl.constexpr = 4 if TICKS > 1 else 8  # more loads under way take long to compile
    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    lane, tiles = tl.arange(0, ROWS * COLUMNS), tl.cdiv(width, COLUMNS)
    row = tl.program_id(0) // tiles * ROWS + lane // COLUMNS
    column = tl.program_id(0) % tiles * COLUMNS + lane % COLUMNS
    inside, pixel, size = (row < height) & (column < width), row * width + column, height * width
    near, far = tl.load(spans + pixel, inside, 0), tl.load(spans + size + pixel, inside, 0)
    u, v = tl.load(starts + pixel, inside, 0), tl.load(starts + size + pixel, inside, 0)
    top = tl.min(tl.where(near < far, near, FAR)) & -SPAN
    back, per_channel = tl.max(tl.where(near < far, far, -FAR)), slot_count * VOXELS
    step = tl.where(onward > 0, 1, -1)

    zeros, best = tl.zeros([ROWS * COLUMNS], tl.float32), tl.zeros_like(near) + NO_HIT
    zero = zeros.to(tl.float64 if out.dtype.element_ty.is_floating() else tl.int64)
    lowest = zeros + (float("-inf") if out.dtype.element_ty.is_floating() else 0)
    seen, results = _repeated(tl.zeros_like(near), COUNTS), _repeated(lowest, OUTS)
    if GOAL == "TOTAL" or GOAL == "PRODUCTS":
        results = _repeated(zero, 5 if GOAL == "PRODUCTS" else OUTS)
    while top < back:
        first, last = tl.maximum(near - top, 0), tl.minimum(far - top, SPAN) - 1
        live = (first <= last) & (best == NO_HIT)
        y0, y_fraction, j0, j1 = _across(u, down, top, (first, last), BRICK[1])
        x0, x_fraction, k0, k1 = _across(v, across, top, (first, last), BRICK[2])
        plane = tl.where(onward > 0, top // TICKS, -1 - top // TICKS)
        layer = table + plane // BRICK[0] * per_layer
        s00 = tl.load(layer + (j0 * per_row + k0 * per_column), live, -1)
        s01 = tl.load(layer + (j0 * per_row + k1 * per_column), live, -1)
        s10 = tl.load(layer + (j1 * per_row + k0 * per_column), live, -1)
        s11 = tl.load(layer + (j1 * per_row + k1 * per_column), live, -1)
        if tl.max(tl.maximum(tl.maximum(s00, s01), tl.maximum(s10, s11))) >= least_slot:
            # float32 holds the sum of this many 16-bit integers exactly.
            part = zeros.to(tl.float64 if slots.dtype.element_ty.is_floating() else tl.float32)
            parts = _repeated(part, len(results))
            # A voxel begins where the span does, or where the ray steps along one of the axes.
            for axis in tl.static_range(3 if TICKS > 1 else 1):
                slope, fraction = (onward, down, across)[axis], (u, y_fraction, x_fraction)[axis]
                room = tl.where(slope > 0, ONE - 1 - fraction, fraction).to(tl.uint32)
                for done in range(0, (RUN, rows_crossed, columns_crossed)[axis], AT_ONCE):
                    for n in tl.static_range(AT_ONCE):
                        if axis == 0:
                            tick, deep = tl.maximum(first, (done + n) * TICKS), done + n
                            is_valid = (first < (deep + 1) * TICKS) & (tick <= last)
                        else:
                            speed = tl.abs(slope).to(tl.uint32)
                            tick = ((room + (done + n) * ONE) // speed + 1).to(tl.int32)
                            is_valid, deep = (first <= tick) & (tick <= last), tick // TICKS
                        y = (y0 + ((y_fraction + tick * down) >> RAY_BITS)).to(tl.uint32)
                        x = (x0 + ((x_fraction + tick * across) >> RAY_BITS)).to(tl.uint32)
                        stays = x // BRICK[2] == k0
                        upper, lower = tl.where(stays, s00, s01), tl.where(stays, s10, s11)
                        slot = tl.where(y // BRICK[1] == j0, upper, lower)
                        is_valid &= slot >= least_slot
                        offset = (plane % BRICK[0] + deep * step) * STRIDES[0]
                        offset += y % BRICK[1] * STRIDES[1] + x % BRICK[2] * STRIDES[2]
                        voxel, stored = slots + (slot.to(tl.int64) * VOXELS + offset), ()
                        has_data = zeros != 0
                        for other in tl.static_range(CHANNELS):
                            at = voxel + (channel + other) % CHANNELS * per_channel
                            stored += (tl.load(at, is_valid, 0).to(tl.float32),)
                            has_data |= stored[other] != no_data
                        is_valid &= has_data
                        if WHERE_CHANNELS:
                            is_valid &= _is_kept(
                                (where_slots, where_table, where_count),
                                (where_layer, where_row, where_column),
                                (plane + deep * step, y, x),
                                is_valid,
                                WHERE_BRICK,
                                WHERE_STRIDES,
                                WHERE_CHANNELS,
                            )
                        seen = _gathered(seen, stored, is_valid, "COUNT")
                        if GOAL == "MAXIMUM":
                            results = _gathered(results, stored, is_valid, GOAL)
                        elif GOAL == "TOTAL":
                            parts = _gathered(parts, stored, is_valid, GOAL)
                        elif GOAL == "PRODUCTS":
                            parts = _added(parts, _products(stored, is_valid))
                        else:
                            is_hit = is_valid & ((stored[0] <= low) | (stored[0] >= high))
                            best = tl.where(is_hit, tl.minimum(best, top + tick), best)
            if GOAL == "TOTAL" or GOAL == "PRODUCTS":
                results = _added(results, parts)
            if GOAL is None:
                back = tl.max(tl.where((best == NO_HIT) & (near < far), far, -FAR))
        top += SPAN

    if GOAL is None:
        tl.store(counts + pixel, best, inside)
    else:
        for entry in tl.static_range(len(results)):
            tl.store(out + entry * size.to(tl.int64) + pixel, results[entry], inside)
        for entry in tl.static_range(COUNTS):
            tl.store(counts + entry * size.to(tl.int64) + pixel, seen[entry], inside)
