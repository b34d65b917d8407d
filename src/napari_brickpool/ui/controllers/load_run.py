"""One load: first the layers, and then the rest of their bricks."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QTimer

from napari_brickpool.ui.controllers import load_jobs
from napari_brickpool.ui.controllers.requests import LoadRequest
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.widgets.controls import ProblemBox
from napari_brickpool.ui.widgets.progress_display import ProgressDisplay
from napari_brickpool.ui.worker import Worker

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

_ON_DEMAND = "The rest loads as you look at it."
_PAINT_MS = 40
"""A paint begun by then ends before the readers take every core."""


class LoadRun:
    def __init__(
        self,
        scene: Scene,
        progress: ProgressDisplay,
        problems: ProblemBox,
        on_change: Callable[[], None],
    ) -> None:
        self._scene, self._progress, self._problems = scene, progress, problems
        self._on_change = on_change
        self._request: LoadRequest | None = None
        self._started = 0.0
        self._camera: tuple[Any, float] | None = None
        self._shown: list[LoadedField] = []
        """The fields that the status line speaks of."""
        owner = progress.widget.native
        self._starter = Worker(owner, self._on_started, self._on_failed, self._on_start_dropped)
        self._filler = Worker(owner, self._on_filled, self._on_failed, self._on_fill_dropped)
        self._first_paint = QTimer(owner, singleShot=True, interval=_PAINT_MS, timeout=self._fill)

    @property
    def busy(self) -> bool:
        """Also while a cancelled load still holds memory."""
        return self._starter.busy or self._first_paint.isActive() or self._filler.busy

    @property
    def is_active(self) -> bool:
        return self._request is not None

    def start(self, request: LoadRequest, *, keep_view: bool) -> None:
        scene, camera = self._scene, self._scene.viewer.scene.camera
        request, self._camera = replace(request, axis=scene.axis), None
        if keep_view and scene.fields[0].placement.frame == request.placements[0].frame:
            request = replace(request, position=scene.position)
            self._camera = camera.center, camera.zoom
        scene.unload()
        self._problems.report("load", "")
        self._request, self._started = request, time.perf_counter()
        self._progress.start("Loading", "bricks, ")
        self._starter.submit(partial(load_jobs.start_fields, request))
        self._on_change()

    def cancel(self) -> None:
        if self.is_active:
            self._starter.drop()
            self._filler.drop()
            self._end(f"Stopped. {_ON_DEMAND}" if self._shown else "Cancelled.")

    def on_scene_changed(self) -> None:
        self._problems.report("bricks", self._scene.problems)
        if self._shown and not self._scene.fields:
            self._shown = []
            self._filler.drop()
            self._problems.report("load", "")
            if self.is_active or not self._progress.bar.visible:
                self._end("Unloaded.")

    def _on_started(self, fields: list["LoadedField"]) -> None:
        assert self._request is not None
        try:
            self._scene.show(fields, self._request.first_position)
        except BaseException:
            self._end("")
            raise
        self._shown = fields
        if self._camera is not None:
            camera = self._scene.viewer.scene.camera
            camera.center, camera.zoom = self._camera
        self._first_paint.start()

    def _fill(self) -> None:
        if self._scene.label_layers():
            self._first_paint.start()
        else:
            self._filler.submit(partial(load_jobs.fill_fields, self._shown, self._progress.report))

    def _on_filled(self, ended: float) -> None:
        fields = [loaded for loaded in self._shown if not loaded.field.pool.closed]
        self._end(load_jobs.describe_mode(fields, ended - self._started) if fields else "")

    def _on_failed(self, problem: str) -> None:
        self._end("Stopped. What is hatched is not loaded." if self._shown else "")
        self._problems.report("load", problem)

    def _on_start_dropped(self, fields: list["LoadedField"] | None) -> None:
        for loaded in fields or ():
            loaded.field.pool.close()
        self._on_change()

    def _on_fill_dropped(self, ended: float | None) -> None:
        self._on_change()

    def _end(self, status: str) -> None:
        self._request = None
        self._first_paint.stop()
        self._scene.label_layers()
        self._progress.end(status)
        self._on_change()
