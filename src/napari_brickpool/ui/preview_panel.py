"""The lower dock: previews and colours of what is loaded."""

import time
from functools import partial
from typing import TYPE_CHECKING, Any

from magicgui.widgets import ComboBox, Container, PushButton

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.region import AXES
from napari_brickpool.sources.kinds import Kind
from napari_brickpool.ui import jobs
from napari_brickpool.ui.controls import ProblemBox, RangeControl, row, tighten
from napari_brickpool.ui.legend import Legend
from napari_brickpool.ui.progress_display import ProgressDisplay
from napari_brickpool.ui.requests import PreviewRequest
from napari_brickpool.ui.scene import Scene
from napari_brickpool.ui.worker import Worker

if TYPE_CHECKING:
    from napari_brickpool.ui.loaded_field import LoadedField

OFF = "none"

_WORTH_WAITING_SECONDS = 0.3
"""During a drag, a streamed preview that has run longer gives way to the next."""


class PreviewPanel:
    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        self._scene, self._problems = scene, problems
        self._fields: tuple[LoadedField, ...] = ()
        self._axis = 0
        self._decodings: list[Any] = []
        self._devices: set[Any] = set()

        self.statistic = ComboBox(choices=[OFF, "max", "mean", "sum", "stdev", "count"])
        self.axis = ComboBox(choices=[(f"along {name}", axis) for axis, name in enumerate(AXES)])
        self.axis.tooltip = "Turns the viewer too, so that slices and previews line up"
        self.range = RangeControl("Range", partial(self._refresh, is_drag=True))
        self.progress = ProgressDisplay()
        self.status = self.progress.status
        self.cancel_button = PushButton(text="Cancel", visible=False)
        self.cancel_button.native.setFixedWidth(56)
        self._started = 0.0
        self.legend = Legend(self._on_recoloured)
        choice = row(self.statistic, self.axis, self.cancel_button, caption="Preview")
        rows = [choice, self.range.widget, self.progress.widget, self.legend.widget]
        self.widget: Container[Any] = tighten(Container(widgets=rows, labels=False))
        self.widget.enabled = False

        self._worker = Worker(self.widget.native, self._on_answer, self._on_failure, self._on_late)
        self.statistic.changed.connect(self._on_statistic_chosen)
        self.axis.changed.connect(scene.look_along)
        self.cancel_button.clicked.connect(self.cancel)

    @property
    def busy(self) -> bool:
        return self._worker.busy

    def cancel(self) -> None:
        self._stop()
        self._end("Cancelled.")

    def on_scene_changed(self) -> None:
        scene = self._scene
        if scene.previews.dismissed and not scene.previews.layers:
            self.statistic.value = OFF  # the user removed the last one
        fields = tuple(each for each in scene.fields if not each.is_ct) or tuple(scene.fields)
        axis = scene.axis
        is_new = not set(fields) <= set(self._fields)
        decodings = [loaded.field._decoding for loaded in fields]
        if (fields, axis, decodings) == (self._fields, self._axis, self._decodings):
            return
        self._decodings = decodings
        if fields and (is_new or axis != self._axis):
            self.range.reset(fields[0].region.start[axis], fields[0].region.stop[axis])
        self._fields, self._axis = fields, axis
        self._devices |= {loaded.field.pool.device for loaded in fields}
        with self.axis.changed.blocked():
            self.axis.value = axis
        self.widget.enabled = bool(fields)
        self.legend.set_visible(any(loaded.field.kind is Kind.NORMALS for loaded in fields))
        if any(loaded.colouring is not self.legend.colouring.value for loaded in fields):
            scene.recolour(self.legend.colouring.value)
        self._refresh()

    def _refresh(self, *, is_drag: bool = False) -> None:
        """During a drag the answer under way still shows, or nothing would until the hand stops."""
        if not self._fields or self.statistic.value == OFF:
            self._stop()
            self._on_failure("")
            return
        roi = [slice(None)] * self._axis + [slice(*self.range.value)]
        try:
            region = self._fields[0].region.select(roi, "the loaded region")
        except BrickpoolError as error:
            self._stop()
            self._on_failure(f"Preview: {error}")
            return
        colouring = self.legend.colouring.value
        request = PreviewRequest(self._fields, self.statistic.value, self._axis, region, colouring)
        is_streamed = not all(loaded.field.pool.resident for loaded in self._fields)
        if not is_drag or (
            is_streamed and time.monotonic() - self._started > _WORTH_WAITING_SECONDS
        ):
            self._stop()
        if is_streamed:
            self.progress.start("Streaming", "bricks, ")
            self.cancel_button.visible = True
        elif not is_drag:
            self.status.value = "Computing… (a first run compiles its kernel)"
        job = partial(jobs.compute_previews, request, self.progress.report)
        self._worker.submit(job, keep_running=is_drag)

    def _stop(self) -> None:
        self._worker.drop()
        self._started = time.monotonic()

    def _end(self, status: str) -> None:
        if not self._worker.has_next:
            self.progress.end(status)
            self.cancel_button.visible = False
        self.status.value, self._started = status, time.monotonic()

    def _on_statistic_chosen(self) -> None:
        self._scene.previews.dismissed.clear()
        if self.statistic.value == OFF:
            with self._scene.editing():
                self._scene.previews.clear()
        self._refresh()

    def _on_recoloured(self) -> None:
        self._scene.recolour(self.legend.colouring.value)
        if self.statistic.value == "mean":
            self._refresh()

    def _on_answer(self, result: jobs.PreviewResult) -> None:
        with self._scene.editing():
            self._scene.previews.show(result)
        self._end(f"Computed in {result.seconds * 1000:,.0f} ms")
        self._problems.report("preview", result.emptiness)

    def _on_failure(self, problem: str) -> None:
        self._end("")
        self._problems.report("preview", problem)

    def _on_late(self, result: jobs.PreviewResult | None) -> None:
        if not self._fields:  # that job kept its pool's memory past the unload
            from napari_brickpool.pool.devices import release_cached

            for device in self._devices:
                release_cached(device)
