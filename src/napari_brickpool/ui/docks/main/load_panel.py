"""The upper part of the dock: from a path to a load."""

from collections.abc import Callable

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QLineEdit, QWidget

from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.queries import Selection
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.main.dialogs import CtDialog, VerifyDialog
from napari_brickpool.ui.docks.main.field_list import FieldList
from napari_brickpool.ui.docks.main.region_control import RegionControl
from napari_brickpool.ui.docks.main.source_controls import LayerChoice, ReadingOptions
from napari_brickpool.ui.docks.main.units_control import UnitsDialog
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import (
    Choice,
    ProblemBox,
    browse_button,
    button,
    column,
    follow,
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
        tip = "A TIFF, a folder of planes, .npy, Zarr, a sidecar, a dataset or a workspace"
        self.path = narrow(
            QLineEdit(
                recalled("path"), placeholderText="File, folder, https://… or s3://…", toolTip=tip
            )
        )
        self.open_button = button("Open", lambda: open_it(self.path.text()), width=56)
        self.fields, self.region = FieldList(loader, scene.workspace), RegionControl(scene, loader)
        self.layers, self.reading = (
            LayerChoice(scene, loader, load_it, preview_live),
            ReadingOptions(scene, loader),
        )
        self.browser = browse_button(self.path, self._open)
        self.units, self.verifier = UnitsDialog(self, scene.workspace), VerifyDialog(self, scene)
        self.ct_dialog = CtDialog(self, loader.add_ct)
        self.ct_button = button("Add CT", self.ct_dialog.show, "Lay the scan under the fields", 56)
        self.units_button = button("Units…", self.units.show, "Each constant, and its origin", 56)
        self.verify_button = button("Verify", self._verify, "Check every ticked field's bricks", 56)
        self.device = Choice()
        tip = "The most memory for all fields together, such as 6GiB, or 50% of what is free"
        self.memory = QLineEdit(placeholderText="Memory: auto", toolTip=tip)
        self.memory.setFixedWidth(116)
        self.estimate, self.bar = note(), JobBar(loader.job)
        self.load_button = button("Load", self._load)
        self.unload_button = button("Unload", scene.unload)
        self.buttons = line(self.load_button, self.unload_button)
        column(
            line(self.path, self.browser, self.open_button),
            *(self.layers, self.fields, self.reading),
            line(self.units.summary, self.ct_button, self.units_button, self.verify_button),
            line("Device", self.device, self.memory),
            *(self.region, self.estimate, self.buttons, self.bar),
            into=self,
        )
        self.path.returnPressed.connect(self.open_button.click)
        self.device.currentIndexChanged.connect(lambda: self._remember(device=self.device.value))
        self.memory.editingFinished.connect(self._on_memory_typed)
        QTimer(self, timeout=self._survey).start(_SURVEY_MS)
        for signal in (loader.changed, scene.changed):
            follow(self, signal, self._show)
        self._show()

    @property
    def _sidecars(self) -> Selection:
        chosen = self._loader.selection.chosen
        return Selection(
            {f.id: chosen[f.id] for f in self._loader.found if f.is_sidecar and f.id in chosen}
        )

    def _show(self) -> None:
        scene, loader, estimate = self._scene, self._loader, self._loader.estimate
        names = "auto", self._workspace.device, *loader.devices.names, "cpu"
        self.device.offer({name: name for name in sorted(set(names))}, self._workspace.device)
        show_text(self.memory, self._workspace.memory)
        kinds = set(loader.selection.chosen.values())
        self.units.show_for(estimate, kinds, is_layer=loader.layer is not None)
        self.estimate.setText(estimate.summary if estimate else "")
        is_mixed = scene.fields and scene.other_layers and not scene.viewer.layers.units
        cautions = [*(estimate.cautions if estimate else ()), *[_MIXED_UNITS] * bool(is_mixed)]
        self._problems.report(
            "load", "\n".join(filter(None, (*loader.problems.values(), *cautions)))
        )
        is_ticked = bool(loader.selection.chosen) and (bool(scene.fields) or not loader.is_loading)
        for control in (self.units_button, self.ct_button, self.units):
            control.setEnabled(is_ticked)
        self.verify_button.setEnabled(is_ticked and bool(self._sidecars.chosen))
        self.load_button.setEnabled(loader.can_load)
        self.unload_button.setEnabled(bool(scene.fields))
        for control in (self.fields, self.reading, self.device, self.memory):
            control.setEnabled(not loader.is_loading)

    def _survey(self) -> None:
        if self.isVisible():
            self._loader.measure()

    def _remember(self, **choice: str) -> None:
        self._problems.report("settings", remember(**choice))
        self._workspace.update(choice)

    def _on_memory_typed(self) -> None:
        if (text := taken(self.memory).strip()) != self._workspace.memory:
            self._remember(memory=text)

    def _load(self) -> None:
        if (typing_in := self.focusWidget()) is not None:
            typing_in.clearFocus()  # this commits its text, which on macOS a click does not
        self._loader.load()

    def _verify(self) -> None:
        self.verifier.open_for(self._sidecars)
