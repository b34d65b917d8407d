"""Compute totals along an axis, over all slices of a region or over groups of them."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.region import Region, Shape, other_axes, runs
from napari_brickpool.kernels.bricks import Bricks, preview_size
from napari_brickpool.kernels.constants import MAX_DEPTH, Flags
from napari_brickpool.kernels.tensors import allocate
from napari_brickpool.kernels.totals import Accumulators, Totals, totals_type
from napari_brickpool.model.index_lists import Indices, around, flags_in
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.masking import byte_mask, masked_parts
from napari_brickpool.pool.pager import Pager
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.sources.partition import preview_axes

_TOTALS_BYTES, _PREVIEW_BYTES = 28, 40
"""Bytes per pixel and channel: of totals, and of a preview with its temporaries and result."""


@dataclass(frozen=True)
class Part:
    group: int
    place: tuple[slice, ...]
    """The part's slices in the `(C, H, W)` picture."""
    totals: Totals
    is_in_front: bool
    """Whether it starts at the first slice. It then comes before other parts of its pixels."""


@dataclass(frozen=True)
class Reduction:
    sweep: Sweep
    axis: int
    want: Accumulators
    skip_no_data: bool = True
    """If False, voxels with no data count as zeros."""

    @property
    def size(self) -> tuple[int, int]:
        return preview_size(self.sweep.region, self.axis)

    @property
    def _summed(self) -> Accumulators:
        """Wide totals always have a count, by which they know their empty pixels."""
        return (
            self.want | Accumulators.COUNT if self.sweep.data.bricks.format.is_wide else self.want
        )

    def blank(self, fill: int | None) -> Totals:
        bricks = self.sweep.data.bricks
        return totals_type(bricks).blank(bricks, self.size, self._summed, fill)

    def totals(self, picks: Indices | None = None) -> Totals:
        whole, fill = None, None if picks is None else 0
        with closing(self.parts([picks])) as parts:
            for part in parts:
                if whole is None and part.totals.count.shape[1:] == self.size:
                    whole = part.totals
                else:
                    whole = whole or self.blank(fill)
                    if part.is_in_front and picks is None:
                        _copy(whole.at(part.place), part.totals)
                    else:
                        whole.at(part.place).absorb(part.totals)
                del part  # free it before the next part is made
        assert whole is not None
        return whole

    def parts(self, groups: Sequence[Indices | None]) -> Generator[Part, None, None]:
        """Yield totals for each piece and group of slices, loading each brick only once."""
        sweep, axis = self.sweep, self.axis
        nbytes = math.prod(self.size) * sweep.data.bricks.channels * _PREVIEW_BYTES
        check_result_fits(nbytes, sweep.data.bricks.slots.device, f"A preview of {sweep.region}")
        if sweep.remote is not None:
            for group, picks in enumerate(groups):
                for piece, totals in sweep.remote(
                    sweep.region, axis, self.want, picks, sweep.progress
                ):
                    yield self._part(group, piece, totals)
            return
        with closing(sweep.held(self._layers_with(groups), self._axes_to_cut)) as held:
            for box, mask in (each for piece in held for each in masked_parts(sweep, piece, axis)):
                for group, picks in enumerate(groups):
                    if (span := around(picks, box, axis)) is not None:
                        yield self._part(group, span, self._of_held(span, mask, picks))

    def _part(self, group: int, piece: Region, totals: Totals) -> Part:
        region, axis = self.sweep.region, self.axis
        is_in_front = piece.start[axis] == region.start[axis]
        return Part(group, place_of(piece, region, axis), totals, is_in_front)

    def _layers_with(self, groups: Sequence[Indices | None]) -> list[Region]:
        """List the layers of bricks that hold a picked slice. The others need not be loaded."""
        region, axis = self.sweep.region, self.axis
        picked = [picks for picks in groups if picks is not None]
        if not picked or not self.sweep.pagers:
            return [region]
        side = self.sweep.data.bricks.brick[axis]
        layers = runs(np.bincount(np.concatenate(picked) // side) > 0) * side
        return [region.along(axis, low, high).clip(region) for low, high in layers.tolist()]

    def _axes_to_cut(self, pager: Pager) -> Shape:
        """Cut along z where merging totals is cheap, because slabs of z are the longest reads."""
        merged = math.prod(self.size) * pager.source.channels * _TOTALS_BYTES
        piece = pager.piece_bricks * pager.source.brick_bytes
        is_cheap = not self.sweep.data.bricks.slots.is_cpu and merged <= piece // 4
        return (0, 1, 2) if is_cheap else preview_axes(self.axis)

    def _of_held(self, region: Region, mask: Bricks | None, picks: Indices | None) -> Totals:
        axis, (low, high) = self.axis, region.ends[self.axis]
        slabs = (
            region.along(axis, top, min(top + MAX_DEPTH, high))
            for top in range(low, high, MAX_DEPTH)
        )
        parts = (self._of_slab(slab, mask, flags_in(picks, slab, axis)) for slab in slabs)
        return reduce(lambda first, second: first.absorb(second), parts)

    def _of_slab(self, slab: Region, mask: Bricks | None, picks: Flags | None) -> Totals:
        kernels, bricks, want = self.sweep.kernels, self.sweep.data.bricks, self._summed
        if bricks.format.is_wide:
            totals = kernels.reduce_wide(bricks, slab, self.axis, want, mask, picks)
            return totals if self.skip_no_data else totals.with_zeros(self._count_all(slab, picks))
        if (self.skip_no_data and bricks.format.no_data == 0) or Accumulators.COUNT not in want:
            return kernels.reduce(bricks, slab, self.axis, want, mask, picks)
        # The kernels for bytes skip zeros, which changes only the count and the minimum.
        if summed := want if Accumulators.INVERTED_MIN in want else want & ~Accumulators.COUNT:
            nonzero = kernels.reduce(bricks, slab, self.axis, summed, mask, picks)
        else:
            nonzero = Totals.blank(bricks, preview_size(slab, self.axis), summed)
        return nonzero.with_zeros(self._count_all(slab, picks))

    def _count_all(self, slab: Region, picks: Flags | None) -> Tensor:
        """Count the voxels of each pixel that the mask keeps, with data or without."""
        sweep, axis = self.sweep, self.axis
        if (mask := byte_mask(sweep, slab)) is not None:
            return sweep.kernels.reduce(mask, slab, axis, Accumulators.COUNT, None, picks).count
        depth = slab.shape[axis] if picks is None else int(picks.sum())
        return allocate(
            (1, *preview_size(slab, axis)), torch.int32, sweep.data.bricks.slots.device, depth
        )


def place_of(piece: Region, region: Region, axis: int) -> tuple[slice, ...]:
    return slice(None), *(piece.inside(region)[each] for each in other_axes(axis))


def _copy(target: Totals, source: Totals) -> None:
    for into, values in zip(target.parts, source.parts, strict=True):
        if into.is_cpu:  # torch's threads would spin on afterwards, and slow the readers
            into.numpy()[...] = values.numpy()
        else:
            into.copy_(values)
