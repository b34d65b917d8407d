"""Reduce columns of bricks on the CPU. One set of loops serves all three axes."""

import numpy as np
from numpy import int32, uint8, uint64
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import Flags
from napari_brickpool.kernels.numba.simd import CACHE_LINE, HALF, STRIP, prefetch
from napari_brickpool.kernels.numba.sums import Ahead, Brick, add_brick
from napari_brickpool.kernels.numba.transposition import mask, room_to_turn, turn
from napari_brickpool.kernels.numba.voxelwise import (
    Bytes,
    Int32s,
    Int64s,
    Layout,
    allocating_kernel,
    inlined,
    kernel,
)


@inlined
def _column(pool: Layout, start: Shape, stop: Shape, index: int) -> tuple[int, int, int]:
    """Give the row and column of a region's brick column `index`, and its first table cell."""
    _, height, width = pool.brick
    across = (stop[2] - 1) // width - start[2] // width + 1
    row, column = start[1] // height + index // across, start[2] // width + index % across
    return row, column, row * pool.table_strides[1] + column * pool.table_strides[2]


@kernel
def _next_with(picks: Flags, flag: bool, front: int, plane: int, far: int) -> int:
    """Find the first plane from `plane` on whose pick equals `flag`, or else return `far`."""
    if not len(picks):
        return plane if flag else far
    while plane < far and picks[front + plane] != flag:
        plane += 1
    return plane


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
    """Add the part of a finished tile that is in the region to `out`, and clear the tile."""
    parts, rows, columns = out.shape
    for part in range(parts):
        for row in range(low[1], high[1]):
            source, target = row * width + low[2], left + low[2]
            beside = (part * rows + top + row) * columns + target + width
            for n in range(beside, beside + width, CACHE_LINE // out.itemsize):
                prefetch(out, n)  # the next tile's rows are too many for the processor to foresee
            for n in range(high[2] - low[2]):
                out[part, top + row, uint64(target + n)] += tile[part, uint64(source + n)]
        for n in range(tile.shape[1]):
            tile[part, n] = 0


@kernel
def _negate(tile: NDArray[np.integer]) -> None:
    for part in range(tile.shape[0]):
        for n in range(tile.shape[1]):
            tile[part, n] = -tile[part, n]


@allocating_kernel
def reduce(
    first: int,
    last: int,
    pool: Layout,
    where: Layout,
    masked: bool,
    picks: Flags,
    start: Shape,
    stop: Shape,
    spans: Int64s,
    leaving: int,
    maximum: Bytes,
    total: Int64s,
    squares: Int64s,
    count: Int32s,
    products: Int64s,
    inverted_min: Bytes,
) -> None:
    """Reduce brick columns `first` to `last`. Each sums into a tile that stays in the cache.

    Each row of `spans` is a range of slices. The first `leaving` of them are taken off the totals,
    and the others are added. A maximum needs totals of zeros. With no `picks` all slices count.
    """
    depth, height, width = pool.brick
    pixels, size = height * width, depth * height * width
    is_in_strips = pool.voxel_strides == (pixels, width, 1) and pixels % HALF == 0
    is_in_strips |= pool.voxel_strides[2] == 1 and width % HALF == 0
    # One channel in the same bricks is read beside the voxels. Any other mask is applied to a copy.
    is_beside = masked and where.brick == pool.brick and where.channels == 1
    in_place = is_in_strips and masked == is_beside
    view = pool if in_place else room_to_turn(pool)
    spare = room_to_turn(where) if masked and not in_place and where.brick == pool.brick else where
    flags = spare.voxels[: len(spare.voxels) * is_beside]
    tile_maximum = np.zeros((len(maximum), pixels + STRIP), uint8)
    tile_total = np.zeros((len(total), pixels + STRIP), int32)
    tile_squares = np.zeros((len(squares), pixels + STRIP), int32)
    tile_count = np.zeros((len(count), pixels + STRIP), int32)
    tile_products = np.zeros((len(products), pixels + STRIP), np.int64)
    tile_inverted_min = np.zeros((len(inverted_min), pixels + STRIP), uint8)
    tiles = tile_maximum, tile_total, tile_squares, tile_count, tile_inverted_min, tile_products
    per_layer = pool.table_strides[0]

    for index in range(first, last):
        row, column, cell = _column(pool, start, stop, index)
        next_column = _column(pool, start, stop, min(index + 1, last - 1))[2]
        top, left = row * height, column * width
        low = (0, max(start[1] - top, 0), max(start[2] - left, 0))
        high = (0, min(stop[1] - top, height), min(stop[2] - left, width))
        is_empty = True
        for span in range(len(spans)):
            nearest, farthest = spans[span, 0] // depth, (spans[span, 1] - 1) // depth
            after = next_column + nearest * per_layer
            for layer in range(nearest, farthest + 1):
                here = cell + layer * per_layer
                brick = pool.table[here] * size
                if brick <= 0:
                    continue
                following = cell + (layer + 1) * per_layer if layer < farthest else after
                ahead, front = pool.table[following] * size, layer * depth
                near, far = max(spans[span, 0] - front, 0), min(spans[span, 1] - front, depth)
                near = _next_with(picks, True, front - start[0], near, far)
                if near == far:
                    continue
                own = mask_ahead = 0
                if is_beside:  # both tables cover the whole array, so they have the same cells
                    own, mask_ahead = where.table[here] * size, where.table[following] * size
                    if own <= 0:
                        continue
                is_empty, rest = False, Ahead(pool, ahead, where.voxels, mask_ahead, 0)
                if not in_place:  # turning fetches one half of the next brick, and adding the other
                    turn(pool, brick, near, far, view, ahead)
                    if is_beside:
                        turn(where, own, near, far, spare, mask_ahead)
                    rest = Ahead(pool, ahead + size // 2, where.voxels, mask_ahead + size // 2, 1)
                    brick = own = 0
                if masked and not is_beside:
                    inside = (near, low[1], low[2]), (far, high[1], high[2])
                    mask(where, spare, view, (front, top, left), inside[0], inside[1])
                while near < far:
                    end = _next_with(picks, False, front - start[0], near, far)
                    add_brick(Brick(view, brick, flags, own), near, end, tiles, rest)
                    near = _next_with(picks, True, front - start[0], end, far)
            if span == leaving - 1 and not is_empty:
                _negate(tile_total)
                _negate(tile_squares)
                _negate(tile_count)
                _negate(tile_products)
        if is_empty:
            continue
        top, left = top - start[1], left - start[2]
        _paste(tile_maximum, width, low, high, top, left, maximum)
        _paste(tile_total, width, low, high, top, left, total)
        _paste(tile_squares, width, low, high, top, left, squares)
        _paste(tile_count, width, low, high, top, left, count)
        _paste(tile_products, width, low, high, top, left, products)
        _paste(tile_inverted_min, width, low, high, top, left, inverted_min)
