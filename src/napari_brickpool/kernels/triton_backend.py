"""The CUDA back end: launches the Triton kernels."""

import torch
import triton
from torch import Tensor

from napari_brickpool.kernels import triton_kernels
from napari_brickpool.kernels.interface import (
    Bricks,
    Totals,
    Want,
    depth_first,
    preview_size,
    voxel_strides,
)
from napari_brickpool.region import Region, Shape

_BLOCK = 512


def gather(bricks: Bricks, points: Tensor) -> Tensor:
    out = bricks.slots.new_empty((len(points), bricks.channels))
    with torch.cuda.device(out.get_device()):
        triton_kernels.gather[(-(-len(points) // _BLOCK),)](
            *_memory(bricks),
            *bricks.region.start,
            *bricks.region.stop,
            points,
            len(points),
            *points.stride(),
            out,
            *_geometry(bricks),
            _BLOCK,
        )
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = bricks.slots.new_empty((bricks.channels, *shape))
    size = out[0].numel()
    with torch.cuda.device(out.get_device()):
        triton_kernels.read[(-(-size // _BLOCK),)](
            *_memory(bricks), *start, *step, *shape[1:], size, out, *_geometry(bricks), _BLOCK
        )
    return out


def reduce(bricks: Bricks, region: Region, axis: int, want: Want, where: Bricks | None) -> Totals:
    totals = Totals.blank(bricks, preview_size(region, axis), want)
    _, height, width = depth_first(bricks.brick, axis)
    _, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    pixels, run, unroll, warps = _tiling(bricks.brick, axis, want)
    where_brick, where_strides, where_channels = _geometry(where or bricks, axis)
    channels = 1 if want == Want.COUNT else bricks.channels
    with torch.cuda.device(bricks.slots.get_device()):
        for first_channel in range(0, channels, 2):
            triton_kernels.reduce[(rows * columns * -(-height * width // pixels),)](
                *_memory(bricks, axis),
                *_memory(where or bricks, axis),
                *depth_first(region.start, axis),
                *depth_first(region.stop, axis),
                *totals.parts,
                *_geometry(bricks, axis),
                WHERE_BRICK=where_brick,
                WHERE_STRIDES=where_strides,
                WHERE_CHANNELS=where_channels if where else 0,
                WHERE_ALIGNED=where is not None and where.brick == bricks.brick,
                FIRST_CHANNEL=first_channel,
                MAXIMUM=Want.MAXIMUM in want,
                TOTAL=Want.TOTAL in want,
                SQUARES=Want.SQUARES in want,
                COUNT=Want.COUNT in want and first_channel == 0,
                PRODUCTS=Want.PRODUCTS in want,
                PIXELS=pixels,
                RUN=run,
                UNROLL=unroll,
                num_warps=warps,
            )
    return totals


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    out = products.new_empty((4, *products.shape[1:]), dtype=torch.float32)
    size = count.numel()
    with torch.cuda.device(out.get_device()):
        triton_kernels.principal_axes[(-(-size // _BLOCK),)](products, count, size, out, _BLOCK)
    return out


def _tiling(brick: Shape, axis: int, want: Want) -> tuple[int, int, int, int]:
    """Pixels per program, voxels along the depth per load, loads per step, and warps.

    The fastest of a sweep over 32³ bricks on an H200.
    """
    depth, height, width = (triton.next_power_of_2(side) for side in depth_first(brick, axis))
    if axis != 2:
        return min(height * width, 512), 1, min(depth, 8), 4
    pixels, warps = (128, 4) if Want.PRODUCTS in want else (64, 1)
    return min(height * width, pixels), min(depth, 32), 1, warps


def _memory(bricks: Bricks, axis: int = 0) -> tuple[Tensor, Tensor, int, int, int, int]:
    table_strides = depth_first(bricks.table.stride(), axis)
    return bricks.slots, bricks.table, bricks.slots.shape[1], *table_strides


def _geometry(bricks: Bricks, axis: int = 0) -> tuple[Shape, Shape, int]:
    strides = voxel_strides(bricks.brick)
    return depth_first(bricks.brick, axis), depth_first(strides, axis), bricks.channels
