"""Add one brick to a column's sums on the CPU. The brick is depth first, with contiguous rows.

Each loop also prefetches the next brick, a little at each step. A burst of hints would only stall.
The loops are bound by their instructions, so all choices are made outside them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy import float32, int32, uint8, uint16

from napari_brickpool.kernels.constants import PRODUCT_SCALE
from napari_brickpool.kernels.numba import lanes
from napari_brickpool.kernels.numba.batches import helper
from napari_brickpool.kernels.numba.lanes import LANES, bits, spread
from napari_brickpool.kernels.numba.simd import (
    HALF,
    STRIP,
    add,
    add_squares,
    count_nonzero,
    inverted_where,
    larger,
    load,
    load_halves,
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
_ROUNDER = 2**23
"""A float32 from here to twice as much holds a whole number in its low bits."""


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


class Column(NamedTuple):
    """A strip of pixels through some planes. Pairs give the strip's two halves."""

    firsts: tuple[int, int]
    comings: tuple[int, int]
    """Where in the next brick its prefetches start."""
    depth: int
    pixel: int


@kernel
def add_brick(brick: Brick, near: int, far: int, tiles: Tiles, ahead: Ahead) -> None:
    """Add planes `near` to `far`, a strip at a time. The last strip may run into the padding."""
    _, height, width = brick.layout.brick
    per_plane, per_row, _ = brick.layout.voxel_strides
    is_flat, pixels, pool_plane = per_row == width, height * width, ahead.pool.voxel_strides[0]
    for plane in range(near, far, _NARROW_RUN):
        depth, row, left = min(far - plane, _NARROW_RUN), 0, 0
        for pixel in range(0, pixels, STRIP):
            first = second = coming = following = 0
            for at in range(pixel, min(pixel + STRIP, pixels), HALF):
                second = plane * per_plane + row * per_row + left
                # Prefetching follows the memory, so that a part of a brick fetches the same part.
                following = plane * pool_plane * (pool_plane > 1) + row * per_row + left * depth
                if at == pixel:
                    first, coming = second, following
                row, left = (row, left + HALF) if is_flat or left + HALF < width else (row + 1, 0)
            comings = coming >> ahead.shift, following >> ahead.shift
            column = Column((first, second), comings, depth, pixel)
            if len(tiles[5]):
                _add_products(brick, column, tiles[5], ahead)
            _add_strip(brick, column, tiles, ahead)


@helper
def _load(voxels: Bytes, start: int, column: Column) -> Any:
    return load_halves(voxels, start + column.firsts[0], start + column.firsts[1])


@helper
def _fetch(voxels: Bytes, start: int, column: Column) -> None:
    prefetch(voxels, start + column.comings[0])
    prefetch(voxels, start + column.comings[1])


def _over_planes(gather: Callable[[Any, Any], Any], *, counts: bool) -> Any:
    """Make a loop that takes one channel's strips into some sums.

    If it `counts`, it also gives the number of voxels that have data in this channel or the first.
    A later loop for that would fetch nothing, and leave the memory idle.
    """

    def loop(start: Any, brick: Brick, channel: int, column: Column, ahead: Ahead) -> Any:
        view, pace, sums, valid = brick.layout, HALF >> ahead.shift, start, zeros(uint8)
        own, step = channel * view.per_channel + brick.start, view.voxel_strides[0]
        coming = channel * ahead.pool.per_channel + ahead.start
        for n in range(0 if len(brick.mask) else column.depth):
            _fetch(ahead.pool.voxels, coming + n * pace, column)
            strip = _load(view.voxels, own + n * step, column)
            sums = gather(sums, strip)
            if counts:
                strip = larger(strip, _load(view.voxels, brick.start + n * step, column))
                valid = count_nonzero(valid, strip)
        for n in range(column.depth if len(brick.mask) else 0):
            _fetch(ahead.pool.voxels, coming + n * pace, column)
            _fetch(ahead.mask, ahead.mask_start + n * pace, column)
            flags = _load(brick.mask, brick.mask_start + n * step, column)
            strip = _load(view.voxels, own + n * step, column)
            sums = gather(sums, only_where(strip, flags))
            if counts:
                strip = larger(strip, _load(view.voxels, brick.start + n * step, column))
                valid = count_nonzero(valid, only_where(strip, flags))
        return sums, valid

    return helper(loop)


@helper
def _add_with_squares(sums: Any, strip: Any) -> Any:
    return add(sums[0], strip), add_squares(sums[1], strip)


_largest = _over_planes(larger, counts=False)
_total, _counted_total = (_over_planes(add, counts=each) for each in (False, True))
_squares, _counted_squares = (
    _over_planes(_add_with_squares, counts=each) for each in (False, True)
)


