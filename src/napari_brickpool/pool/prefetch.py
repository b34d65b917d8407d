"""Load what a viewer shows, and then what it is about to show, on a thread of its own."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from napari_brickpool.core.cancellation import EXITING, run_cancellable
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.pool.pager import Pager, PoolClosed
from napari_brickpool.sources.partition import Cells, View

PREFETCH_LAYERS = 2
FORERUNNER = 0
"""The viewer id for a view that is requested before any layer exists. Real viewers come first."""
_MOST_VIEWERS = 256
_SHARE_OF_A_BATCH = 8
"""Prefetches are this many times smaller than batches, so they show and stop sooner."""


@dataclass(frozen=True)
class _Request:
    view: View
    axis: int
    stride: int
    """How far the plane last moved along `axis`. 0 if it has not."""


class Prefetcher:
    """Loads the newest view of each viewer. Its thread lives only while there is work."""

    def __init__(self, pager: Pager, region: Region) -> None:
        self._pager, self._region = pager, region
        self._lock = threading.Lock()
        self._last: dict[int, _Request] = {}
        self._waiting: dict[int, _Request] = {}
        self.busy = False
        self.problem = ""
        """Why the last view could not be loaded whole."""
        self.has_failed = False
        """Whether that is a failed read, and not only a view too large for the pool."""

    def look_at(self, viewer: int, view: View) -> None:
        """Queue `view` for loading in place of the viewer's last request, and return at once."""
        axis = view.shape.index(min(view.shape))
        with self._lock:
            last, stride = self._last.pop(viewer, None), 0
            if len(self._last) >= _MOST_VIEWERS:  # a server's pool outlives its viewers
                del self._last[next(iter(self._last))]
            if last is not None and last.axis == axis and view.shape[axis] == 1:
                stride = view.region.start[axis] - last.view.region.start[axis] or last.stride
            self._last[viewer] = self._waiting[viewer] = _Request(view, axis, stride)
            if not self.busy:
                threading.Thread(None, self._work, "brickpool-read-ahead").start()
                self.busy = True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self.busy = False
                    return
                request = self._waiting.pop(viewer := next(iter(self._waiting)))
            try:
                run_cancellable(EXITING, self._prefetch, viewer, request)
            except PoolClosed:
                pass
            except BrickpoolError as error:
                self.problem, self.has_failed = str(error), True
            except Exception as error:
                if not EXITING.is_set():  # at exit, starting a thread fails, as expected
                    logging.getLogger(__name__).exception("Reading ahead failed")
                self.problem = f"Unexpected {type(error).__name__}: {error}"
                self.has_failed = True

    def _prefetch(self, viewer: int, request: _Request) -> None:
        pager = self._pager
        room = pager.capacity - (0 if pager.has_room_for_all else pager.capacity // 4)
        cells = request.view.stored_cells(pager.source)
        for batch in self._batches(self._central(cells, room)):
            pager.fetch(batch)
            if viewer in self._waiting or (viewer == FORERUNNER and self._waiting):
                return
        self.problem = "" if len(cells) <= room else self._too_large(len(cells), room)
        self.has_failed = False
        for view in self._next_views(request):
            room -= len(cells)
            if len(cells := view.stored_cells(pager.source)) > room:
                return
            for batch in self._batches(cells):
                if self._waiting:
                    return
                try:
                    pager.fetch(batch)
                except BrickpoolError:  # it is reported if the user gets there
                    return

    def _batches(self, cells: Cells) -> Iterator[Cells]:
        pager, lacking = self._pager, self._pager.lacking(cells)
        size = max(min(pager.batch_bricks // _SHARE_OF_A_BATCH, pager.piece_bricks), 1)
        return (lacking[first : first + size] for first in range(0, len(lacking), size))

    def _central(self, cells: Cells, count: int) -> Cells:
        if len(cells) <= count:
            return cells
        places = np.stack(np.unravel_index(cells, self._pager.source.table.shape), axis=1)
        distances = np.square(places - places.mean(axis=0)).sum(axis=1)
        return cells[np.argsort(distances, kind="stable")[:count]]

    def _next_views(self, request: _Request) -> Iterator[View]:
        axis, side = request.axis, self._pager.source.brick_shape[request.axis]
        leap = int(np.sign(request.stride)) * max(abs(request.stride), side)
        for count in range(1, PREFETCH_LAYERS + 1) if leap else ():
            plane = request.view.region.start[axis] + count * leap
            if self._region.start[axis] <= plane < self._region.stop[axis]:
                yield View(request.view.region.along(axis, plane, plane + 1), request.view.step)

    def _too_large(self, count: int, room: int) -> str:
        return (
            f"This view of {self._pager.source.path.name} meets {count:,} bricks, and its pool has "
            f"room for {room:,} of them. Zoom in, or allow more memory."
        )
