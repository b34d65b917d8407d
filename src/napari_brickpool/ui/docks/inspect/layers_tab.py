"""Switches for further layers and for the mask, and the region as a volume."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from napari.layers import Image
from numpy.typing import NDArray
from qtpy.QtWidgets import QCheckBox

from napari_brickpool.convert.verify.outcome import bricks_text
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.model.statistics import Options
from napari_brickpool.ui.controllers.jobs import find_faults
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.docks.inspect import jobs
from napari_brickpool.ui.docks.inspect.subject import Subject
from napari_brickpool.ui.layers.extras import Extra
from napari_brickpool.ui.widgets.controls import ProblemBox, note
from napari_brickpool.ui.widgets.layout import ACTION, page, reported
from napari_brickpool.ui.widgets.task import Task

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

Faults = tuple["LoadedField", NDArray[np.integer], list[str]]

_LABELS = {
    Extra.GLYPHS: "Normals as glyphs",
    Extra.SPACING: "Sheet spacing in µm",
    Extra.BRICKS: "Stored bricks",
}
_HINT = "Glyphs and bricks lie over the other layers, so those are stacked meanwhile."


class LayersTab:
    def __init__(self, scene: Scene, subject: Subject, problems: ProblemBox) -> None:
        self._scene, self._subject, self._problems = scene, subject, problems
        self.mask = QCheckBox("Mask normals by gradient magnitude")
        self.switches = {extra: QCheckBox(label) for extra, label in _LABELS.items()}
        fail = partial(problems.report, ACTION)
        self.faults = Task("Mark faulty bricks", self._show_faults, fail)
        self.volume = Task("Region in 3-D", self._show_volume, fail)
        self._hint = note()
        self._hint.value = _HINT
        tasks = self.faults.widget, self.volume.widget
        self.widget = page(self.mask, *self.switches.values(), self._hint, *tasks)
        self.mask.clicked.connect(self._on_mask_switched)
        for extra, switch in self.switches.items():
            switch.clicked.connect(partial(self._on_switched, extra))
        subject.field.activated.connect(self._on_field_chosen)
        self.faults.start_button.clicked.connect(self._find_faults)
        self.volume.start_button.clicked.connect(self._read_volume)

    @property
    def busy(self) -> bool:
        return self.faults.busy or self.volume.busy

    def follow_scene(self) -> None:
        self.mask.setChecked(any(loaded.mask for loaded in self._scene.fields))
        for extra, switch in self.switches.items():
            switch.setChecked(extra in self._scene.extras.layers)
        self._problems.report("glyphs", self._scene.extras.problem)

    def _on_mask_switched(self, is_on: bool) -> None:
        with reported(self._problems):
            self._scene.mask_normals(is_on)
        self.follow_scene()

    def _on_switched(self, extra: Extra, is_on: bool) -> None:
        with reported(self._problems):
            if is_on:
                self._scene.extras.show(extra, self._subject.loaded)
            else:
                self._scene.extras.hide(extra)
        self.follow_scene()

    def _on_field_chosen(self) -> None:
        if Extra.BRICKS in self._scene.extras.layers:
            self.faults.progress.end("")
            self._on_switched(Extra.BRICKS, True)

    def _find_faults(self) -> None:
        with reported(self._problems):
            loaded = self._subject.loaded
            others = (f.field.found for f in self._scene.fields if f is not loaded and not f.is_ct)
            beside = [found for found in others if isinstance(found.source, Sidecar)]

            def job(progress: Progress) -> Faults:
                return loaded, *find_faults(loaded.field.found, beside, progress)

            self.faults.start("Verifying", job)

    def _show_faults(self, faults: Faults) -> None:
        loaded, cells, words = faults
        if loaded not in self._scene.fields:
            return
        self._scene.extras.show(Extra.BRICKS, loaded, cells)
        sides = loaded.placement.source.brick_shape
        inside = (Region.cell(cell).in_voxels(sides).meet(loaded.own_region) for cell in cells)
        status = f"{bricks_text(len(cells))} at fault" if words else "No fault"
        if (first := next(filter(None, inside), None)) and (view := self._scene.viewport):
            middle = np.add(first.start, np.subtract(first.shape, 1) // 2)
            z, y, x = (middle / loaded.placement.ratio).tolist()
            view.go_to((z, y, x))
            status += ", in red. The view is on the first"
        elif len(cells):
            status += ", all outside the loaded region"
        self.faults.progress.end("\n".join((f"{status}.", *words)))

    def _read_volume(self) -> None:
        with reported(self._problems):
            loaded = self._subject.loaded
            query = loaded.query(self._subject.region, Options((), 0))
            self.volume.start("Reading", partial(jobs.read_volume, loaded, query), "planes")

    def _show_volume(self, volume: jobs.Volume) -> None:
        loaded, viewer, step = volume.loaded, self._scene.viewer, volume.roi[0].step
        if loaded not in self._scene.fields:
            return

        region = loaded.own_region.select_strided(volume.roi, "the loaded region")[0]
        name = f"3-D{f' at step {step}' * (step > 1)}, {region} | {loaded.title}"
        layers = []
        for pixels, contrast in zip(volume.channels, loaded.contrasts, strict=True):
            settings = loaded.lazy_settings(loaded.field.codec.colormap, contrast.limits) | {
                "name": name,
                "multiscale": False,
                "scale": np.multiply(loaded.scale, step),
                "translate": loaded.world.position(region.start, loaded.placement.ratio),
            }
            layers.append(Image(pixels, **settings))
        self._scene.extras.show_volumes(loaded, layers)
        viewer.dims.ndisplay = 3
        self._scene.grid.arrange()
        if (view := self._scene.viewport) is not None:
            view.show_whole(np.divide(region.ends, np.c_[list(loaded.placement.ratio)]))
        self.volume.progress.end(
            f"Every voxel of {region}." if step == 1 else f"At a step of {step}."
        )
