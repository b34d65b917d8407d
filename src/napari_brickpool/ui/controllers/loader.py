"""`Loader`: from a path to a draft of what to load, and from the draft to layers."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from napari.layers import Image
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Roi, Shape, format_shape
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
from napari_brickpool.model.queries.loading import Devices, Fill, Load, Loaded, Survey, WarmUp
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.workspace import Data, FieldChoice, Units
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene

_PAINT_MS = 40
"""The fill waits this long, so that the first paint ends before the readers take every core."""


class Loader:
    """All of its steps run on one job, so no load starts while a cancelled one holds memory."""

    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._engine, self._workspace = scene, scene.engine, scene.workspace
        self.found: tuple[Found, ...] = ()
        """One for each field of the workspace's draft."""
        self.estimate: Estimate | None = None
        self.devices = Devices((), None)
        self.problems: dict[str, str] = {}
        self.is_loading = False
        self._named: tuple[str, ...] = ()
        """The sidecars that were opened by their own paths. The next such one joins them."""
        self._unlabelled: list[Image] = []
        self._started, self._is_shown = 0.0, False
        self._last_region: Region | None = None
        self._if_unopened: Callable[[], None] | None = None
        self.job = scene.job(self._on_problem)
        self._surveys = scene.job(partial(self._report, "device"))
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
        return _selection(self.found, self._workspace.draft)

    @property
    def can_load(self) -> bool:
        is_sound = self.estimate is not None and not self.estimate.problem
        return is_sound and not self.devices.problem and not self.is_loading

    @property
    def is_replacing(self) -> bool:
        """Whether it is still on the way to new layers."""
        return self.job.is_wanted and not (self._is_shown and self._started)

    def open(
        self, paths: Sequence[str], roi: Roi = None, ct: str | None = None, *, then_load: bool
    ) -> None:
        """List the fields at `paths`, and make a draft of those that are usually wanted."""
        earlier = self._named if then_load and (self._scene.fields or self.job.busy) else ()
        # They are noted now, because the next drop may come before these are open.
        self._named = (*earlier, *filter(is_local_sidecar, paths))
        units = self._workspace.draft.units

        def on_found(listing: Listing) -> None:
            is_joined = any(each.source in earlier for each in listing.fields)
            choices = tuple(map(_choice, listing.fields))
            self._list(listing, Data(choices, units=units if is_joined else Units()))
            if paths[-1] != SAMPLE_ADDRESS:
                self._report("settings", remember(path=tidy(paths[-1])))
            self._propose(roi, then_load=then_load)

        self._stop()
        self._list(Listing(), Data())
        self._discover(Discover(tuple(paths), ct, earlier), on_found)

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
                draft = replace(data, fields=_matched(data.fields, listing))
                selection = _selection(listing.fields, draft)
                _check_fits(data, self._engine.run(Plan(selection, data.shape, data.ranges)))
            except BrickpoolError as error:
                self._forget(listing.fields)
                self._report("load", str(error))
                return if_unopened()
            self._list(listing, draft)
            self.load(position=position, axis=axis, then=then)

        self._stop()
        sources = dict.fromkeys(each.source for each in data.fields if not each.is_ct)
        ct = next((each.source for each in data.fields if each.is_ct), None)
        self._if_unopened = if_unopened
        self._discover(Discover(tuple(sources), ct, frame=data.shape), on_found)

    def add_ct(self, path: str) -> None:
        """What is loaded is loaded again with it, because all fields share one budget."""
        draft = self._workspace.draft
        count = sum(not each.is_ct for each in self.found)  # a CT always comes last

        def on_found(ct: Found) -> None:
            now, others = self._workspace.draft, self.found[:count]
            self._forget(self.found[count:])
            self.found = (*others, ct)
            self._workspace.draft = replace(now, fields=(*now.fields[:count], _choice(ct)))
            self._plan()
            if self._scene.fields:
                self._load_keeping_view()

        try:
            others = _selection(self.found[:count], replace(draft, fields=draft.fields[:count]))
            query = FindCt(path, self._engine.run(Plan(others)).shape)
        except BrickpoolError as error:
            return self._report("load", str(error))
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
        query = Load(self.selection, region, survey.device, survey.memory, axis, position)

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
            self._unlabelled = scene.show([LoadedField(self._engine, f) for f in fields], draft)
            if region != self._last_region:
                self._workspace.edit("inspecting", ranges=None)
            self._is_shown, self._last_region = True, region
            then()

        self._stop()
        self.is_loading = True
        self.job.start(scene.work(survey), on_surveyed, "Loading")
        self.changed.emit()

    def measure(self) -> None:
        """Look at the free memory again, unless a load under way would distort the figure."""
        if self.found and not (self.job.busy or self.is_loading):
            self._surveys.start(self._scene.work(self._survey), self._on_surveyed, is_drag=True)

    @property
    def _survey(self) -> Survey:
        held = tuple(each.id for each in self._scene.fields)
        return Survey(self._workspace.device, self._workspace.memory.strip() or None, held)

    def _discover(self, query: Discover, on_found: Callable[[Listing], None]) -> None:
        def forget(listing: Listing) -> None:
            self._forget(listing.fields)

        self.job.start(self._scene.work(query), on_found, "Opening", on_unwanted=forget)

    def _forget(self, fields: Sequence[Found | Loaded]) -> None:
        self._engine.close(*(each.id for each in fields))

    def _list(self, listing: Listing, draft: Data) -> None:
        self._forget(self.found)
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
                return self._report("load", str(error))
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
        listed = {(each.source, each.key) for each in draft.fields}
        shown = {(each.source, each.key) for each in workspace.data.fields if each.is_ticked}
        if shown and shown <= listed and workspace.data.shape == draft.shape:
            workspace.edit("data", units=draft.units)  # typed units apply at once
        self._report("plan", problem)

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
        self._first_paint.stop()
        self._add_labels()
        self.job.say(status)
        self.changed.emit()

    def _report(self, origin: str, problem: str) -> None:
        self.problems[origin] = problem
        self.changed.emit()


