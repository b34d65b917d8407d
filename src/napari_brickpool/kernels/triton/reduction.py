"""The CUDA reduction. Its axes are depth k, row h and column w."""

import triton
import triton.language as tl

from napari_brickpool.kernels.triton import quads as quads
from napari_brickpool.kernels.triton.deferral import Kernel
from napari_brickpool.kernels.triton.voxelwise import PRODUCT_SCALE, locate, store_images
from napari_brickpool.model import kinds

_ZERO = tl.constexpr(kinds.NORMAL_ZERO)
_UNIT_SQUARED = tl.constexpr(float(kinds.NORMAL_UNIT**2))
_LAYERS_AT_ONCE = tl.constexpr(32)


@Kernel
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
    inverted_min: tl.tensor,
    picks: tl.tensor,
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
    INVERTED_MIN: tl.constexpr,
    PICKS: tl.constexpr,
    WORDS: tl.constexpr,
    RUN: tl.constexpr,
    PIXELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Walk one column of bricks with RUN x PIXELS quads, for up to two channels, `a` and `b`.

    Loads ignore the region's rows and columns, which keeps them wide; the stores crop.
    """
    PLANE: tl.constexpr = BRICK[1] * BRICK[2]
    VOXELS: tl.constexpr = BRICK[0] * PLANE
    TILES: tl.constexpr = (PLANE + PIXELS - 1) // PIXELS
    TILE: tl.constexpr = (RUN, PIXELS)
    STEP: tl.constexpr = 4 * RUN * UNROLL
    tl.static_assert(STEP <= quads.DEEPEST_STEP)
    AS_STORED: tl.constexpr = WORDS and STRIDES[0] == 1
    PAIR: tl.constexpr = FIRST_CHANNEL + 1 < CHANNELS

    across = (w1 - 1) // BRICK[2] - w0 // BRICK[2] + 1
    brick_h = h0 // BRICK[1] + tl.program_id(0) // TILES // across
    brick_w = w0 // BRICK[2] + tl.program_id(0) // TILES % across
    first_pixel = tl.program_id(0) % TILES * PIXELS
    pixel = first_pixel + tl.arange(0, PIXELS)
    h = brick_h * BRICK[1] + pixel // BRICK[2]
    w = brick_w * BRICK[2] + pixel % BRICK[2]
    in_region = (pixel < PLANE) & (h >= h0) & (h < h1) & (w >= w0) & (w < w1)
    column = brick_h * table_h + brick_w * table_w
    per_channel = slot_count * VOXELS
    where_per_channel = where_slot_count * (WHERE_BRICK[0] * WHERE_BRICK[1] * WHERE_BRICK[2])

    # The compiler drops the sums that are never stored.
    max_a, max_b, sum_a, sum_b, squares_a, squares_b, valid = (tl.zeros(TILE, tl.uint32),) * 7
    short_a, short_b = (tl.zeros(TILE, tl.uint32),) * 2
    sums = (tl.zeros([PIXELS], tl.int64),) * 5

    layers = _stored_layers(table + column, table_k, k0 // BRICK[0], (k1 - 1) // BRICK[0] + 1)
    for layer in range(layers[0], layers[1]):
        slot = tl.load(table + column + layer * table_k)
        where_slot = tl.load(where_table + column + layer * table_k) if WHERE_ALIGNED else slot
        if (slot > 0) & (where_slot > 0):
            brick = slots + FIRST_CHANNEL * per_channel + slot.to(tl.int64) * VOXELS
            near = tl.maximum(k0 - layer * BRICK[0], 0)
            far = tl.minimum(k1 - layer * BRICK[0], BRICK[0])
            for step in range(near // STEP, (far - 1) // STEP + 1):
                floats = (tl.zeros(TILE, tl.float32),) * 5
                for part in tl.static_range(UNROLL):
                    first = step * STEP + part * 4 * RUN
                    corner = (first, first_pixel)
                    a = quads.load(brick, corner, BRICK, STRIDES, TILE, WORDS)
                    b = tl.zeros(TILE, tl.uint32)
                    if PAIR:
                        b = quads.load(brick + per_channel, corner, BRICK, STRIDES, TILE, WORDS)
                    seen = a | b
                    for channel in tl.static_range(CHANNELS if COUNT or INVERTED_MIN else 0):
                        if channel // 2 != FIRST_CHANNEL // 2:
                            others = brick + (channel - FIRST_CHANNEL) * per_channel
                            seen |= quads.load(others, corner, BRICK, STRIDES, TILE, WORDS)

                    kept = quads.before(far - first, RUN, AS_STORED)
                    kept ^= quads.before(near - first, RUN, AS_STORED)
                    if PICKS:
                        kept &= quads.picked(
                            picks, layer * BRICK[0] + first - k0, k1 - k0, RUN, AS_STORED
                        )
                    if WHERE_CHANNELS > 0:
                        mask = tl.zeros(TILE, tl.uint32)
                        for channel in tl.static_range(WHERE_CHANNELS):
                            masks = where_slots + channel * where_per_channel
                            if WHERE_ALIGNED:
                                masks += where_slot.to(tl.int64) * VOXELS
                                mask |= quads.load(masks, corner, BRICK, STRIDES, TILE, WORDS)
                            else:
                                mask |= _scattered_quads(
                                    (masks, where_table, (where_k, where_h, where_w)),
                                    (layer * BRICK[0] + first, h[None, :], w[None, :]),
                                    tl.where(in_region[None, :], kept, 0),
                                    WHERE_BRICK,
                                    WHERE_STRIDES,
                                )
                        kept &= quads.has_data(mask) * 255
                    a, b, seen = a & kept, b & kept, seen & kept

                    valid = quads.dot(quads.has_data(seen), quads.ONES, valid)
                    max_a, max_b = quads.largest(a, max_a), quads.largest(b, max_b)
                    sum_a, sum_b = quads.dot(a, quads.ONES, sum_a), quads.dot(b, quads.ONES, sum_b)
                    squares_a, squares_b = quads.dot(a, a, squares_a), quads.dot(b, b, squares_b)
                    if INVERTED_MIN:
                        full = quads.has_data(seen) * 255
                        short_a = quads.largest(full ^ a, short_a)
                        short_b = quads.largest(full ^ b, short_b)
                    if PRODUCTS and CHANNELS == 3:
                        nz = brick + 2 * per_channel
                        c = quads.load(nz, corner, BRICK, STRIDES, TILE, WORDS) & kept
                        floats = _add_signed_products(a, b, c, floats)
                    elif PRODUCTS:
                        floats = _add_products(a, b, floats)
                if PRODUCTS:
                    sums = _add_fixed_point(floats, sums)

    size = (h1 - h0).to(tl.int64) * (w1 - w0)
    at = (h - h0).to(tl.int64) * (w1 - w0) + (w - w0)
    at_channel = FIRST_CHANNEL * size + at
    if MAXIMUM:
        images = (tl.max(max_a, 0) >> 24, tl.max(max_b, 0) >> 24)
        store_images(maximum + at_channel, size, in_region, images, 1 + PAIR)
    if INVERTED_MIN:
        images = (tl.max(short_a, 0) >> 24, tl.max(short_b, 0) >> 24)
        store_images(inverted_min + at_channel, size, in_region, images, 1 + PAIR)
    if TOTAL:
        images = (tl.sum(sum_a, 0), tl.sum(sum_b, 0))
        store_images(total + at_channel, size, in_region, images, 1 + PAIR)
    if SQUARES:
        images = (tl.sum(squares_a, 0), tl.sum(squares_b, 0))
        store_images(squares + at_channel, size, in_region, images, 1 + PAIR)
    if COUNT:
        tl.store(count + at, tl.sum(valid, 0), mask=in_region)
    if PRODUCTS:
        store_images(products + at, size, in_region, sums, 5)


@triton.jit
def _stored_layers(
    column: tl.tensor, stride: tl.tensor, low: tl.tensor, high: tl.tensor
) -> tl.tuple:
    """Find the span of a column's stored bricks, loading many entries at once to hide latency."""
    begin, end = high, low
    for first in range(low, high, _LAYERS_AT_ONCE):
        layer = first + tl.arange(0, _LAYERS_AT_ONCE)
        is_stored = tl.load(column + layer * stride, mask=layer < high, other=0) > 0
        begin = tl.minimum(begin, tl.min(tl.where(is_stored, layer, high)))
        end = tl.maximum(end, tl.max(tl.where(is_stored, layer + 1, low)))
    return begin, end


