"""The first two steps of the dock: the data, and its region."""

from collections.abc import Callable

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLineEdit, QWidget

from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.queries import Selection
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.dialogs import CT_HINT, RUN_HINT, PathDialog, VerifyDialog
from napari_brickpool.ui.docks.main.field_list import FieldList
from napari_brickpool.ui.docks.main.region_control import RegionControl
from napari_brickpool.ui.docks.main.source_controls import LayerChoice, ReadingOptions
from napari_brickpool.ui.docks.main.units_control import UnitsDialog
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    Choice,
    Fold,
    ProblemBox,
    browse_button,
    button,
    column,
    follow,
    heading,
    line,
    narrow,
    note,
    show_text,
    taken,
)

_SURVEY_MS = 2000
_MIXED_UNITS = (
    "Some layers have units and others none, so they may not line up. Under Units…, choose the "
    "positions that the others are in."
)


class LoadPanel(QWidget):
    def __init__(
        self,
        controllers: Controllers,
        problems: ProblemBox,
        open_it: Callable[[str], None],
        load_it: Callable[[str], None],
        preview_live: Callable[[str], None],
    ) -> None:
        super().__init__()
        self._scene, self._loader = scene, loader = controllers.scene, controllers.loader
        self._workspace, self._problems, self._open = scene.workspace, problems, open_it
        tip = (
            "A TIFF, a folder of planes, .npy, Zarr, a sidecar, a dataset, a workspace or a server"
        )
        self.path = narrow(
            QLineEdit(
                recalled("path"), placeholderText="File, folder, https://…, ssh://…", toolTip=tip
            )
        )
        self.open_button = button(
            "Open", lambda: open_it(self.path.text()), "List the fields at this path", 56
        )
        self.fields, self.region = (
            FieldList(loader, scene.workspace),
            RegionControl(controllers, problems),
        )
        self.layers, self.reading = (
            LayerChoice(scene, loader, load_it, preview_live),
            ReadingOptions(scene, loader),
        )
        self.browser = browse_button(self.path, self._open)
        self.units, self.verifier = UnitsDialog(self, scene.workspace), VerifyDialog(self, scene)
        self.run_dialog = PathDialog(self, "Add a second run", RUN_HINT, loader.add_run)
        tip = "Load a second dataset beside the first, to compare them"
        self.run_button = button("Add a run…", self.run_dialog.show, tip)
        self.ct_dialog = PathDialog(self, "Add CT", CT_HINT, loader.add_ct)
        self.ct_button = button("Add CT…", self.ct_dialog.show, "Lay the scan under the fields")
        self.units_button = button("Units…", self.units.show, "Each constant, and its origin", 56)
        self.verify_button = button("Verify", self._verify, "Check every ticked field's bricks")
        self.device = Choice(tip="Where the fields are loaded. auto takes a GPU if there is one")
        tip = "The most memory for all fields together, such as 6GiB, or 50% of what is free"
        self.memory = QLineEdit(placeholderText="Memory: auto", toolTip=tip)
        self.memory.setFixedWidth(116)
        self.estimate, self.bar = note(), JobBar(loader.job)
        self.load_button = button("Load", self._load, "Load the ticked fields over this region")
        self.unload_button = button(
            "Unload", scene.unload, "Remove the fields, and free their memory"
        )
        self.settings = Fold(
            "Device, memory and units",
            "Where the fields are held, what their numbers mean, and in which units",
            line("Device", self.device, self.memory),
            line(self.units.summary, self.units_button, stretch=0),
            self.fields.kind_rows,
        )
        self._first = heading("")
        adding = line(self.run_button, self.ct_button, self.verify_button)
        self._data = column(self.fields, self.reading, adding)
        self._region = column(
            self.region, self.estimate, line(self.load_button, self.unload_button)
        )
        opening = line(self.path, self.browser, self.open_button)
        column(self._first, opening, self.layers, self._data, self._region, self.bar, into=self)
        self.path.returnPressed.connect(self.open_button.click)
        self.device.currentIndexChanged.connect(lambda: self._remember(device=self.device.value))
        self.memory.editingFinished.connect(self._on_memory_typed)
        QTimer(self, timeout=self._survey).start(_SURVEY_MS)
        for signal in (loader.changed, scene.changed):
            follow(self, signal, self._show)
        self._show()

    @property
    def _sidecars(self) -> Selection:
        chosen = self._loader.planner.selection.chosen
        return Selection(
            {
                f.id: chosen[f.id]
                for f in self._loader.planner.found
                if f.is_sidecar and f.id in chosen
            }
        )

    def _show(self) -> None:
        scene, loader, estimate = self._scene, self._loader, self._loader.planner.estimate
        names = "auto", self._workspace.device, *loader.planner.devices.names, "cpu"
        self.device.offer({name: name for name in sorted(set(names))}, self._workspace.device)
        show_text(self.memory, self._workspace.memory)
        kinds = set(loader.planner.selection.chosen.values())
        self.units.show_for(estimate, kinds, is_layer=loader.planner.layer is not None)
        self.estimate.setText(self._verdict())
        for step in (self._data, self._region, self.settings):
            step.setVisible(bool(loader.planner.found or scene.fields))
        self._first.setText("1  Data" if not self._data.isHidden() else "Or type a path")
        is_mixed = scene.fields and scene.other_layers and not scene.viewer.layers.units
        cautions = [*(estimate.cautions if estimate else ()), *[_MIXED_UNITS] * bool(is_mixed)]
        self._problems.report(
            "load", "\n".join(filter(None, (*loader.planner.problems.values(), *cautions)))
        )
        is_ticked = bool(loader.planner.selection.chosen) and (
            bool(scene.fields) or not loader.is_loading
        )
        for control in (self.units_button, self.ct_button, self.units):
            control.setEnabled(is_ticked)
        self.run_button.setEnabled(is_ticked and loader.planner.layer is None)
        self.verify_button.setEnabled(is_ticked and bool(self._sidecars.chosen))
        self.load_button.setEnabled(loader.can_load)
        self.unload_button.setEnabled(bool(scene.fields))
        for control in (self.fields, self.reading, self.device, self.memory):
            control.setEnabled(not loader.is_loading)

    def _verdict(self) -> str:
        """Say whether the region applies as it is, or what loading it takes."""
        scene, planner = self._scene, self._loader.planner
        if (estimate := planner.estimate) is None:
            return ""
        if not (scene.fields and estimate.region and planner.is_draft_shown):
            return estimate.summary
        if not (loaded := scene.fields[0].region).covers(estimate.region):
            held = scene.frame.ranges(loaded, scene.axis_names)
            return f"Only {held} is loaded, so press Load. {estimate.summary}"
        ticks = (
            [(f.key, f.kind) for f in each.fields if f.is_ticked]
            for each in (self._workspace.draft, self._workspace.data)
        )
        if next(ticks) != next(ticks):
            return f"Press Load to show these fields. {estimate.summary}"
        return "" if estimate.region == loaded else "This region is loaded, so it applies at once."

    def _survey(self) -> None:
        if self.isVisible():
            self._loader.planner.measure()

    def _remember(self, **choice: str) -> None:
        self._problems.report("settings", remember(**choice))
        self._workspace.update(choice)

    def _on_memory_typed(self) -> None:
        if (text := taken(self.memory).strip()) != self._workspace.memory:
            self._remember(memory=text)

    def _load(self) -> None:
        if (typing_in := self.focusWidget()) is not None:
            typing_in.clearFocus()  # this commits its text, which on macOS a click does not
        self._loader.load_keeping_view()

    def _verify(self) -> None:
        self.verifier.open_for(self._loader.planner.engine, self._sidecars)
