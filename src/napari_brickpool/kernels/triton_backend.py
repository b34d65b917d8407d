"""The CUDA back end: launches the Triton kernels."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from napari_brickpool.kernels import torch_backend, triton_kernels, triton_reduce
from napari_brickpool.kernels.interface import (
    MAX_DEPTH,
    Bricks,
    Decoding,
    Totals,
    Want,
    depth_first,
    preview_size,
    voxel_strides,
)
from napari_brickpool.kernels.triton_tuning import Tiling, choose_tiling
from napari_brickpool.region import Region, Shape

if torch.version.hip:
    raise ImportError("its kernels use NVIDIA's own instructions")

_BLOCK = 512
_GATHER_BLOCK = 128
"""One point for each thread: a gather waits on three reads in a row."""
_compiled_gathers: dict[object, Any] = {}

look_up = torch_backend.look_up


def gather(bricks: Bricks, points: Tensor) -> Tensor:
    slots, table, count = bricks.slots, bricks.table, points.shape[0]
    channels, slot_count, _ = slots.shape
    out = slots.new_empty((count, channels))
    arguments = (
        *(slots, table, slot_count, *table.stride(), *bricks.region.start, *bricks.region.stop),
        *(points, count, *points.stride(), out),
        *(bricks.brick, voxel_strides(bricks.brick), channels, _GATHER_BLOCK),
    )
    # Triton's own search for the compiled kernel takes longer than a small gather.
    key = slots.get_device(), bricks.brick, channels, points.dtype
    grid = -(-count // _GATHER_BLOCK), 1, 1
    with _on_card(slots):
        if compiled := _compiled_gathers.get(key):
            compiled[grid](*arguments)
        else:
            _compiled_gathers[key] = triton_kernels.gather[grid](*arguments)
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = bricks.slots.new_empty((bricks.channels, *shape))
    size = out[0].numel()
    arguments = *_memory(bricks), *start, *step, *shape[1:], size, out, *_geometry(bricks)
    _for_each(size, triton_kernels.read, *arguments)
    return out


def reduce(bricks: Bricks, region: Region, axis: int, want: Want, where: Bricks | None) -> Totals:
    def reduce_all(tiling: Tiling) -> Totals:
        low, high = bricks.region.start[axis], bricks.region.stop[axis]
        whole = bricks.region.along(axis, low, min(high, low + MAX_DEPTH))
        return _reduce(bricks, whole, axis, want, None, tiling)

    with _on_card(bricks.slots):
        tiling = choose_tiling(bricks, axis, want, reduce_all)
        return _reduce(bricks, region, axis, want, where, tiling)


def decode(statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
    values = totals.maximum if statistic == "max" else totals.total
    out = torch.empty_like(values, dtype=torch.float32)
    size = totals.count.numel()
    arguments = values, totals.squares, totals.count, size, *decoding, out, statistic, len(out)
    _for_each(size, triton_kernels.decode, *arguments)
    return out


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    out = products.new_empty((4, *products.shape[1:]), dtype=torch.float32)
    _for_each(count.numel(), triton_kernels.principal_axes, products, count, count.numel(), out)
    return out


def _reduce(
    bricks: Bricks, region: Region, axis: int, want: Want, where: Bricks | None, tiling: Tiling
) -> Totals:
    totals = Totals.blank(bricks, preview_size(region, axis), want)
    _, height, width = depth_first(bricks.brick, axis)
    _, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    where_brick, where_strides, where_channels = _geometry(where or bricks, axis)
    is_aligned = (where or bricks).brick == bricks.brick
    channels = 1 if want == Want.COUNT else bricks.channels
    for first_channel in range(0, channels, 2):
        triton_reduce.reduce[(rows * columns * -(-height * width // tiling.pixels),)](
            *_memory(bricks, axis),
            *_memory(where or bricks, axis),
            *depth_first(region.start, axis),
            *depth_first(region.stop, axis),
            *totals.parts,
            *_geometry(bricks, axis),
            WHERE_BRICK=where_brick,
            WHERE_STRIDES=where_strides,
            WHERE_CHANNELS=where_channels if where else 0,
            WHERE_ALIGNED=where is not None and is_aligned,
            FIRST_CHANNEL=first_channel,
            MAXIMUM=Want.MAXIMUM in want,
            TOTAL=Want.TOTAL in want,
            SQUARES=Want.SQUARES in want,
            COUNT=Want.COUNT in want and first_channel == 0,
            PRODUCTS=Want.PRODUCTS in want,
            WORDS=is_aligned and bricks.brick[2] % 4 == 0,
            RUN=tiling.run,
            PIXELS=tiling.pixels,
            UNROLL=tiling.unroll,
            num_warps=tiling.warps,
        )
    return totals


def _for_each(size: int, kernel: dict[object, Callable[..., None]], *arguments: Any) -> None:
    with _on_card(arguments[0]):
        kernel[(-(-size // _BLOCK),)](*arguments, _BLOCK)


def _on_card(tensor: Tensor) -> AbstractContextManager[object]:
    """Triton launches on the current card."""
    index = tensor.get_device()
    return nullcontext() if index == torch.cuda.current_device() else torch.cuda.device(index)


def _memory(bricks: Bricks, axis: int = 0) -> tuple[Tensor, Tensor, int, int, int, int]:
    table_strides = depth_first(bricks.table.stride(), axis)
    return bricks.slots, bricks.table, bricks.slots.shape[1], *table_strides


def _geometry(bricks: Bricks, axis: int = 0) -> tuple[Shape, Shape, int]:
    strides = voxel_strides(bricks.brick)
    return depth_first(bricks.brick, axis), depth_first(strides, axis), bricks.channels
