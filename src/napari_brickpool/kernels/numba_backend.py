"""The CPU back end: numba kernels on plain threads."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import torch
from torch import Tensor

from napari_brickpool.kernels import numba_kernels
from napari_brickpool.kernels.interface import (
    Bricks,
    Totals,
    Want,
    depth_first,
    preview_size,
    voxel_strides,
)
from napari_brickpool.region import Region, Shape

_VOXELS_WORTH_A_THREAD = 2**20
_SHARES_PER_THREAD = 8
"""Occupancy is uneven, so threads take several small shares each."""


def gather(bricks: Bricks, points: Tensor) -> Tensor:
    out = bricks.slots.new_empty((len(points), bricks.channels))
    bounds = bricks.region.start, bricks.region.stop
    arguments = _layout(bricks), *bounds, points.contiguous().numpy(), out.numpy()
    _share(numba_kernels.gather, len(points), 16, *arguments)
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = bricks.slots.new_zeros((bricks.channels, *shape))
    lines = shape[0] * shape[1]
    _share(numba_kernels.read, lines, shape[2] + 16, _layout(bricks), start, step, out.numpy())
    return out


def reduce(bricks: Bricks, region: Region, axis: int, want: Want, where: Bricks | None) -> Totals:
    totals = Totals.blank(bricks, preview_size(region, axis), want)
    layers, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    _share(
        numba_kernels.reduce,
        rows * columns,
        layers * math.prod(bricks.brick),
        _layout(bricks, axis),
        _layout(where or bricks, axis),
        where is not None,
        depth_first(region.start, axis),
        depth_first(region.stop, axis),
        *(part.numpy() for part in totals.parts),
    )
    return totals


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    out = products.new_empty((4, *products.shape[1:]), dtype=torch.float32)
    arrays = products.flatten(1).numpy(), count.flatten().numpy(), out.flatten(1).numpy()
    _share(numba_kernels.principal_axes, count.numel(), 64, *arrays)
    return out


def _layout(bricks: Bricks, axis: int = 0) -> numba_kernels.Layout:
    return numba_kernels.Layout(
        bricks.slots.numpy(),
        bricks.table.view(-1).numpy(),
        depth_first(bricks.table.stride(), axis),
        depth_first(bricks.brick, axis),
        depth_first(voxel_strides(bricks.brick), axis),
    )


def _share(kernel: Callable[..., None], items: int, voxels_each: int, *arguments: object) -> None:
    """Run `kernel(first, last, *arguments)` over all items, on as many threads as pay."""
    threads = min(torch.get_num_threads(), items, items * voxels_each // _VOXELS_WORTH_A_THREAD)
    if threads <= 1:
        kernel(0, items, *arguments)
        return
    shares = min(threads * _SHARES_PER_THREAD, items)
    edges = [items * share // shares for share in range(shares + 1)]
    # Threads of this call alone: a lasting executor would hang in a forked data loader.
    with ThreadPoolExecutor(threads) as executor:
        for future in [executor.submit(kernel, *share, *arguments) for share in pairwise(edges)]:
            future.result()
