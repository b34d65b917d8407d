"""Totals over a region: at once where all bricks are there, and else piece by piece."""

import math
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial, reduce
from itertools import chain

from napari_brickpool.kernels.interface import (
    MAX_DEPTH,
    Backend,
    Bricks,
    Totals,
    Want,
    preview_size,
)
from napari_brickpool.pool.pager import Pager
from napari_brickpool.progress import Pace, Progress
from napari_brickpool.region import Region, Shape, other_axes
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.pieces import View, pieces, preview_axes

_TOTALS_BYTES = 20
"""Per pixel and channel."""


@dataclass(frozen=True)
class Operand:
    """A pool as some work found it."""

    bricks: Bricks
    pager: Pager | None
    """None if it is resident."""


@dataclass(frozen=True)
class Reduction:
    kernels: Backend
    data: Operand
    where: Operand | None
    axis: int
    want: Want

    def over(self, region: Region, progress: Progress) -> Totals:
        both = (each.pager for each in (self.data, self.where) if each and each.pager)
        # Always in one order, or two previews that mask each other could wait for ever.
        if not (pagers := sorted(set(both), key=id)):
            return self._of_held(region)
        with closing(self._streamed(region, pagers, progress)) as parts:
            return self.assembled(region, parts)

    def assembled(self, region: Region, parts: Iterable[tuple[Region, Totals]]) -> Totals:
        """From pieces that fill `region`. In each column the first must come first."""
        totals = None
        for piece, part in parts:
            if piece == region:
                totals = part
                continue
            totals = totals or Totals.blank(
                self.data.bricks, preview_size(region, self.axis), self.want
            )
            place = (slice(None), *(piece.inside(region)[each] for each in other_axes(self.axis)))
            target = Totals(*(whole[place] for whole in totals.parts))
            if piece.start[self.axis] > region.start[self.axis]:
                target.absorb(part)
            else:
                _copy(target, part)
            del part  # before the next one is made
        assert totals is not None
        return totals

    def _streamed(
        self, region: Region, pagers: list[Pager], progress: Progress
    ) -> Generator[tuple[Region, Totals], None, None]:
        parts = [region]
        for pager in pagers:
            cut = partial(pieces, pager.source, most=pager.piece_bricks)
            parts = list(
                chain.from_iterable(
                    cut(part, axes=self._axes_to_cut(region, pager)) for part in parts
                )
            )
        counts = [[count_bricks(pager.source, part) for part in parts] for pager in pagers]
        total, done = sum(map(sum, counts)), 0
        brick_bytes = pagers[0].source.brick_bytes
        pace = Pace(total * brick_bytes)

        def advance(more: int) -> None:
            progress(done + more, total, pace.describe((done + more) * brick_bytes))

        advance(0)
        for part in parts:
            with ExitStack() as held:
                for pager, own in zip(pagers, counts, strict=True):
                    cells = View(part).stored_cells(pager.source)
                    held.enter_context(
                        pager.holding(cells, advance, is_scan=pager.is_scan(sum(own)))
                    )
                    done += len(cells)
                yield part, self._of_held(part)
            advance(0)

    def _axes_to_cut(self, region: Region, pager: Pager) -> Shape:
        """Slabs of z are the longest reads, and worth it where merging their totals is cheap."""
        source = pager.source
        merged = math.prod(preview_size(region, self.axis)) * source.channels * _TOTALS_BYTES
        piece = pager.piece_bricks * source.brick_bytes
        is_cheap = not self.data.bricks.slots.is_cpu and merged <= piece // 4
        return (0, 1, 2) if is_cheap else preview_axes(self.axis)

    def _of_held(self, region: Region) -> Totals:
        low, high = region.start[self.axis], region.stop[self.axis]
        slabs = (
            region.along(self.axis, top, min(top + MAX_DEPTH, high))
            for top in range(low, high, MAX_DEPTH)
        )
        mask = self.where.bricks if self.where else None
        parts = (
            self.kernels.reduce(self.data.bricks, s, self.axis, self.want, mask) for s in slabs
        )
        return reduce(Totals.absorb, parts)


def _copy(target: Totals, source: Totals) -> None:
    for into, values in zip(target.parts, source.parts, strict=True):
        if into.is_cpu:  # torch's threads would spin on afterwards, and slow the readers
            into.numpy()[...] = values.numpy()
        else:
            into.copy_(values)
