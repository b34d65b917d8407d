"""The CPU's inner loops. Each fills a range of the output, so that threads can share it.

They release the GIL and leave threading to the caller: numba's own `parallel=True` aborts the
process when two threads enter it. Inner loops count from zero over slices, which lets LLVM
drop the negative-index checks and vectorise them.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from napari_brickpool.kernels.eigen import leading_axis
from napari_brickpool.kernels.interface import PRODUCT_SCALE
from napari_brickpool.region import Shape
from napari_brickpool.sources.kinds import NORMAL_UNIT, NORMAL_ZERO

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Floats = NDArray[np.float32]

_kernel = njit(nogil=True, cache=True, error_model="numpy")
_leading_axis = njit(inline="always", error_model="numpy")(leading_axis)

_FLOAT_RUN = 16
"""Products are summed in float32 over this many voxels, then moved to exact integers."""


class Layout(NamedTuple):
    """A pool's arrays and geometry, with the axes in the order that the kernel walks them."""

    slots: Bytes
    table: Int32s
    """Flat."""
    table_strides: Shape
    brick: Shape
    voxel_strides: Shape


@njit(inline="always", error_model="numpy")
def _locate(pool: Layout, i: int, j: int, k: int) -> tuple[int, int]:
    """The slot and offset of a voxel. 32-bit division is the quicker one."""
    bi = np.int64(np.uint32(i) // np.uint32(pool.brick[0]))
    bj = np.int64(np.uint32(j) // np.uint32(pool.brick[1]))
    bk = np.int64(np.uint32(k) // np.uint32(pool.brick[2]))
    cell = bi * pool.table_strides[0] + bj * pool.table_strides[1] + bk * pool.table_strides[2]
    offset = (
        (i - bi * pool.brick[0]) * pool.voxel_strides[0]
        + (j - bj * pool.brick[1]) * pool.voxel_strides[1]
        + (k - bk * pool.brick[2]) * pool.voxel_strides[2]
    )
    return max(pool.table[cell], 0), offset  # type: ignore[return-value]


@_kernel
def gather(
    first: int, last: int, pool: Layout, start: Shape, stop: Shape, points: Int64s, out: Bytes
) -> None:
    for index in range(first, last):
        z, y, x = points[index, 0], points[index, 1], points[index, 2]
        slot = offset = 0
        if start[0] <= z < stop[0] and start[1] <= y < stop[1] and start[2] <= x < stop[2]:
            slot, offset = _locate(pool, z, y, x)
        for channel in range(out.shape[1]):
            out[index, channel] = pool.slots[channel, slot, offset]


@_kernel
def read(first: int, last: int, pool: Layout, start: Shape, step: Shape, out: Bytes) -> None:
    """Fill lines `first` to `last` of `out`, which starts as zeros."""
    channels, _, height, width = out.shape
    for line in range(first, last):
        i, j = line // height, line % height
        k = 0
        while k < width:
            x = start[2] + k * step[2]
            slot, offset = _locate(pool, start[0] + i * step[0], start[1] + j * step[1], x)
            run = min((pool.brick[2] - x % pool.brick[2] + step[2] - 1) // step[2], width - k)
            if slot:
                for channel in range(channels):
                    for n in range(run):
                        source = np.uint64(offset + n * step[2])
                        out[channel, i, j, np.uint64(k + n)] = pool.slots[channel, slot, source]
            k += run


@_kernel
def _turn(pool: Layout, slot: int, low: int, high: int, out: Bytes) -> None:
    """Copy planes `low` to `high` of a brick into `out`, depth first."""
    _, height, width = pool.brick
    per_plane, per_row, per_column = pool.voxel_strides
    for channel in range(out.shape[0]):
        brick, turned = pool.slots[channel, slot], out[channel, 0]
        for row in range(height):
            for plane in range(low, high):
                source, target = plane * per_plane + row * per_row, (plane * height + row) * width
                if per_column == 1:
                    for n in range(width):
                        turned[np.uint64(target + n)] = brick[np.uint64(source + n)]
                else:
                    for n in range(width):
                        turned[np.uint64(target + n)] = brick[np.uint64(source + n * per_column)]


@_kernel
def _mask(where: Layout, brick: Shape, corner: Shape, low: Shape, high: Shape, out: Bytes) -> None:
    """Clear the voxels of a turned brick, between `low` and `high`, where `where` has no data."""
    for plane in range(low[0], high[0]):
        for row in range(low[1], high[1]):
            column = low[2]
            while column < high[2]:
                position = corner[2] + column
                slot, offset = _locate(where, corner[0] + plane, corner[1] + row, position)
                run = min(where.brick[2] - position % where.brick[2], high[2] - column)
                target = (plane * brick[1] + row) * brick[2] + column
                for n in range(run):
                    seen = 0
                    for channel in range(where.slots.shape[0]):
                        seen |= where.slots[channel, slot, offset + n * where.voxel_strides[2]]
                    if not seen:
                        for channel in range(out.shape[0]):
                            out[channel, 0, target + n] = 0
                column += run


@_kernel
def _add_values(
    voxels: Bytes, slot: int, low: int, high: int, maximum: Bytes, total: Int32s, squares: Int32s
) -> None:
    pixels = total.shape[1]
    for channel in range(voxels.shape[0]):
        planes = voxels[channel, slot].reshape(-1, pixels)
        for plane in range(low, high):
            if len(maximum):
                for n in range(pixels):
                    maximum[channel, n] = max(maximum[channel, n], planes[plane, n])
            if len(total):
                for n in range(pixels):
                    total[channel, n] += planes[plane, n]
            if len(squares):
                for n in range(pixels):
                    squares[channel, n] += np.int32(planes[plane, n]) * np.int32(planes[plane, n])


@_kernel
def _add_count(voxels: Bytes, slot: int, low: int, high: int, seen: Bytes, count: Int32s) -> None:
    pixels, last = len(seen), voxels.shape[0] - 1
    for plane in range(low, high):
        base = plane * pixels
        if last > 1:
            for n in range(pixels):
                seen[n] = voxels[0, slot, np.uint64(base + n)]
            for channel in range(1, last):
                for n in range(pixels):
                    seen[n] |= voxels[channel, slot, np.uint64(base + n)]
        others = seen if last > 1 else voxels[0, slot, base : base + pixels]
        for n in range(pixels):
            count[0, n] += (others[n] | voxels[last, slot, np.uint64(base + n)]) != 0


@_kernel
def _add_products(voxels: Bytes, slot: int, low: int, high: int, products: Int64s) -> None:
    pixels = products.shape[1]
    zero, unit = np.float32(NORMAL_ZERO), np.float32(NORMAL_UNIT**2)
    nx, ny = voxels[0, slot].reshape(-1, pixels), voxels[1, slot].reshape(-1, pixels)
    for first in range(low, high, _FLOAT_RUN):
        xx, yy = np.zeros(pixels, np.float32), np.zeros(pixels, np.float32)
        xy, xz, yz = np.zeros_like(xx), np.zeros_like(xx), np.zeros_like(xx)
        for plane in range(first, min(first + _FLOAT_RUN, high)):
            for n in range(pixels):
                x, y = np.float32(nx[plane, n]) - zero, np.float32(ny[plane, n]) - zero
                in_plane = x * x + y * y
                length = max(in_plane, unit)
                z = np.sqrt(length - in_plane)
                weight = np.float32((nx[plane, n] | ny[plane, n]) != 0) / length
                wx, wy = x * weight, y * weight
                xx[n] += wx * x
                yy[n] += wy * y
                xy[n] += wx * y
                xz[n] += wx * z
                yz[n] += wy * z
        for part, sums in enumerate((xx, yy, xy, xz, yz)):
            for n in range(pixels):
                products[part, n] += np.int32(sums[n] * np.float32(PRODUCT_SCALE))


@_kernel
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
                out[part, top + row, np.uint64(target + n)] = tile[part, np.uint64(source + n)]
        for n in range(tile.shape[1]):
            tile[part, n] = 0


@_kernel
def reduce(
    first: int,
    last: int,
    pool: Layout,
    where: Layout,
    masked: bool,
    start: Shape,
    stop: Shape,
    maximum: Bytes,
    total: Int32s,
    squares: Int32s,
    count: Int32s,
    products: Int64s,
) -> None:
    """Reduce brick columns `first` to `last`. Each sums into a tile that stays in the cache."""
    depth, height, width = pool.brick
    pixels, channels = height * width, pool.slots.shape[0]
    across = (stop[2] - 1) // width - start[2] // width + 1
    in_place = not masked and pool.voxel_strides == (pixels, width, 1)
    turned = np.zeros((channels, 1, 0 if in_place else depth * pixels), np.uint8)
    seen = np.zeros(pixels, np.uint8)
    tile_maximum = np.zeros((len(maximum), pixels), np.uint8)
    tile_total = np.zeros((len(total), pixels), np.int32)
    tile_squares = np.zeros((len(squares), pixels), np.int32)
    tile_count = np.zeros((len(count), pixels), np.int32)
    tile_products = np.zeros((len(products), pixels), np.int64)

    for index in range(first, last):
        row, column = start[1] // height + index // across, start[2] // width + index % across
        top, left = row * height, column * width
        low = (0, max(start[1] - top, 0), max(start[2] - left, 0))
        high = (0, min(stop[1] - top, height), min(stop[2] - left, width))
        cell = row * pool.table_strides[1] + column * pool.table_strides[2]
        for layer in range(start[0] // depth, (stop[0] - 1) // depth + 1):
            slot = int(pool.table[cell + layer * pool.table_strides[0]])
            if slot <= 0:
                continue
            front = layer * depth
            near, far = max(start[0] - front, 0), min(stop[0] - front, depth)
            voxels = pool.slots
            if not in_place:
                _turn(pool, slot, near, far, turned)
                voxels, slot = turned, 0
            if masked:
                inside = (near, low[1], low[2]), (far, high[1], high[2])
                _mask(where, pool.brick, (front, top, left), inside[0], inside[1], turned)
            _add_values(voxels, slot, near, far, tile_maximum, tile_total, tile_squares)
            if len(count):
                _add_count(voxels, slot, near, far, seen, tile_count)
            if len(products):
                _add_products(voxels, slot, near, far, tile_products)
        top, left = top - start[1], left - start[2]
        _paste(tile_maximum, width, low, high, top, left, maximum)
        _paste(tile_total, width, low, high, top, left, total)
        _paste(tile_squares, width, low, high, top, left, squares)
        _paste(tile_count, width, low, high, top, left, count)
        _paste(tile_products, width, low, high, top, left, products)


@_kernel
def principal_axes(first: int, last: int, products: Int64s, count: Int32s, out: Floats) -> None:
    for n in range(first, last):
        if count[n] == 0:
            for part in range(4):
                out[part, n] = np.nan
            continue
        scale = 1 / (float(count[n]) * PRODUCT_SCALE)
        xx, yy, xy = products[0, n] * scale, products[1, n] * scale, products[2, n] * scale
        z, y, x, rest = _leading_axis(xx, yy, xy, products[3, n] * scale, products[4, n] * scale)
        length = np.sqrt(z * z + y * y + x * x)
        out[0, n], out[1, n], out[2, n] = z / length, y / length, x / length
        out[3, n] = np.degrees(np.arcsin(np.sqrt(min(max(rest, 0.0), 1.0))))
