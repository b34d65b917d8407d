"""Keep the fields' own layers up to date as bricks arrive, and as their units change."""

import time

import numpy as np
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication

from napari_brickpool.model.queries.viewing import Purpose
from napari_brickpool.ui.scene.scene import Scene

_POLL_MS, _IDLE_POLL_MS = 30, 500
"""The second is for a read on another thread that ends after the last brick has come."""
_REMOTE_POLL_MS = 10
"""With a server, every new plane arrives by this way."""
_OVERVIEW_SECONDS = 2
"""While bricks keep coming, thumbnails follow no more often than this."""


class Redrawer:
    """It polls the engine, so that no loading thread touches Qt."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._timer = QTimer(timeout=self._tick)
        self._overviews_drawn = 0.0
        scene.shown.connect(self._ask_for_planes)
        scene.reloaded.connect(self._ask_for_planes)
        scene.fields_changed.connect(self._watch)
        if hasattr(scene.viewer, "window"):
            scene.viewer.scene.camera.events.zoom.connect(self._narrow_planes)

    @property
    def busy(self) -> bool:
        """Whether a plane on screen is still to change."""
        return any(
            any(each.is_prefetching for each in pixels.loaded.statuses)
            or pixels.is_outdated(Purpose.PLANE)
            or pixels.is_too_coarse
            for _, pixels in self._scene.lazy_layers
        )

    def _ask_for_planes(self) -> None:
        """Draw again, because until now the layers did not know where the sliders would stand."""
        if self._scene.engine.latency:
            self._note_zoom()
        for layer, pixels in self._scene.lazy_layers:
            pixels.awaited.clear()
            layer.refresh()

    def _note_zoom(self) -> None:
        zoom = self._scene.viewer.scene.camera.zoom * QApplication.instance().devicePixelRatio()
        for loaded in self._scene.fields:
            loaded.screen_pixel = 1 / zoom

    def _narrow_planes(self) -> None:
        """napari keeps a picture that covers the new view. A smaller one may fit in the pool.

        It also spares a server sending what is no longer in view.
        """
        for layer, pixels in self._scene.lazy_layers:
            is_free = layer.locked_data_level is None and self._scene.viewer.dims.ndisplay == 2
            if is_free and (Purpose.PLANE in pixels.awaited or pixels.loaded.engine.latency):
                layer.corner_pixels = np.zeros_like(layer.corner_pixels)  # the next draw refits it

    def _watch(self) -> None:
        self._timer.start(_REMOTE_POLL_MS if self._scene.engine.latency else _POLL_MS)
        self._note_problems()

    def _tick(self) -> None:
        is_over = self._note_problems()
        if is_remote := bool(self._scene.engine.latency):
            self._note_zoom()
        is_due = is_over or time.monotonic() - self._overviews_drawn > _OVERVIEW_SECONDS
        purposes = (Purpose.PLANE, Purpose.OVERVIEW) if is_due else (Purpose.PLANE,)
        for layer, pixels in self._scene.lazy_layers:
            if any(map(pixels.is_outdated, purposes)) or pixels.is_too_coarse:
                pixels.awaited.clear()
                pixels.thinned.clear()
                layer.refresh()
                self._overviews_drawn = time.monotonic()
        if not self._scene.fields:
            self._timer.stop()
        elif is_over and not is_remote and not any(each.facts.finer for each in self._scene.fields):
            self._timer.setInterval(_IDLE_POLL_MS)

    def _note_problems(self) -> bool:
        """Returns whether all bricks are loaded."""
        scene = self._scene
        statuses = [scene.engine.status(each.id) for each in scene.fields]
        problems = (text for each in statuses for text in (*each.failures, each.caution) if text)
        scene.report("bricks", "\n".join(dict.fromkeys(problems)))
        is_whole = all(each.is_resident for each in statuses)
        is_cast = (
            own.shows_values and layer.depiction == "volume" for layer, own in scene.lazy_layers
        )
        scene.labels.note_partial(not (is_whole or all(is_cast)))
        return is_whole


class Recalibrator:
    """It applies the workspace's units to all that is shown. The sliders stay on their planes."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._units = scene, scene.workspace.data.units
        scene.workspace.events.data.connect(self._follow, max_args=0)

    def _follow(self) -> None:
        scene, viewer = self._scene, self._scene.viewer
        before, self._units = self._units, scene.workspace.data.units
        if before == self._units or not scene.fields or scene.is_editing:
            return
        camera, dims, old = viewer.scene.camera, viewer.dims, scene.fields[0].world
        point, centre, zoom = dims.point[-3:], camera.center, camera.zoom
        margins = view.margins if (view := scene.viewport) else (0, 0)
        scales = {each: each.value_scale for each in scene.fields}
        with scene.editing(), viewer.layers.batched_update():
            scene.calibrate()
            world = scene.fields[0].world
            if world != old:
                scene.place_layers()
            for layer, pixels in scene.lazy_layers:
                loaded = pixels.loaded
                if (factor := loaded.value_scale / scales[loaded]) != 1 and pixels.shows_values:
                    extremes = np.multiply(layer.contrast_limits_range, factor)
                    threshold = layer.iso_threshold * factor
                    layer.contrast_limits = np.multiply(layer.contrast_limits, factor)
                    layer.contrast_limits_range, layer.iso_threshold = extremes, threshold
                    layer.refresh()
            scene.moved.emit()
            if (view := scene.viewport) is not None:
                view.set_margins(*margins)
        if world != old:
            ours = range(dims.ndim)[-3:]
            places = zip(point, ours, strict=True)
            dims.set_point(ours, [world.moved(at, axis - dims.ndim, old) for at, axis in places])
            if scene.other_layers or not set(dims.displayed) <= set(ours):
                viewer.fit_to_view()
            else:
                axes = [axis - dims.ndim for axis in dims.displayed]
                places = zip(centre[-len(axes) :], axes, strict=True)
                camera.center = [world.moved(at, axis, old) for at, axis in places]
                camera.zoom = zoom * old.size[axes[-1]] / world.size[axes[-1]]
            scene.labels.show_for(scene.fields[0])
        scene.announce()
