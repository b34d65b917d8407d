"""`Loader`: the slow steps from a path to layers. It opens, loads and fills."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, Roi, Shape, triple
from napari_brickpool.engine.choosing import engine_for, without_token
from napari_brickpool.engine.protocol import Engine
from napari_brickpool.engine.user_files.paths import is_local_sidecar, tidy
from napari_brickpool.engine.user_files.settings import remember
from napari_brickpool.model.queries.finding import (
    SAMPLES,
    Discover,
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
    WarmUp,
)
from napari_brickpool.model.voxel_format import AS_IT_IS, LoadOptions
from napari_brickpool.model.workspace import Data, Units
from napari_brickpool.ui.controllers.drafts import (
    check_fits,
    first_choice,
    matched,
    selection_of,
    with_run,
)
from napari_brickpool.ui.controllers.planner import Planner, forget
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.scene.source_layer import attached, layer_at, time_on_slider

_PAINT_MS = 40
"""The fill waits this long, so that the first paint ends before the readers take every core."""


class Loader:
    """All of its steps run on one job, so no load starts while a cancelled one holds memory."""

    changed = Signal()

    def __init__(self, scene: Scene) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.planner = Planner(scene, lambda: self.job.busy or self.is_loading)
        self.planner.changed.connect(self.changed)
        self.is_loading = False
        self._named: tuple[str, ...] = ()
        """The sidecars that were opened by their own paths. The next such one joins them."""
        self._started, self._is_shown, self._is_reloading = 0.0, False, False
        self._if_unopened: Callable[[], None] | None = None
        self.job = scene.job(self._on_problem)
        self._first_paint = scene.delay(self._fill, _PAINT_MS)
        self.job.cancelled.connect(self._on_cancelled)
        scene.fields_changed.connect(self._on_fields_changed)

    @property
    def can_load(self) -> bool:
        is_sound = self.planner.estimate is not None and not self.planner.estimate.problem
        return is_sound and not self.planner.devices.problem and not self.is_loading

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
        engine = engine_for((*paths, ct), self._scene.local)
        is_joining = then_load and engine is self._scene.local
        earlier = self._named if is_joining and (self._scene.fields or self.job.busy) else ()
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
                engine,
            )
            if paths[-1] not in SAMPLES and layer is None:
                self.planner.report("settings", remember(path=tidy(paths[-1])))
            self._propose(roi, then_load=then_load)

        self._stop()
        self._list(Listing(), Data(), None, engine)
        layer = layer_at(self._scene.viewer, paths[-1])
        self._discover(engine, Discover(tuple(paths), ct, earlier), layer, on_found)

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
                listing, choices = matched(data.fields, listing)
                draft = replace(data, fields=choices)
                selection = selection_of(listing.fields, draft)
                check_fits(data, engine.run(Plan(selection, data.shape, data.ranges)))
            except BrickpoolError as error:
                forget(engine, listing.fields)
                self.planner.report("load", str(error))
                return if_unopened()
            self._list(listing, draft, layer, engine)
            self.load(position=position, axis=axis, then=then)

        try:
            engine = engine_for((each.source for each in data.fields), self._scene.local)
        except BrickpoolError as error:
            self.planner.report("load", str(error))
            return if_unopened()
        self._stop()
        fields = (replace(each, source=without_token(each.source)) for each in data.fields)
        data = replace(data, fields=tuple(fields))
        sources = dict.fromkeys(each.source for each in data.fields if not each.is_ct)
        ct = next((each.source for each in data.fields if each.is_ct), None)
        layer = layer_at(self._scene.viewer, next(iter(sources)))
        self._if_unopened = if_unopened
        self._discover(engine, Discover(tuple(sources), ct, frame=data.shape), layer, on_found)

    def add_run(self, path: str) -> None:
        """Load a second dataset beside the first, in place of any that was added before."""

        def on_found(listing: Listing) -> None:
            try:
                found, draft = with_run(self.planner.found, self._workspace.draft, listing)
                estimate = engine.run(Plan(selection_of(found, draft)))
                if estimate.problem:
                    raise BrickpoolError(estimate.problem)
            except BrickpoolError as error:
                forget(engine, listing.fields)
                return self.planner.report("load", str(error))
            self._list(replace(listing, fields=found), draft, None, engine)
            self.load_keeping_view()

        try:
            engine = self._engine_with(path)
        except BrickpoolError as error:
            return self.planner.report("load", str(error))
        self._stop()
        self._discover(engine, Discover((path,)), None, on_found)

    def add_ct(self, path: str) -> None:
        """What is loaded is loaded again with it, because all fields share one budget."""
        draft = self._workspace.draft
        count = sum(not each.is_ct for each in self.planner.found)  # a CT always comes last

        def on_found(ct: Found) -> None:
            now, others = self._workspace.draft, self.planner.found[:count]
            fields = *now.fields[:count], first_choice(ct)
            self._list(
                Listing((*others, ct)), replace(now, fields=fields), self.planner.layer, engine
            )
            if self._scene.fields:
                self.load_keeping_view()

        try:
            others = selection_of(
                self.planner.found[:count], replace(draft, fields=draft.fields[:count])
            )
            engine = self._engine_with(path)
            query = FindCt(path, engine.run(Plan(others)).shape)
        except BrickpoolError as error:
            return self.planner.report("load", str(error))
        self._stop()
        self.job.start(
            partial(engine.run, query),
            on_found,
            "Opening the CT",
            on_unwanted=lambda ct: forget(engine, [ct]),
        )

    def _engine_with(self, path: str) -> Engine:
        """Give the engine of the fields that were found, or raise if it cannot open `path` too."""
        return engine_for((*(each.source for each in self.planner.found), path), self._scene.local)

    def load(
        self,
        *,
        position: Shape | None = None,
        axis: int | None = None,
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Load the draft in place of what is shown. That stays if the draft cannot be loaded."""
        if (
            self.planner.estimate is None
            or self.planner.estimate.problem
            or not (region := self.planner.estimate.region)
        ):
            return
        scene, draft, survey = self._scene, self._workspace.draft, self.planner.survey
        axis, engine = scene.axis if axis is None else axis, self.planner.engine
        layer, options, array = self.planner.layer, draft.options, None
        if layer is not None:
            if layer not in scene.viewer.layers:
                return self.planner.report(
                    "load", f"The layer {layer.name} is gone. Choose another."
                )
            try:
                options, array = (
                    replace(options, t=time_on_slider(scene.viewer, layer)),
                    attached(layer),
                )
            except BrickpoolError as error:
                return self.planner.report("load", str(error))
        where = region, survey.device, survey.memory, axis, position
        query = Load(
            self.planner.selection,
            *where,
            options=options,
            attached=array,
            compares=draft.has_two_runs,
        )

        def on_surveyed(devices: Devices) -> None:
            self.planner.on_surveyed(devices)
            if devices.problem or self.planner.estimate is None or self.planner.estimate.problem:
                return self._end("")
            self._is_shown = False
            scene.unload()
            self._workspace.region = None
            self._started = time.perf_counter()
            work, undo = partial(engine.run, query), partial(forget, engine)
            self.job.start(work, on_loaded, "Loading", on_unwanted=undo)

        def on_loaded(fields: Sequence[Loaded]) -> None:
            self._first_paint.start()
            shown = [LoadedField(engine, each) for each in fields]
            shown[0].layer = layer
            scene.show(shown, draft)
            self._is_shown = True
            then()

        self._stop()
        self.is_loading = True
        self.job.start(partial(engine.run, survey), on_surveyed, "Loading")
        self.changed.emit()

    def read_as(self, **changes: Any) -> None:
        """Change how the draft is read. If it is what is shown, or a layer, load it so at once."""
        self._workspace.edit("draft", **changes)
        if self.planner.layer is not None or self.planner.is_draft_shown:
            self.load_keeping_view()

    def reload(self, t: int | None) -> None:
        """Give what is shown another time point, or its layer's new data. The layers stay."""
        scene, layer = self._scene, self._scene.source_layer
        new = None if layer is None else attached(layer)
        query = Reload(scene.source_ids, t, new, self.planner.survey.memory)

        def on_reloaded(nothing: None) -> None:
            self._started, self._is_reloading = time.perf_counter(), False
            scene.note_reload(t)
            if self.planner.is_draft_shown:
                self._workspace.edit("draft", t=t)
            self._first_paint.start()

        self._first_paint.stop()
        self._started, self._is_reloading = 0, True
        self.job.start(scene.work(query), on_reloaded, "Loading")

    def _discover(
        self,
        engine: Engine,
        query: Discover,
        layer: Image | None,
        on_found: Callable[[Listing], None],
    ) -> None:
        def undo(listing: Listing) -> None:
            forget(engine, listing.fields)

        query = query if layer is None else replace(query, attached=attached(layer))
        self.job.start(partial(engine.run, query), on_found, "Opening", on_unwanted=undo)

    def _list(self, listing: Listing, draft: Data, layer: Image | None, engine: Engine) -> None:
        if listing.fields:
            named = (each for each in listing.fields if each.is_named and each.is_sidecar)
            self._named = tuple(each.source for each in named if not each.is_ct)
            self._named *= engine is self._scene.local
        self.planner.take(listing, draft, layer, engine)

    def _propose(self, roi: Roi, *, then_load: bool) -> None:
        if self.planner.estimate is not None and roi is not None:
            try:
                z, y, x = Region.whole(self.planner.estimate.shape).select(roi, "the volume").ends
            except BrickpoolError as error:
                return self.planner.report("load", str(error))
            self._workspace.edit("draft", ranges=(z, y, x))
        if then_load and self.planner.estimate is not None and not self.planner.estimate.problem:
            return self.load()
        survey, engine = self.planner.survey, self.planner.engine
        warm_up = WarmUp(self.planner.selection, self._workspace.device)

        def prepare(progress: Progress) -> Devices:
            if not (devices := engine.run(survey)).problem:
                engine.run(warm_up)
            return devices

        def on_prepared(devices: Devices) -> None:
            if survey == self.planner.survey:
                self.planner.on_surveyed(devices)
            else:
                self.planner.measure()

        self.job.start(prepare, on_prepared, "Preparing the device")

    def load_keeping_view(self) -> None:
        """Load the draft. If it is the data on screen, the position and the zoom stay."""
        scene, camera = self._scene, self._scene.viewer.scene.camera
        region, old = self.planner.estimate and self.planner.estimate.region, scene.position
        if not (region and old and self.planner.is_draft_shown_in_part):
            return self.load()
        position = triple(np.clip(old, region.start, np.subtract(region.stop, 1)))
        view = {"center": camera.center, "zoom": camera.zoom}
        comparison = self._workspace.comparison
        is_fitted = scene.grid.is_fitted and region == scene.fields[0].region

        def restore() -> None:
            if not is_fitted:
                camera.update(view)
            if scene.viewport and scene.viewport.is_flat and not scene.viewport.in_view(region):
                scene.viewport.go_to(position)
            self._workspace.comparison = comparison

        self.load(position=position, then=restore)

    def _fill(self) -> None:
        query = Fill(self._scene.source_ids, True, time.perf_counter() - self._started)
        self.job.start(self._scene.work(query), self._end, "Loading", "bricks, ")

    def _on_fields_changed(self) -> None:
        if self._is_shown and not self._scene.fields:
            self._is_shown = False
            if self.is_loading or not self.job.busy:
                self._stop("Unloaded.")

    def _on_cancelled(self) -> None:
        is_partial = self._is_shown and self._started
        self._end("Stopped. The rest loads as you look at it." if is_partial else "Cancelled.")

    def _on_problem(self, problem: str) -> None:
        self.planner.problems["load"] = problem
        if problem:
            is_partial = self._is_shown and self._started
            self._end("Stopped. What is hatched is not loaded." if is_partial else "")
            if self._if_unopened is not None:
                self._if_unopened()

    def _stop(self, status: str = "") -> None:
        self.job.drop()
        self.planner.problems["load"], self._if_unopened = "", None
        self._end(status)

    def _end(self, status: str) -> None:
        self.is_loading, self._started = False, 0
        if self._is_reloading:  # it did not finish, so the previews would show outdated voxels
            self._is_shown = self._is_reloading = False
            self._scene.unload()
        self._first_paint.stop()
        self.job.say(status)
        self.changed.emit()
