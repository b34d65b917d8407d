"""The scroll unrolled around an umbilicus."""

import math
from functools import partial

import numpy as np
from qtpy.QtWidgets import QCheckBox

from napari_brickpool.model.queries.sheets import Unrolled
from napari_brickpool.model.sections import Points
from napari_brickpool.ui.docks.import_row import FrameRow, PathRow
from napari_brickpool.ui.docks.sheets.section_panel import SectionPanel
from napari_brickpool.ui.docks.sheets.workbench import Tab, Workbench
from napari_brickpool.ui.widgets.kit import (
    Choice,
    Dial,
    bind,
    button,
    follow,
    line,
    page,
    show_text,
)

_VIEWS = {"Angle against radius, at this z": "radius", "Angle against z, at a radius": "z"}


class UnrollTab(Tab):
    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        workspace, self._edit = bench.workspace, partial(bench.workspace.edit, "unroll")
        self._z: int | None = None
        self._marker = marker = bench.controllers.marker
        self.source = PathRow("umbilicus", lambda path: path and marker.start("umbilicus", path))
        self.file = FrameRow(lambda frame: marker.set_frame(marker.umbilicus, frame))
        tip = "Click the scroll's centre on a few z slices. The Marks tab saves the points"
        self.place_button = button("Place points", self._place, tip)
        self.view = bind(
            Choice(_VIEWS, "What the rows of the picture are"), workspace, "unroll", "rows"
        )
        self.radius = Dial("Radius", 1, 99_999, "Voxels from the umbilicus")
        self.radius.bind(workspace, "unroll", "radius")
        tip = "Unroll along ellipses that fit the sheets, so that a crushed scroll's run straighter"
        self.rounded = bind(QCheckBox("Rounded", toolTip=tip), workspace, "unroll", "is_rounded")
        self.panel = SectionPanel(bench, "unroll", "Open an umbilicus, or place points.")
        controls = self.place_button, line("View", self.view), self.radius, self.rounded
        page(self.source, self.file, *controls, self.panel.controls, into=self)
        follow(self, bench.scene.slid, self._slid)
        for signal in (workspace.events.unroll, marker.changed):
            follow(self, signal, self.refresh)

    def follow_fields(self) -> None:
        self._z = None
        self.panel.clear()
        if self._scene.fields:
            most = math.ceil(math.hypot(*self._bench.loaded.facts.frame[1:]) / 2)
            self._edit(radius=min(self._workspace.unroll.radius or max(most // 4, 1), most))
            self.radius.slider.setMaximum(most)
        self.refresh()

    def refresh(self) -> None:
        choice, scene = self._workspace.unroll, self._scene
        own = self._marker.umbilicus
        self.file.show_for(self._marker.importers.get(own.name) if own else None)
        show_text(self.source.path, own.file.path if own else "")
        self.radius.setEnabled(choice.rows == "z")
        if (
            self._workspace.sheets.tab != "unroll"
            or scene.is_editing
            or (position := scene.position) is None
        ):
            return
        if (umbilicus := self._umbilicus()) is None:
            return self.panel.clear()
        self._z = position[0] if choice.rows == "radius" else None
        self.panel.sample(Unrolled(umbilicus, self._z, choice.radius, choice.is_rounded))

    def _umbilicus(self) -> Points | None:
        if (own := self._marker.umbilicus) is None or not len(
            zyx := self._marker.tables[own.name]["zyx"]
        ):
            return None
        return zyx[::-1][np.unique(zyx[::-1, 0], return_index=True)[1]]

    def _place(self) -> None:
        """Further points go into the umbilicus that is open, if there is one."""
        viewer, own = self._scene.viewer, self._marker.umbilicus
        self._scene.look_along(0)
        name = own.name if own else self._marker.start("umbilicus")
        if (layer := self._bench.controllers.mark_layers.reveal(name)) is not None:
            viewer.dims.ndisplay, viewer.layers.selection.active, layer.mode = 2, layer, "add"

    def _slid(self) -> None:
        if (
            not self.panel.isHidden()
            and self._z is not None
            and (position := self._scene.position)
            and position[0] != self._z
        ):
            self.refresh()
