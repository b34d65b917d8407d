"""Add one brick to a column's sums on the CPU. The brick is depth first, with contiguous rows.

Each loop also prefetches the next brick, a little at each step. A burst of hints would only stall.
"""

from typing import Any, NamedTuple

from numpy import float32, int32, uint8, uint16

from napari_brickpool.kernels.constants import PRODUCT_SCALE
from napari_brickpool.kernels.numba import lanes
from napari_brickpool.kernels.numba.batches import helper
from napari_brickpool.kernels.numba.lanes import LANES, spread, whole
from napari_brickpool.kernels.numba.simd import (
    STRIP,
    add,
    add_squares,
    count_nonzero,
    inverted_where,
    larger,
    load,
    only_where,
    prefetch,
    store,
    zeros,
)
from napari_brickpool.kernels.numba.voxelwise import Bytes, Int32s, Int64s, Layout, kernel
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

Tiles = tuple[Bytes, Int32s, Int32s, Int32s, Bytes, Int64s]
"""Maximum, total, squares, count, inverted_min and products, each `(rows, pixels + STRIP)`."""

_NARROW_RUN = 64
"""Over this many planes a count fits 8 bits, a sum 16, and a sum of products 32."""


class Brick(NamedTuple):
    layout: Layout
    start: int
    mask: Bytes
    """One channel that is laid out as the view's are, or nothing."""
    mask_start: int


class Ahead(NamedTuple):
    """What to prefetch: where it starts in the pool's first channel, and in the mask's slots."""

    pool: Layout
    start: int
    mask: Bytes
    mask_start: int
    shift: int
    """1 if it is only half of a brick."""


@kernel
def add_brick(brick: Brick, near: int, far: int, tiles: Tiles, ahead: Ahead) -> None:
    """Add planes `near` to `far`, a strip at a time. The last strip may run into the padding."""
    _, height, width = brick.layout.brick
    per_plane, per_row, _ = brick.layout.voxel_strides
    rows, length = (1, height * width) if per_row == width else (height, width)
    # Prefetching follows the memory, so that a part of a brick fetches the same part of the next.
    pool_plane, pool_row, _ = ahead.pool.voxel_strides
    for row in range(rows):
        coming = (row * pool_row if rows > 1 else 0) + near * pool_plane * (pool_plane > 1)
        for plane in range(near, far, _NARROW_RUN):
            depth = min(far - plane, _NARROW_RUN)
            for n in range(0, length, STRIP):
                first, pixel = row * per_row + plane * per_plane + n, row * length + n
                if len(tiles[5]):
                    _add_products(brick, first, depth, tiles[5], pixel, ahead, coming)
                _add_strip(brick, first, depth, tiles, pixel, ahead, coming)
                coming += STRIP * depth


@helper
def _fetch(ahead: Ahead, channel: int, offset: int) -> None:
    own = channel * ahead.pool.per_channel + ahead.start
    prefetch(ahead.pool.voxels, own + (offset >> ahead.shift))


@helper
def _masked(brick: Brick, strip: Any, offset: int) -> Any:
    if len(brick.mask):
        return only_where(strip, load(brick.mask, brick.mask_start + offset))
    return strip


@helper
def _strip(brick: Brick, channel: int, offset: int, ahead: Ahead, coming: int) -> Any:
    _fetch(ahead, channel, coming)
    if len(brick.mask):
        prefetch(ahead.mask, ahead.mask_start + (coming >> ahead.shift))
    own = load(brick.layout.voxels, channel * brick.layout.per_channel + brick.start + offset)
    return _masked(brick, own, offset)


