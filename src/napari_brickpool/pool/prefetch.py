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

LAYERS_AHEAD = 2
FORERUNNER = 0
"""A viewer that stands in for those to come, and gives way to any of them."""
_SHARE_OF_A_BATCH = 8
"""Smaller batches show sooner, and are soon over when the slider has moved on."""


@dataclass(frozen=True)
class _Wish:
    view: View
    axis: int
    stride: int
    """How far the plane last moved along `axis`. 0 if it has not."""


class Prefetcher:
    """Only the newest view of each viewer counts. The thread lives only while there is work."""

    def __init__(self, pager: Pager, region: Region) -> None:
        self._pager, self._region = pager, region
        self._lock = threading.Lock()
        self._last: dict[int, _Wish] = {}
        self._waiting: dict[int, _Wish] = {}
        self.busy = False
        self.problem = ""
        """Why the last view could not be loaded whole."""

    def look_at(self, viewer: int, view: View) -> None:
        """Returns at once."""
        axis = view.shape.index(min(view.shape))
        with self._lock:
            last, stride = self._last.get(viewer), 0
            if last is not None and last.axis == axis and view.shape[axis] == 1:
                stride = view.region.start[axis] - last.view.region.start[axis] or last.stride
            self._last[viewer] = self._waiting[viewer] = _Wish(view, axis, stride)
            if not self.busy:
                threading.Thread(None, self._work, "brickpool-read-ahead").start()
                self.busy = True

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self.busy = False
                    return
                wish = self._waiting.pop(viewer := next(iter(self._waiting)))
            try:
                run_cancellable(EXITING, self._grant, viewer, wish)
            except PoolClosed:
                pass
            except BrickpoolError as error:
                self.problem = str(error)
            except Exception as error:
                if not EXITING.is_set():  # else no thread may be started any more
                    logging.getLogger(__name__).exception("Reading ahead failed")
                self.problem = f"Unexpected {type(error).__name__}: {error}"

    def _grant(self, viewer: int, wish: _Wish) -> None:
        pager = self._pager
        room = pager.capacity - (0 if pager.has_room_for_all else pager.capacity // 4)
        cells = wish.view.stored_cells(pager.source)
        for batch in self._batches(self._central(cells, room)):
            self._load(batch)
            if viewer in self._waiting or (viewer == FORERUNNER and self._waiting):
                return
        self.problem = "" if len(cells) <= room else self._too_large(len(cells), room)
        for view in self._ahead(wish):
            room -= len(cells)
            if len(cells := view.stored_cells(pager.source)) > room:
                return
            for batch in self._batches(cells):
                if self._waiting:
                    return
                try:
                    self._load(batch)
                except BrickpoolError:  # it is reported if the user gets there
                    return

    def _batches(self, cells: Cells) -> Iterator[Cells]:
        pager, lacking = self._pager, self._pager.lacking(cells)
        size = max(min(pager.batch_bricks // _SHARE_OF_A_BATCH, pager.piece_bricks), 1)
        return (lacking[first : first + size] for first in range(0, len(lacking), size))

    def _load(self, cells: Cells) -> None:
        self._pager.fetch(cells)

    def _central(self, cells: Cells, count: int) -> Cells:
        if len(cells) <= count:
            return cells
        places = np.stack(np.unravel_index(cells, self._pager.source.table.shape), axis=1)
        distances = np.square(places - places.mean(axis=0)).sum(axis=1)
        return cells[np.argsort(distances, kind="stable")[:count]]

    def _ahead(self, wish: _Wish) -> Iterator[View]:
        axis, side = wish.axis, self._pager.source.brick_shape[wish.axis]
        leap = int(np.sign(wish.stride)) * max(abs(wish.stride), side)
        for count in range(1, LAYERS_AHEAD + 1) if leap else ():
            plane = wish.view.region.start[axis] + count * leap
            if self._region.start[axis] <= plane < self._region.stop[axis]:
                yield View(wish.view.region.along(axis, plane, plane + 1), wish.view.step)

    def _too_large(self, count: int, room: int) -> str:
        return (
            f"This view of {self._pager.source.path.name} meets {count:,} bricks, and its pool has "
            f"room for {room:,} of them. Zoom in, or allow more memory."
        )
