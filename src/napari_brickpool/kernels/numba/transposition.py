"""Copy a brick depth first on the CPU, and mask the copy."""

import numpy as np
from numpy import uint8

from napari_brickpool.core.region import Shape
from napari_brickpool.kernels.numba.simd import (
    CACHE_LINE,
    HALF,
    LANES,
    STRIP,
    load,
    only_where,
    prefetch,
    store,
    transpose_block,
)
from napari_brickpool.kernels.numba.sums import any_channel
from napari_brickpool.kernels.numba.voxelwise import Layout, copy_run, inlined, kernel, locate


@inlined
def room_to_turn(pool: Layout) -> Layout:
    """Allocate one transposed brick, with planes padded to fall into different cache sets."""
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
def turn(pool: Layout, brick: int, near: int, far: int, turned: Layout, ahead: int) -> None:
    """Copy planes `near` to `far` of the brick that starts at `brick`, depth first.

    Meanwhile it may fetch the first half of the brick that starts at `ahead`.
    """
    depth, height, width = pool.brick
    per_plane, per_row, per_column = pool.voxel_strides
    pixels, voxels, pitch = height * width, pool.voxels, turned.voxel_strides[0]
    for channel in range(pool.channels):
        start, at = channel * pool.per_channel + brick, channel * turned.per_channel
        if per_plane == 1 and per_column == depth and depth % LANES == pixels % HALF == 0:
            for pixel in range(0, pixels, HALF):
                for plane in range(near - near % LANES, far, LANES):
                    source, target = start + pixel * depth + plane, at + plane * pitch + pixel
                    coming = start - brick + ahead + (pixel * depth + plane * HALF) // 2
                    for line in range(coming, coming + HALF * LANES // 2, CACHE_LINE):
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
def mask(
    where: Layout, spare: Layout, turned: Layout, corner: Shape, low: Shape, high: Shape
) -> None:
    """Clear the turned voxels, between `low` and `high`, at which `where` has no data.

    `spare` is room to turn a brick of `where`, and is needed if both have one shape.
    """
    per_plane, per_row, _ = turned.voxel_strides
    if where.brick == turned.brick:
        brick = locate(where, corner[0], corner[1], corner[2])
        turn(where, brick, low[0], high[0], spare, brick)
        for plane in range(low[0] * per_plane, high[0] * per_plane, per_plane):
            for source in range(plane, plane + turned.brick[1] * per_row, STRIP):
                strip = any_channel(spare, source, source + HALF)
                for at in range(source, len(turned.voxels), turned.per_channel):
                    store(turned.voxels, at, only_where(load(turned.voxels, at), strip))
        return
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
