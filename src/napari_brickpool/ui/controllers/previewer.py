"""The preview of one viewer: what is asked for, and keeping its layers up to date."""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from napari.layers import Layer

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.ui.controllers import jobs
from napari_brickpool.ui.controllers.preview_choice import PreviewChoice
from napari_brickpool.ui.listeners import Listeners
from napari_brickpool.ui.worker import Worker

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField
    from napari_brickpool.ui.controllers.scene import Scene

_WORTH_WAITING_SECONDS = 0.3
"""During a drag, a streamed preview that has run longer gives way to the next."""
_FIRST_MARGINS = (16, 15)


class Previewer:
    """Both docks show and edit it."""

    def __init__(self, scene: "Scene") -> None:
        self._scene = scene
        self.choice = PreviewChoice()
        self.fields: tuple[LoadedField, ...] = ()
        self.axis = 0
        self.result: jobs.PreviewResult | None = None
        """What the layers show."""
        self.status = self.problem = ""
        self.is_streaming = False
        self.changed: Listeners[[]] = Listeners()
        self.progressed: Listeners[[int, int, str]] = Listeners()
        """Called on the worker's thread."""
        self._meanings: list[Any] = []
        self._devices: set[Any] = set()
        self._margins = (0.0, 0.0)
        self._thickened: set[int] = set()
        """The axes whose thickness is ours. napari applies it to the user's layers too."""
        self._started = 0.0
        self._worker = Worker(None, self._on_answer, self._on_failure, self._on_late)
        events = scene.viewer.dims.events
        for event in (events.point, events.margin_left, events.margin_right):
            event.connect(self._on_slid)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    @property
    def bounds(self) -> tuple[int, int]:
        return self.fields[0].region.ends[self.axis] if self.fields else (0, 1)

    def choose(self, *, is_drag: bool = False, **changes: Any) -> None:
        self.choice = replace(self.choice, **changes)
        if changes.keys() & {"statistics", "correction"}:
            self._scene.previews.dismissed.clear()
        if changes.get("statistics") == ():
            self.choice = replace(self.choice, is_live=False)
        if changes.get("is_live"):
            self._follow_slider(may_thicken=True)
        if not self.choice.is_live:
            self._restore_thickness()
        if not self.choice.statistics:
            self._clear()
        self._refresh(is_drag=is_drag)

    def cancel(self) -> None:
        self._stop()
        self._end("Cancelled.")

    def take_over_projection(self, layer: Layer) -> None:
        """napari would copy the slab to the host, and count no data as a value."""
        if (mode := str(layer.projection_mode)) != "none":
            layer.projection_mode = "none"
            self.choose(statistics=(mode,), is_live=True)

    def follow_scene(self) -> None:
        scene = self._scene
        if scene.previews.dismissed and not scene.previews.layers:
            self.choose(statistics=())  # the user removed the last one
        fields = scene.main_fields
        is_mean = "mean" in self.choice.statistics
        meanings = [(each.field, each.mask, each.colouring) for each in fields]
        if (fields, scene.axis) == (self.fields, self.axis) and meanings == self._meanings:
            return
        is_recoloured = [each[:2] for each in meanings] == [each[:2] for each in self._meanings]
        is_new = not set(fields) <= set(self.fields) or scene.axis != self.axis
        self.fields, self.axis, self._meanings = fields, scene.axis, meanings
        self._devices |= {loaded.field.pool.device for loaded in fields}
        if is_new:
            self.choice = replace(self.choice, span=self.bounds)
            self._follow_slider(may_thicken=True)
        if self.choice.correction and self.choice.correction.loaded not in scene.fields:
            self.choice = replace(self.choice, correction=None)
        if not fields:
            self.result = None
            self._restore_thickness()
        if is_new or is_mean or not is_recoloured:
            self._refresh()

    def _on_slid(self) -> None:
        scene = self._scene
        if (view := scene.viewport) is None or scene.is_editing or view.axis != self.axis:
            return
        is_thickened, self._margins = view.margins != self._margins, view.margins
        if is_thickened and any(view.margins) and not self.choice.is_live:
            self.choose(is_live=True, statistics=self.choice.statistics or ("mean",))
        elif self._follow_slider():
            self._refresh(is_drag=True)

    def _follow_slider(self, *, may_thicken: bool = False) -> bool:
        """Says whether the range has moved."""
        if (view := self._scene.viewport) is None:
            return False
        if self.choice.is_live and may_thicken and not any(view.margins):
            self._thickened.add(view.axis)
            view.set_margins(*_FIRST_MARGINS)
        self._margins, (first, end), before = view.margins, self.bounds, self.choice.span
        if self.choice.is_live:
            low, high = view.slab
            span = min(max(low, first), end - 1), max(min(high, end), first + 1)
            self.choice = replace(self.choice, span=span)
        return self.choice.span != before

    def _restore_thickness(self) -> None:
        if not self._thickened:
            return
        axes, self._thickened, dims = self._thickened, set(), self._scene.viewer.dims
        self._margins = (0, 0)
        with self._scene.editing():
            for name in ("margin_left", "margin_right"):
                margins = enumerate(getattr(dims, name), 3 - dims.ndim)
                setattr(dims, name, [0 if axis in axes else margin for axis, margin in margins])

    def _refresh(self, *, is_drag: bool = False) -> None:
        """During a drag the answer under way still shows, or nothing would until the hand stops."""
        try:
            request = self.choice.request(self.fields, self.axis)
        except BrickpoolError as error:
            request, problem = None, str(error)
        else:
            problem = ""
        if request is None:
            self._stop()
            self._on_failure(problem)
            return
        is_streamed = not all(loaded.is_resident for loaded in request.fields)
        if not is_drag or (
            is_streamed and time.monotonic() - self._started > _WORTH_WAITING_SECONDS
        ):
            self._stop()
        if not is_drag:
            self.status = "Computing… (a first run compiles its kernel)"
        self.is_streaming = is_streamed
        self.changed()
        job = partial(jobs.compute_previews, request, self.progressed)
        self._worker.submit(job, keep_running=is_drag)

    def _clear(self) -> None:
        self.result = None
        with self._scene.editing():
            self._scene.previews.clear()

    def _stop(self) -> None:
        self._worker.drop()
        self._started = time.monotonic()

    def _end(self, status: str) -> None:
        self.is_streaming &= self._worker.has_next
        self.status, self._started = status, time.monotonic()
        self.changed()

    def _on_answer(self, result: jobs.PreviewResult) -> None:
        self.result, self.problem = result, result.emptiness
        with self._scene.editing():
            self._scene.previews.show(result)
            self._scene.extras.keep_on_top()
        self._end(f"Computed in {result.seconds * 1000:,.0f} ms")

    def _on_failure(self, problem: str) -> None:
        self.problem = problem and f"Preview: {problem}"
        if self.result is not None and not self.result.request.still_holds(self.axis):
            self._clear()
        self._end("")

    def _on_late(self, result: jobs.PreviewResult | None) -> None:
        if not self.fields:  # that job kept its pool's memory past the unload
            from napari_brickpool.pool.devices import release_cached

            for device in self._devices:
                release_cached(device)
