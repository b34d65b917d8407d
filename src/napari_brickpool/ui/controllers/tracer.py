"""`Tracer`: it grows the patch that the workspace's clicks describe, and shows its cuts."""

from dataclasses import replace
from functools import partial
from weakref import ref

import numpy as np
from psygnal import Signal

from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.patch_report import Traced, describe_patch
from napari_brickpool.model.queries.solving import TraceSheet
from napari_brickpool.model.sections import Cutter, Grid
from napari_brickpool.model.units import Triple
from napari_brickpool.model.workspace import Estimate
from napari_brickpool.ui.controllers.estimator import Estimator
from napari_brickpool.ui.layers.cuts import SURFACE
from napari_brickpool.ui.layers.overlays import Overlays
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene

PATCH = "patch"
_SNAPS_TO = (Kind.SCALAR, Kind.SIGNED_DISTANCE)


class Tracer:
    changed = Signal()

    def __init__(self, scene: Scene, overlays: Overlays, estimator: Estimator) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self._overlays, self._estimator = overlays, estimator
        self.grid: Grid | None = None
        self.job = scene.job(self._on_problem)
        self._asked: object = None
        self._traced: tuple[object, tuple[Triple, ...]] = None, ()
        """The settings and the clicks from which `grid` was grown."""
        self._soon = scene.delay(self._follow, 0)
        events = scene.workspace.events
        for signal in (events.patch, events.tracing, scene.fields_changed):
            signal.connect(self._soon.start, max_args=0)
        self._put_aside: tuple[object, Estimate | None, tuple[Triple, ...]] = None, None, ()
        """The data that was unloaded last, with its estimate and its clicks."""
        scene.unloading.connect(self._on_unloading, priority=1)  # before the estimate is gone
        scene.shown.connect(self._on_shown)
        self.job.cancelled.connect(self._take_back)

    @property
    def scans(self) -> list[LoadedField]:
        """List the fields that can stand for the scan, the likeliest first."""
        own = (f for f in self._scene.fields if not f.operands and len(f.facts.channel_names) == 1)
        return sorted(own, key=lambda f: (not f.facts.is_ct, (*_SNAPS_TO, f.kind).index(f.kind)))

    @property
    def scan(self) -> LoadedField | None:
        return min(self.scans, key=lambda f: f.name != self._workspace.tracing.field, default=None)

    @property
    def can_snap(self) -> bool:
        return self.scan is not None and self.scan.kind in _SNAPS_TO

    @property
    def normals(self) -> LoadedField | None:
        """The estimated ones, or else the first that were loaded."""
        loaded = (each for each in self._scene.fields if each.is_directional and not each.operands)
        return self._estimator.normals if self._workspace.estimate else next(loaded, None)

    def click(self, point: Triple) -> None:
        """Start a patch, or correct the one that there is."""
        self._workspace.edit("patch", clicks=(*self._workspace.patch.clicks, point))

    def undo(self) -> None:
        self._workspace.edit("patch", clicks=self._workspace.patch.clicks[:-1])

    def start_over(self) -> None:
        self._workspace.edit("patch", clicks=())

    @property
    def _data(self) -> object:
        """Tell the loaded data from other data, whatever its region or its layer's name."""
        first, data = self._scene.fields[0], self._workspace.data
        return first.facts.frame, data.fields[0].source if first.layer is None else ref(first.layer)

    def _on_unloading(self) -> None:
        self._put_aside = self._data, self._workspace.estimate, self._workspace.patch.clicks
        self.start_over()

    def _on_shown(self) -> None:
        """Bring the work back if the same data was loaded again, as for a larger region."""
        data, estimate, clicks = self._put_aside
        if data == self._data:
            self._workspace.edit("patch", clicks=clicks)
            if estimate and self.scans:
                scan = min(self.scans, key=lambda each: each.name != estimate.scan)
                self._workspace.estimate = replace(estimate, scan=scan.name)

    def _follow(self) -> None:
        choice, normals = self._workspace.patch, self.normals
        scan = self.scan if choice.snaps and self.can_snap else None
        settings = normals and normals.ref, scan.ref if scan else None, choice.size, choice.spacing
        if (asked := (settings, choice.clicks)) == self._asked:
            return
        self._asked = asked
        if not (normals and choice.clicks):
            self.job.drop()
            self._scene.report("patch", "")
            return self._show((None, ()), None)
        query = TraceSheet(normals.ref, settings[1], np.array(choice.clicks), *settings[2:])
        self.job.start(self._scene.work(query), partial(self._show, asked), "Tracing", "vertices")

    def _show(self, asked: tuple[object, tuple[Triple, ...]], traced: Traced | None) -> None:
        self._traced, cuts = asked, self._overlays.cuts(PATCH)
        self.grid = traced.grid if traced else None
        if traced is None:
            cuts.hide()
        else:
            cuts.show(Cutter([traced.grid]))
            self._overlays.get(PATCH).metadata[SURFACE] = traced.grid
            self.job.say(describe_patch(traced, np.array(asked[1]), self._workspace.patch.spacing))
        self.changed.emit()

    def _on_problem(self, problem: str) -> None:
        self._scene.report("patch", problem)
        if problem:
            self._take_back()

    def _take_back(self) -> None:
        """A click that failed is forgotten, and the patch stays. Other settings lose the patch."""
        assert isinstance(self._asked, tuple)
        (settings, clicks), (old_settings, old_clicks) = self._asked, self._traced
        if clicks[:-1] == old_clicks and (settings == old_settings or not old_clicks):
            self._asked = settings, old_clicks
            self._workspace.edit("patch", clicks=old_clicks)
        else:
            self._show((None, clicks), None)