@triton.jit
def _scattered_quads(
    pool: tl.tuple, corner: tl.tuple, wanted: tl.tensor, BRICK: tl.constexpr, STRIDES: tl.constexpr
) -> tl.tensor:
    """Load the `wanted` bytes as `quads.load` does without WORDS, from bricks of another shape."""
    slots, table, table_strides = pool
    first, h, w = corner
    RUN: tl.constexpr = wanted.shape[0]
    loaded = tl.zeros_like(wanted)
    for byte in tl.static_range(4):
        depth = first + byte * RUN + tl.arange(0, RUN)[:, None]
        inside = (wanted >> 8 * byte & 1) != 0
        voxel = locate(table, table_strides, (depth, h, w), inside, BRICK, STRIDES)
        loaded |= tl.load(slots + voxel, mask=inside, other=0).to(tl.uint32) << 8 * byte
    return loaded


@triton.jit
def _add_products(nx: tl.tensor, ny: tl.tensor, floats: tl.tuple) -> tl.tuple:
    """Add n nᵀ of byte pairs. z is 0 unless the length is the unit, so xz and yz divide later."""
    xx, yy, xy, xz, yz = floats
    for byte in tl.static_range(4):
        x, y = quads.as_float(nx, byte, _ZERO), quads.as_float(ny, byte, _ZERO)
        in_plane = x * x + y * y
        length = tl.maximum(in_plane, _UNIT_SQUARED)
        z = quads.rough("sqrt", length - in_plane)
        # Only no data, two zero bytes, lies as far out as this.
        weight = tl.where(in_plane < 2 * _ZERO * _ZERO, quads.rough("rcp", length), 0.0)
        wx, wy = x * weight, y * weight
        xx, yy, xy, xz, yz = xx + wx * x, yy + wy * y, xy + wx * y, xz + x * z, yz + y * z
    return xx, yy, xy, xz, yz


