"""`Planner`: the fields that were found, and what loading the draft of them would take."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from napari.layers import Image
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.engine.protocol import Engine
from napari_brickpool.engine.user_files.settings import recalled
from napari_brickpool.model.queries import Selection
from napari_brickpool.model.queries.finding import (
    Estimate,
    Found,
    Listing,
    Plan,
)
from napari_brickpool.model.queries.loading import (
    Devices,
    Loaded,
    Survey,
)
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.workspace import Data
from napari_brickpool.ui.controllers.drafts import selection_of
from napari_brickpool.ui.scene.scene import Scene


class Planner:
    changed = Signal()

    def __init__(self, scene: Scene, is_loading: Callable[[], bool]) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.engine = scene.local
        """The one that has found the fields. It need not be the one that holds those on screen."""
        self._is_loading = is_loading
        self.found: tuple[Found, ...] = ()
        """One for each field of the workspace's draft."""
        self.layer: Image | None = None
        """The viewer's own layer that the draft's field is, if it is one."""
        self.estimate: Estimate | None = None
        self.devices = Devices((), None)
        self.problems: dict[str, str] = {}
        self._surveys = scene.job(partial(self.report, "device"))
        workspace = scene.workspace
        workspace.device, workspace.memory = recalled("device") or "auto", recalled("memory")
        colouring = Colouring.__members__.get(recalled("colouring"), Colouring.DIRECTION)
        workspace.edit("display", colouring=colouring)
        workspace.events.draft.connect(self._plan, max_args=0)
        for event in (workspace.events.device, workspace.events.memory):
            event.connect(self._measure_anew, max_args=0)

    def take(self, listing: Listing, draft: Data, layer: Image | None, engine: Engine) -> None:
        """Make these the fields to choose from."""
        forget(self.engine, [each for each in self.found if each not in listing.fields])
        if engine is not self.engine:
            self._surveys.drop()
            self.devices, self.problems["device"] = Devices((), None), ""
        self.layer, self.found, self.engine = layer, listing.fields, engine
        self.problems["open"] = "\n".join(listing.problems)
        self._workspace.draft = draft
        self._plan()

    def measure(self) -> None:
        """Look at the free memory again, unless a load under way would distort the figure."""
        if not self.found or self._is_loading():
            return
        engine, survey, plan = self.engine, self.survey, self._plan_query()

        def work(progress: Progress) -> tuple[Devices, tuple[Plan, Estimate] | None]:
            """It plans too, since the window would otherwise wait for a server every time."""
            devices = engine.run(survey, progress)
            with suppress(BrickpoolError):  # `_plan` meets it again
                return devices, (own := replace(plan, budget=devices.budget), engine.run(own))
            return devices, None

        self._surveys.start(work, lambda both: self.on_surveyed(*both), is_drag=True)

    def report(self, origin: str, problem: str) -> None:
        self.problems[origin] = problem
        self.changed.emit()

    @property
    def selection(self) -> Selection:
        return selection_of(self.found, self._workspace.draft)

    @property
    def survey(self) -> Survey:
        held = tuple(each.id for each in self._scene.fields if each.engine is self.engine)
        return Survey(self._workspace.device, self._workspace.memory.strip() or None, held)

    @property
    def is_draft_shown(self) -> bool:
        """Whether the draft lists every field that is loaded."""
        return self.is_draft_shown_in_part and all(self._are_listed)

    @property
    def is_draft_shown_in_part(self) -> bool:
        return any(self._are_listed) and self._workspace.data.shape == self._workspace.draft.shape

    @property
    def _are_listed(self) -> list[bool]:
        listed = {(each.source, each.key) for each in self._workspace.draft.fields}
        return [(f.source, f.key) in listed for f in self._workspace.data.fields if f.is_ticked]

    def _plan_query(self) -> Plan:
        draft = self._workspace.draft
        choices = draft.shape, draft.ranges, draft.units.constants, self.devices.budget
        return Plan(self.selection, *choices)

    def _plan(self, known: tuple[Plan, Estimate] | None = None) -> None:
        workspace, draft = self._workspace, self._workspace.draft
        self.estimate, problem = None, ""
        try:
            if self.found:
                query = self._plan_query()
                self.estimate = known[1] if known and known[0] == query else self.engine.run(query)
                problem = self.estimate.problem
        except BrickpoolError as error:
            problem = str(error)
        if self.estimate is not None and self.estimate.shape != draft.shape:
            return workspace.edit("draft", shape=self.estimate.shape, ranges=None)
        if self.is_draft_shown:
            # Typed units apply at once, and so does as much of the region as is loaded.
            workspace.edit("data", units=draft.units)
            if self.estimate is not None and self.estimate.region is not None:
                workspace.region = draft.ranges
        self.report("plan", problem)

    def _measure_anew(self) -> None:
        self._surveys.drop()
        self.on_surveyed(Devices(self.devices.names, None))
        self.measure()

    def on_surveyed(self, devices: Devices, known: tuple[Plan, Estimate] | None = None) -> None:
        self.devices, self.problems["device"] = devices, devices.problem
        self._plan(known)


def forget(engine: Engine, fields: Sequence[Found | Loaded]) -> None:
    engine.close(*(each.id for each in fields))
