"""The upper dock: from a path to a load."""

import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import ComboBox, Container, LineEdit, PushButton
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QFileDialog

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.region import Roi
from napari_brickpool.sizes import format_size
from napari_brickpool.sources.discovery import Findings, is_sidecar
from napari_brickpool.sources.footprint import fitting_band, total_bytes, why_too_large
from napari_brickpool.ui import jobs
from napari_brickpool.ui.controls import ProblemBox, note, row, stretchy, tighten
from napari_brickpool.ui.field_list import FieldList
from napari_brickpool.ui.progress_display import ProgressDisplay
from napari_brickpool.ui.region_control import RegionControl
from napari_brickpool.ui.requests import LoadRequest, place_fields
from napari_brickpool.ui.scene import Scene
from napari_brickpool.ui.worker import Worker

_FREE_MEMORY_MS = 2000
_AUTO = "auto"


@dataclass(frozen=True)
class _Opening:
    """What to do once the fields and the free memory are known."""

    roi: Roi
    then_load: bool


class LoadPanel:
    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        self._scene, self._problems = scene, problems
        self._paths: tuple[str, ...] = ()
        self._opening: _Opening | None = None
        self._survey: jobs.Survey | None = None
        self._cancel = threading.Event()
        self._is_loading = False
        self._wanted_device = _AUTO
        self._devices: list[str] = []

        self.path = LineEdit(
            tooltip="A sidecar, a lasagna_inputs folder, a dataset root or a cache"
        )
        self.path.native.setPlaceholderText("Folder of sidecars")
        stretchy(self.path)
        self.browse = PushButton(text="…", tooltip="Choose a folder")
        self.open_button = PushButton(text="Open")
        for button in (self.browse, self.open_button):
            button.native.setFixedWidth(28 if button is self.browse else 56)
        self.fields = FieldList(self._check)
        self.device = ComboBox(choices=lambda _: [_AUTO, *self._devices])
        self.region = RegionControl(scene, self._check)
        self.estimate = note()
        self.load_button = PushButton(text="Load")
        self.cancel_button = PushButton(text="Cancel")
        self.unload_button = PushButton(text="Unload")
        self.progress = ProgressDisplay()
        rows = [
            row(self.path, self.browse, self.open_button),
            self.fields.widget,
            row(self.device, caption="Device"),
            self.region.widget,
            self.estimate,
            row(self.load_button, self.cancel_button, self.unload_button),
            self.progress.widget,
        ]
        self.widget: Container[Any] = tighten(Container(widgets=rows, labels=False))

        native = self.widget.native
        self._opener = Worker(native, self._on_opened, self._on_open_failed)
        self._surveyor = Worker(native, self._on_surveyed, self._on_survey_failed)
        self._loader = Worker(native, self._on_loaded, self._on_load_failed, self._on_load_dropped)
        self._memory_timer = QTimer(native, interval=_FREE_MEMORY_MS, timeout=self._measure_memory)

        self.path.native.returnPressed.connect(self._on_open_clicked)
        self.open_button.clicked.connect(self._on_open_clicked)
        self.browse.clicked.connect(self._on_browse)
        self.device.changed.connect(self._on_device_changed)
        self.load_button.clicked.connect(self.load)
        self.cancel_button.clicked.connect(self.cancel)
        self.unload_button.clicked.connect(scene.unload)
        native.destroyed.connect(lambda: self._cancel.set())
        self._check()

    @property
    def busy(self) -> bool:
        is_waiting = self._opening is not None or (self._survey is None and self._surveyor.busy)
        return is_waiting or self._opener.busy or self._loader.busy or self.region.busy

    def open(self, paths: tuple[str, ...], roi: Roi, device: str | None, then_load: bool) -> None:
        self.cancel()
        self._paths = paths = (*self._siblings(paths), *paths) if then_load else paths
        self.path.value = paths[-1]
        self._opening = _Opening(roi, then_load)
        for origin in ("open", "load"):
            self._problems.report(origin, "")
        if device is not None:
            self._wanted_device = device
        self.fields.show(())
        self.progress.start("Opening")
        self._opener.submit(partial(jobs.open_paths, paths, self.progress.report))
        self._check()

    def load(self) -> None:
        if (typing_in := self.widget.native.focusWidget()) is not None:
            typing_in.clearFocus()  # commits its text; on macOS a click on a button does not
        if (request := self._check()) is None:
            return
        self._problems.report("load", "")
        self.region.stop_drawing()
        self._scene.unload()
        self._cancel, self._is_loading = threading.Event(), True
        self.progress.start("Loading", "bricks, ")
        self._loader.submit(partial(jobs.load_fields, request, self.progress.report, self._cancel))
        self._check()

    def cancel(self) -> None:
        if self._is_loading:
            self._cancel.set()
            self._loader.drop()
            self._end_load("Cancelled.")

    def on_scene_changed(self) -> None:
        if not self._scene.fields and self.progress.status.value.startswith("Loaded"):
            self.progress.status.value = "Unloaded."
        self._check()

    def _siblings(self, paths: tuple[str, ...]) -> list[str]:
        """Sidecars of one folder that are dropped one after another make one list."""
        folder = Path(paths[0]).parent
        is_current = self._scene.fields or self._opening or self._loader.busy
        earlier = [path for path in self._paths if is_current and Path(path).parent == folder]
        are_sidecars = all(is_sidecar(Path(path)) for path in (*earlier, *paths))
        return [path for path in earlier if are_sidecars and path not in paths]

    def _check(self) -> LoadRequest | None:
        """Bring the estimate and the buttons up to date. Gives the request, if it can be met."""
        request, problem, estimate = None, "", ""
        try:
            if self.fields.found:
                request = self._request()
                estimate = f"Needs {format_size(total_bytes(request.placements, request.region))}"
                request.check_has_data()
            if request is not None and self._survey is not None:
                budget = self._survey.budget
                estimate += f" of {format_size(budget.nbytes)} ({budget.origin})"
                arguments = request.placements, request.region, budget.nbytes, budget.origin
                problem = why_too_large(*arguments) or ""
        except BrickpoolError as error:
            problem = str(error)
        if problem or self._survey is None or self._is_loading:
            request = None
        self.estimate.value = estimate
        self._problems.report("request", "" if self._is_loading else problem)
        self.load_button.enabled = request is not None
        self.cancel_button.enabled = self._is_loading
        self.unload_button.enabled = bool(self._scene.fields)
        self.region.widget.enabled = bool(self.fields.found) and not self._is_loading
        self.fields.widget.enabled = self.device.enabled = not self._is_loading
        return request

    def _request(self) -> LoadRequest:
        chosen = self.fields.chosen
        placements = place_fields(chosen, self.fields.found)
        region = self.region.region_for(placements[0])
        return LoadRequest(chosen, placements, region, self._wanted_device)

    def _on_open_clicked(self) -> None:
        self.open((self.path.value,), None, None, False)

    def _on_browse(self) -> None:
        start = self.path.value
        if folder := QFileDialog.getExistingDirectory(self.widget.native, "Open sidecars", start):
            self.open((folder,), None, None, False)

    def _on_opened(self, findings: Findings) -> None:
        self._problems.report("open", "\n".join(findings.problems))
        self.region.forget_frame()
        self.fields.show(findings.fields)
        self.progress.start("Looking for devices")
        self._on_device_changed(self._wanted_device)

    def _on_open_failed(self, problem: str) -> None:
        self._opening, self._paths = None, ()
        self.progress.end("")
        self._problems.report("open", problem)

    def _on_device_changed(self, device: str) -> None:
        self._wanted_device, self._survey = device, None
        self._surveyor.drop()
        self._measure_memory()
        self._check()

    def _measure_memory(self) -> None:
        if not self._is_loading and (self._survey is None or self.widget.native.isVisible()):
            job = partial(jobs.survey, self._wanted_device, self._scene.held_bytes())
            self._surveyor.submit(job, keep_running=True)

    def _on_surveyed(self, survey: jobs.Survey) -> None:
        is_first, self._survey = self._survey is None, survey
        self._problems.report("device", "")
        if is_first:
            self._memory_timer.start()
            self._devices = survey.devices
            with self.device.changed.blocked():
                self.device.reset_choices()
                self.device.value = _AUTO if self._wanted_device == _AUTO else survey.device
        if self._opening is not None and self.fields.found:
            opening, self._opening = self._opening, None
            self.progress.end("")
            self._finish_opening(opening, survey)
        self._check()

    def _on_survey_failed(self, problem: str) -> None:
        self._opening = None
        self._memory_timer.stop()
        self.progress.end("")
        self._problems.report("device", problem)

    def _finish_opening(self, opening: _Opening, survey: jobs.Survey) -> None:
        try:
            request = self._request()
            region = request.region.select(opening.roi, "the volume")
        except BrickpoolError as error:
            self._problems.report("load", str(error) if opening.roi is not None else "")
            return
        self.region.set(region)
        if (need := total_bytes(request.placements, region)) <= survey.budget.nbytes:
            if opening.then_load:
                self.load()
        elif band := fitting_band(request.placements, region, survey.budget.nbytes):
            self.region.set(band)
            self.progress.status.value = (
                f"All of it needs {format_size(need)}, which does not fit. "
                "The z range is set to a part that does: move it if you like, and press Load."
            )

    def _on_loaded(self, result: jobs.LoadResult) -> None:
        self._end_load(f"Loaded {result.summary}")
        self._scene.show(result.fields)

    def _on_load_failed(self, problem: str) -> None:
        self._end_load("")
        self._problems.report("load", problem)

    def _on_load_dropped(self, result: jobs.LoadResult | None) -> None:
        for loaded in result.fields if result else ():
            loaded.field.pool.close()

    def _end_load(self, status: str) -> None:
        self._is_loading = False
        self.progress.end(status)
        self._check()
