"""The CUDA back end: launches the Triton kernels."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Region, Shape
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.sidecar.checksums import blank_checksum
from napari_brickpool.kernels.bricks import (
    Bricks,
    depth_first,
    histogram_bins,
    preview_size,
    voxel_strides,
)
from napari_brickpool.kernels.constants import MAX_DEPTH, Flags
from napari_brickpool.kernels.interface import Decoding, Filters, Rays, SampleBounds
from napari_brickpool.kernels.torch import backend as torch_backend
from napari_brickpool.kernels.torch import stencils as torch_stencils
from napari_brickpool.kernels.totals import (
    Accumulators,
    Totals,
    WideTotals,
    decoded_type,
    ray_totals,
)
from napari_brickpool.kernels.triton import (
    casting,
    reduction,
    sampling,
    stencils,
    tallies,
    voxelwise,
    wide,
)
from napari_brickpool.kernels.triton.checksums import LANES, lane_tables, sum_bricks
from napari_brickpool.kernels.triton.tuning import Tiling, candidates, choose, wide_candidates
from napari_brickpool.model.results import Limits

if torch.version.hip:
    raise ImportError("its kernels use NVIDIA's own instructions")

POOL_WORTH_TUNING = 512 * MIB
"""Smaller pools are not tuned: they are quick anyway, and the cache would skew the timings."""
LAUNCH_WORTH_TUNING = 2**21
"""Launches of fewer elements are not tuned, since the launch itself takes most of the time."""
BLOCKS = {
    "gather": (128, 256, 512),
    "sample": (128, 256),
    "read": (512, 256, 1024),
    "decode": (512, 128, 1024),
    "principal_axes": (512, 128, 256),
    "colour_directions": (512,),
    "correlate": (256, 128, 512),
    "leading_directions": (256,),
    "laplacian": (256,),
}
"""For each kernel, the block sizes to try, in elements for a program of 128 threads."""

_LONGEST_TRIAL = 2**24
_LANES = 8
"""16-bit voxels in one load. Floats do not share their sums, which slows their stdev."""
_HISTOGRAM_COPIES = {2**8: 1024, 2**16: 16}
"""The number of histogram copies, by bins. All copies together fit the GPU's cache."""
_RAY_TILE = 4, 8
"""The rows and columns of rays in one warp."""
_CROSSED_RUN = 4
"""Rays that meet every voxel pass over so many planes three times, while those are in the cache."""
_compiled: dict[tuple[object, int], Any] = {}

extremes, look_up, slide = torch_backend.extremes, torch_backend.look_up, None
encode_directions = torch_backend.encode_directions
listed_laplacian = torch_backend.listed_laplacian


def checksums(slots: Tensor, chosen: NDArray[np.int32]) -> NDArray[np.uint32]:
    channels, slot_count, voxels = (slots := slots.view(torch.uint8)).shape
    out = slots.new_empty((channels, len(chosen)), dtype=torch.int32)
    indices, tables = torch.tensor(chosen, device=slots.device), _lane_tables(slots.device)
    with _on_card(slots):
        sum_bricks[len(chosen), channels](slots, slot_count, indices, tables, out, voxels, LANES)
    return out.cpu().numpy().view(np.uint32) ^ np.uint32(blank_checksum(voxels))


@lru_cache
def _lane_tables(device: torch.device) -> Tensor:
    return torch.from_numpy(lane_tables()).to(device)


