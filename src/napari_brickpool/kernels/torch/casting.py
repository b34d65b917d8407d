"""Cast rays in plain torch, a few planes at a time."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from napari_brickpool.kernels.compiling import checkpoint
from napari_brickpool.kernels.constants import ABSENT, NO_HIT, RAY_BITS
from napari_brickpool.kernels.interface import (
    Accumulators,
    Bricks,
    Rays,
    Totals,
    depth_first,
    planes_at_once,
    ray_totals,
    voxel_strides,
)
from napari_brickpool.kernels.tensors import as_bits, as_values
from napari_brickpool.model.results import Limits

_LEAST_RAYS, _BYTES_PER_SAMPLE = 2**12, 128


def cast(
    bricks: Bricks,
    rays: Rays,
    channel: int,
    want: Accumulators,
    where: Bricks | None,
    sum_products: Callable[[Tensor, Tensor], Tensor],
) -> Totals:
    totals = ray_totals(bricks, rays.size, want, 0)
    maximum, total, _, count, products, _ = (part.flatten(1) for part in totals.parts)
    for chosen, _, values in _samples(bricks, rays, where, None):
        is_valid = ~values[channel].isnan()
        count[0, chosen] += is_valid.sum(1, dtype=torch.int32)
        if want is Accumulators.MAXIMUM:
            lowest = -math.inf if maximum.is_floating_point() else 0
            highest = values[channel].where(is_valid, lowest).amax(1).to(maximum.dtype)
            maximum[0, chosen] = torch.maximum(maximum[0, chosen], highest)
        elif want is Accumulators.TOTAL:
            total[0, chosen] += values[channel].where(is_valid, 0).to(total.dtype).sum(1)
        else:
            products[:, chosen] += sum_products(values.nan_to_num_(), is_valid)
    return totals


def first_hits(
    bricks: Bricks, rays: Rays, channel: int, opaque: Limits, where: Bricks | None
) -> Tensor:
    hits = rays.spans.new_full((math.prod(rays.size),), NO_HIT)
    for chosen, planes, values in _samples(bricks, rays, where, hits):
        is_hit = (values[channel] <= opaque[0]) | (values[channel] >= opaque[1])
        has_hit, first = is_hit.byte().max(1)
        hits[chosen] = planes[first].where(has_hit > 0, NO_HIT).int()
    return hits.view(rays.size)


def _samples(
    bricks: Bricks, rays: Rays, where: Bricks | None, hits: Tensor | None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield some rays, their next planes, and `(C, rays, planes)` values with NaN for no data.

    It leaves out the rays that have a hit, or that meet no stored brick on those planes.
    """
    (near, far), starts = rays.spans.flatten(1).long(), rays.starts.flatten(1)
    if not len(live := (near < far).nonzero()[:, 0]):
        return
    run, least = planes_at_once(bricks.brick, rays.axis), ABSENT + (not bricks.format.fill_is_data)
    tops = range(int(near[live].min()) // run * run, int(far[live].max()), run)
    at_once = max(bricks.working_bytes // (_BYTES_PER_SAMPLE * run * bricks.channels), _LEAST_RAYS)

    def positions(chosen: Tensor, planes: Tensor) -> list[Tensor]:
        planes = planes.clamp(near[chosen, None], far[chosen, None] - 1)
        pairs = zip(starts, rays.slopes, strict=True)
        return [planes, *(own[chosen, None] + planes * slope >> RAY_BITS for own, slope in pairs)]

    for top in reversed(tops) if rays.is_backward else tops:
        checkpoint()
        planes = torch.arange(top, top + run, device=near.device)
        planes = planes.flip(0) if rays.is_backward else planes
        live = live if hits is None else live[hits[live] == NO_HIT]
        inside = live[(near[live] < top + run) & (far[live] > top)]
        plane, row, column = positions(inside, planes[[0, -1]])
        corners = _slots(bricks, rays.axis, (plane[:, :1, None], row[..., None], column[:, None]))
        for chosen in inside[corners.flatten(1).amax(1) >= least].split(at_once):
            position = positions(chosen, planes)
            stored, slots = _voxels(bricks, rays.axis, position)
            is_kept = (position[0] == planes) & (slots >= least)
            if where is not None:
                is_kept &= _voxels(where, rays.axis, position)[0].amax(0) != 0
            yield chosen, planes, as_values(stored, bricks.format).where(is_kept, math.nan)


def _slots(bricks: Bricks, axis: int, position: Sequence[Tensor]) -> Tensor:
    sides, strides = depth_first(bricks.brick, axis), depth_first(bricks.table.stride(), axis)
    i, j, k = (at // side * step for at, side, step in zip(position, sides, strides, strict=True))
    return bricks.table.view(-1)[i + j + k]


def _voxels(bricks: Bricks, axis: int, position: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Give the `(C, ...)` voxels at positions that are ordered depth first, and their slots."""
    sides, strides = depth_first(bricks.brick, axis), depth_first(voxel_strides(bricks.brick), axis)
    i, j, k = (at % side * step for at, side, step in zip(position, sides, strides, strict=True))
    slots = _slots(bricks, axis, position)
    offsets = slots.clamp(min=ABSENT).long() * bricks.slots.shape[2] + i + j + k
    return as_bits(bricks.slots).flatten(1)[:, offsets].view(bricks.slots.dtype), slots
