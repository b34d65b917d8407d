"""Switches for further layers and for the mask, and the region as a volume."""

from functools import partial

import numpy as np
from napari.layers import Image
from qtpy.QtWidgets import QCheckBox, QWidget

from napari_brickpool.core.region import Region
from napari_brickpool.model.queries import Selection
from napari_brickpool.model.queries.finding import ListBricks
from napari_brickpool.model.queries.sidecars import Verified, Verify
from napari_brickpool.model.queries.viewing import ReadVolume, Volume
from napari_brickpool.model.workspace import Extra
from napari_brickpool.ui.controllers.viewer import Controllers
from napari_brickpool.ui.docks.shared import FieldPicker
from napari_brickpool.ui.scene.loaded_field import LoadedField, masks_of
from napari_brickpool.ui.widgets.job_bar import JobBar
from napari_brickpool.ui.widgets.kit import ACTION, ProblemBox, button, follow, page

_SWITCHES: dict[Extra, tuple[str, str]] = {
    "glyphs": ("Normals as glyphs", "Draw the normals as short lines over the pictures"),
    "spacing": ("Sheet spacing in µm", "Show the reciprocal of the gradient magnitude"),
    "bricks": ("Stored bricks", "Tint the bricks that the field stores"),
}


class LayersTab(QWidget):
    def __init__(self, controllers: Controllers, field: FieldPicker, problems: ProblemBox) -> None:
        super().__init__()
        self._field, self._problems = field, problems
        self._scene, self._extras = scene, _ = controllers.scene, controllers.extras
        self.mask_switch = QCheckBox(
            "Mask normals by gradient magnitude",
            toolTip="Hide the normals where the gradient magnitude is 0, as VC3D does",
            clicked=self._on_mask_switched,
        )
        self.switches = {
            e: QCheckBox(text, toolTip=tip, clicked=partial(self._on_switched, e))
            for e, (text, tip) in _SWITCHES.items()
        }
        self.faults_button = button(
            "Mark faulty bricks",
            self._find_faults,
            "Verify the field, and paint its damaged bricks red",
        )
        self.volume_button = button(
            "Region in 3-D", self._read_volume, "Copy the region into a 3-D layer"
        )
        self.faults, self.volume = (
            JobBar(scene.job(problems.reporter(ACTION), self), starter)
            for starter in (self.faults_button, self.volume_button)
        )
        tasks = self.faults_button, self.faults, self.volume_button, self.volume
        page(self.mask_switch, *self.switches.values(), *tasks, into=self)
        field.activated.connect(self._on_field_chosen)
        for signal in (scene.changed, scene.workspace.events.display):
            follow(self, signal, self._show)
        self._show()

    def _show(self) -> None:
        self.mask_switch.setChecked(any(loaded.mask for loaded in self._scene.fields))
        for extra, switch in self.switches.items():
            switch.setChecked(extra in self._scene.workspace.display.extras)

    def _on_mask_switched(self, is_on: bool) -> None:
        with self._problems.catching():
            if is_on:
                masks_of(self._scene.fields)  # it says why if there is no mask
            self._scene.workspace.edit("display", masks_normals=is_on)
        self._show()

    def _on_switched(self, extra: Extra, is_on: bool) -> None:
        with self._problems.catching():
            self._extras.switch(extra, self._field.loaded.name if is_on else None)
        self._show()

    def _on_field_chosen(self) -> None:
        if self._extras.layer("bricks") is not None:
            self.faults.job.say("")
            self._on_switched("bricks", True)

    def _find_faults(self) -> None:
        with self._problems.catching():
            fields = (loaded := self._field.loaded), *self._scene.main_fields
            query = Verify(Selection({each.id: each.kind for each in fields}))
            self.faults.job.start(
                self._scene.work(query), partial(self._show_faults, loaded), "Verifying"
            )

    def _show_faults(self, loaded: LoadedField, verified: Verified) -> None:
        if loaded not in self._scene.fields:
            return
        self._extras.mark_faults(loaded, cells := verified.bricks)
        sides = loaded.engine.run(ListBricks(loaded.id)).sides
        inside = (Region.cell(cell).in_voxels(sides).meet(loaded.own_region) for cell in cells)
        count = f"{len(cells):,} brick{'s' * (len(cells) != 1)}"
        status = f"{count} at fault" if verified.findings else "No fault"
        if (first := next(filter(None, inside), None)) and (view := self._scene.viewport):
            middle = np.add(first.start, np.subtract(first.shape, 1) // 2)
            z, y, x = (middle / loaded.ratio).tolist()
            view.go_to((z, y, x))
            status += ", in red. The view is on the first"
        elif len(cells):
            status += ", all outside the loaded region"
        self.faults.job.say("\n".join((f"{status}.", *verified.findings)))

    def _read_volume(self) -> None:
        with self._problems.catching():
            loaded = self._field.loaded
            work = self._scene.work(
                ReadVolume(loaded.ref, loaded.own(self._scene.region), loaded.colouring)
            )
            self.volume.job.start(work, partial(self._show_volume, loaded), "Reading", "planes")

    def _show_volume(self, loaded: LoadedField, volume: Volume) -> None:
        if loaded not in self._scene.fields:
            return
        region, step = volume.region, volume.step
        own = {
            "name": f"3-D{f' at step {step}' * (step > 1)}, {region} | {loaded.title}",
            "multiscale": False,
            "scale": np.multiply(loaded.scale, step),
            "translate": loaded.world.position(region.start, loaded.ratio),
        }
        layers = [
            Image(pixels, **loaded.lazy_settings(colormap, contrast.limits) | own)
            for pixels, colormap, contrast in zip(
                volume.channels, loaded.facts.colormaps, loaded.contrasts, strict=True
            )
        ]
        self._extras.show_volumes(loaded, layers)
        self._scene.viewer.dims.ndisplay = 3
        self._scene.grid.arrange()
        if (view := self._scene.viewport) is not None:
            view.show_whole(np.divide(region.ends, np.c_[list(loaded.ratio)]))
        self.volume.job.say(f"Every voxel of {region}." if step == 1 else f"At a step of {step}.")
