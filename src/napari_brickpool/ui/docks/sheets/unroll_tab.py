"""The scroll unrolled around an umbilicus."""

import math
from functools import partial

import numpy as np

from napari_brickpool.model.queries.sheets import Unrolled
from napari_brickpool.model.sections import Points
from napari_brickpool.model.workspace import Import
from napari_brickpool.ui.docks.sheets.import_row import ImportRow
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import Choice, Dial, bind, button, follow, line

_VIEWS = {"Angle against radius, at the slider's z": "radius", "Angle against z, at a radius": "z"}


class UnrollTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, self._edit = bench.workspace, partial(bench.workspace.edit, "unroll")
        self._z: int | None = None
        self.source = ImportRow(bench, "umbilicus", lambda file: self._edit(file=file))
        self.place_button = button(
            "Place points", self._place, "Click the scroll's centre on a few z slices"
        )
        self.source.path.parent().layout().addWidget(self.place_button)
        self.view = bind(Choice(_VIEWS), workspace, "unroll", "rows")
        self.radius = Dial("Radius", 1, 99_999, "Voxels from the umbilicus")
        self.radius.bind(workspace, "unroll", "radius")
        self.panel = SectionPanel(bench, "unroll", "Open an umbilicus, or place points.")
        self.lay_out(
            self.source,
            line("View", self.view),
            self.radius,
            self.panel.controls,
            picture=self.panel,
        )
        follow(self, bench.scene.slid, self._slid)
        for signal in (workspace.events.unroll, workspace.events.drawings, self.source.changed):
            follow(self, signal, self.refresh)

    def follow_fields(self) -> None:
        self._z, self.source.imported = None, None
        self.panel.clear()
        self.source.place()
        if self._scene.fields:
            most = math.ceil(math.hypot(*self._bench.loaded.facts.frame[1:]) / 2)
            self._edit(radius=min(self._workspace.unroll.radius or max(most // 4, 1), most))
            self.radius.slider.setMaximum(most)
        self.refresh()

    def refresh(self) -> None:
        choice, scene = self._workspace.unroll, self._scene
        self.source.follow(choice.file)
        self.radius.setEnabled(choice.rows == "z")
        if not self.isVisible() or scene.is_editing or (position := scene.position) is None:
            return
        if (umbilicus := self._umbilicus()) is None:
            return self.panel.clear()
        self._z = position[0] if choice.rows == "radius" else None
        self.panel.sample(Unrolled(umbilicus, self._z, choice.radius))

    def _umbilicus(self) -> Points | None:
        """A file goes before placed points, of which the newest at each z counts."""
        if self._workspace.unroll.file.path:
            return self.source.imported and self.source.imported[1].points
        if (drawing := self._workspace.drawing("umbilicus")) is None or not drawing.strokes:
            return None
        points = np.array([each.points[0] for each in reversed(drawing.strokes)], float)
        return points[np.unique(points[:, 0], return_index=True)[1]]

    def _place(self) -> None:
        self._scene.look_along(0)
        self._bench.overlays.draw("umbilicus").mode = "add"
        self._edit(file=Import())

    def _slid(self) -> None:
        if self._z is not None and (position := self._scene.position) and position[0] != self._z:
            self.refresh()
