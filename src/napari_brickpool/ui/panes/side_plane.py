"""`SidePlane`: what the canvas's layers show on another plane through the position."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import NDArray
from psygnal import Signal
from qtpy.QtCore import QObject

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, triple
from napari_brickpool.model.queries.viewing import Preview, Previewed, Purpose
from napari_brickpool.model.results import Picture
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.jobs import Job, Work
from napari_brickpool.ui.scene.field_pixels import FieldPixels
from napari_brickpool.ui.scene.lazy_view import Wanted, source_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.source_layer import channels_on_screen
from napari_brickpool.ui.scene.viewport import PaneView

_POLL_MS = 30


@dataclass(frozen=True)
class Patch:
    pixels: NDArray[Any]
    """Values or RGBA, in the pane's rows and columns."""
    corners: NDArray[np.float64]
    """The outer z, y, x corners of its first and last pixel, in the voxels of the frame."""


@dataclass
class Part:
    """One layer on the plane. It stays as it is until `key` changes."""

    key: object = None
    patch: Patch | None = None
    lines: Any = None
    """For a layer of cuts: its vectors and their colours."""
    problem: str = ""
    pixels: FieldPixels | None = None
    job: Job | None = None
    arrivals: int | None = None
    """If the patch lacks bricks, how many of the field's had arrived when it was read."""


