"""The CPU back end: numba kernels on plain threads."""

import math
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import chain, pairwise, zip_longest

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, Span
from napari_brickpool.kernels.bricks import (
    Bricks,
    depth_first,
    histogram_bins,
    preview_size,
    voxel_strides,
)
from napari_brickpool.kernels.constants import Flags
from napari_brickpool.kernels.interface import Decoding, Filters, Rays, SampleBounds
from napari_brickpool.kernels.numba import (
    casting,
    deferral,
    reduction,
    sampling,
    sliding,
    structure_tensor,
    tallies,
    voxelwise,
    wide,
)
from napari_brickpool.kernels.numba.laplacian import flow_along, flow_out
from napari_brickpool.kernels.tensors import allocate
from napari_brickpool.kernels.torch import backend as torch_backend
from napari_brickpool.kernels.totals import (
    Accumulators,
    Totals,
    WideTotals,
    decoded_type,
    ray_totals,
)
from napari_brickpool.model.results import Limits
from napari_brickpool.model.voxel_format import BYTES

_VOXELS_WORTH_A_SHARE = 2**19
_SHARES_PER_THREAD = 8
"""Occupancy is uneven, so threads take several small shares each."""

deferral.install()

checksums = None
colour_directions = torch_backend.colour_directions


def gather(bricks: Bricks, points: Tensor, origin: Shape) -> Tensor:
    out = bricks.slots.new_empty((len(points), bricks.channels))
    limits = bricks.region.start, bricks.region.stop
    arguments = _layout(bricks), *limits, origin, points.contiguous().numpy(), out.numpy()
    _share(voxelwise.gather, len(points), 16, *arguments)
    return out


def sample(
    bricks: Bricks, points: Tensor, bounds: SampleBounds, decoding: Decoding | None
) -> Tensor:
    width = 3 if decoding is None else bricks.channels
    out = allocate((len(points), width), torch.float32, points.device)
    limits = bricks.region.start, bricks.region.stop, *bounds
    arguments = _layout(bricks), limits, points.contiguous().numpy(), out.numpy()
    if decoding is None:
        _share(sampling.sample_axes, len(points), 128, *arguments)
    else:
        rule = bricks.format.sentinel, bricks.format.fill_is_data
        _share(sampling.sample_values, len(points), 64, *arguments, *rule, *map(float, decoding))
    return out


def read(bricks: Bricks, start: Shape, step: Shape, shape: Shape) -> Tensor:
    out = np.zeros((bricks.channels, *shape), bricks.format.dtype)
    if bricks.format.fill:
        out.fill(bricks.format.fill)
    items = shape[0] if shape[0] > 1 else shape[1]
    # However short a line is, it costs a fetch from memory.
    voxels_each = math.prod(shape[:2]) * (shape[2] + 16) // items
    _share(voxelwise.read, items, voxels_each, _layout(bricks), start, step, shape, out.ravel())
    return torch.from_numpy(out)


def reduce(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
) -> Totals:
    totals = Totals.blank(bricks, preview_size(region, axis), want, 0)
    _reduce_into(totals, bricks, region, axis, where, picks, [range(*region.ends[axis])], [])
    return totals


