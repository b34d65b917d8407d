"""Compute totals along an axis, over all slices of a region or over groups of them."""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import torch

from napari_brickpool.core.region import Region, Shape, other_axes, runs
from napari_brickpool.kernels.interface import (
    MAX_DEPTH,
    Accumulators,
    Totals,
    allocate,
    preview_size,
)
from napari_brickpool.model.index_lists import Indices, around, flags_in
from napari_brickpool.pool.devices import check_result_fits
from napari_brickpool.pool.pager import Pager
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.sources.partition import preview_axes

_TOTALS_BYTES, _PREVIEW_BYTES = 20, 32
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

    @property
    def size(self) -> tuple[int, int]:
        return preview_size(self.sweep.region, self.axis)

    def totals(self, picks: Indices | None = None, *, skip_no_data: bool = True) -> Totals:
        if not skip_no_data:
            return self._with_no_data(picks)
        whole, fill = None, None if picks is None else 0
        with closing(self.parts([picks])) as parts:
            for part in parts:
                if whole is None and part.totals.count.shape[1:] == self.size:
                    whole = part.totals
                else:
                    whole = whole or Totals.blank(
                        self.sweep.data.bricks, self.size, self.want, fill
                    )
                    is_first = part.is_in_front and picks is None
                    (_copy if is_first else Totals.absorb)(whole.at(part.place), part.totals)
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
            for piece in held:
                for group, picks in enumerate(groups):
                    if (span := around(picks, piece, axis)) is not None:
                        yield self._part(group, span, self._of_held(span, picks))

    def _part(self, group: int, piece: Region, totals: Totals) -> Part:
        region, axis = self.sweep.region, self.axis
        is_in_front = piece.start[axis] == region.start[axis]
        return Part(group, place_of(piece, region, axis), totals, is_in_front)

    def _with_no_data(self, picks: Indices | None) -> Totals:
        """Give totals that include no data as zeros, which changes only the count and minimum."""
        sweep, bricks = self.sweep, self.sweep.data.bricks
        summed = (
            self.want if Accumulators.INVERTED_MIN in self.want else self.want & ~Accumulators.COUNT
        )
        if summed:
            totals = replace(self, want=summed).totals(picks)
        else:
            totals = Totals.blank(bricks, self.size, summed)
        if Accumulators.COUNT not in self.want:
            return totals
        if sweep.where is None:
            depth = sweep.region.shape[self.axis] if picks is None else len(picks)
            count = allocate((1, *self.size), torch.int32, bricks.slots.device, fill=depth)
        else:
            masks = replace(sweep, data=sweep.where, where=None)
            count = Reduction(masks, self.axis, Accumulators.COUNT).totals(picks).count
        if Accumulators.INVERTED_MIN in self.want:
            totals.inverted_min.masked_fill_(totals.count < count, 255)
        return replace(totals, count=count)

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

    def _of_held(self, region: Region, picks: Indices | None) -> Totals:
        sweep, axis, (low, high) = self.sweep, self.axis, region.ends[self.axis]
        slabs = (
            region.along(axis, top, min(top + MAX_DEPTH, high))
            for top in range(low, high, MAX_DEPTH)
        )
        bricks, want = sweep.data.bricks, self.want
        parts = (
            sweep.kernels.reduce(bricks, slab, axis, want, sweep.mask, flags_in(picks, slab, axis))
            for slab in slabs
        )
        return reduce(Totals.absorb, parts)


def place_of(piece: Region, region: Region, axis: int) -> tuple[slice, ...]:
    return slice(None), *(piece.inside(region)[each] for each in other_axes(axis))


def _copy(target: Totals, source: Totals) -> None:
    for into, values in zip(target.parts, source.parts, strict=True):
        if into.is_cpu:  # torch's threads would spin on afterwards, and slow the readers
            into.numpy()[...] = values.numpy()
        else:
            into.copy_(values)
