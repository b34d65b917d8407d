"""Count and sum over a whole region, or over each of its slices, in exact integers."""

import math
from contextlib import closing

import torch
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import other_axes
from napari_brickpool.kernels.interface import NO_WEIGHT, Accumulators, Decoding, Totals
from napari_brickpool.model.index_lists import around, flags_in
from napari_brickpool.pool.offsets import Offset
from napari_brickpool.pool.reduction import Reduction, place_of
from napari_brickpool.pool.sweep import Sweep


def pair_counts(sweep: Sweep) -> list[Tensor]:
    """Count valid voxels by byte: `(256, 256)` [second, first] per channel pair, or `(1, 256)`."""
    bricks, counts = sweep.data.bricks, dict[int, Tensor]()
    with closing(sweep.held()) as pieces:
        for piece in pieces:
            for channel in range(0, bricks.channels, 2):
                own = sweep.kernels.histogram(bricks, piece, sweep.mask, channel).view(-1, 256)
                counts[channel] = own + counts.get(channel, 0)
    return list(counts.values())


def slice_totals(
    sweep: Sweep, axis: int, want: Accumulators, *, skip_no_data: bool = True
) -> Totals:
    """Sum each slice along `axis`. Each part of the result is `(rows, slices)`."""
    across = other_axes(axis)[0]
    totals = Reduction(sweep, across, want).totals(skip_no_data=skip_no_data)
    rest = 2 - other_axes(across).index(axis)
    return Totals(*(part.sum(rest) for part in totals.parts))


def corrected_slice_sums(sweep: Sweep, axis: int, offset: Offset, decoding: Decoding) -> Tensor:
    """Give `(2, slices)`: sums minus the offset, in fixed point for exact ties, and counts."""
    if sweep.remote is not None:
        raise BrickpoolError(
            '"brightest" with an offset does not run on a cluster. Leave the scheduler out.'
        )
    bricks, region, (zero, scale) = sweep.data.bricks, sweep.region, decoding
    largest = 512 + float(offset.maps.nan_to_num().abs().amax()) / scale
    if (room := 2**62 / (largest * bricks.channels * offset.maps[0].numel())) < 1:
        raise BrickpoolError(
            "The offset is far larger than any value of this field. Check its unit."
        )
    unit = 2 ** math.floor(math.log2(room))
    sums = bricks.slots.new_zeros((2, region.shape[axis]), dtype=torch.int64)
    with closing(sweep.held()) as pieces:
        for piece in pieces:
            for cell, picks in offset.groups:
                if (span := around(picks, piece, axis)) is None:
                    continue
                tile = offset.maps[cell][place_of(piece, region, axis)[1:]]
                shift = (tile.cpu() if tile.is_mps else tile).double().div(scale).add_(zero)
                weights = shift.mul_(unit).round_().nan_to_num_(NO_WEIGHT).long().contiguous()
                own = sweep.kernels.weigh(
                    bricks, span, axis, sweep.mask, weights.to(sums.device), unit
                )
                if (flags := flags_in(picks, span, axis)) is not None:
                    own *= own.new_tensor(flags)
                sums[:, span.inside(region)[axis]] += own
    return sums
