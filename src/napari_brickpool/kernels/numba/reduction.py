"""Reduce columns of bricks on the CPU. One set of loops serves all three axes."""

import numpy as np
from numpy import float32, int32, uint8, uint64
from numpy.typing import NDArray

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.constants import Flags
from napari_brickpool.kernels.numba.simd import LANES, STRIP
from napari_brickpool.kernels.numba.sums import add_brick, add_products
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
    picks: Flags,
    start: Shape,
    stop: Shape,
    maximum: Bytes,
    total: Int64s,
    squares: Int64s,
    count: Int32s,
    products: Int64s,
    inverted_min: Bytes,
) -> None:
    """Reduce brick columns `first` to `last`. Each sums into a tile that stays in the cache.

    With no `picks` all slices count.
    """
    depth, height, width = pool.brick
    pixels, size = height * width, depth * height * width
    if pool.voxel_strides == (pixels, width, 1):
        is_in_strips = pixels % STRIP == 0
    else:
        is_in_strips = pool.voxel_strides[2] == 1 and width % STRIP == 0 and not len(products)
    in_place = is_in_strips and not masked
    view = pool if in_place else room_to_turn(pool)
    spare = room_to_turn(where) if masked and where.brick == pool.brick else where
    float_sums = np.zeros((len(products), pixels + LANES), float32)
    tile_maximum = np.zeros((len(maximum), pixels + STRIP), uint8)
    tile_total = np.zeros((len(total), pixels + STRIP), int32)
    tile_squares = np.zeros((len(squares), pixels + STRIP), int32)
    tile_count = np.zeros((len(count), pixels + STRIP), int32)
    tile_products = np.zeros((len(products), pixels), np.int64)
    tile_inverted_min = np.zeros((len(inverted_min), pixels + STRIP), uint8)
    tiles = tile_maximum, tile_total, tile_squares, tile_count, tile_inverted_min
    nearest, farthest, per_layer = start[0] // depth, (stop[0] - 1) // depth, pool.table_strides[0]

    for index in range(first, last):
        row, column, cell = _column(pool, start, stop, index)
        next_column = _column(pool, start, stop, min(index + 1, last - 1))[2] + nearest * per_layer
        top, left = row * height, column * width
        low = (0, max(start[1] - top, 0), max(start[2] - left, 0))
        high = (0, min(stop[1] - top, height), min(stop[2] - left, width))
        for layer in range(nearest, farthest + 1):
            brick = pool.table[cell + layer * per_layer] * size
            if brick <= 0:
                continue
            following = cell + (layer + 1) * per_layer if layer < farthest else next_column
            ahead, front = pool.table[following] * size, layer * depth
            near, far = max(start[0] - front, 0), min(stop[0] - front, depth)
            near = _next_with(picks, True, front - start[0], near, far)
            if near == far:
                continue
            if not in_place:
                turn(pool, brick, near, far, view, ahead)
                brick = 0
            if masked:
                inside = (near, low[1], low[2]), (far, high[1], high[2])
                mask(where, spare, view, (front, top, left), inside[0], inside[1])
            while near < far:
                end = _next_with(picks, False, front - start[0], near, far)
                add_brick(view, brick, near, end, tiles, pool, ahead)
                if len(products):
                    add_products(view, brick, near, end, float_sums, tile_products)
                near = _next_with(picks, True, front - start[0], end, far)
        top, left = top - start[1], left - start[2]
        _paste(tile_maximum, width, low, high, top, left, maximum)
        _paste(tile_total, width, low, high, top, left, total)
        _paste(tile_squares, width, low, high, top, left, squares)
        _paste(tile_count, width, low, high, top, left, count)
        _paste(tile_products, width, low, high, top, left, products)
        _paste(tile_inverted_min, width, low, high, top, left, inverted_min)
