"""The CPU reduction. Each brick is turned depth first, so that one set of loops serves all axes.

The loops take four planes at once, with sums as narrow as those allow: that fills the vectors.
"""

import numpy as np
from numpy import float32, int32, uint8, uint16, uint64
from numpy.typing import NDArray

from napari_brickpool.kernels.interface import PRODUCT_SCALE
from napari_brickpool.kernels.numba_kernels import (
    Bytes,
    Floats,
    Int32s,
    Int64s,
    Layout,
    allocating_kernel,
    copy_run,
    inlined,
    kernel,
    locate,
)
from napari_brickpool.kernels.numba_vectors import LANES, transpose_block
from napari_brickpool.region import Shape
from napari_brickpool.sources.kinds import NORMAL_UNIT, NORMAL_ZERO

Quad = tuple[int, int, int, int]
"""Where four planes start in a channel's voxels."""

_NARROW_RUN = 128
"""Over this many planes a sum fits 16 bits, and a count 8."""
_FLOAT_RUN = 16
"""Products are summed in float32 over this many voxels, then moved to exact integers."""


@kernel
def _turn(pool: Layout, brick: int, near: int, far: int, out: Bytes, at: int) -> None:
    """Copy planes `near` to `far` of the brick that starts at `brick` into `out`, depth first."""
    depth, height, width = pool.brick
    per_plane, per_row, per_column = pool.voxel_strides
    pixels, voxels = height * width, pool.voxels
    if per_plane == 1 and per_column == depth and depth % LANES == pixels % LANES == 0:
        for pixel in range(0, pixels, LANES):
            for plane in range(near - near % LANES, far, LANES):
                source, target = brick + pixel * depth + plane, at + plane * pixels + pixel
                transpose_block(voxels, source, depth, out, target, pixels)
        return
    for row in range(height):
        for plane in range(near, far):
            source = brick + plane * per_plane + row * per_row
            copy_run(voxels, source, per_column, out, at + plane * pixels + row * width, width)


@kernel
def _mask(
    where: Layout, pool: Layout, corner: Shape, low: Shape, high: Shape, turned: Bytes
) -> None:
    """Clear the turned voxels, between `low` and `high`, at which `where` has no data."""
    depth, height, width = pool.brick
    for plane in range(low[0], high[0]):
        for row in range(low[1], high[1]):
            column = low[2]
            while column < high[2]:
                position = corner[2] + column
                voxel = locate(where, corner[0] + plane, corner[1] + row, position)
                run = min(where.brick[2] - position % where.brick[2], high[2] - column)
                for n in range(run):
                    seen, source = 0, voxel + n * where.voxel_strides[2]
                    for channel in range(where.channels):
                        seen |= where.voxels[channel * where.per_channel + source]
                    for channel in range(0 if seen else pool.channels):
                        target = ((channel + 1) * depth + plane) * height + row
                        turned[target * width + column + n] = 0
                column += run


@inlined
def _quad(first: int, apart: int, end: int) -> Quad:
    """Planes past `end` are taken from the start of the voxels, where an empty brick lies."""
    b, c, d = first + apart, first + 2 * apart, first + 3 * apart
    return first, b * (b < end), c * (c < end), d * (d < end)


@inlined
def _bytes(voxels: Bytes, quad: Quad, n: int) -> tuple[uint8, uint8, uint8, uint8]:
    a, b, c, d = quad
    return (
        voxels[uint64(a + n)],
        voxels[uint64(b + n)],
        voxels[uint64(c + n)],
        voxels[uint64(d + n)],
    )


