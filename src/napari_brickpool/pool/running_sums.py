"""`RunningSums`: update the totals of a slab from the planes that enter and leave it."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from napari_brickpool.core.region import Span
from napari_brickpool.kernels.compiling import NotCompiled
from napari_brickpool.kernels.totals import Accumulators, Totals
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.pool.reduction import Reduction
from napari_brickpool.sources.occupancy import count_bricks

_SUMS = Accumulators.TOTAL | Accumulators.SQUARES | Accumulators.COUNT | Accumulators.PRODUCTS
_MOST_PLANES, _COST_OF_A_VOXEL = 16, 8
"""One voxel that enters or leaves takes as long as this many stored bytes of a fresh sum."""
_DEEPEST = 2**12
"""Up to this depth, the exact sum of squares can be recovered from a float64 scatter."""


class _Slab(NamedTuple):
    subject: object
    span: Span
    totals: Totals


class RunningSums:
    """Keeps one pool's last totals. It serves integers only, whose sums cannot drift."""

    def __init__(self) -> None:
        self._last: _Slab | None = None
        self._lock = threading.Lock()

    @contextmanager
    def borrowed(self) -> Iterator[Self | None]:
        """Lend it to one caller, since the next call overwrites the totals. Others get None."""
        is_free = self._lock.acquire(blocking=False)
        try:
            yield self if is_free else None
        finally:
            if is_free:
                self._lock.release()

    def totals(self, reduction: Reduction) -> Totals:
        sweep, axis = reduction.sweep, reduction.axis
        span, last, self._last = sweep.region.ends[axis], self._last, None
        voxels = sweep.data.bricks.format, sweep.where and sweep.where.source
        subject = axis, reduction.want, sweep.region.along(axis, 0, 1), voxels
        try:
            totals = _moved(last, reduction) if last and last.subject == subject else None
        except NotCompiled:
            totals = None
        del last  # free the old totals before new ones are made
        totals = totals or reduction.totals()
        self._last = _Slab(subject, span, totals) if _can_slide(reduction) else None
        return totals


def _can_slide(reduction: Reduction) -> bool:
    sweep, bricks = reduction.sweep, reduction.sweep.data.bricks
    if sweep.pagers or sweep.remote or not reduction.skip_no_data or sweep.kernels.slide is None:
        return False
    if bricks.format == BYTES:
        is_suited = sweep.mask is None or sweep.mask.format == BYTES
    else:
        is_plain = sweep.mask is None and not bricks.format.is_float
        is_suited = is_plain and (bricks.channels == 1 or bricks.format.no_data is None)
    return is_suited and reduction.want in _SUMS and sweep.region.shape[reduction.axis] <= _DEEPEST


def _moved(last: _Slab, reduction: Reduction) -> Totals | None:
    """Give the last totals moved to the new span, or None if a fresh sum is quicker."""
    sweep, (old_low, old_high) = reduction.sweep, last.span
    low, high = sweep.region.ends[reduction.axis]
    if not (_can_slide(reduction) and sweep.kernels.slide):
        return None
    planes = abs(low - old_low) + abs(high - old_high)
    source, cells = sweep.data.source, sweep.region.in_bricks(sweep.data.bricks.brick)
    stored_share = count_bricks(source, sweep.region) / math.prod(cells.shape)
    bytes_per_pixel = (high - low) * stored_share * sweep.data.bricks.format.itemsize
    if not 0 < planes <= min(bytes_per_pixel / _COST_OF_A_VOXEL, _MOST_PLANES):
        return None
    sweep.kernels.slide(
        sweep.data.bricks, sweep.region, reduction.axis, last.span, last.totals, sweep.mask
    )
    return last.totals