@helper
def _add_strip(brick: Brick, column: Column, tiles: Tiles, ahead: Ahead) -> None:
    (maximum, total, squares, count, inverted_min), view = tiles[:5], brick.layout
    step, valid = view.voxel_strides[0], zeros(uint8)
    counts_too = len(count) > 0 and len(total) > 0 and view.channels <= 2
    for channel in range(view.channels):
        at, narrow = channel * total.shape[1] + column.pixel, zeros(uint16)
        counts = counts_too and channel == view.channels - 1
        if len(squares):
            both = narrow, zeros(int32)
            if counts:
                both, valid = _counted_squares(both, brick, channel, column, ahead)
            else:
                both, _ = _squares(both, brick, channel, column, ahead)
            narrow = both[0]
            store(squares, at, add(load(squares, at), both[1]))
        elif counts:
            narrow, valid = _counted_total(narrow, brick, channel, column, ahead)
        elif len(total):
            narrow, _ = _total(narrow, brick, channel, column, ahead)
        if len(total):
            store(total, at, add(load(total, at), narrow))
        if len(maximum):
            store(maximum, at, _largest(load(maximum, at), brick, channel, column, ahead)[0])
        if len(inverted_min):
            high, start = load(inverted_min, at), channel * view.per_channel + brick.start
            coming = channel * ahead.pool.per_channel + ahead.start
            for n in range(column.depth):
                _fetch(ahead.pool.voxels, coming + n * (HALF >> ahead.shift), column)
                own = _load(view.voxels, start + n * step, column)
                high = larger(high, inverted_where(own, _seen(brick, n * step, column)))
            store(inverted_min, at, high)
    if len(count):
        for n in range(0 if counts_too else column.depth):
            valid = count_nonzero(valid, _seen(brick, n * step, column))
        store(count, column.pixel, add(load(count, column.pixel), valid))


@helper
def _seen(brick: Brick, offset: int, column: Column) -> Any:
    start = brick.start + offset
    seen = any_channel(brick.layout, start + column.firsts[0], start + column.firsts[1])
    if len(brick.mask):
        return only_where(seen, _load(brick.mask, brick.mask_start + offset, column))
    return seen


@helper
def any_channel(view: Layout, first: int, second: int) -> Any:
    """Load a strip that is 0 where no channel has data. One or two channels need no loop."""
    last = (view.channels - 1) * view.per_channel
    seen = load_halves(view.voxels, first, second)
    seen = larger(seen, load_halves(view.voxels, first + last, second + last))
    for channel in range(1, view.channels - 1):
        start = channel * view.per_channel
        seen = larger(seen, load_halves(view.voxels, first + start, second + start))
    return seen


@helper
def _add_products(brick: Brick, column: Column, products: Int64s, ahead: Ahead) -> None:
    """Add n nᵀ of a strip, 16 pixels at a time."""
    for lane in range(0, STRIP, LANES):
        half, within = lane // HALF, lane % HALF
        first = column.firsts[half] + within
        coming = column.comings[half] + (within * column.depth >> ahead.shift)
        # The usual case gets its own copy of the loop, from which LLVM then drops the branches.
        if brick.layout.channels == 2 and not len(brick.mask):
            sums = _products(brick, first, column.depth, ahead, coming)
        else:
            sums = _products(brick, first, column.depth, ahead, coming)
        for part, each in enumerate(sums):
            lanes.add_to(products, part * products.shape[1] + column.pixel + lane, each)


@helper
def _products(brick: Brick, first: int, depth: int, ahead: Ahead, coming: int) -> Any:
    view, step = brick.layout, brick.layout.voxel_strides[0]
    nothing, zero = spread(float32(0)), spread(float32(NORMAL_ZERO))
    unit, scale = spread(float32(NORMAL_UNIT**2)), spread(float32(_ROUNDER))
    # Squares lie from 0 to 1, and the other products from -1/2 to 1/2.
    square, mixed = scale, spread(float32(1.5 * _ROUNDER))
    xx = yy = spread(int32(-depth)) * bits(square)
    xy = xz = yz = spread(int32(-depth)) * bits(mixed)
    for n in range(depth):
        offset, next_one = first + n * step, coming + n * (LANES >> ahead.shift)
        prefetch(ahead.pool.voxels, ahead.start + next_one)
        prefetch(ahead.pool.voxels, ahead.pool.per_channel + ahead.start + next_one)
        x = lanes.load(view.voxels, brick.start + offset, float32)
        y = lanes.load(view.voxels, view.per_channel + brick.start + offset, float32)
        seen, x, y = x + y, x - zero, y - zero
        in_plane = x * x + y * y
        if view.channels == 3:
            prefetch(ahead.pool.voxels, 2 * ahead.pool.per_channel + ahead.start + next_one)
            z = lanes.load(view.voxels, 2 * view.per_channel + brick.start + offset, float32)
            seen, z = seen + z, z - zero
            length = lanes.larger(in_plane + z * z, spread(float32(1)))
        else:
            length = lanes.larger(in_plane, unit)
            z = lanes.quick_root(length - in_plane)
        is_valid = seen > nothing
        if len(brick.mask):
            prefetch(ahead.mask, ahead.mask_start + next_one)
            is_valid = is_valid & lanes.load_flags(brick.mask, brick.mask_start + offset)
        weight = lanes.where(is_valid, scale / length, nothing)
        wx, wy = x * weight, y * weight
        # Each voxel is rounded alone, so that a plane can later be taken off again exactly.
        xx, yy = xx + bits(wx * x + square), yy + bits(wy * y + square)
        xy, xz, yz = xy + bits(wx * y + mixed), xz + bits(wx * z + mixed), yz + bits(wy * z + mixed)
    gain = spread(int32(PRODUCT_SCALE // _ROUNDER))
    return xx * gain, yy * gain, xy * gain, xz * gain, yz * gain
