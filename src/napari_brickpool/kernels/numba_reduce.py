"""The CPU reduction: its walk over columns of bricks. One set of loops serves all axes."""

import numpy as np
from numpy import float32, int32, uint8, uint64
from numpy.typing import NDArray

from napari_brickpool.kernels.numba_kernels import (
    Bytes,
    Int32s,
    Int64s,
    Layout,
    allocating_kernel,
    copy_run,
    inlined,
    kernel,
    locate,
)
from napari_brickpool.kernels.numba_sums import add_brick, add_products
from napari_brickpool.kernels.numba_vectors import (
    CACHE_LINE,
    LANES,
    STRIP,
    prefetch,
    transpose_block,
)
from napari_brickpool.region import Shape


@inlined
def _room_to_turn(pool: Layout) -> Layout:
    """For one brick, with planes padded so that they fall into different sets of the cache."""
    depth, height, width = pool.brick
    per_plane = height * width + CACHE_LINE
    voxels, strides = np.zeros(pool.channels * depth * per_plane, uint8), (per_plane, width, 1)
    return Layout(
        voxels,
        pool.channels,
        depth * per_plane,
        pool.table,
        pool.table_strides,
        pool.brick,
        strides,
    )


@kernel
def _turn(pool: Layout, brick: int, near: int, far: int, turned: Layout, ahead: int) -> None:
    """Copy planes `near` to `far` of the brick that starts at `brick`, depth first."""
    depth, height, width = pool.brick
    per_plane, per_row, per_column = pool.voxel_strides
    pixels, voxels, pitch = height * width, pool.voxels, turned.voxel_strides[0]
    for channel in range(pool.channels):
        start, at = channel * pool.per_channel + brick, channel * turned.per_channel
        if per_plane == 1 and per_column == depth and depth % LANES == pixels % LANES == 0:
            for pixel in range(0, pixels, LANES):
                for plane in range(near - near % LANES, far, LANES):
                    source, target = start + pixel * depth + plane, at + plane * pitch + pixel
                    coming = start - brick + ahead + pixel * depth + plane * LANES
                    for line in range(coming, coming + LANES * LANES, CACHE_LINE):
                        prefetch(voxels, line)
                    transpose_block(voxels, source, depth, turned.voxels, target, pitch)
            continue
        for row in range(height):
            for plane in range(near, far):
                source, target = (
                    start + plane * per_plane + row * per_row,
                    at + plane * pitch + row * width,
                )
                copy_run(voxels, source, per_column, turned.voxels, target, width)


@kernel
def _mask(where: Layout, turned: Layout, corner: Shape, low: Shape, high: Shape) -> None:
    """Clear the turned voxels, between `low` and `high`, at which `where` has no data."""
    per_plane, per_row, _ = turned.voxel_strides
    for plane in range(low[0], high[0]):
        for row in range(low[1], high[1]):
            column = low[2]
            while column < high[2]:
                position = corner[2] + column
                voxel = locate(where, corner[0] + plane, corner[1] + row, position)
                run = min(where.brick[2] - position % where.brick[2], high[2] - column)
                target = plane * per_plane + row * per_row + column
                for n in range(run):
                    seen, source = 0, voxel + n * where.voxel_strides[2]
                    for channel in range(where.channels):
                        seen |= where.voxels[channel * where.per_channel + source]
                    for channel in range(0 if seen else turned.channels):
                        turned.voxels[channel * turned.per_channel + target + n] = 0
                column += run


@inlined
def _column(pool: Layout, start: Shape, stop: Shape, index: int) -> tuple[int, int, int]:
    """The row and column of a region's brick column `index`, and its first cell in the table."""
    _, height, width = pool.brick
    across = (stop[2] - 1) // width - start[2] // width + 1
    row, column = start[1] // height + index // across, start[2] // width + index % across
    return row, column, row * pool.table_strides[1] + column * pool.table_strides[2]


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
    if pool.voxel_strides == (pixels, width, 1):
        is_in_strips = pixels % STRIP == 0
    else:
        is_in_strips = pool.voxel_strides[2] == 1 and width % STRIP == 0 and not len(products)
    in_place = is_in_strips and not masked
    view = pool if in_place else _room_to_turn(pool)
    float_sums = np.zeros((len(products), pixels + LANES), float32)
    tile_maximum = np.zeros((len(maximum), pixels + STRIP), uint8)
    tile_total = np.zeros((len(total), pixels + STRIP), int32)
    tile_squares = np.zeros((len(squares), pixels + STRIP), int32)
    tile_count = np.zeros((len(count), pixels + STRIP), int32)
    tile_products = np.zeros((len(products), pixels), np.int64)
    tiles = tile_maximum, tile_total, tile_squares, tile_count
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
            if not in_place:
                _turn(pool, brick, near, far, view, ahead)
                brick = 0
            if masked:
                inside = (near, low[1], low[2]), (far, high[1], high[2])
                _mask(where, view, (front, top, left), inside[0], inside[1])
            add_brick(view, brick, near, far, tiles, pool, ahead)
            if len(products):
                add_products(view, brick, near, far, float_sums, tile_products)
        top, left = top - start[1], left - start[2]
        _paste(tile_maximum, width, low, high, top, left, maximum)
        _paste(tile_total, width, low, high, top, left, total)
        _paste(tile_squares, width, low, high, top, left, squares)
        _paste(tile_count, width, low, high, top, left, count)
        _paste(tile_products, width, low, high, top, left, products)