@kernel
def _add_planes(
    voxels: Bytes,
    per_channel: int,
    channels: int,
    span: tuple[int, int],
    seen: Bytes,
    maximum: Bytes,
    total: NDArray[uint16],
    squares: Int32s,
    count: Bytes,
) -> None:
    """Add a span of each channel's voxels. One loop for all would be done in 64 bits."""
    first, end = span
    pixels = len(seen)
    apart = ((end - first) // pixels + 3) // 4 * pixels  # neighbours would confuse the prefetcher
    for plane in range(first, first + apart, pixels):
        for channel in range(channels):
            quad = _quad(channel * per_channel + plane, apart, channel * per_channel + end)
            for n in range(pixels if len(maximum) else 0):
                a, b, c, d = _bytes(voxels, quad, n)
                maximum[channel, n] = max(max(max(a, b), max(c, d)), maximum[channel, n])
            for n in range(pixels if len(total) else 0):
                a, b, c, d = _bytes(voxels, quad, n)
                total[channel, n] += a + b + c + d
            for n in range(pixels if len(squares) else 0):
                a, b, c, d = _bytes(voxels, quad, n)
                squares[channel, n] += int32(a * a + b * b + c * c + d * d)
            for n in range(pixels if len(count) else 0):
                a, b, c, d = _bytes(voxels, quad, n)
                seen[n] |= uint8((a != 0) | (b != 0) << 1 | (c != 0) << 2 | (d != 0) << 3)
        for n in range(pixels if len(count) else 0):
            bits, seen[n] = seen[n], 0
            count[0, n] += (bits & 1 != 0) + (bits & 2 != 0) + (bits & 4 != 0) + (bits & 8 != 0)


@kernel
def _widen(narrow: NDArray[np.integer], wide: Int32s) -> None:
    for part in range(len(wide)):
        for n in range(wide.shape[1]):
            wide[part, n] += narrow[part, n]
            narrow[part, n] = 0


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
def _add_products(
    voxels: Bytes, nx: int, ny: int, nz: int, near: int, far: int, sums: Floats, products: Int64s
) -> None:
    """`nx`, `ny` and `nz` are where the brick's channels start. A pair has no nz: it is 0."""
    pixels = products.shape[1]
    zero, unit = float32(NORMAL_ZERO), float32(NORMAL_UNIT**2)
    rows = sums[0], sums[1], sums[2], sums[3], sums[4]
    for first in range(near, far, _FLOAT_RUN):
        for start in range(first * pixels, min(first + _FLOAT_RUN, far) * pixels, pixels):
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


@kernel
def _paste(
    tile: NDArray[np.integer],
    width: int,
    low: Shape,
    high: Shape,
    top: int,
    left: int,
    out: NDArray[np.integer],
) -> None:
    """Move the part of a finished tile that is in the region to `out`, and clear the tile."""
    for part in range(out.shape[0]):
        for row in range(low[1], high[1]):
            source, target = row * width + low[2], left + low[2]
            for n in range(high[2] - low[2]):
                out[part, top + row, uint64(target + n)] = tile[part, uint64(source + n)]
        for n in range(tile.shape[1]):
            tile[part, n] = 0


@allocating_kernel
def reduce(
    first: int,
    last: int,
    pool: Layout,
    where: Layout,
    masked: bool,
    start: Shape,
    stop: Shape,
    maximum: Bytes,
    total: Int64s,
    squares: Int64s,
    count: Int32s,
    products: Int64s,
) -> None:
    """Reduce brick columns `first` to `last`. Each sums into a tile that stays in the cache."""
    depth, height, width = pool.brick
    pixels, size = height * width, depth * height * width
    across = (stop[2] - 1) // width - start[2] // width + 1
    in_place = not masked and pool.voxel_strides == (pixels, width, 1)
    # As in the pool, an empty brick comes first.
    voxels = pool.voxels if in_place else np.zeros((1 + pool.channels) * size, uint8)
    per_channel = pool.per_channel if in_place else size
    seen, float_sums = np.zeros(pixels, uint8), np.zeros((len(products), pixels + LANES), float32)
    narrow_total = np.zeros((len(total), pixels), uint16)
    narrow_count = np.zeros((len(count), pixels), uint8)
    tile_maximum = np.zeros((len(maximum), pixels), uint8)
    tile_total = np.zeros((len(total), pixels), int32)
    tile_squares = np.zeros((len(squares), pixels), int32)
    tile_count = np.zeros((len(count), pixels), int32)
    tile_products = np.zeros((len(products), pixels), np.int64)

    for index in range(first, last):
        row, column = start[1] // height + index // across, start[2] // width + index % across
        top, left = row * height, column * width
        low = (0, max(start[1] - top, 0), max(start[2] - left, 0))
        high = (0, min(stop[1] - top, height), min(stop[2] - left, width))
        cell = row * pool.table_strides[1] + column * pool.table_strides[2]
        for layer in range(start[0] // depth, (stop[0] - 1) // depth + 1):
            brick = pool.table[cell + layer * pool.table_strides[0]] * size
            if brick <= 0:
                continue
            front = layer * depth
            near, far = max(start[0] - front, 0), min(stop[0] - front, depth)
            if not in_place:
                for channel in range(pool.channels):
                    source = channel * pool.per_channel + brick
                    _turn(pool, source, near, far, voxels, (channel + 1) * size)
                brick = size
            if masked:
                inside = (near, low[1], low[2]), (far, high[1], high[2])
                _mask(where, pool, (front, top, left), inside[0], inside[1], voxels)
            for plane in range(near, far, _NARROW_RUN):
                span = brick + plane * pixels, brick + min(plane + _NARROW_RUN, far) * pixels
                sums = tile_maximum, narrow_total, tile_squares, narrow_count
                _add_planes(voxels, per_channel, pool.channels, span, seen, *sums)
                _widen(narrow_total, tile_total)
                _widen(narrow_count, tile_count)
            if len(products):
                ny = per_channel + brick
                nz = per_channel + ny if pool.channels == 3 else 0
                _add_products(voxels, brick, ny, nz, near, far, float_sums, tile_products)
        top, left = top - start[1], left - start[2]
        _paste(tile_maximum, width, low, high, top, left, maximum)
        _paste(tile_total, width, low, high, top, left, total)
        _paste(tile_squares, width, low, high, top, left, squares)
        _paste(tile_count, width, low, high, top, left, count)
        _paste(tile_products, width, low, high, top, left, products)