@triton.jit
def _add_signed_products(nx: tl.tensor, ny: tl.tensor, nz: tl.tensor, floats: tl.tuple) -> tl.tuple:
    """Add n nᵀ of signed normals. As for pairs, xz and yz stay multiplied by the unit squared."""
    xx, yy, xy, xz, yz = floats
    for byte in tl.static_range(4):
        x, y = quads.as_float(nx, byte, _ZERO), quads.as_float(ny, byte, _ZERO)
        z = quads.as_float(nz, byte, _ZERO)
        length = tl.maximum(x * x + y * y + z * z, 1.0)
        weight = tl.where(length < 3 * _ZERO * _ZERO, quads.rough("rcp", length), 0.0)
        wx, wy, z = x * weight, y * weight, z * _UNIT_SQUARED
        xx, yy, xy, xz, yz = xx + wx * x, yy + wy * y, xy + wx * y, xz + wx * z, yz + wy * z
    return xx, yy, xy, xz, yz


@triton.jit
def _add_fixed_point(floats: tl.tuple, sums: tl.tuple) -> tl.tuple:
    added = ()
    for part in tl.static_range(5):
        scale = PRODUCT_SCALE if part < 3 else PRODUCT_SCALE / _UNIT_SQUARED
        added += (sums[part] + (tl.sum(floats[part], 0) * scale).to(tl.int32),)
    return added
