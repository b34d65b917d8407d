"""Add one brick to a column's sums on the CPU. The brick is depth first, with contiguous rows."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint8, uint16, uint64

from napari_brickpool.kernels.constants import PRODUCT_SCALE
from napari_brickpool.kernels.numba.simd import (
    CACHE_LINE,
    STRIP,
    add,
    add_squares,
    count_nonzero,
    inverted_where,
    larger,
    load,
    prefetch,
    store,
    zeros,
)
from napari_brickpool.kernels.numba.voxelwise import (
    Bytes,
    Floats,
    Int32s,
    Int64s,
    Layout,
    inlined,
    kernel,
)
from napari_brickpool.model.kinds import NORMAL_UNIT, NORMAL_ZERO

Tiles = tuple[Bytes, Int32s, Int32s, Int32s, Bytes]
"""Maximum, total, squares, count and inverted_min: `(rows, pixels + STRIP)`, or no rows."""

_NARROW_RUN = 128
"""Over this many planes a sum fits 16 bits, and a count 8."""
_STREAMS = 4
"""The planes read at once if they share a cache set. More would evict each other."""
_CLASHING_STRIDE = 1024
_FLOAT_RUN = 16
"""Products are summed in float32 over this many voxels, then moved to exact integers."""


@kernel
def add_brick(
    view: Layout, brick: int, near: int, far: int, tiles: Tiles, pool: Layout, ahead: int
) -> None:
    """Add planes `near` to `far`, and meanwhile fetch the pool's brick that starts at `ahead`."""
    _, height, width = view.brick
    per_plane, per_row, _ = view.voxel_strides
    rows, length = (1, height * width) if per_row == width else (height, width)
    apart = 0 if per_plane % _CLASHING_STRIDE else (far - near) // _STREAMS
    for row in range(rows):
        start, pixels = brick + row * per_row, (row * length, length)
        coming = ahead + row * per_row + near * per_plane
        for plane in range(near, near + apart):  # neighbours would confuse the prefetcher
            planes = start + plane * per_plane, apart * per_plane, _STREAMS
            _add_strips(view, planes, pixels, tiles, pool, coming)
            coming += _STREAMS * length
        for plane in range(near + apart * _STREAMS, far, _NARROW_RUN):
            planes = start + plane * per_plane, per_plane, min(far - plane, _NARROW_RUN)
            _add_strips(view, planes, pixels, tiles, pool, coming)
            coming += _NARROW_RUN * length


@inlined
def _add_strips(
    view: Layout,
    planes: tuple[int, int, int],
    pixels: tuple[int, int],
    tiles: Tiles,
    pool: Layout,
    coming: int,
) -> None:
    """Add planes to the tiles, a strip at a time. The last strip may run into the padding."""
    (start, step, depth), (first, length) = planes, pixels
    maximum, total, squares, count, inverted_min = tiles
    for n in range(0, length, STRIP):
        for channel in range(view.channels):
            for line in range(0, STRIP * depth, CACHE_LINE):
                prefetch(pool.voxels, channel * pool.per_channel + coming + n * depth + line)
            source = channel * view.per_channel + start + n
            at = channel * total.shape[1] + first + n
            high, narrow, wide = zeros(uint8), zeros(uint16), zeros(int32)
            if len(maximum):
                for plane in range(depth):
                    high = larger(high, load(view.voxels, source + plane * step))
                store(maximum, at, larger(load(maximum, at), high))
            if len(total):
                for plane in range(depth):
                    narrow = add(narrow, load(view.voxels, source + plane * step))
                store(total, at, add(load(total, at), narrow))
            if len(squares):
                for plane in range(depth):
                    wide = add_squares(wide, load(view.voxels, source + plane * step))
                store(squares, at, add(load(squares, at), wide))
        if len(count):
            valid = zeros(uint8)
            for plane in range(depth):
                valid = count_nonzero(valid, any_channel(view, start + n + plane * step))
            store(count, first + n, add(load(count, first + n), valid))
        for channel in range(len(inverted_min)):
            at = channel * total.shape[1] + first + n
            high = load(inverted_min, at)
            for source in range(start + n, start + n + depth * step, step):
                own = load(view.voxels, channel * view.per_channel + source)
                high = larger(high, inverted_where(own, any_channel(view, source)))
            store(inverted_min, at, high)


@inlined
def any_channel(view: Layout, source: int) -> Any:
    """Load a strip that is 0 where no channel has data. One or two channels need no loop."""
    last = (view.channels - 1) * view.per_channel
    seen = larger(load(view.voxels, source), load(view.voxels, source + last))
    for channel in range(1, view.channels - 1):
        seen = larger(seen, load(view.voxels, source + channel * view.per_channel))
    return seen


@inlined
def _add_normal(
    x: float, y: float, z: float, weight: float, n: int, sums: tuple[Floats, ...]
) -> None:
    xx, yy, xy, xz, yz = sums
    wx, wy = x * weight, y * weight
    xx[n] += wx * x
    yy[n] += wy * y
    xy[n] += wx * y
    xz[n] += wx * z
    yz[n] += wy * z


@kernel
def add_products(
    view: Layout, nx: int, near: int, far: int, sums: Floats, products: Int64s
) -> None:
    """Add n nᵀ of the brick that starts at `nx`. Its planes must be contiguous."""
    voxels, pixels, per_plane = view.voxels, products.shape[1], view.voxel_strides[0]
    ny = nx + view.per_channel
    nz = ny + view.per_channel if view.channels == 3 else 0
    zero, unit = float32(NORMAL_ZERO), float32(NORMAL_UNIT**2)
    rows = sums[0], sums[1], sums[2], sums[3], sums[4]
    for first in range(near, far, _FLOAT_RUN):
        for start in range(first * per_plane, min(first + _FLOAT_RUN, far) * per_plane, per_plane):
            for n in range(pixels if nz else 0):
                a, b = voxels[uint64(nx + start + n)], voxels[uint64(ny + start + n)]
                c = voxels[uint64(nz + start + n)]
                x, y, z = float32(a) - zero, float32(b) - zero, float32(c) - zero
                weight = float32((a | b | c) != 0) / max(x * x + y * y + z * z, float32(1))
                _add_normal(x, y, z, weight, n, rows)
            for n in range(0 if nz else pixels):
                a, b = voxels[uint64(nx + start + n)], voxels[uint64(ny + start + n)]
                x, y = float32(a) - zero, float32(b) - zero
                in_plane = x * x + y * y
                length = max(in_plane, unit)
                z = np.sqrt(length - in_plane)
                weight = float32((a | b) != 0) / length
                _add_normal(x, y, z, weight, n, rows)
        for part in range(5):
            for n in range(pixels):
                products[part, n] += int32(sums[part, n] * float32(PRODUCT_SCALE))
                sums[part, n] = 0