def gather(bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
    slots, table, count = bricks.slots, bricks.table, points.shape[0]
    channels, slot_count, _ = slots.shape
    out = slots.new_empty((count, channels))
    arguments = (
        *(slots, table, slot_count, *table.stride(), *bricks.region.start, *bricks.region.stop),
        *(*origin, points, count, *points.stride(), out),
        *(bricks.brick, voxel_strides(bricks.brick), channels),
    )
    _for_each(count, "gather", (bricks.brick, channels, slots.dtype, points.dtype), arguments)
    return out


def sample(
    bricks: Bricks, points: Tensor, bounds: SampleBounds, decoding: Decoding | None
) -> Tensor:
    count, as_axes = len(points), decoding is None
    out = points.new_empty((count, 3 if as_axes else bricks.channels), dtype=torch.float32)
    arguments = (
        *(*_memory(bricks), *bricks.region.start, *bricks.region.stop, *bounds.low, *bounds.high),
        *(points, count, *points.stride(), bricks.format.sentinel),
        *(*map(float, decoding or Decoding()), out, *_geometry(bricks), as_axes),
    )
    variant = bricks.brick, bricks.channels, bricks.slots.dtype, points.dtype, as_axes
    _for_each(count, "sample", variant, arguments, sampling)
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = bricks.slots.new_empty((bricks.channels, *shape))
    size = math.prod(shape)
    arguments = *_memory(bricks), *start, *step, *shape[1:], size, out, *_geometry(bricks)
    _for_each(size, "read", (bricks.brick, bricks.channels, out.dtype), arguments)
    return out


def reduce(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
) -> Totals:
    with _on_card(bricks.slots):
        tiling = _tuned(_reduce, candidates(bricks.brick, axis, want), bricks, axis, want)
        return _reduce(bricks, region, axis, want, where, picks, tiling)


def reduce_wide(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
) -> WideTotals:
    options = wide_candidates(bricks.brick, axis, bricks.format.itemsize)
    with _on_card(bricks.slots):
        tiling = _tuned(_reduce_wide, options, bricks, axis, want)
        return _reduce_wide(bricks, region, axis, want, where, picks, tiling)


def cast(
    bricks: Bricks,
    rays: Rays,
    channels: range,
    want: Accumulators,
    where: Bricks | None,
    opaque: Limits = (0, 0),
) -> Totals:
    totals, axis = ray_totals(bricks, rays.size, channels, want), rays.axis
    out = next(filter(len, (totals.maximum, totals.total, totals.products, totals.count)))
    where_brick, where_strides, where_channels = _geometry(where or bricks, axis)
    (height, width), run = rays.size, rays.planes_at_once(bricks.brick)
    run = min(run, _CROSSED_RUN) if rays.ticks > 1 else run
    with _on_card(bricks.slots):
        casting.cast[(-(-height // _RAY_TILE[0]) * -(-width // _RAY_TILE[1]),)](
            *(*_memory(bricks, axis), *_memory(where or bricks, axis), rays.starts, rays.spans),
            *(*rays.slopes, *rays.crossings(run * rays.ticks)[1:], height, width),
            *(channels.start, bricks.format.sentinel, int(not bricks.format.fill_is_data)),
            *(*map(float, opaque), out, totals.count, *_geometry(bricks, axis)),
            *(where_brick, where_strides, where_channels if where else 0),
            *(want.name, len(channels), len(totals.count), run, rays.ticks, *_RAY_TILE),
            num_warps=1,
        )
    return totals


def first_hits(
    bricks: Bricks, rays: Rays, channel: int, opaque: Limits, where: Bricks | None
) -> Tensor:
    return cast(bricks, rays, range(channel, channel + 1), Accumulators(0), where, opaque).count[0]


def histogram(bricks: Bricks, region: Region, where: Bricks | None, channel: int) -> Tensor:
    bins = histogram_bins(bricks, channel)
    out = bricks.slots.new_zeros((_HISTOGRAM_COPIES[bins], bins), dtype=torch.int64)
    _tally(bricks, region, 0, where, (out, 0, out), CHANNEL=channel, BINS=bins, COPIES=len(out))
    return out.sum(0)


def weigh(
    bricks: Bricks, region: Region, axis: int, where: Bricks | None, weights: Tensor, unit: int
) -> Tensor:
    out = weights.new_zeros((2, region.shape[axis]))
    _tally(bricks, region, axis, where, (weights, unit, out), CHANNEL=0, BINS=0, COPIES=1)
    return out


def decode(statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
    values = totals.maximum if statistic == "max" else totals.total
    out = torch.empty_like(values, dtype=decoded_type(statistic, totals))
    size, meaning = out.numel() // len(out), map(float, decoding)
    arguments = values, totals.squares, totals.count, size, *meaning, out, statistic, len(out)
    _for_each(size, "decode", (statistic, len(out), values.dtype), arguments)
    return out


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    out = products.new_empty((4, *products.shape[1:]), dtype=torch.float32)
    _for_each(count.numel(), "principal_axes", None, (products, count, count.numel(), out))
    return out


def directions(values: Tensor, filters: Filters, least_traces: Tensor) -> Tensor:
    return torch_stencils.directions(values, filters, least_traces, _correlate, _leading_directions)


def _correlate(values: Tensor, axis: int, taps: Tensor) -> Tensor:
    assert values.numel() < 2**31 - 2**10  # the kernel counts in 32 bits
    shape = [side - (len(taps) - 1) * (n == axis) for n, side in enumerate(values.shape)]
    out = values.new_empty(shape)
    groups = out.numel() // shape[axis] * -(-shape[axis] // 4)
    sizes = len(taps), math.prod(shape[axis + 1 :]), shape[axis], groups
    _for_each(groups, "correlate", None, (values, taps, *sizes, out), stencils)
    return out


def _leading_directions(products: Sequence[Tensor], least_traces: Tensor) -> Tensor:
    out, size = products[0].new_empty((4, *products[0].shape)), products[0].numel()
    _for_each(size, "leading_directions", None, (*products, least_traces, size, out), stencils)
    return out


def laplacian(values: Tensor, weights: Tensor, offsets: Sequence[int]) -> Tensor:
    out, steps = torch.empty_like(values), _on_device(tuple(offsets), values.device)
    arguments = values, weights, steps, len(offsets), len(values), out
    _for_each(len(values), "laplacian", (values.dtype, weights.dtype), arguments, stencils)
    return out


@lru_cache(maxsize=64)
def _on_device(numbers: tuple[int, ...], device: torch.device) -> Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device=device)


def colour_directions(vectors: Tensor) -> Tensor:
    out = vectors.new_empty((*vectors.shape[1:], 4), dtype=torch.uint8)
    size = out.numel() // 4
    _for_each(size, "colour_directions", None, (vectors.contiguous(), size, out.view(torch.int32)))
    return out


def _tuned(
    launch: Callable[..., Totals],
    options: tuple[Tiling, ...],
    bricks: Bricks,
    axis: int,
    want: Accumulators,
) -> Tiling:
    def reduce_all(tiling: Tiling) -> Totals:
        """Reduce the whole pool as a trial, so that the choice never depends on a region."""
        low, high = bricks.region.start[axis], bricks.region.stop[axis]
        whole = bricks.region.along(axis, low, min(high, low + MAX_DEPTH))
        return launch(bricks, whole, axis, want, None, None, tiling)

    subject = "reduce", bricks.format.dtype, bricks.brick, bricks.channels, axis, want.value
    trial = reduce_all if bricks.is_whole and bricks.slots.nbytes >= POOL_WORTH_TUNING else None
    return choose(bricks.slots.device, subject, options, trial, wait=True)


def _reduce_wide(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
    tiling: Tiling,
) -> WideTotals:
    totals, voxels = WideTotals.blank(bricks, preview_size(region, axis), want), bricks.format
    _, height, width = depth_first(bricks.brick, axis)
    _, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    wide.reduce[rows * columns * -(-height * width // tiling.pixels), bricks.channels](
        *_memory(bricks, axis),
        *_memory(where or bricks)[:2],
        *depth_first(region.start, axis),
        *depth_first(region.stop, axis),
        *(totals.maximum, totals.inverted_min, totals.total, totals.squares, totals.count),
        bricks.table if picks is None else torch.from_numpy(picks).to(bricks.slots.device),
        float(voxels.no_data or 0),
        *_geometry(bricks, axis)[:2],
        SKIPS_NUMBER=voxels.no_data is not None and bricks.channels == 1,
        FILL_IS_DATA=voxels.fill_is_data,
        MASKED=where is not None,
        PICKS=picks is not None,
        MAXIMUM=Accumulators.MAXIMUM in want,
        INVERTED_MIN=Accumulators.INVERTED_MIN in want,
        TOTAL=Accumulators.TOTAL in want,
        SQUARES=Accumulators.SQUARES in want,
        RUN=tiling.run,
        LANES=min(tiling.run, _LANES) if axis == 2 and not voxels.is_float else 1,
        PIXELS=tiling.pixels,
        UNROLL=tiling.unroll,
        num_warps=tiling.warps,
    )
    return totals


def _reduce(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
    tiling: Tiling,
) -> Totals:
    totals = Totals.blank(bricks, preview_size(region, axis), want)
    _, height, width = depth_first(bricks.brick, axis)
    _, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    where_brick, where_strides, where_channels = _geometry(where or bricks, axis)
    is_aligned = (where or bricks).brick == bricks.brick
    channels = bricks.channels if want & ~(Accumulators.COUNT | Accumulators.PRODUCTS) else 1
    flags = bricks.slots if picks is None else bricks.slots.new_tensor(picks)
    for first_channel in range(0, channels, 2):
        reduction.reduce[(rows * columns * -(-height * width // tiling.pixels),)](
            *_memory(bricks, axis),
            *_memory(where or bricks, axis),
            *depth_first(region.start, axis),
            *depth_first(region.stop, axis),
            *totals.parts,
            flags,
            *_geometry(bricks, axis),
            WHERE_BRICK=where_brick,
            WHERE_STRIDES=where_strides,
            WHERE_CHANNELS=where_channels if where else 0,
            WHERE_ALIGNED=where is not None and is_aligned,
            FIRST_CHANNEL=first_channel,
            MAXIMUM=Accumulators.MAXIMUM in want,
            TOTAL=Accumulators.TOTAL in want,
            SQUARES=Accumulators.SQUARES in want,
            COUNT=Accumulators.COUNT in want and first_channel == 0,
            PRODUCTS=Accumulators.PRODUCTS in want and first_channel == 0,
            INVERTED_MIN=Accumulators.INVERTED_MIN in want,
            PICKS=picks is not None,
            WORDS=is_aligned and bricks.brick[2] % 4 == 0,
            RUN=tiling.run,
            PIXELS=tiling.pixels,
            UNROLL=tiling.unroll,
            num_warps=tiling.warps,
        )
    return totals


def _tally(
    bricks: Bricks,
    region: Region,
    axis: int,
    where: Bricks | None,
    arguments: tuple[Any, ...],
    **settings: int,
) -> None:
    where_brick, where_strides, where_channels = _geometry(where or bricks, axis)
    with _on_card(bricks.slots):
        tallies.tally[(math.prod(region.in_bricks(bricks.brick).shape),)](
            *_memory(bricks, axis),
            *_memory(where or bricks, axis),
            *depth_first(region.start, axis),
            *depth_first(region.stop, axis),
            *arguments,
            *_geometry(bricks, axis),
            WHERE_BRICK=where_brick,
            WHERE_STRIDES=where_strides,
            WHERE_CHANNELS=where_channels if where else 0,
            PIXELS=1024,
            **settings,
        )


def _for_each(
    size: int, name: str, variant: object, arguments: tuple[Any, ...], home: ModuleType = voxelwise
) -> None:
    """Launch a voxel-by-voxel kernel, and never wait. `variant` is all that is compiled in."""

    def launch(block: int, count: int = min(size, _LONGEST_TRIAL)) -> None:
        # Triton's own search for the compiled kernel takes longer than a small gather.
        if (compiled := _compiled.get((key, block))) is None:
            compiled = _compiled[key, block] = getattr(home, name)[(1,)](*arguments, block)
        compiled[-(-count // block), 1, 1](*arguments, block)

    blocks, key = BLOCKS[name], (arguments[0].get_device(), name, variant)
    with _on_card(arguments[0]):
        block = blocks[0]
        if size >= LAUNCH_WORTH_TUNING:
            block = choose(arguments[0].device, key[1:], blocks, launch, wait=False)
        launch(block, size)


def _on_card(tensor: Tensor) -> AbstractContextManager[object]:
    """Make the tensor's GPU current, because Triton launches on the current one."""
    index = tensor.get_device()
    return nullcontext() if index == torch.cuda.current_device() else torch.cuda.device(index)


def _memory(bricks: Bricks, axis: int = 0) -> tuple[Tensor, Tensor, int, int, int, int]:
    table_strides = depth_first(bricks.table.stride(), axis)
    return bricks.slots, bricks.table, bricks.slots.shape[1], *table_strides


def _geometry(bricks: Bricks, axis: int = 0) -> tuple[Shape, Shape, int]:
    strides = voxel_strides(bricks.brick)
    return depth_first(bricks.brick, axis), depth_first(strides, axis), bricks.channels
