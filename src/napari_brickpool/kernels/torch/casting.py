"""Cast rays in plain torch, a few planes at a time."""

import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from napari_brickpool.kernels.bricks import Bricks, depth_first, voxel_strides
from napari_brickpool.kernels.compiling import checkpoint
from napari_brickpool.kernels.constants import ABSENT, NO_HIT, RAY_BITS
from napari_brickpool.kernels.interface import Rays
from napari_brickpool.kernels.tensors import as_bits, as_values
from napari_brickpool.kernels.totals import Accumulators, Totals, ray_totals
from napari_brickpool.model.results import Limits

_LEAST_RAYS, _BYTES_PER_SAMPLE, _ONE = 2**12, 128, 1 << RAY_BITS


def cast(
    bricks: Bricks,
    rays: Rays,
    channels: range,
    want: Accumulators,
    where: Bricks | None,
    sum_products: Callable[[Tensor, Tensor], Tensor],
) -> Totals:
    totals = ray_totals(bricks, rays.size, channels, want, 0)
    maximum, total, _, count, products, _ = (part.flatten(1) for part in totals.parts)
    for chosen, _, values in _samples(bricks, rays, where, None):
        is_valid = ~(own := values[channels.start : channels.stop]).isnan()
        count[:, chosen] += is_valid[: len(count)].sum(2, dtype=torch.int32)
        if want is Accumulators.MAXIMUM:
            lowest = -math.inf if maximum.is_floating_point() else 0
            highest = own.where(is_valid, lowest).amax(2).to(maximum.dtype)
            maximum[:, chosen] = torch.maximum(maximum[:, chosen], highest)
        elif want is Accumulators.TOTAL:
            total[:, chosen] += own.where(is_valid, 0).to(total.dtype).sum(2)
        else:
            products[:, chosen] += sum_products(values.nan_to_num_(), is_valid[0])
    return totals


def first_hits(
    bricks: Bricks, rays: Rays, channel: int, opaque: Limits, where: Bricks | None
) -> Tensor:
    hits = rays.spans.new_full((math.prod(rays.size),), NO_HIT)
    for chosen, ticks, values in _samples(bricks, rays, where, hits):
        is_hit = (values[channel] <= opaque[0]) | (values[channel] >= opaque[1])
        hits[chosen] = ticks.int().where(is_hit, NO_HIT).amin(1)
    return hits.view(rays.size)


def _samples(
    bricks: Bricks, rays: Rays, where: Bricks | None, hits: Tensor | None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield some rays, their next ticks, and `(C, rays, ticks)` values with NaN for no data.

    It leaves out the rays that have a hit, or that meet no stored brick on those planes.
    """
    (near, far), starts = rays.spans.flatten(1).long(), rays.starts.flatten(1)
    if not len(live := (near < far).nonzero()[:, 0]):
        return
    starts = torch.cat((torch.full_like(starts[:1], rays.slopes[0] // 2), starts))
    run = rays.planes_at_once(bricks.brick) * rays.ticks
    least, crossings = ABSENT + (not bricks.format.fill_is_data), rays.crossings(run)
    per_ray = _BYTES_PER_SAMPLE * (sum(crossings) + 1) * bricks.channels
    at_once = max(bricks.working_bytes // per_ray, _LEAST_RAYS)

    def positions(chosen: Tensor, ticks: Tensor) -> list[Tensor]:
        pairs = zip(starts, rays.slopes, strict=True)
        return [own[chosen, None] + ticks * slope for own, slope in pairs]

    def ends(chosen: Tensor, top: int) -> tuple[Tensor, Tensor]:
        return near[chosen, None].clamp(min=top), far[chosen, None].clamp(max=top + run) - 1

    for top in range(int(near[live].min()) // run * run, int(far[live].max()), run):
        checkpoint()
        live = live if hits is None else live[hits[live] == NO_HIT]
        inside = live[(near[live] < top + run) & (far[live] > top)]
        both = positions(inside, torch.cat(ends(inside, top), 1))
        plane, row, column = (each >> RAY_BITS for each in both)
        corners = _slots(bricks, rays.axis, (plane[:, :1, None], row[..., None], column[:, None]))
        for chosen in inside[corners.flatten(1).amax(1) >= least].split(at_once):
            first, last = ends(chosen, top)
            later = map(_ticks_to_next, positions(chosen, first), rays.slopes, crossings)
            ticks = first + torch.cat((torch.zeros_like(first), *later), 1)
            position = [each >> RAY_BITS for each in positions(chosen, ticks.minimum(last))]
            stored, slots = _voxels(bricks, rays.axis, position)
            is_kept = (ticks <= last) & (slots >= least)
            if where is not None:
                is_kept &= _voxels(where, rays.axis, position)[0].amax(0) != 0
            yield chosen, ticks, as_values(stored, bricks.format).where(is_kept, math.nan)


def _ticks_to_next(position: Tensor, slope: int, count: int) -> Tensor:
    """Count the ticks from `(N, 1)` positions on one axis to each of the next `count` voxels."""
    room = (~position if slope > 0 else position) & _ONE - 1
    return (room + _ONE * torch.arange(count, device=room.device)) // max(abs(slope), 1) + 1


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
