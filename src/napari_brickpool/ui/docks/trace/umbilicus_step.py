"""Find the umbilicus, as marks that can be edited and saved."""

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.model.marks import free_name, umbilicus_set
from napari_brickpool.model.queries.solving import FindUmbilicus
from napari_brickpool.model.sections import Points
from napari_brickpool.ui.docking import MARKS, SHEETS, open_dock
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import button, column, follow, line


class UmbilicusStep(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self._tracer, self._marker = bench.controllers.tracer, bench.controllers.marker
        tip = "Find the axis around which the normals of the region turn"
        self.find_button = button("Find", self._find, tip)
        self.edit_button = button("Edit and save…", self._edit, "List its points in the Marks dock")
        self.unroll_button = button("Unroll…", self._unroll, "Unroll the scan around it")
        self.bar = bench.bar(self, "umbilicus")
        column(line(self.find_button, self.edit_button, self.unroll_button), self.bar, into=self)
        follow(self, self._marker.changed, self.refresh)
        follow(self, bench.scene.unloading, self.bar.job.drop)

    def refresh(self) -> None:
        self.find_button.setEnabled(self._tracer.normals is not None)
        can_open = self._marker.umbilicus is not None and hasattr(self._scene.viewer, "window")
        for each in (self.edit_button, self.unroll_button):
            each.setEnabled(can_open)

    def _find(self) -> None:
        if (normals := self._tracer.normals) is not None:
            work = self._scene.work(FindUmbilicus(normals.ref, self._scene.region))
            self.bar.job.start(work, self._show, "Searching", "planes")

    def _show(self, found: tuple[Points, NDArray[np.float64]]) -> None:
        """It becomes a new set of marks, so that no edit of an earlier one is lost."""
        points, confidence = found
        name = free_name("umbilicus", self._workspace.marks)
        self._marker.put(umbilicus_set(name, points, confidence))
        self._marker.choose(name)
        self.bar.job.say(
            f"The layer {name} has {len(points)} point(s), with a confidence of "
            f"{confidence.min():.2f} to {confidence.max():.2f}."
        )
        # Most planes hold no point, and the user would see nothing of the result.
        if (view := self._scene.viewport) is not None and view.axis == 0:
            view.slide(0, points[np.abs(points[:, 0] - view.sliders[0]).argmin(), 0])

    def _edit(self) -> None:
        if (own := self._marker.umbilicus) is not None:
            self._marker.choose(own.name)
            open_dock(self._scene.viewer, MARKS)

    def _unroll(self) -> None:
        self._workspace.edit("sheets", tab="unroll", field=self._bench.loaded.name)
        open_dock(self._scene.viewer, SHEETS)