def _choice(found: Found) -> FieldChoice:
    return FieldChoice(found.source, found.key, found.kind, found.is_first_choice, found.is_ct)


def _selection(found: Sequence[Found], draft: Data) -> Selection:
    pairs = zip(found, draft.fields, strict=True)
    return Selection({f.id: c.kind for f, c in pairs if c.is_ticked}, tuple(f.id for f in found))


def _matched(saved: Sequence[FieldChoice], listing: Listing) -> tuple[FieldChoice, ...]:
    """Give the saved choice for each field that was found. New fields stay unticked."""
    left = {(each.is_ct or each.source, each.key): each for each in saved}
    choices = []
    for found in listing.fields:
        old = left.pop((found.is_ct or found.source, found.key), None)
        if old is not None and not old.kind.suits(found.channels):
            raise BrickpoolError(
                f"{found.path} has {found.channels} channel(s), and so is no {old.kind.label}."
            )
        unticked = replace(_choice(found), is_ticked=False)
        choices.append(replace(old or unticked, source=found.source))
    if lost := [f"{tidy(f.source)} no longer holds {f.key}." for f in left.values() if f.is_ticked]:
        raise BrickpoolError("\n".join((*lost, *listing.problems)))
    return tuple(choices)


def _check_fits(saved: Data, estimate: Estimate) -> None:
    if saved.shape not in (None, estimate.shape):
        raise BrickpoolError(
            f"The workspace was saved on data of {format_shape(saved.shape or ())} voxels, and "
            f"{tidy(saved.fields[0].source)} has {format_shape(estimate.shape)}. "
            "Is it the same scan?"
        )
    if estimate.problem:
        raise BrickpoolError(estimate.problem)
