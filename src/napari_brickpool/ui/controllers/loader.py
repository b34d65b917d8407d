"""`Loader`: from a path to a draft of what to load, and from the draft to layers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from napari.layers import Image
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Roi, Shape
from napari_brickpool.engine.user_files.paths import is_local_sidecar, tidy
from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.queries import Selection
from napari_brickpool.model.queries.finding import (
    SAMPLE_ADDRESS,
    Discover,
    Estimate,
    FindCt,
    Found,
    Listing,
    Plan,
)
from napari_brickpool.model.queries.loading import (
    Devices,
    Fill,
    Load,
    Loaded,
    Reload,
    Survey,
    WarmUp,
)
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.voxel_format import AS_IT_IS, LoadOptions
from napari_brickpool.model.workspace import Data, Units
from napari_brickpool.ui.controllers.drafts import check_fits, first_choice, matched, selection_of
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.source_layer import attached, layer_at, time_on_slider

_PAINT_MS = 40
"""The fill waits this long, so that the first paint ends before the readers take every core."""


class Loader:
    """All of its steps run on one job, so no load starts while a cancelled one holds memory."""

    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._engine, self._workspace = scene, scene.engine, scene.workspace
        self.found: tuple[Found, ...] = ()
        """One for each field of the workspace's draft."""
        self.layer: Image | None = None
        """The viewer's own layer that the draft's field is, if it is one."""
        self.estimate: Estimate | None = None
        self.devices = Devices((), None)
        self.problems: dict[str, str] = {}
        self.is_loading = False
        self._named: tuple[str, ...] = ()
        """The sidecars that were opened by their own paths. The next such one joins them."""
        self._unlabelled: list[Image] = []
        self._started, self._is_shown, self._is_reloading = 0.0, False, False
        self._last_region: Region | None = None
        self._if_unopened: Callable[[], None] | None = None
        self.job = scene.job(self._on_problem)
        self._surveys = scene.job(partial(self.report, "device"))
        self._first_paint = scene.delay(self._fill, _PAINT_MS)
        self.job.cancelled.connect(self._on_cancelled)
        workspace = scene.workspace
        workspace.device, workspace.memory = recalled("device") or "auto", recalled("memory")
        colouring = Colouring.__members__.get(recalled("colouring"), Colouring.DIRECTION)
        workspace.edit("display", colouring=colouring)
        workspace.events.draft.connect(self._plan, max_args=0)
        for event in (workspace.events.device, workspace.events.memory):
            event.connect(self._measure_anew, max_args=0)
        scene.fields_changed.connect(self._on_fields_changed)

    @property
    def selection(self) -> Selection:
        return selection_of(self.found, self._workspace.draft)

    @property
    def can_load(self) -> bool:
        is_sound = self.estimate is not None and not self.estimate.problem
        return is_sound and not self.devices.problem and not self.is_loading

    @property
    def is_replacing(self) -> bool:
        """Whether it is still on the way to new layers."""
        return self.job.is_wanted and not (self._is_shown and self._started)

    def open(
        self,
        paths: Sequence[str],
        roi: Roi = None,
        ct: str | None = None,
        options: LoadOptions = AS_IT_IS,
        *,
        then_load: bool,
    ) -> None:
        """List the fields at `paths`, and make a draft of those that are usually wanted."""
        earlier = self._named if then_load and (self._scene.fields or self.job.busy) else ()
        # They are noted now, because the next drop may come before these are open.
        self._named = (*earlier, *filter(is_local_sidecar, paths))
        units = self._workspace.draft.units

        def on_found(listing: Listing) -> None:
            is_joined = any(each.source in earlier for each in listing.fields)
            choices = tuple(map(first_choice, listing.fields))
            self._list(
                listing,
                Data(choices, units=units if is_joined else Units(), **asdict(options)),
                layer,
            )
            if paths[-1] != SAMPLE_ADDRESS and layer is None:
                self.report("settings", remember(path=tidy(paths[-1])))
            self._propose(roi, then_load=then_load)

        self._stop()
        self._list(Listing(), Data())
        layer = layer_at(self._scene.viewer, paths[-1])
        self._discover(Discover(tuple(paths), ct, earlier), layer, on_found)

    def reopen(
        self,
        data: Data,
        position: Shape | None,
        axis: int,
        then: Callable[[], None],
        if_unopened: Callable[[], None],
    ) -> None:
        """Load what a saved workspace had loaded. Nothing changes unless all of that is found."""

        def on_found(listing: Listing) -> None:
            self._if_unopened = None
            try:
                draft = replace(data, fields=matched(data.fields, listing))
                selection = selection_of(listing.fields, draft)
                check_fits(data, self._engine.run(Plan(selection, data.shape, data.ranges)))
            except BrickpoolError as error:
                self._forget(listing.fields)
                self.report("load", str(error))
                return if_unopened()
            self._list(listing, draft, layer)
            self.load(position=position, axis=axis, then=then)

        self._stop()
        sources = dict.fromkeys(each.source for each in data.fields if not each.is_ct)
        ct = next((each.source for each in data.fields if each.is_ct), None)
        layer = layer_at(self._scene.viewer, next(iter(sources)))
        self._if_unopened = if_unopened
        self._discover(Discover(tuple(sources), ct, frame=data.shape), layer, on_found)

    def add_ct(self, path: str) -> None:
        """What is loaded is loaded again with it, because all fields share one budget."""
        draft = self._workspace.draft
        count = sum(not each.is_ct for each in self.found)  # a CT always comes last

        def on_found(ct: Found) -> None:
            now, others = self._workspace.draft, self.found[:count]
            self._forget(self.found[count:])
            self.found = (*others, ct)
            self._workspace.draft = replace(now, fields=(*now.fields[:count], first_choice(ct)))
            self._plan()
            if self._scene.fields:
                self._load_keeping_view()

        try:
            others = selection_of(self.found[:count], replace(draft, fields=draft.fields[:count]))
            query = FindCt(path, self._engine.run(Plan(others)).shape)
        except BrickpoolError as error:
            return self.report("load", str(error))
        self._stop()
        self.job.start(
            self._scene.work(query),
            on_found,
            "Opening the CT",
            on_unwanted=lambda ct: self._forget([ct]),
        )

    def load(
        self,
        *,
        position: Shape | None = None,
        axis: int | None = None,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Load the draft in place of what is shown. That stays if the draft cannot be loaded."""
        if self.estimate is None or self.estimate.problem or not (region := self.estimate.region):
            return
        scene, draft, survey = self._scene, self._workspace.draft, self._survey
        axis = scene.axis if axis is None else axis
        layer, options, array = self.layer, draft.options, None
        if layer is not None:
            if layer not in scene.viewer.layers:
                return self.report("load", f"The layer {layer.name} is gone. Choose another.")
            try:
                options, array = (
                    replace(options, t=time_on_slider(scene.viewer, layer)),
                    attached(layer),
                )
            except BrickpoolError as error:
                return self.report("load", str(error))
        where = region, survey.device, survey.memory, axis, position
        query = Load(self.selection, *where, options=options, attached=array)

        def on_surveyed(devices: Devices) -> None:
            self._on_surveyed(devices)
            if devices.problem or self.estimate is None or self.estimate.problem:
                return self._end("")
            self._is_shown = False
            scene.unload()
            self._started = time.perf_counter()
            self.job.start(scene.work(query), on_loaded, "Loading", on_unwanted=self._forget)

        def on_loaded(fields: Sequence[Loaded]) -> None:
            self._first_paint.start()
            shown = [LoadedField(self._engine, each) for each in fields]
            shown[0].layer = layer
            self._unlabelled = scene.show(shown, draft)
            if region != self._last_region:
                self._workspace.edit("inspecting", ranges=None)
            self._is_shown, self._last_region = True, region
            then()

        self._stop()
        self.is_loading = True
        self.job.start(scene.work(survey), on_surveyed, "Loading")
        self.changed.emit()

    def read_as(self, **changes: Any) -> None:
        """Change how the draft is read. If it is what is shown, or a layer, load it so at once."""
        self._workspace.edit("draft", **changes)
        if self.layer is not None or self._is_draft_shown:
            self._load_keeping_view()

    def reload(self, t: int | None) -> None:
        """Give what is shown another time point, or its layer's new data. The layers stay."""
        scene, layer = self._scene, self._scene.source_layer
        new = None if layer is None else attached(layer)
        query = Reload(tuple(each.id for each in scene.fields), t, new, self._survey.memory)

        def on_reloaded(nothing: None) -> None:
            self._started, self._is_reloading = time.perf_counter(), False
            scene.note_reload(t)
            if self._is_draft_shown:
                self._workspace.edit("draft", t=t)
            self._first_paint.start()

        self._first_paint.stop()
        self._started, self._is_reloading = 0, True
        self.job.start(scene.work(query), on_reloaded, "Loading")

    def measure(self) -> None:
        """Look at the free memory again, unless a load under way would distort the figure."""
        if self.found and not (self.job.busy or self.is_loading):
            self._surveys.start(self._scene.work(self._survey), self._on_surveyed, is_drag=True)

    @property
    def _survey(self) -> Survey:
        held = tuple(each.id for each in self._scene.fields)
        return Survey(self._workspace.device, self._workspace.memory.strip() or None, held)

    @property
    def _is_draft_shown(self) -> bool:
        draft, data = self._workspace.draft, self._workspace.data
        listed = {(each.source, each.key) for each in draft.fields}
        shown = {(each.source, each.key) for each in data.fields if each.is_ticked}
        return bool(shown) and shown <= listed and data.shape == draft.shape

    def _discover(
        self, query: Discover, layer: Image | None, on_found: Callable[[Listing], None]
    ) -> None:
        def forget(listing: Listing) -> None:
            self._forget(listing.fields)

        query = query if layer is None else replace(query, attached=attached(layer))
        self.job.start(self._scene.work(query), on_found, "Opening", on_unwanted=forget)

    def _forget(self, fields: Sequence[Found | Loaded]) -> None:
        self._engine.close(*(each.id for each in fields))

    def _list(self, listing: Listing, draft: Data, layer: Image | None = None) -> None:
        self._forget(self.found)
        self.layer = layer
        self.found, self.problems["open"] = listing.fields, "\n".join(listing.problems)
        if listing.fields:
            named = (each for each in self.found if each.is_named and each.is_sidecar)
            self._named = tuple(each.source for each in named if not each.is_ct)
        self._workspace.draft = draft
        self._plan()

    def _propose(self, roi: Roi, *, then_load: bool) -> None:
        if self.estimate is not None and roi is not None:
            try:
                z, y, x = Region.whole(self.estimate.shape).select(roi, "the volume").ends
            except BrickpoolError as error:
                return self.report("load", str(error))
            self._workspace.edit("draft", ranges=(z, y, x))
        if then_load and self.estimate is not None and not self.estimate.problem:
            return self.load()
        survey, warm_up = self._survey, WarmUp(self.selection, self._workspace.device)

        def prepare(progress: Progress) -> Devices:
            if not (devices := self._engine.run(survey)).problem:
                self._engine.run(warm_up)
            return devices

        def on_prepared(devices: Devices) -> None:
            self._on_surveyed(devices) if survey == self._survey else self.measure()

        self.job.start(prepare, on_prepared, "Preparing the device")

    def _plan(self) -> None:
        workspace, draft = self._workspace, self._workspace.draft
        self.estimate, problem = None, ""
        try:
            if self.found:
                choices = draft.shape, draft.ranges, draft.units.constants, self.devices.budget
                self.estimate = self._engine.run(Plan(self.selection, *choices))
                problem = self.estimate.problem
        except BrickpoolError as error:
            problem = str(error)
        if self.estimate is not None and self.estimate.shape != draft.shape:
            return workspace.edit("draft", shape=self.estimate.shape, ranges=None)
        if self._is_draft_shown:
            workspace.edit("data", units=draft.units)  # typed units apply at once
        self.report("plan", problem)

    def _measure_anew(self) -> None:
        self._surveys.drop()
        self._on_surveyed(Devices(self.devices.names, None))
        self.measure()

    def _on_surveyed(self, devices: Devices) -> None:
        self.devices, self.problems["device"] = devices, devices.problem
        self._plan()

    def _load_keeping_view(self) -> None:
        scene, camera = self._scene, self._scene.viewer.scene.camera
        if self._workspace.data.shape != self._workspace.draft.shape:
            return self.load()
        view = {"center": camera.center, "zoom": camera.zoom}
        self.load(position=scene.position, then=partial(camera.update, view))

    def _fill(self) -> None:
        if self._unlabelled:
            self._add_labels()
            return self._first_paint.start()
        query = Fill(
            tuple(f.id for f in self._scene.fields), True, time.perf_counter() - self._started
        )
        self.job.start(self._scene.work(query), self._end, "Loading", "bricks, ")

    def _add_labels(self) -> None:
        layers, self._unlabelled = self._unlabelled, []
        for layer in layers:
            if layer in self._scene.viewer.layers:
                self._scene.grid.label(layer)

    def _on_fields_changed(self) -> None:
        if self._is_shown and not self._scene.fields:
            self._is_shown = False
            if self.is_loading or not self.job.busy:
                self._stop("Unloaded.")

    def _on_cancelled(self) -> None:
        is_partial = self._is_shown and self._started
        self._end("Stopped. The rest loads as you look at it." if is_partial else "Cancelled.")

    def _on_problem(self, problem: str) -> None:
        self.problems["load"] = problem
        if problem:
            is_partial = self._is_shown and self._started
            self._end("Stopped. What is hatched is not loaded." if is_partial else "")
            if self._if_unopened is not None:
                self._if_unopened()

    def _stop(self, status: str = "") -> None:
        self.job.drop()
        self.problems["load"], self._if_unopened = "", None
        self._end(status)

    def _end(self, status: str) -> None:
        self.is_loading, self._started = False, 0
        if self._is_reloading:  # it did not finish, so the previews would show outdated voxels
            self._is_shown = self._is_reloading = False
            self._scene.unload()
        self._first_paint.stop()
        self._add_labels()
        self.job.say(status)
        self.changed.emit()

    def report(self, origin: str, problem: str) -> None:
        self.problems[origin] = problem
        self.changed.emit()
