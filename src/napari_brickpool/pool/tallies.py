"""Count and sum over a whole region, or over each of its slices."""

import math
from contextlib import closing

import torch
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import other_axes
from napari_brickpool.kernels.constants import NO_WEIGHT
from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.kernels.totals import Accumulators, Totals
from napari_brickpool.model.index_lists import around, flags_in
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.pool.masking import dense_values, masked_parts
from napari_brickpool.pool.offsets import Offset
from napari_brickpool.pool.reduction import Reduction, place_of
from napari_brickpool.pool.sweep import Sweep


def pair_counts(sweep: Sweep) -> list[Tensor]:
    """Count valid voxels by byte: `(256, 256)` [second, first] per channel pair, or `(1, 256)`."""
    bricks, counts = sweep.data.bricks, dict[int, Tensor]()
    with closing(sweep.held()) as pieces:
        for box, mask in (each for piece in pieces for each in masked_parts(sweep, piece, 2)):
            for channel in range(0, bricks.channels, 2):
                own = sweep.kernels.histogram(bricks, box, mask, channel).view(-1, 256)
                if bricks.format.no_data is None:  # the kernels skip zeros, which are values here
                    kept = sweep.kernels.histogram(mask, box, None, 0).sum() if mask else None
                    own[0, 0] += (math.prod(box.shape) if kept is None else kept) - own.sum()
                counts[channel] = own + counts.get(channel, 0)
    return list(counts.values())


def slice_totals(
    sweep: Sweep, axis: int, want: Accumulators, *, skip_no_data: bool = True
) -> Totals:
    """Sum each slice along `axis`. Each part of the result is `(rows, slices)`."""
    across = other_axes(axis)[0]
    totals = Reduction(sweep, across, want, skip_no_data).totals()
    rest = 2 - other_axes(across).index(axis)
    return Totals(*(part.sum(rest) for part in totals.parts))


def corrected_slice_sums(sweep: Sweep, axis: int, offset: Offset, decoding: Decoding) -> Tensor:
    """Give `(2, slices)`: sums minus the offset, in fixed point for exact ties, and counts."""
    if sweep.remote is not None:
        raise BrickpoolError(
            '"brightest" with an offset does not run on a cluster. Leave the scheduler out.'
        )
    bricks, region, (zero, scale) = sweep.data.bricks, sweep.region, decoding
    if bricks.format != BYTES:
        return _dense_slice_sums(sweep, axis, offset, decoding)
    largest = 512 + abs(zero) + float(offset.maps.nan_to_num().abs().amax()) / scale
    if (room := 2**62 / (largest * bricks.channels * offset.maps[0].numel())) < 1:
        raise BrickpoolError(
            "The offset is far larger than any value of this field. Check its unit."
        )
    unit = 2 ** math.floor(math.log2(room))
    sums = bricks.slots.new_zeros((2, region.shape[axis]), dtype=torch.int64)
    with closing(sweep.held()) as pieces:
        for piece, mask in (each for held in pieces for each in masked_parts(sweep, held, axis)):
            for cell, picks in offset.groups:
                if (span := around(picks, piece, axis)) is None:
                    continue
                tile = offset.maps[cell][place_of(piece, region, axis)[1:]]
                shift = (tile.cpu() if tile.is_mps else tile).double().div(scale).add_(zero)
                weights = shift.mul_(unit).round_().nan_to_num_(NO_WEIGHT).long().contiguous()
                own = sweep.kernels.weigh(bricks, span, axis, mask, weights.to(sums.device), unit)
                if (flags := flags_in(picks, span, axis)) is not None:
                    own *= own.new_tensor(flags)
                sums[:, span.inside(region)[axis]] += own
    return sums


def _dense_slice_sums(sweep: Sweep, axis: int, offset: Offset, decoding: Decoding) -> Tensor:
    region, (zero, scale) = sweep.region, decoding
    sums = torch.zeros((2, region.shape[axis]), dtype=torch.float64)
    with closing(dense_values(sweep)) as boxes:
        for box, values in boxes:
            planes = (values.cpu() if values.is_mps else values).movedim(axis + 1, 0)
            for cell, picks in offset.groups:
                flags = flags_in(picks, box, axis)
                own = torch.arange(len(planes))
                own = own if flags is None else own[torch.from_numpy(flags)]
                tile = offset.maps[cell][place_of(box, region, axis)[1:]].to(planes.device)
                rest = planes[own].double().sub_(zero).mul_(scale).sub_(tile).flatten(1)
                both = torch.stack((rest.nansum(1), (~rest.isnan()).sum(1)))
                sums[:, own + box.start[axis] - region.start[axis]] += both.cpu()
    return sums
