"""The upper dock: from a path to a load."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import Container, LineEdit, PushButton
from qtpy.QtWidgets import QFileDialog

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Roi
from napari_brickpool.core.sizes import format_size
from napari_brickpool.io.paths import Place, user_place
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.model.units import Name
from napari_brickpool.sources.budgets import plan_pools, total_bytes
from napari_brickpool.sources.discovery import Findings, FoundField
from napari_brickpool.sources.occupancy import why_unpacked
from napari_brickpool.sources.selection import place_fields
from napari_brickpool.sources.sidecar_search import is_sidecar
from napari_brickpool.ui.controllers import load_jobs
from napari_brickpool.ui.controllers.load_run import LoadRun
from napari_brickpool.ui.controllers.recalibrating import recalibrate
from napari_brickpool.ui.controllers.requests import SAMPLE_ADDRESS, LoadRequest
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.controllers.settings import recalled, remember
from napari_brickpool.ui.docks.main.ct_dialog import CtDialog
from napari_brickpool.ui.docks.main.device_control import DeviceControl
from napari_brickpool.ui.docks.main.field_list import FieldList
from napari_brickpool.ui.docks.main.region_control import RegionControl
from napari_brickpool.ui.docks.main.units_control import UnitsControl
from napari_brickpool.ui.docks.main.verify_dialog import VerifyDialog
from napari_brickpool.ui.widgets.controls import ProblemBox, note, row, stretchy, tighten
from napari_brickpool.ui.widgets.progress_display import ProgressDisplay
from napari_brickpool.ui.worker import Worker


@dataclass(frozen=True)
class _Opening:
    """What to do once the fields and the free memory are known."""

    roi: Roi
    then_load: bool


class LoadPanel:
    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        self._scene, self._problems = scene, problems
        self._named: list[Place] = []
        self._opened = ""
        self._opening: _Opening | None = None
        self._is_load_due = False
        """Load was pressed while a new memory limit was being measured."""

        self.path = LineEdit(
            tooltip="A sidecar, a Zarr store, a dataset or a cache: its path, or its address"
        )
        self.path.native.setPlaceholderText("Folder, https://… or s3://…")
        self.path.value = recalled("path")
        stretchy(self.path)
        self.browse = PushButton(text="…", tooltip="Choose a folder")
        self.open_button = PushButton(text="Open")
        self.browse.native.setFixedWidth(28)
        self.open_button.native.setFixedWidth(56)
        self.fields = FieldList(self._check)
        self.device = DeviceControl(
            scene, problems, lambda: not self._run.busy, self._on_memory_measured
        )
        self.region = RegionControl(scene, self._check)
        self.widget: Container[Any] = tighten(Container(labels=False))
        native = self.widget.native
        self.units = UnitsControl(native, self._on_units_edited)
        self.verifier = VerifyDialog(native)
        self.units_button = PushButton(text="Units…", tooltip="Each constant, and its origin")
        self.verify_button = PushButton(text="Verify", tooltip="Check every ticked field's bricks")
        self.ct_button = PushButton(text="Add CT", tooltip="Lay the scan under the fields")
        self.ct_dialog = CtDialog(native, self.add_ct)
        for button in (self.ct_button, self.units_button, self.verify_button):
            button.native.setFixedWidth(56)
        self.estimate = note()
        self.load_button = PushButton(text="Load")
        self.cancel_button = PushButton(text="Cancel")
        self.unload_button = PushButton(text="Unload")
        self.buttons = row(self.load_button, self.cancel_button, self.unload_button)
        self.progress = ProgressDisplay()
        rows = [
            row(self.path, self.browse, self.open_button),
            self.fields.widget,
            row(self.units.summary, self.ct_button, self.units_button, self.verify_button),
            self.device.widget,
            self.region.widget,
            self.estimate,
            self.buttons,
            self.progress.widget,
        ]
        self.widget.extend(rows)

        self._opener = Worker(native, self._on_opened, self._on_open_failed)
        self._ct_opener = Worker(native, self._on_ct_opened, self._on_open_failed)
        # If it fails, so does Load, which says why.
        self._warmer: Worker[bool] = Worker(native, lambda done: None, lambda problem: None)
        self._run = LoadRun(scene, self.progress, problems, self._on_run_changed)

        self.path.native.returnPressed.connect(self._on_open_clicked)
        self.open_button.clicked.connect(self._on_open_clicked)
        self.browse.clicked.connect(self._on_browse)
        self.units_button.clicked.connect(lambda: self.units.dialog.show())
        self.verify_button.clicked.connect(lambda: self.verifier.open(self._ticked_sidecars))
        self.ct_button.clicked.connect(lambda: self.ct_dialog.dialog.show())
        self.load_button.clicked.connect(self.load)
        self.cancel_button.clicked.connect(self.cancel)
        self.unload_button.clicked.connect(scene.unload)
        self._check()

    @property
    def busy(self) -> bool:
        is_waiting = self._opening is not None or self.device.is_stale
        parts = (
            self._opener,
            self._ct_opener,
            self._warmer,
            self._run,
            self.region,
            self.verifier.task,
        )
        return is_waiting or any(part.busy for part in parts)

    def open(self, paths: tuple[str, ...], roi: Roi, ct: str | None, *, then_load: bool) -> None:
        is_current = self._scene.fields or self._opening or self._run.busy
        self.cancel()
        earlier = self._named if then_load and is_current else []
        # Kept now, because the next drop may come before these are open.
        self._named = [*earlier, *(Path(path) for path in paths if is_sidecar(Path(path)))]
        self.path.value = self._opened = paths[-1]
        self._opening = _Opening(roi, then_load)
        for origin in ("open", "load"):
            self._problems.report(origin, "")
        self.fields.show(())
        if not earlier:
            self.units.reset()
        self.region.forget_frame()
        self.progress.start("Opening")
        self._opener.submit(partial(load_jobs.open_paths, paths, earlier, ct, self.progress.report))
        self._check()

    def add_ct(self, path: str) -> None:
        """What is loaded is loaded again with it, because all share one budget."""
        try:
            fields = [each for each in self.fields.chosen if not each.is_ct]
            frame = place_fields(fields, self.fields.found)[0].frame
        except BrickpoolError as error:
            self._problems.report("open", str(error))
            return
        self._run.cancel()
        self._problems.report("open", "")
        self.progress.start("Opening the CT")
        self._ct_opener.submit(partial(load_jobs.open_ct, path, frame))
        self._check()

    def load(self, *, keep_view: bool = False) -> None:
        if (typing_in := self.widget.native.focusWidget()) is not None:
            typing_in.clearFocus()  # commits its text; on macOS a click on a button does not
        self._is_load_due = self.device.is_stale
        if (request := self._check()) is not None:
            self.region.stop_drawing()
            self._run.start(request, keep_view=keep_view)

    def cancel(self) -> None:
        if self._opener.busy or self._ct_opener.busy:
            self._opener.drop()
            self._ct_opener.drop()
            self._opening = None
            self.progress.end("Cancelled.")
        self._is_load_due = False
        self._run.cancel()
        self._check()

    def on_scene_changed(self) -> None:
        self._run.on_scene_changed()
        self._check()

    @property
    def _is_loading(self) -> bool:
        return self._run.is_active

    @property
    def _ticked_sidecars(self) -> list[FoundField]:
        return [field for field in self.fields.chosen if isinstance(field.source, Sidecar)]

    def _check(self) -> LoadRequest | None:
        """Bring the estimate and the buttons up to date. Gives the request, if it can be met."""
        request, problem, estimate = None, "", ""
        cautions: list[str] = []
        try:
            if self.fields.found:
                request = self._request()
                estimate = f"Needs {format_size(total_bytes(request.placements, request.region))}"
                request.check_has_data()
                unpacked = map(
                    why_unpacked, (f.source for f in request.fields), request.own_regions
                )
                notes = (field.snapshot_note for field in request.fields)
                cautions = [*self.units.constants.problems, *filter(None, (*unpacked, *notes))]
            if request is not None and (budget := self.device.budget) is not None:
                estimate += f" of {format_size(budget.nbytes)} ({budget.origin})"
                sources = [field.source for field in request.fields]
                if any(plan.is_paged for plan in plan_pools(sources, request.own_regions, budget)):
                    estimate += ", so it is paged"
        except BrickpoolError as error:
            problem = str(error)
        is_sound = request is not None and not problem and not self._is_loading
        if not is_sound or self.device.budget is None:
            request = None
        self.estimate.value = estimate
        self._problems.report("request", "" if self._is_loading else problem)
        if self._scene.fields and self._scene.other_layers and not self._scene.viewer.layers.units:
            cautions.append(
                "Some layers have units and others none, so they may not line up. Under Units…, "
                "choose the positions that the others are in."
            )
        self._problems.report("caution", "\n".join(cautions))
        is_starting = self._is_loading and not self._scene.fields
        is_ticked = bool(self.fields.chosen) and not is_starting
        self.units_button.enabled = self.ct_button.enabled = is_ticked
        self.verify_button.enabled = is_ticked and bool(self._ticked_sidecars)
        # A click that leaves the memory box starts a measurement, and must still count.
        self.load_button.enabled = request is not None or (is_sound and self.device.is_stale)
        is_opening = self._opener.is_wanted or self._ct_opener.is_wanted
        self.cancel_button.enabled = self._is_loading or is_opening
        self.unload_button.enabled = bool(self._scene.fields)
        self.region.widget.enabled = bool(self.fields.found) and not self._is_loading
        self.units.dialog.setEnabled(not is_starting)
        self.fields.widget.enabled = self.device.widget.enabled = not self._is_loading
        return request

    def _request(self) -> LoadRequest:
        chosen = self.fields.chosen
        placements = place_fields(chosen, self.fields.found)
        self.units.show_for(chosen, placements)
        try:
            region = self.region.region_for(placements[0])
        finally:
            fit_scale = self.units.constants.known(Name.FIT_SCALE)
            self.region.set_units(self.units.world, fit_scale.value if fit_scale else None)
        device, world = self.device.choice.value, self.units.world
        return LoadRequest(
            chosen, placements, region, device, world, dict(self.units.typed), self.device.memory
        )

    def _on_units_edited(self) -> None:
        self._check()
        loaded, found = self._scene.fields, self.fields.found
        paths = {field.source.path for field in found}
        if loaded and all(each.placement.source.path in paths for each in loaded):
            with suppress(BrickpoolError):  # no field is ticked
                if loaded[0].placement.frame == place_fields(self.fields.chosen, found)[0].frame:
                    recalibrate(self._scene, self.units.world, self.units.typed)

    def _on_open_clicked(self) -> None:
        self.open((self.path.value,), None, None, then_load=False)

    def _on_browse(self) -> None:
        start = self.path.value
        if folder := QFileDialog.getExistingDirectory(self.widget.native, "Open sidecars", start):
            self.open((folder,), None, None, then_load=False)

    def _on_opened(self, findings: Findings) -> None:
        named = (field.source for field in findings.fields if field.is_named and not field.is_ct)
        self._named = [source.path for source in named if isinstance(source, Sidecar)]
        self._problems.report("open", "\n".join(findings.problems))
        self.fields.show(findings.fields)
        if self._opened != SAMPLE_ADDRESS:  # an address goes without its login
            self._problems.report("settings", remember(path=str(user_place(self._opened))))
        self.progress.start("Measuring free memory")
        self.device.measure_anew()

    def _on_open_failed(self, problem: str) -> None:
        self._opening = None
        self.progress.end("")
        self._problems.report("open", problem)
        self._check()

    def _on_memory_measured(self) -> None:
        if self._opening is not None and self.fields.found and not self.device.is_stale:
            opening, self._opening = self._opening, None
            self.progress.end("")
            if self.device.budget is not None:
                self._finish_opening(opening)
        if self._is_load_due and not self.device.is_stale:
            self.load()
        self._check()

    def _finish_opening(self, opening: _Opening) -> None:
        try:
            request = self._request()
            region = request.region.select(opening.roi, "the volume")
        except BrickpoolError as error:
            self._problems.report("load", str(error) if opening.roi is not None else "")
            return
        self.region.set(region)
        if opening.then_load:
            self.load()
        else:
            self._warmer.submit(partial(load_jobs.warm_up, request.fields, request.device))

    def _on_ct_opened(self, ct: FoundField) -> None:
        self.progress.end("")
        self.fields.set_ct(ct)
        if self._check() is not None and self._scene.fields:
            self.load(keep_view=True)

    def _on_run_changed(self) -> None:
        self.device.measure()
        self._check()
