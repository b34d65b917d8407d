"""What the parts of the Sheets and Trace docks work with, and what a dock asks of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from qtpy.QtWidgets import QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.sections import Grid
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.controllers.mark_saving import saving_surface
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.exporting import ask_for_folder
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import follow

GUIDE = "section"
"""The layer that shows where the plane or the unrolled view lies."""


class Workbench:
    def __init__(self, dock: Dock, chosen: Callable[[], LoadedField]) -> None:
        """`chosen` gives the field that the tools sample."""
        self.controllers, self.area, self.problems = dock.controllers, dock.area, dock.problems
        self.scene, self.workspace = dock.scene, dock.workspace
        self.overlays = dock.controllers.overlays
        self._chosen, self.is_going = chosen, False
        """While it is going, the position moves because a picture or a table was clicked."""

    @property
    def loaded(self) -> LoadedField:
        return self._chosen()

    def of_kind(self, kind: Kind) -> LoadedField | None:
        """Give the chosen field if it is of that kind, and else the first that is."""
        fields = (self.loaded, *self.scene.fields) if self.scene.fields else ()
        return next((each for each in fields if each.kind is kind), None)

    def bar(self, owner: QWidget, origin: object, on_failure: Any = lambda: None) -> JobBar:
        """Make a job for work that follows its controls. Its Cancel counts as a failure."""

        def report(problem: str) -> None:
            self.problems.report(origin, problem)
            if problem:
                on_failure()

        def on_cancelled() -> None:
            job.say("")
            report(f"{job.activity} was cancelled.")

        job = self.scene.job(report, owner)
        follow(owner, job.cancelled, on_cancelled)
        return JobBar(job)

    def go_to(self, point: Triple) -> None:
        with self.problems.catching():
            if not np.isfinite(point).all():
                raise BrickpoolError("There is no valid quad there.")
            self.is_going = True
            try:
                self.controllers.navigator.go_to(point)
            finally:
                self.is_going = False

    def save_surface(self, bar: JobBar, grid: Grid, name: str) -> None:
        """Ask where to, and write a surface for VC3D and the fitter."""
        if to := ask_for_folder(bar, "Save as a tifxyz folder", name.replace("/", "_")):
            work = saving_surface(self.scene, grid, to.path, force=to.force)
            bar.job.start(work, bar.job.say, "Saving")


class Tab(QWidget):
    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self._bench, self._scene, self._workspace = bench, bench.scene, bench.workspace

    def follow_fields(self) -> None:
        """Fields were loaded, unloaded, masked or calibrated anew."""

    def refresh(self) -> None:
        """The tab has come to the front, or what it shows has changed."""

    @property
    def is_in_front(self) -> bool:
        return not self.visibleRegion().isEmpty()