def _reduce_into(
    totals: Totals,
    bricks: Bricks,
    region: Region,
    axis: int,
    where: Bricks | None,
    picks: Flags | None,
    entering: Sequence[range],
    leaving: Sequence[range],
) -> None:
    spans, side = np.array([(s.start, s.stop) for s in (*leaving, *entering)]), bricks.brick[axis]
    _, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    _share(
        reduction.reduce,
        rows * columns,
        int((np.diff(spans) // side + 1).sum()) * math.prod(bricks.brick),
        _layout(bricks, axis),
        _layout(where or bricks, axis),
        where is not None,
        np.empty(0, bool) if picks is None else picks,
        depth_first(region.start, axis),
        depth_first(region.stop, axis),
        spans,
        len(leaving),
        *(part.numpy() for part in totals.parts),
    )


def reduce_wide(
    bricks: Bricks,
    region: Region,
    axis: int,
    want: Accumulators,
    where: Bricks | None,
    picks: Flags | None,
) -> WideTotals:
    totals = WideTotals.blank(bricks, preview_size(region, axis), want)
    _, rows, columns = depth_first(region.in_bricks(bricks.brick).shape, axis)
    _, height, width = depth_first(bricks.brick, axis)
    band = min(max(wide.TILE_PIXELS // width, 1), height)
    no_data = bricks.format.sentinel if bricks.channels == 1 else math.nan
    fill = bricks.format.fill if bricks.format.fill_is_data else math.nan
    pool, maximum, total, squares, count, _, inverted_min = _layout(bricks, axis), *totals.parts
    _share(
        wide.reduce,
        bricks.channels * rows * columns * -(-height // band),
        region.shape[axis] * band * width,
        pool,
        pool._replace(voxels=np.empty(0, np.uint8)) if where is None else _layout(where, axis),
        np.ones(region.shape[axis], bool) if picks is None else picks,
        depth_first(region.start, axis),
        depth_first(region.stop, axis),
        band,
        (no_data, float(fill)),
        tuple(p.flatten(1).numpy() for p in (maximum, inverted_min, total, squares, count)),
    )
    return totals


def slide(
    bricks: Bricks, region: Region, axis: int, old: Span, totals: Totals, where: Bricks | None
) -> None:
    (low, high), (old_low, old_high) = region.ends[axis], old
    entering = list(filter(None, (range(low, old_low), range(old_high, high))))
    leaving = list(filter(None, (range(old_low, low), range(high, old_high))))
    if bricks.format == BYTES:
        return _reduce_into(totals, bricks, region, axis, where, None, entering, leaving)
    planes = np.array([*zip_longest(chain(*entering), chain(*leaving), fillvalue=-1)])
    sums = tuple(part.flatten(1).numpy() for part in (totals.total, totals.squares, totals.count))
    no_data, (rows, columns) = bricks.format.sentinel, preview_size(region, axis)
    ends = depth_first(region.start, axis), depth_first(region.stop, axis)
    skipped = sliding.NOTHING if math.isnan(no_data) else int(no_data)
    arguments = *ends, planes, skipped, sums, isinstance(totals, WideTotals)
    _share(sliding.slide, rows, 2 * columns, _layout(bricks, axis), *arguments)


def cast(
    bricks: Bricks,
    rays: Rays,
    channels: range,
    want: Accumulators,
    where: Bricks | None,
    opaque: Limits = (0, 0),
) -> Totals:
    totals, voxels = ray_totals(bricks, rays.size, channels, want), bricks.format
    products = np.empty((0, 0, 0), np.int64) if voxels.is_wide else totals.products.numpy()
    pool = _layout(bricks, rays.axis)
    mask = _layout(where, rays.axis) if where else pool._replace(voxels=np.empty(0, np.uint8))
    for row, channel in enumerate(channels):
        maximum, total = (part[row : row + 1].numpy() for part in (totals.maximum, totals.total))
        _share(
            casting.cast,
            math.prod(-(-side // casting.TILE) for side in rays.size),
            4 * casting.TILE**2 * bricks.region.shape[rays.axis],
            *(pool, mask, where is not None),
            (rays.starts.numpy(), rays.slopes, rays.spans.numpy()),
            (channel, voxels.sentinel, voxels.fill_is_data, *map(float, opaque)),
            (maximum, total, products, totals.count[row % len(totals.count)].numpy()),
        )
    return totals


def first_hits(
    bricks: Bricks, rays: Rays, channel: int, opaque: Limits, where: Bricks | None
) -> Tensor:
    return cast(bricks, rays, range(channel, channel + 1), Accumulators(0), where, opaque).count[0]


def histogram(bricks: Bricks, region: Region, where: Bricks | None, channel: int) -> Tensor:
    no_weights = torch.empty(0, dtype=torch.int64)
    return _tally(bricks, region, 0, where, no_weights, channel, histogram_bins(bricks, channel))


def weigh(
    bricks: Bricks, region: Region, axis: int, where: Bricks | None, weights: Tensor, unit: int
) -> Tensor:
    return _tally(bricks, region, axis, where, weights, unit, 2 * region.shape[axis]).view(2, -1)


def decode(statistic: str, totals: Totals, decoding: Decoding) -> Tensor:
    values = totals.maximum if statistic == "max" else totals.total
    out = allocate(values.shape, decoded_type(statistic, totals), values.device)
    parts = tuple(part.flatten(1).numpy() for part in totals.parts[:4])
    meaning = isinstance(totals, WideTotals), *map(float, decoding)
    arguments = voxelwise.DECODED.index(statistic), parts, *meaning, out.flatten(1).numpy()
    _share(voxelwise.decode, out[0].numel(), 4, *arguments)
    return out


def extremes(values: Tensor) -> Tensor:
    found: list[tuple[float, float]] = []
    _share(lambda a, b: found.append(voxelwise.extremes(values.numpy()[a:b])), len(values), 1)
    lows, highs = zip(*found, strict=True)
    return torch.tensor((min(lows), max(highs)), dtype=values.dtype)


def look_up(stored: Tensor, palette: Tensor) -> Tensor:
    out = allocate(stored.shape[1:], torch.int32, stored.device)
    arrays = stored.flatten(1).numpy(), palette.view(torch.int32).numpy(), out.view(-1).numpy()
    _share(voxelwise.look_up, out.numel(), 1, *arrays)
    return out.view(palette.dtype)


def principal_axes(products: Tensor, count: Tensor) -> Tensor:
    out = allocate((4, *products.shape[1:]), torch.float32, products.device)
    arrays = products.flatten(1).numpy(), count.flatten().numpy(), out.flatten(1).numpy()
    _share(voxelwise.principal_axes, count.numel(), 64, *arrays)
    return out


def directions(values: Tensor, filters: Filters, least_traces: Tensor) -> Tensor:
    block, halo, strip = values.numpy(), filters.halo, structure_tensor.STRIP
    shape = tuple(side - 2 * own for side, own in zip(block.shape, halo, strict=True))
    taps = tuple(tuple(each.numpy() for each in filters.of_gradient(axis)) for axis in range(3))
    windows = tuple(each.numpy() for each in filters.windows)
    # An odd number of strips keeps the planes out of each other's sets in the cache.
    strips = (shape[1] + len(windows[1]) - 1) * block.shape[2] // strip + 2 | 1
    planes = np.empty((3, len(block), strips * strip), np.float32)
    _share(structure_tensor.within_planes, len(block), 16 * strips * strip, block, taps, planes)
    products = np.empty((6, shape[0], strips * strip), np.float32)
    cost = 32 * strip * len(block)
    _share(structure_tensor.along_z, strips, cost, planes, taps, windows[0], products)
    del planes
    out = np.empty((4, *shape), np.float32)
    bands = shape[0] * structure_tensor.count_bands(shape[1])
    arguments = products, windows, least_traces.numpy(), block, halo, out
    _share(structure_tensor.finish, bands, 16 * out.size // bands, *arguments)
    return torch.from_numpy(out)


def encode_directions(directions: Tensor, least_coherence: float) -> Tensor:
    out = allocate((3, *directions.shape[1:]), torch.uint8, directions.device)
    arguments = directions.flatten(1).numpy(), least_coherence, out.flatten(1).numpy()
    _share(structure_tensor.encode, out[0].numel(), 4, *arguments)
    return out


def laplacian(values: Tensor, weights: Tensor, offsets: Sequence[int]) -> Tensor:
    out = allocate(values.shape, values.dtype, values.device)
    arrays = values.numpy(), weights.numpy(), np.array(offsets, np.int64), out.numpy()
    _share(flow_out, len(values), 2, *arrays)
    return out


def listed_laplacian(
    values: Tensor, first: Tensor, second: Tensor, weights: Tensor, ground: Tensor
) -> Tensor:
    out = values.numpy() * ground.numpy()
    flow_along(values.numpy(), first.numpy(), second.numpy(), weights.numpy(), out)
    return torch.from_numpy(out)


def _tally(
    bricks: Bricks,
    region: Region,
    axis: int,
    where: Bricks | None,
    weights: Tensor,
    setting: int,
    size: int,
) -> Tensor:
    pools = _layout(bricks, axis), _layout(where or bricks, axis), where is not None
    ends = depth_first(region.start, axis), depth_first(region.stop, axis)
    by_thread: defaultdict[int, NDArray[np.int64]] = defaultdict(lambda: np.zeros(size, np.int64))

    def add(first: int, last: int) -> None:
        own = by_thread[threading.get_ident()]
        tallies.tally(first, last, *pools, *ends, weights.numpy().ravel(), setting, own)

    _share(add, math.prod(region.in_bricks(bricks.brick).shape), math.prod(bricks.brick))
    return torch.from_numpy(np.sum(list(by_thread.values()), axis=0))


def _layout(bricks: Bricks, axis: int = 0) -> voxelwise.Layout:
    return voxelwise.Layout(
        bricks.slots.numpy().ravel(),
        bricks.channels,
        math.prod(bricks.slots.shape[1:]),
        bricks.table.numpy().ravel(),
        depth_first(bricks.table.stride(), axis),
        depth_first(bricks.brick, axis),
        depth_first(voxel_strides(bricks.brick), axis),
    )


def _share(kernel: Callable[..., None], items: int, voxels_each: int, *arguments: object) -> None:
    """Run `kernel(first, last, *arguments)` over all items, on as many threads as pay."""
    worthwhile = min(items, items * voxels_each // _VOXELS_WORTH_A_SHARE)
    count = max(min(worthwhile, torch.get_num_threads() * _SHARES_PER_THREAD), 1)
    shares = deque(pairwise(items * share // count for share in range(count + 1)))

    def take_shares() -> None:
        while True:
            try:
                share = shares.popleft()
            except IndexError:
                return
            kernel(*share, *arguments)

    # Once the main thread has ended, an executor takes no more work.
    threads = min(torch.get_num_threads(), count) if threading.main_thread().is_alive() else 1
    if threads > 1:  # so that it is this thread that finds a kernel not yet compiled
        kernel(0, 0, *arguments)
    try:
        helpers = [_helpers(os.getpid()).submit(take_shares) for _ in range(threads - 1)]
        take_shares()
    finally:
        shares.clear()
    for helper in helpers:
        if not helper.cancel():  # do not wait for a helper that is busy with another call
            helper.result()


@cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """Give the helper threads. They are cached by process, since a fork inherits no threads."""
    return ThreadPoolExecutor(os.cpu_count(), "brickpool-kernel")
