"""The CUDA kernels that go voxel by voxel.

Brick shape and channels are compiled in; regions never are. Slot offsets are 64-bit, because
pools pass 2^32 bytes.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from napari_brickpool.kernels import constants, eigen
from napari_brickpool.kernels.triton.deferral import Kernel

PRODUCT_SCALE = tl.constexpr(float(constants.PRODUCT_SCALE))
GREY, HUES = tl.constexpr(constants.GREY), tl.constexpr(constants.HUES)
SQUARINGS = tl.constexpr(eigen.SQUARINGS)
leading_axis = triton.jit(eigen.leading_axis)


@triton.jit
def locate(
    table: tl.tensor,
    table_strides: tl.tuple,
    position: tl.tuple,
    inside: tl.tensor,
    BRICK: tl.constexpr,
    STRIDES: tl.constexpr,
) -> tl.tensor:
    """Give each voxel's offset in a channel's slots. Voxels not `inside` get the empty slot."""
    i, j, k = position
    cell = (
        (i // BRICK[0]) * table_strides[0]
        + (j // BRICK[1]) * table_strides[1]
        + (k // BRICK[2]) * table_strides[2]
    )
    slot = tl.maximum(tl.load(table + cell, mask=inside, other=0), 0)
    offset = (i % BRICK[0]) * STRIDES[0] + (j % BRICK[1]) * STRIDES[1] + (k % BRICK[2]) * STRIDES[2]
    return slot.to(tl.int64) * (BRICK[0] * BRICK[1] * BRICK[2]) + tl.where(inside, offset, 0)


@Kernel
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
    origin_z: tl.int32,
    origin_y: tl.int32,
    origin_x: tl.int32,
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
    z = tl.load(points + index * per_point, mask=live) + origin_z
    y = tl.load(points + index * per_point + per_axis, mask=live) + origin_y
    x = tl.load(points + index * per_point + 2 * per_axis, mask=live) + origin_x
    inside = live & (z >= z0) & (z < z1) & (y >= y0) & (y < y1) & (x >= x0) & (x < x1)
    position = (z.to(tl.int32), y.to(tl.int32), x.to(tl.int32))
    voxel = locate(table, (table_z, table_y, table_x), position, inside, BRICK, STRIDES)
    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    fill = tl.load(slots)
    for channel in tl.static_range(CHANNELS):
        value = tl.load(slots + channel * slot_count * VOXELS + voxel, voxel >= VOXELS, other=fill)
        tl.store(out + index * CHANNELS + channel, value, mask=live)


@Kernel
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
    voxel = locate(table, (table_z, table_y, table_x), position, live, BRICK, STRIDES)
    VOXELS: tl.constexpr = BRICK[0] * BRICK[1] * BRICK[2]
    fill = tl.load(slots)
    for channel in tl.static_range(CHANNELS):
        value = tl.load(slots + channel * slot_count * VOXELS + voxel, voxel >= VOXELS, other=fill)
        tl.store(out + channel * size + index, value, mask=live)


@triton.jit
def store_images(
    out: tl.tensor, size: tl.tensor, mask: tl.tensor, images: tl.tuple, IMAGES: tl.constexpr
) -> None:
    for index in tl.static_range(IMAGES):
        tl.store(out + index * size, images[index], mask=mask)


@Kernel
def decode(
    values: tl.tensor,
    squares: tl.tensor,
    count: tl.tensor,
    size: tl.int64,
    zero: tl.float64,
    scale: tl.float64,
    out: tl.tensor,
    STATISTIC: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    WIDE: tl.constexpr = squares.dtype.element_ty.is_floating()
    for channel in tl.static_range(CHANNELS):
        at = channel * size + index
        voxels = tl.load(count + (at if WIDE else index), mask=live).to(tl.int64)
        value = tl.load(values + at, mask=live)
        if STATISTIC == "stdev":
            scatter = tl.load(squares + at, mask=live) * voxels
            result = tl.sqrt((scatter if WIDE else scatter - value * value).to(tl.float64))
        elif STATISTIC == "max":
            result = value.to(tl.float64) - zero
        else:
            result = value.to(tl.float64) - zero * voxels.to(tl.float64)
        if STATISTIC == "mean" or STATISTIC == "stdev":
            result /= tl.maximum(voxels, 1).to(tl.float64)
        tl.store(out + at, tl.where(voxels > 0, result * scale, float("nan")), mask=live)


@Kernel
def principal_axes(
    products: tl.tensor, count: tl.tensor, size: tl.int64, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    voxels = tl.load(count + index, mask=live, other=0)
    scale = 1 / (voxels.to(tl.float32) * PRODUCT_SCALE)
    z, y, x, rest = leading_axis(
        tl.load(products + index, mask=live) * scale,
        tl.load(products + size + index, mask=live) * scale,
        tl.load(products + 2 * size + index, mask=live) * scale,
        tl.load(products + 3 * size + index, mask=live) * scale,
        tl.load(products + 4 * size + index, mask=live) * scale,
        SQUARINGS,
    )
    blank = tl.where(voxels > 0, 0.0, float("nan"))
    shrink = tl.rsqrt(z * z + y * y + x * x) + blank
    spread = libdevice.asin(tl.sqrt(tl.clamp(rest, 0.0, 1.0))) * 57.29577951308232 + blank
    store_images(out + index, size, live, (z * shrink, y * shrink, x * shrink, spread), 4)


@Kernel
def colour_directions(
    points: tl.tensor, size: tl.int64, out: tl.tensor, BLOCK: tl.constexpr
) -> None:
    index = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = index < size
    y = tl.load(points + size + index, mask=live)
    x = tl.load(points + 2 * size + index, mask=live)
    word = tl.full([BLOCK], -(2**24), tl.int32)  # opaque
    for channel in tl.static_range(3):
        shade = GREY + HUES[channel][0] * (x * x - y * y) + HUES[channel][1] * (2 * x * y)
        word |= (shade + 0.5).to(tl.int32) << 8 * channel
    tl.store(out + index, tl.where(x == x, word, 0), mask=live)
