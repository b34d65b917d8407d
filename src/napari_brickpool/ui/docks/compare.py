"""The "Compare" dock: the difference of two runs, and the places where it is largest."""

from functools import partial

import numpy as np
from napari.components import ViewerModel
from qtpy.QtWidgets import QLabel

from napari_brickpool.model.queries.files import Save
from napari_brickpool.model.queries.finding import SAMPLE_ADDRESS, SECOND_SAMPLE_ADDRESS
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import Triple
from napari_brickpool.model.workspace import Comparison
from napari_brickpool.ui.docking import COMPARE
from napari_brickpool.ui.docks.dialogs import RUN_HINT, PathDialog
from napari_brickpool.ui.docks.dock import Dock
from napari_brickpool.ui.docks.exporting import Exporter, Prepared
from napari_brickpool.ui.docks.shared import RegionNote
from napari_brickpool.ui.scene.loaded_field import twin_of
from napari_brickpool.ui.scene.scene import NO_FIELD
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import ACTION, Choice, button, column, follow, line, note
from napari_brickpool.ui.widgets.table import Column, TableView

_ONE_RUN = "Add a second dataset of the same scan, such as the output of yesterday's model."
_ROWS = 20
_LEAST_ZOOM = 2
"""Pixels to a voxel. In a view of a whole scroll, the crosshair would hide a small fault."""


class CompareDock(Dock):
    def __init__(self, napari_viewer: ViewerModel) -> None:
        super().__init__(napari_viewer, COMPARE)
        scene, loader, self._comparer = (
            self.scene,
            self.controllers.loader,
            self.controllers.comparer,
        )
        self.hint, self.summary = note(), note()
        self.dialog = PathDialog(self, "Add a second run", RUN_HINT, loader.add_run)
        self.add_button = button(
            "Add a run…", self.dialog.show, "Load a second dataset beside the first"
        )
        add_sample = partial(loader.add_run, SECOND_SAMPLE_ADDRESS)
        self.sample_button = button(
            "Add the sample's second run", add_sample, "It has planted changes"
        )
        self.a, self.b = (
            Choice(tip="The field to compare with"),
            Choice(tip="The field that has changed"),
        )
        self.a.activated.connect(self._pair_up)
        tip = "Show b - a, or the angle between two fields of normals, and list its largest values"
        self.compare_button = button("Compare", self._compare, tip)
        remove = partial(setattr, self.workspace, "comparison", None)
        self.remove_button = button("Remove", remove, "Remove the difference, and free its memory")
        self.loading, self.bar = JobBar(loader.job), JobBar(self._comparer.job)
        tip = "Click a row to go there. Shift+N goes to the next"
        columns = (
            Column("Position", tip, lambda row: scene.frame.xyz(self._place(row))),
            Column("Difference", "The largest value at that place", self._value),
        )
        self.table = TableView(columns, self._go_to, tip, _ROWS)
        self.exporter = Exporter(
            scene,
            self.problems.reporter(ACTION),
            self._prepare,
            "Export table…",
            "Write the table as CSV",
        )
        self._adding = column(self.hint, self.add_button, self.sample_button, self.loading)
        buttons = line(self.compare_button, self.remove_button)
        self._choosing = column(
            line(QLabel("a"), self.a, stretch=1),
            line(QLabel("b"), self.b, stretch=1),
            RegionNote(scene),
            buttons,
        )
        results = self.summary, self.table, self.exporter.button, self.exporter.bar
        self.lay_out(self._adding, self._choosing, self.bar, *results)
        for signal in (scene.changed, self._comparer.changed, self.workspace.events.display):
            follow(self, signal, self._show)
        follow(self, loader.changed, self._show_loading)
        self._show()

    def go_on(self) -> None:
        """Go to the next place of the table."""
        if count := self.table.model().rowCount():
            row = 0 if self.table.row is None else (self.table.row + 1) % count
            self.table.show_rows(count, row)
            self._go_to(row)

    def _show_loading(self) -> None:
        self.problems.report("load", self.controllers.loader.planner.problems.get("load", ""))

    def _show(self) -> None:
        scene, data, choice = self.scene, self.workspace.data, self.workspace.comparison
        fields = [each for each in scene.main_fields if not each.operands]
        is_sample = any(each.source == SAMPLE_ADDRESS for each in data.fields)
        self.hint.setText(_ONE_RUN if fields else NO_FIELD)
        self._adding.setHidden(data.has_two_runs)
        self.add_button.setEnabled(bool(fields) and scene.source_layer is None)
        self.sample_button.setVisible(is_sample)
        self._choosing.setVisible(data.has_two_runs or choice is not None)
        if list(self.a.entries) != [each.name for each in fields]:
            usual = min(fields, key=lambda each: each.is_directional, default=None)
            for box in (self.a, self.b):
                box.offer({each.name: each.name for each in fields}, usual and usual.name)
            self._pair_up()
        if choice is not None and self._comparer.job.busy:
            self.a.show_value(choice.a)
            self.b.show_value(choice.b)
        self.remove_button.setEnabled(choice is not None)
        found = self._comparer.hotspots
        count = len(found.table["value"]) if found else 0
        self.table.show_rows(count, self.table.row if count else None)
        self.exporter.button.setVisible(count > 0)
        self.summary.setText("" if found is None else self._summary(count))

    def _summary(self, count: int) -> str:
        found = self._comparer.hotspots
        assert found is not None
        if count:
            frame = self.scene.frame.name
            verdict = f"These places differ most, in {found.unit}, at x, y, z in {frame}:"
        elif found.both:
            verdict = "Where both have data, they are equal."
        else:
            verdict = "Nothing could be compared in this region."
        return (
            f"Both runs have data in {found.both:,} voxels. Only a has data in {found.only_a:,} "
            f"(orange), and only b in {found.only_b:,} (blue).\n{verdict}"
        )

    def _pair_up(self) -> None:
        if self.scene.fields and (
            twin := twin_of(self.scene.named(self.a.value), self.scene.fields)
        ):
            self.b.show_value(twin.name)

    def _compare(self) -> None:
        if (choice := Comparison(self.a.value, self.b.value)) == self.workspace.comparison:
            self._comparer.start_over()
        self.workspace.comparison = choice

    def _place(self, row: int) -> Triple:
        found, loaded = self._comparer.hotspots, self._comparer.difference
        assert found is not None
        assert loaded is not None
        z, y, x = np.divide([found.table[axis][row] for axis in "zyx"], loaded.ratio).tolist()
        return z, y, x

    def _value(self, row: int) -> str:
        assert self._comparer.hotspots is not None
        return f"{self._comparer.hotspots.table['value'][row]:+.4g}"

    def _go_to(self, row: int) -> None:
        with self.problems.catching():
            self.controllers.navigator.go_to(self._place(row), _LEAST_ZOOM)

    def _prepare(self) -> Prepared:
        found = self._comparer.hotspots
        assert found is not None
        return Options(("hotspots",), 0), True, partial(Save, found.table, found.record)
