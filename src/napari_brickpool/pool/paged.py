"""Read, gather and sample in a paged pool, loading the bricks that are needed first."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.core.errors import DoesNotFit
from napari_brickpool.core.region import Region, Shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.interface import Backend, Decoding, SampleBounds
from napari_brickpool.kernels.tensors import allocate, as_bits
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.pager import Pager
from napari_brickpool.sources.partition import Cells, View, pieces

_POINTS_AT_ONCE = 2**18
_CORNERS = np.arange(8)


def read(pager: Pager, kernels: Backend, view: View, device: torch.device) -> Tensor:
    def read_part(part: View) -> Tensor:
        with pager.holding(part.stored_cells(pager.source), is_scan=is_scan) as bricks:
            return kernels.read(bricks, part.region.start, part.step, part.shape)

    count, voxels = len(view.stored_cells(pager.source)), pager.format
    is_scan = pager.is_scan(count)
    if count <= pager.piece_bricks:
        return read_part(view)
    out = allocate((pager.source.channels, *view.shape), getattr(torch, voxels.dtype), device)
    for piece in pieces(pager.source, view.region, pager.piece_bricks, (0, 1, 2)):
        if (found := view.part_in(piece)) is not None:
            out[:, *found[1]] = read_part(found[0])
    return out


def gather(pager: Pager, kernels: Backend, points: Tensor, origin: Shape, region: Region) -> Tensor:
    """Gather at `points`, grouped by brick on the host so that each brick is loaded once."""
    cells = np.concatenate(
        [
            _cells_of(to_host(part) + origin, pager, region)
            for part in torch.split(points, _POINTS_AT_ONCE)
        ]
    )
    wanted = np.unique(cells[cells >= 0]).astype(np.intp)
    if len(wanted) <= pager.piece_bricks:
        with pager.holding(wanted) as bricks:
            return kernels.gather(bricks, points, origin)

    with pager.holding(wanted[:0]) as bricks:  # the points that need no brick get the fill value
        out = kernels.gather(bricks, points, origin)
    order = np.argsort(cells)
    cells, is_scan = cells[order], pager.is_scan(len(wanted))
    for first in range(0, len(wanted), pager.piece_bricks):
        batch = wanted[first : first + pager.piece_bricks]
        start, stop = np.searchsorted(cells, (batch[0], batch[-1] + 1))
        with pager.holding(batch, is_scan=is_scan) as bricks:
            for chosen in torch.split(torch.from_numpy(order[start:stop]), _POINTS_AT_ONCE):
                index = chosen.to(points.device)
                as_bits(out)[index] = as_bits(kernels.gather(bricks, points[index], origin))
    return out


def sample(
    pager: Pager,
    kernels: Backend,
    bricks: Bricks,
    points: Tensor,
    bounds: SampleBounds,
    decoding: Decoding | None,
) -> Tensor:
    """Sample at `points`, grouped by the bricks that their corners need. A group is one launch."""
    keys = torch.cat([_keys(part, bricks, bounds) for part in torch.split(points, _POINTS_AT_ONCE)])
    distinct = np.unique(to_host(torch.unique_consecutive(keys)))
    distinct = distinct[distinct >= 0]
    cells = _corner_cells(distinct, pager)
    if len(wanted := _stored(cells)) <= pager.piece_bricks:
        with pager.holding(wanted):
            return kernels.sample(bricks, points, bounds, decoding)

    width = 3 if decoding is None else bricks.channels
    out = allocate((len(points), width), torch.float32, points.device).fill_(math.nan)
    keys, order = keys.sort()
    starts = np.searchsorted(to_host(keys), np.append(distinct, distinct[-1] + 1))
    for first, last, batch in _groups(cells, 0, len(cells), pager):
        with pager.holding(batch, is_scan=pager.is_scan(len(wanted))):
            for index in torch.split(order[starts[first] : starts[last]], _POINTS_AT_ONCE):
                out[index] = kernels.sample(bricks, points[index], bounds, decoding)
    return out


def _keys(points: Tensor, bricks: Bricks, bounds: SampleBounds) -> Tensor:
    """Key each point as 8 x its first corner's cell, plus a bit for each axis that leaves it."""
    is_within = bounds.holds(points)
    below = points.where(is_within[:, None], 0).floor_().int()
    cell = crossings = torch.zeros((), dtype=torch.int64, device=points.device)
    for axis, (start, stop) in enumerate(bricks.region.ends):
        low, high = (
            (below[:, axis] + end).clamp_(start, stop - 1) // bricks.brick[axis] for end in (0, 1)
        )
        cell, crossings = cell * bricks.table.shape[axis] + low, crossings * 2 + (high - low)
    return (cell * 8 + crossings).where(is_within, -1)


def _corner_cells(keys: NDArray[np.int64], pager: Pager) -> NDArray[np.int64]:
    """Give the `(keys, 8)` bricks of each key's corners, with -1 where none is stored."""
    table = pager.source.table
    steps = np.ravel_multi_index(np.unravel_index(_CORNERS, (2, 2, 2)), table.shape, "clip")
    cells = (keys // 8)[:, None] + steps[keys[:, None] & _CORNERS]
    return np.where(table.take(cells) != 0, cells, -1)


def _stored(cells: NDArray[np.int64]) -> Cells:
    return np.unique(cells[cells >= 0]).astype(np.intp)


def _groups(
    cells: NDArray[np.int64], first: int, last: int, pager: Pager
) -> Iterator[tuple[int, int, Cells]]:
    """Yield ranges of keys with their bricks, halving each range until its bricks fit the pool."""
    wanted = _stored(cells[first:last])
    if len(wanted) > max(pager.piece_bricks, min(pager.capacity, 8)):
        if last - first == 1:
            room = format_size(8 * pager.source.brick_bytes)
            raise DoesNotFit(
                f"A sample's corners lie in up to 8 bricks, and the pool of {pager.source.path} "
                f"holds {pager.capacity}. Allow at least {room} more memory."
            )
        middle = (first + last) // 2
        yield from _groups(cells, first, middle, pager)
        yield from _groups(cells, middle, last, pager)
    else:
        yield first, last, wanted


def _cells_of(zyx: NDArray[np.integer], pager: Pager, region: Region) -> NDArray[np.int32]:
    """Give each point's brick as a flat grid index, or -1 if there is nothing to load."""
    table = pager.source.table
    is_inside = ((zyx >= region.start) & (zyx < region.stop)).all(axis=1)
    cells = np.ravel_multi_index(tuple((zyx // pager.source.brick_shape).T), table.shape, "clip")
    return np.where(is_inside & (table.take(cells) != 0), cells, -1).astype(np.int32)
