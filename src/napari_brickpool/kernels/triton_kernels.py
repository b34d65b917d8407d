"""The CUDA kernels. Brick shape and channels are compiled in; regions never are.

Slot offsets are 64-bit, because pools pass 2^32 bytes.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from napari_brickpool.kernels import eigen, interface
from napari_brickpool.sources import kinds

_ZERO = tl.constexpr(kinds.NORMAL_ZERO)
_UNIT_SQUARED = tl.constexpr(float(kinds.NORMAL_UNIT**2))
_PRODUCT_SCALE = tl.constexpr(float(interface.PRODUCT_SCALE))
_leading_axis = triton.jit(eigen.leading_axis)


def _kernel(function: object) -> triton.JITFunction:
    """Compile without regard to the integers' values, so that no slider ever recompiles."""
    hints = function.__annotations__.items()
    integers = [name for name, hint in hints if hint in (tl.int32, tl.int64)]
    return triton.jit(function, do_not_specialize=integers)


@triton.jit
def _locate(
    table: tl.tensor,
    table_strides: tl.tuple,
    position: tl.tuple,
    inside: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
) -> tl.tensor:
    """Where each voxel lies in a channel's slots. Voxels not `inside` get the empty slot."""
    i, j, k = position
    cell = (
        (i // BRICK[0]) * table_strides[0]
        + (j // BRICK[1]) * table_strides[1]
        + (k // BRICK[2]) * table_strides[2]
    )
    slot = tl.maximum(tl.load(table + cell, mask=inside, other=0), 0)
    offset = (i % BRICK[0]) * STRIDES[0] + (j % BRICK[1]) * STRIDES[1] + (k % BRICK[2]) * STRIDES[2]
    return slot.to(tl.int64) * (BRICK[0] * BRICK[1] * BRICK[2]) + tl.where(inside, offset, 0)


@_kernel
def gather(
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
    points: tl.tensor,
    point_count: tl.int64,
    per_point: tl.int64,
    per_axis: tl.int64,
    out: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < point_count
    z = tl.load(points + index * per_point, mask=live, other=-1)
    y = tl.load(points + index * per_point + per_axis, mask=live, other=-1)
    x = tl.load(points + index * per_point + 2 * per_axis, mask=live, other=-1)
    inside = (z >= z0) & (z < z1) & (y >= y0) & (y < y1) & (x >= x0) & (x < x1)
    position = (z.to(tl.int32), y.to(tl.int32), x.to(tl.int32))
    voxel = _locate(table, (table_z, table_y, table_x), position, inside, BRICK, STRIDES)
    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    for channel in tl.static_range(CHANNELS):
        value = tl.load(slots + channel * slot_count * VOXELS + voxel, voxel >= VOXELS, other=0)
        tl.store(out + index * CHANNELS + channel, value, mask=live)


@_kernel
def read(
    slots: tl.tensor,
    table: tl.tensor,
    slot_count: tl.int64,
    table_z: tl.int32,
    table_y: tl.int32,
    table_x: tl.int32,
    z0: tl.int32,
    y0: tl.int32,
    x0: tl.int32,
    step_z: tl.int32,
    step_y: tl.int32,
    step_x: tl.int32,
    height: tl.int32,
    width: tl.int32,
    size: tl.int64,
    out: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    first = tl.program_id(0).to(tl.int64) * BLOCK
    index = first + tl.arange(0, BLOCK)
    live = index < size
    # One 64-bit division for the block; the rest fits 32 bits.
    column = (first % width).to(tl.int32) + tl.arange(0, BLOCK)
    row = (first // width % height).to(tl.int32) + column // width
    plane = (first // width // height).to(tl.int32) + row // height
    position = (z0 + plane * step_z, y0 + row % height * step_y, x0 + column % width * step_x)
    voxel = _locate(table, (table_z, table_y, table_x), position, live, BRICK, STRIDES)
    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    for channel in tl.static_range(CHANNELS):
        value = tl.load(slots + channel * slot_count * VOXELS + voxel, voxel >= VOXELS, other=0)
        tl.store(out + channel * size + index, value, mask=live)


@triton.jit
def _any_channel(
    voxels: tl.tensor,
    per_channel: tl.tensor,
    mask: tl.tensor,
    FIRST: tl.constexpr,
    END: tl.constexpr,
) -> tl.tensor:
    seen = tl.load(voxels + FIRST * per_channel, mask=mask, other=0)
    for channel in tl.static_range(FIRST + 1, END):
        seen |= tl.load(voxels + channel * per_channel, mask=mask, other=0)
    return seen != 0


@triton.jit
def _fixed_point(products: tl.tensor) -> tl.tensor:
    return (tl.sum(products, 1) * _PRODUCT_SCALE).to(tl.int32)


@_kernel
def reduce(
    slots: tl.tensor,
    table: tl.tensor,
    slot_count: tl.int64,
    table_k: tl.int32,
    table_h: tl.int32,
    table_w: tl.int32,
    where_slots: tl.tensor,
    where_table: tl.tensor,
    where_slot_count: tl.int64,
    where_k: tl.int32,
    where_h: tl.int32,
    where_w: tl.int32,
    k0: tl.int32,
    h0: tl.int32,
    w0: tl.int32,
    k1: tl.int32,
    h1: tl.int32,
    w1: tl.int32,
    maximum: tl.tensor,
    total: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    products: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
    CHANNELS: tl.constexpr,
    WHERE_BRICK: tl.constexpr,
    WHERE_STRIDES: tl.constexpr,
    WHERE_CHANNELS: tl.constexpr,
    WHERE_ALIGNED: tl.constexpr,
    FIRST_CHANNEL: tl.constexpr,
    MAXIMUM: tl.constexpr,
    TOTAL: tl.constexpr,
    SQUARES: tl.constexpr,
    COUNT: tl.constexpr,
    PRODUCTS: tl.constexpr,
    PIXELS: tl.constexpr,
    RUN: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Walk one column of bricks for PIXELS pixels and up to two channels, `a` and `b`.

    Axes are depth k, row h and column w. A load is PIXELS x RUN voxels: RUN is 1 unless depth
    is the contiguous axis. Loads ignore the region's rows and columns, which keeps them wide;
    the stores crop.
    """
    PLANE: tl.constexpr = BRICK[1] * BRICK[2]
    VOXELS: tl.constexpr = BRICK[0] * PLANE
    TILES: tl.constexpr = (PLANE + PIXELS - 1) // PIXELS
    PAIR: tl.constexpr = FIRST_CHANNEL + 1 < CHANNELS

    across = (w1 - 1) // BRICK[2] - w0 // BRICK[2] + 1
    brick_h = h0 // BRICK[1] + tl.program_id(0) // TILES // across
    brick_w = w0 // BRICK[2] + tl.program_id(0) // TILES % across
    pixel = tl.program_id(0) % TILES * PIXELS + tl.arange(0, PIXELS)
    h = brick_h * BRICK[1] + pixel // BRICK[2]
    w = brick_w * BRICK[2] + pixel % BRICK[2]
    in_region = (pixel < PLANE) & (h >= h0) & (h < h1) & (w >= w0) & (w < w1)
    pixel_offset = (pixel // BRICK[2] * STRIDES[1] + pixel % BRICK[2] * STRIDES[2])[:, None]
    per_channel = slot_count * VOXELS
    where_per_channel = where_slot_count * (WHERE_BRICK[0] * WHERE_BRICK[1] * WHERE_BRICK[2])

    none = tl.zeros([PIXELS], tl.int32)
    max_a, max_b, sum_a, sum_b, squares_a, squares_b, valid_count = (none,) * 7
    xx, yy, xy, xz, yz = (none.to(tl.int64),) * 5

    for layer in range(k0 // BRICK[0], (k1 - 1) // BRICK[0] + 1):
        cell = layer * table_k + brick_h * table_h + brick_w * table_w
        slot = tl.load(table + cell)
        where_slot = tl.load(where_table + cell) if WHERE_ALIGNED else slot
        if (slot > 0) & (where_slot > 0):
            brick = slots + FIRST_CHANNEL * per_channel + slot.to(tl.int64) * VOXELS
            near = tl.maximum(k0 - layer * BRICK[0], 0)
            far = tl.minimum(k1 - layer * BRICK[0], BRICK[0])
            for step in range(near // (RUN * UNROLL), (far - 1) // (RUN * UNROLL) + 1):
                run_xx, run_yy, run_xy, run_xz, run_yz = (tl.zeros([PIXELS, RUN], tl.float32),) * 5
                for part in tl.static_range(UNROLL):
                    k = ((step * UNROLL + part) * RUN + tl.arange(0, RUN))[None, :]
                    offset = pixel_offset + k * STRIDES[0]
                    wanted = (k >= near) & (k < far)
                    mask = (pixel < PLANE)[:, None] & (wanted if RUN == 1 else k < BRICK[0])
                    a = tl.load(brick + offset, mask=mask, other=0).to(tl.int32)
                    b = tl.zeros_like(a)
                    if PAIR:
                        b = tl.load(brick + per_channel + offset, mask=mask, other=0).to(tl.int32)

                    if WHERE_ALIGNED:
                        masks = where_slots + where_slot.to(tl.int64) * VOXELS + offset
                        wanted &= _any_channel(masks, where_per_channel, mask, 0, WHERE_CHANNELS)
                    elif WHERE_CHANNELS > 0:
                        inside = wanted & in_region[:, None]
                        masks = where_slots + _locate(
                            where_table,
                            (where_k, where_h, where_w),
                            (layer * BRICK[0] + k, h[:, None], w[:, None]),
                            inside,
                            WHERE_BRICK,
                            WHERE_STRIDES,
                        )
                        wanted &= _any_channel(masks, where_per_channel, inside, 0, WHERE_CHANNELS)
                    if RUN > 1 or WHERE_CHANNELS > 0:
                        a, b = tl.where(wanted, a, 0), tl.where(wanted, b, 0)

                    valid = (a | b) != 0
                    if COUNT and CHANNELS > 2:
                        valid |= wanted & _any_channel(
                            brick + offset, per_channel, mask, 2, CHANNELS
                        )
                    # The compiler drops the sums that are never stored.
                    valid_count += tl.sum(valid.to(tl.int32), 1)
                    max_a, max_b = tl.maximum(max_a, tl.max(a, 1)), tl.maximum(max_b, tl.max(b, 1))
                    sum_a, sum_b = sum_a + tl.sum(a, 1), sum_b + tl.sum(b, 1)
                    squares_a += tl.sum(a * a, 1)
                    squares_b += tl.sum(b * b, 1)
                    if PRODUCTS:
                        x, y = (a - _ZERO).to(tl.float32), (b - _ZERO).to(tl.float32)
                        in_plane = x * x + y * y
                        length = tl.maximum(in_plane, _UNIT_SQUARED)
                        z = tl.sqrt(length - in_plane)
                        weight = tl.where(valid, 1 / length, 0.0)
                        wx, wy = x * weight, y * weight
                        run_xx, run_yy, run_xy = run_xx + wx * x, run_yy + wy * y, run_xy + wx * y
                        run_xz, run_yz = run_xz + wx * z, run_yz + wy * z
                if PRODUCTS:
                    xx, yy = xx + _fixed_point(run_xx), yy + _fixed_point(run_yy)
                    xy, xz = xy + _fixed_point(run_xy), xz + _fixed_point(run_xz)
                    yz += _fixed_point(run_yz)

    size = (h1 - h0).to(tl.int64) * (w1 - w0)
    at = (h - h0).to(tl.int64) * (w1 - w0) + (w - w0)
    at_channel = FIRST_CHANNEL * size + at
    if MAXIMUM:
        _store(maximum + at_channel, size, in_region, (max_a, max_b), 1 + PAIR)
    if TOTAL:
        _store(total + at_channel, size, in_region, (sum_a, sum_b), 1 + PAIR)
    if SQUARES:
        _store(squares + at_channel, size, in_region, (squares_a, squares_b), 1 + PAIR)
    if COUNT:
        tl.store(count + at, valid_count, mask=in_region)
    if PRODUCTS:
        _store(products + at, size, in_region, (xx, yy, xy, xz, yz), 5)


@triton.jit
def _store(
    out: tl.tensor, size: tl.tensor, mask: tl.tensor, images: tl.tuple, IMAGES: tl.constexpr
) -> None:
    for index in tl.static_range(IMAGES):
        tl.store(out + index * size, images[index], mask=mask)


@_kernel
def principal_axes(
    products: tl.tensor, count: tl.tensor, size: tl.int64, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    voxels = tl.load(count + index, mask=live, other=0)
    scale = 1 / (voxels.to(tl.float32) * _PRODUCT_SCALE)
    z, y, x, rest = _leading_axis(
        tl.load(products + index, mask=live) * scale,
        tl.load(products + size + index, mask=live) * scale,
        tl.load(products + 2 * size + index, mask=live) * scale,
        tl.load(products + 3 * size + index, mask=live) * scale,
        tl.load(products + 4 * size + index, mask=live) * scale,
    )
    blank = tl.where(voxels > 0, 0.0, float("nan"))
    shrink = tl.rsqrt(z * z + y * y + x * x) + blank
    spread = libdevice.asin(tl.sqrt(tl.clamp(rest, 0.0, 1.0))) * 57.29577951308232 + blank
    _store(out + index, size, live, (z * shrink, y * shrink, x * shrink, spread), 4)
