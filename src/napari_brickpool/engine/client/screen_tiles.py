"""`ScreenTiles`: a layer's pixels from a server, without ever keeping the window waiting.

A request that is not answered yet gets a stand-in at once. Its tile is then fetched in the
background, coarsely first, and the field's `arrivals` tell the viewer to ask again.
"""

import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.hatching import hatch
from napari_brickpool.core.cancellation import run_cancellable
from napari_brickpool.core.errors import BrickpoolError, Cancelled
from napari_brickpool.core.region import triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.engine.client.link import LinkLost
from napari_brickpool.engine.wire.drafts import taken
from napari_brickpool.model.queries import FieldId
from napari_brickpool.model.queries.viewing import Purpose, Tile, TileRequest

Fetch = Callable[[TileRequest], tuple[Tile, int]]
"""It gives a tile, and the field's arrivals on the server from before that was read."""

_COARSE_PIXELS, _VOLUME_PIXELS = 2**16, 2**20
_LEAST_TILES, _MOST_TILES, _MOST_BYTES = 16, 128, 192 * MIB
"""All tiles that are on screen together must be kept, or they would push each other out."""
_REST_SECONDS = 0.15
"""Requests that follow each other sooner are a drag, in which only coarse tiles are fetched."""
_LAG_SECONDS = 0.6
"""For so long the last plane may stand in for the next. After that it is hatched."""
_LOCAL_SECONDS = 0.05
"""A server on this machine is waited for so long, which spares a second drawing."""


@dataclass(frozen=True, eq=False)
class _Kept:
    request: TileRequest
    tile: Tile
    arrivals: int


@dataclass(eq=False)
class _Wish:
    stages: list[TileRequest]
    """What is fetched, in turn. The last is the tile that is wanted."""
    rests: bool
    made: float = field(default_factory=time.monotonic)
    outdated: threading.Event = field(default_factory=threading.Event)
    done: threading.Event = field(default_factory=threading.Event)
    problem: str = ""


@dataclass(eq=False)
class _Pane:
    """One place on screen, which wants only its newest request."""

    wish: _Wish
    is_fetching: bool = False
    behind_since: float = math.inf
    is_late: bool = False