class SidePlane:
    changed = Signal()

    def __init__(self, controllers: Controllers, owner: QObject) -> None:
        self._controllers, self._scene, self._owner = controllers, controllers.scene, owner
        self.parts: dict[Layer, Part] = {}
        """From the bottom up."""
        self._view: PaneView | None = None
        self._poll = self._scene.delay(lambda: self.show(self._view), _POLL_MS, owner)

    def show(self, view: PaneView | None) -> None:
        """Bring the parts up to date. Slices come at once, and previews and cuts from a job."""
        scene, old, self._view = self._scene, self.parts, view
        layers = scene.grid.contents[0] if view is not None and scene.viewport else []
        self.parts = {layer: old.pop(layer) if layer in old else Part() for layer in layers}
        for job in filter(None, (part.job for part in old.values())):
            job.drop()
        for layer, part in self.parts.items():
            try:
                assert view is not None
                self._update(layer, part, view)
            except BrickpoolError as error:
                part.patch, part.problem = None, str(error)
        self.changed.emit()

    def _update(self, layer: Layer, part: Part, view: PaneView) -> None:
        scene, controllers = self._scene, self._controllers
        assert scene.viewport is not None
        at, whole = scene.viewport.sliders[view.axis], scene.fields[0].region
        if (own := source_of(layer)) is not None and own.loaded in scene.fields:
            part.pixels = part.pixels or replace(own)  # a copy queues its own bricks
            self._slice(part, [part.pixels], view, at)
        elif layer is scene.source_layer:
            part.pixels = part.pixels or FieldPixels(scene.fields[0], scene.sliders_in)
            others = channels_on_screen(scene.viewer, layer)
            if part.pixels.channel != others[0]:
                part.pixels = replace(part.pixels, channel=others[0])
            self._slice(
                part,
                [part.pixels, *(replace(part.pixels, channel=n) for n in others[1:])],
                view,
                at,
            )
        elif subject := controllers.previewer.layers.subject_of(layer):
            self._slab(part, *subject, view, round(at))
        elif cuts := controllers.overlays.cuts_of(layer):
            place = view.axis, round(at), view.seen(whole)
            if (key := (place, cuts.revision)) != part.key:
                self._start(part, key, cuts.work(*place), partial(setattr, part, "lines"))
        elif isinstance(layer, Image) and not scene.grid.is_overlay(layer):
            part.problem = f"{layer.name} is no loaded field, so only the canvas above shows it."

    def _slice(self, part: Part, channels: list[FieldPixels], view: PaneView, at: float) -> None:
        pixels, t = channels[0], self._scene.workspace.data.t
        loaded = pixels.loaded
        level, ratio, own = _level(pixels, view)
        if (seen := view.seen(loaded.region)) is None:
            if part.job:
                part.job.drop()
            part.key = part.patch = None
            return
        # Steps keep to the same voxels during a pan, or the picture would shimmer.
        steps = np.ones(3, int)
        steps[list(view.axes)] = np.maximum(ratio[list(view.axes)] / np.abs(view.scale), 1)
        start = np.maximum(np.multiply(seen.start, ratio) // steps * steps - steps, own.start)
        stop = np.minimum(np.multiply(seen.stop, ratio) + steps, own.stop)
        plane = int(
            np.clip(round(at * ratio[view.axis]), own.start[view.axis], own.stop[view.axis] - 1)
        )
        region = Region(triple(start), triple(stop)).along(view.axis, plane, plane + 1)
        key = loaded.ref, loaded.colouring, pixels.channel, region, triple(steps), level, t

        def read(readers: list[FieldPixels]) -> Patch:
            wanted = Wanted(region, triple(steps), Purpose.PLANE, level, t, is_drawn=True)
            tiles = [each.pixels(wanted).squeeze(view.axis) for each in readers]
            return _patch(
                tiles[0] if len(tiles) == 1 else np.stack(tiles, -1), region, steps, ratio
            )

        statuses, is_new = loaded.statuses, key != part.key
        arrivals = sum(each.arrivals for each in statuses)
        if is_new and part.job:
            part.job.drop()
        if is_new or part.arrivals not in (None, arrivals):
            # A reader that has no place in the viewer takes what is there, and queues nothing.
            readers = channels if is_new else [replace(c, sliders=lambda _: None) for c in channels]
            pixels.awaited.clear()
            part.key, part.problem, part.patch = key, "", read(readers)
            part.arrivals = arrivals if Purpose.PLANE in readers[0].awaited else None
        if part.arrivals is None:
            return
        if is_new or any(each.is_prefetching for each in statuses):
            self._poll.start()
        else:
            # The planes do not fit in a paged pool together, and would evict each other for ever
            # if they queued again. A reader without sliders waits, and takes a batch at a time.
            part.arrivals, waiting = None, [replace(c, sliders=None) for c in channels]
            self._start(part, key, lambda _: read(waiting), partial(setattr, part, "patch"))

    def _slab(
        self, part: Part, loaded: LoadedField, shown: Picture, view: PaneView, at: int
    ) -> None:
        """Take as many planes as the canvas's preview does, so that its contrast suits both."""
        previewer, scene = self._controllers.previewer, self._scene
        choice, axis = previewer.choice, view.axis
        if choice.slices.strip() or choice.offset:
            part.key = None
            raise BrickpoolError("Chosen slices and offsets apply along one axis only.")
        depth = previewer.depth if choice.is_live else previewer.span[1] - previewer.span[0]
        first, end = loaded.region.ends[axis]
        span = max(at - depth // 2, first), min(at + (depth + 1) // 2, end)
        region = scene.region.along(previewer.axis, *loaded.region.ends[previewer.axis])
        seen = view.seen(region if choice.is_live else scene.region)
        if seen is None or span[0] >= span[1]:
            part.key = part.patch = None
            return
        names, mu = (shown.record["statistic"],), shown.record.get("mu")
        query = Preview((loaded.ref,), names, axis, span, loaded.colouring, mu=mu, within=seen)

        def take(result: Previewed) -> None:
            (own,) = result.previews
            values = next(each.pixels for each in own.pictures if each.title == shown.title)
            part.patch = _patch(values, own.request.region, np.ones(3), np.array(loaded.ratio))

        if (key := (query, shown.title)) != part.key:
            self._start(part, key, scene.work(query), take)

    def _start(self, part: Part, key: object, work: Work[Any], take: Callable[[Any], None]) -> None:
        def on_problem(problem: str) -> None:
            part.problem = problem
            if problem:
                part.patch = part.lines = None
                self.changed.emit()

        def on_answer(answer: Any) -> None:
            take(answer)
            self.changed.emit()

        part.key, part.job = key, part.job or self._scene.job(on_problem, self._owner)
        part.job.start(work, on_answer, is_drag=True, takes_drafts=True)


def _level(pixels: FieldPixels, view: PaneView) -> tuple[int, NDArray[Any], Region]:
    """Give the coarsest level with a voxel for each pixel, its ratio to the frame, its region."""
    loaded, levels = pixels.loaded, [((1, 1, 1), pixels.loaded.own_region)]
    levels += loaded.facts.finer if pixels.shows_values else ()
    ratios = [np.multiply(ratio, loaded.ratio) for ratio, _ in levels]
    is_fine = [(ratio[list(view.axes)] >= np.abs(view.scale)).all() for ratio in ratios]
    level = is_fine.index(True) if any(is_fine) else len(levels) - 1
    return level, ratios[level], levels[level][1]


def _patch(values: NDArray[Any], region: Region, steps: NDArray[Any], ratio: NDArray[Any]) -> Patch:
    first = region.start - steps / 2
    return Patch(values, np.array([first, first + np.ceil(region.shape / steps) * steps]) / ratio)