@helper
def _add_strip(
    brick: Brick, first: int, depth: int, tiles: Tiles, pixel: int, ahead: Ahead, coming: int
) -> None:
    (maximum, total, squares, count, inverted_min, _), view = tiles, brick.layout
    step = view.voxel_strides[0]
    for channel in range(view.channels):
        at = channel * total.shape[1] + pixel
        high, narrow, wide = zeros(uint8), zeros(uint16), zeros(int32)
        if len(squares):
            for n in range(depth):
                own = _strip(brick, channel, first + n * step, ahead, coming + n * STRIP)
                narrow, wide = add(narrow, own), add_squares(wide, own)
            store(squares, at, add(load(squares, at), wide))
        elif len(total):
            for n in range(depth):
                own = _strip(brick, channel, first + n * step, ahead, coming + n * STRIP)
                narrow = add(narrow, own)
        if len(total):
            store(total, at, add(load(total, at), narrow))
        if len(maximum):
            for n in range(depth):
                own = _strip(brick, channel, first + n * step, ahead, coming + n * STRIP)
                high = larger(high, own)
            store(maximum, at, larger(load(maximum, at), high))
        if len(inverted_min):
            high = load(inverted_min, at)
            for n in range(depth):
                own = _strip(brick, channel, first + n * step, ahead, coming + n * STRIP)
                high = larger(high, inverted_where(own, _seen(brick, first + n * step)))
            store(inverted_min, at, high)
    if len(count):
        valid = zeros(uint8)
        for n in range(depth):
            valid = count_nonzero(valid, _seen(brick, first + n * step))
        store(count, pixel, add(load(count, pixel), valid))


@helper
def _seen(brick: Brick, offset: int) -> Any:
    return _masked(brick, any_channel(brick.layout, brick.start + offset), offset)


@helper
def any_channel(view: Layout, source: int) -> Any:
    """Load a strip that is 0 where no channel has data. One or two channels need no loop."""
    last = (view.channels - 1) * view.per_channel
    seen = larger(load(view.voxels, source), load(view.voxels, source + last))
    for channel in range(1, view.channels - 1):
        seen = larger(seen, load(view.voxels, source + channel * view.per_channel))
    return seen


@helper
def _add_products(
    brick: Brick, first: int, depth: int, products: Int64s, pixel: int, ahead: Ahead, coming: int
) -> None:
    """Add n nᵀ of a strip, half of it at a time."""
    view, step = brick.layout, brick.layout.voxel_strides[0]
    nothing, zero = spread(float32(0)), spread(float32(NORMAL_ZERO))
    unit, scale = spread(float32(NORMAL_UNIT**2)), spread(float32(PRODUCT_SCALE))
    for half in range(0, STRIP, LANES):
        xx = yy = xy = xz = yz = spread(int32(0))
        for n in range(depth):
            offset, next_one = first + half + n * step, coming + half * depth + n * LANES
            _fetch(ahead, 0, next_one)
            _fetch(ahead, 1, next_one)
            x = lanes.load(view.voxels, brick.start + offset, float32)
            y = lanes.load(view.voxels, view.per_channel + brick.start + offset, float32)
            seen, x, y = x + y, x - zero, y - zero
            in_plane = x * x + y * y
            if view.channels == 3:
                _fetch(ahead, 2, next_one)
                z = lanes.load(view.voxels, 2 * view.per_channel + brick.start + offset, float32)
                seen, z = seen + z, z - zero
                length = lanes.larger(in_plane + z * z, spread(float32(1)))
            else:
                length = lanes.larger(in_plane, unit)
                z = lanes.quick_root(length - in_plane)
            is_valid = seen > nothing
            if len(brick.mask):
                prefetch(ahead.mask, ahead.mask_start + (next_one >> ahead.shift))
                is_valid = is_valid & lanes.load_flags(brick.mask, brick.mask_start + offset)
            weight = lanes.where(is_valid, scale / length, nothing)
            wx, wy = x * weight, y * weight
            # Each voxel is rounded alone, so that a plane can later be taken off again exactly.
            xx, yy, xy = xx + whole(wx * x), yy + whole(wy * y), xy + whole(wx * y)
            xz, yz = xz + whole(wx * z), yz + whole(wy * z)
        for part, sums in enumerate((xx, yy, xy, xz, yz)):
            lanes.add_to(products, part * products.shape[1] + pixel + half, sums)