class ScreenTiles:
    def __init__(self, fetch: Fetch) -> None:
        self._fetch, self._lock = fetch, threading.RLock()
        self._kept: list[_Kept] = []
        self._panes: dict[tuple[Any, ...], _Pane] = {}
        self._arrivals: Counter[FieldId] = Counter()

    def tile(
        self, request: TileRequest, arrivals: int, *, is_rgba: bool, is_local: bool, is_up: bool
    ) -> Tile:
        """`arrivals` are those of the field and its mask on the server."""
        step = 1 if is_local else request.screen_step
        if min(shape := _shape(request)) > 1:
            step = 1 if is_local else math.ceil((math.prod(shape) / _VOLUME_PIXELS) ** (1 / 3))
        wanted = _coarser(request, step)
        with self._lock:
            pane = self._panes.get(_place(request))
            is_asked = pane is not None and _are_alike(pane.wish.stages[-1], wanted)
            kept = self._find(wanted)
            is_good = kept and (kept.tile.is_whole or (is_asked and kept.arrivals == arrivals))
            if not (is_asked and pane and (is_good or pane.is_fetching or pane.wish.problem)):
                is_direct = is_local or kept is not None
                pane = self._wish(request, wanted, is_direct=is_direct, is_done=bool(is_good))
        assert pane is not None
        if not is_good and is_local and is_up and request.purpose is Purpose.PLANE:
            is_good = pane.wish.done.wait(_LOCAL_SECONDS) and (kept := self._find(wanted))
        if is_good and kept:
            with self._lock:  # it is now the last that was on screen
                self._kept = sorted(self._kept, key=lambda each: each is not kept)
            pixels = kept.tile.pixels if step == 1 else _laid_out(kept, request)[1]
            return Tile(pixels, kept.tile.is_whole, step)
        return Tile(self._stand_in(request, is_rgba, may_lag=is_up and not pane.is_late), False)

    def news(self, field: FieldId) -> tuple[int, bool, tuple[str, ...]]:
        """Count a field's changes, and say whether more will come, and what has failed."""
        with self._lock:
            panes = [pane for place, pane in self._panes.items() if place[0] == field]
            for pane in panes:
                if not pane.is_late and time.monotonic() - pane.behind_since > _LAG_SECONDS:
                    pane.is_late = True
                    self._arrivals[field] += 1
            problems = tuple(each.wish.problem for each in panes if each.wish.problem)
            return self._arrivals[field], any(each.is_fetching for each in panes), problems

    def forget(self, is_gone: Callable[[FieldId], bool]) -> None:
        with self._lock:
            self._kept = [each for each in self._kept if not is_gone(each.request.field.id)]
            for place in [each for each in self._panes if is_gone(each[0])]:
                self._panes.pop(place).wish.outdated.set()
                self._arrivals.pop(place[0], None)

    def _find(self, wanted: TileRequest) -> _Kept | None:
        return next((each for each in self._kept if _are_alike(each.request, wanted)), None)

    def _wish(
        self, request: TileRequest, wanted: TileRequest, *, is_direct: bool, is_done: bool
    ) -> _Pane:
        times = math.floor(math.sqrt(math.prod(_shape(wanted)) / _COARSE_PIXELS) + 0.5)
        is_plane, now = request.purpose is Purpose.PLANE, time.monotonic()
        first = [_coarser(wanted, times)] * (times > 1 and is_plane and not is_direct)
        old = self._panes.get(place := _place(request))
        is_drag = old is not None and now - old.wish.made < _REST_SECONDS
        wish = _Wish([*first, wanted], not is_plane or (is_drag and bool(first)))
        pane = self._panes[place] = old or _Pane(wish)
        if old is not None:
            old.wish.outdated.set()
        pane.wish, pane.behind_since = wish, min(pane.behind_since, now)
        if is_done:
            wish.done.set()
            pane.behind_since, pane.is_late = math.inf, False
        elif not pane.is_fetching:
            pane.is_fetching = True
            threading.Thread(None, self._work, "brickpool-tiles", (pane,), daemon=True).start()
        return pane

    def _work(self, pane: _Pane) -> None:
        while True:
            with self._lock:
                if (wish := pane.wish).done.is_set():
                    pane.is_fetching = False
                    return
            try:
                with suppress(Cancelled, LinkLost):  # once the link is back, the viewer asks again
                    self._fulfil(pane, wish)
            except BrickpoolError as error:
                wish.problem = str(error)
            finally:
                wish.done.set()

    def _fulfil(self, pane: _Pane, wish: _Wish) -> None:
        """A plane's first stage is never given up, or nothing would move during a drag."""
        for request in wish.stages:
            if request is wish.stages[0] and request.purpose is Purpose.PLANE:
                kept = _Kept(request, *self._fetch(request))
            else:
                rest = wish.rests * (wish.made + _REST_SECONDS - time.monotonic())
                if wish.outdated.wait(max(rest, 0)):
                    return
                kept = _Kept(request, *run_cancellable(wish.outdated, self._fetch, request))
            with self._lock:
                if pane not in self._panes.values():
                    return
                self._keep(kept)
                pane.behind_since = math.inf if pane.wish is wish else time.monotonic()
                pane.is_late = False
                self._arrivals[request.field.id] += 1

    def _keep(self, new: _Kept) -> None:
        new.tile.pixels.flags.writeable = False  # it is handed out more than once
        with self._lock:
            kept = [new, *(old for old in self._kept if not _are_alike(old.request, new.request))]
            sizes = np.cumsum([each.tile.pixels.nbytes for each in kept[:_MOST_TILES]])
            self._kept = kept[: max(int((sizes <= _MOST_BYTES).sum()), _LEAST_TILES)]

    def _stand_in(self, request: TileRequest, is_rgba: bool, *, may_lag: bool) -> NDArray[Any]:
        """Lay out what is known of the plane, finest on top. The last plane fills in under it."""
        shape, axis = _shape(request), _axis(request)
        alike = [each for each in self._kept if _look(each.request) == _look(request)]
        at = request.region.start[axis]
        own = [each for each in alike if each.request.region.start[axis] == at]
        own.sort(key=lambda each: math.prod(each.request.steps))
        last = [each for each in alike if each.request.purpose is request.purpose][:1] * may_lag
        parts = []
        for kept in (*own, *last):
            parts.append(part := _laid_out(kept, request))
            if part[1].shape[:3] == shape:
                break
        if len(parts) == 1 and parts[0][1].shape[:3] == shape:
            return parts[0][1]
        pixels = np.empty((*shape, 4), np.uint8) if is_rgba else np.empty(shape, np.float32)
        hatch(pixels, np.ones(shape, bool))
        for place, values in reversed(parts):
            pixels[place] = values
        return pixels


def _shape(request: TileRequest) -> tuple[int, ...]:
    return tuple(-(-n // step) for n, step in zip(request.region.shape, request.steps, strict=True))


def _axis(request: TileRequest) -> int:
    return request.region.shape.index(min(request.region.shape))


def _look(request: TileRequest) -> tuple[Any, ...]:
    """Give what two tiles must share for one to stand in for the other."""
    shown = request.channel, request.colouring, request.is_spacing, request.t, request.level
    return request.field, shown, _axis(request), min(request.region.shape) > 1


def _place(request: TileRequest) -> tuple[Any, ...]:
    """Tell a layer's picture, its thumbnail and its side panes apart."""
    shown = request.channel, request.is_spacing, request.purpose, request.level
    return request.field.id, shown, _axis(request), request.steps


def _are_alike(first: TileRequest, second: TileRequest) -> bool:
    return (first.region, first.steps, _look(first)) == (second.region, second.steps, _look(second))


def _coarser(request: TileRequest, times: int) -> TileRequest:
    axes = zip(request.region.shape, request.steps, strict=True)
    steps = triple(step * times if side > 1 else 1 for side, step in axes)
    return replace(request, steps=steps, screen_step=0)


def _laid_out(kept: _Kept, request: TileRequest) -> tuple[tuple[slice, ...], NDArray[Any]]:
    """Give the part of a request that a tile covers, and the tile's nearest pixels there."""
    own, place, picks = kept.request, [], []
    for axis, (low, high) in enumerate(own.region.ends):
        voxels = np.arange(*request.region.ends[axis], request.steps[axis])
        if len(voxels) == 1 and axis == _axis(request):  # the tile may be of another plane
            voxels[0] = low
        place.append(slice(*np.searchsorted(voxels, (low, high))))
        nearest = (voxels[place[-1]] - low + own.steps[axis] // 2) // own.steps[axis]
        picks.append(np.minimum(nearest, kept.tile.pixels.shape[axis] - 1))
    return tuple(place), taken(kept.tile.pixels, picks)
