"""What lies under the pointer."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import triple
from napari_brickpool.model.positions import format_xyz
from napari_brickpool.model.queries.viewing import Probe
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import NO_FIELD, Scene
from napari_brickpool.ui.widgets.kit import column, follow, note

_READ_MS = 30
_MASK_NOTES = {"data": ""} | {s: f" (its mask is {s})" for s in ("not loaded yet", "damaged")}


class ReadOut(QWidget):
    def __init__(self, scene: Scene) -> None:
        super().__init__()
        self._scene, self.label = scene, note()
        self.label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._lines = 0
        self._job = scene.job(lambda problem: self._show([problem]) if problem else None, self)
        column(self.label, into=self)
        read_soon = scene.delay(self._read, _READ_MS, self)
        for moves in (scene.slid, scene.pointed):
            follow(self, moves, read_soon.start)
        for signal in (scene.changed, scene.workspace.events.display):
            follow(self, signal, self._read)
        self._read()

    def _read(self) -> None:
        scene = self._scene
        if (view := scene.viewport) is None or not view.is_flat:
            self._job.drop()
            return self._show([NO_FIELD if view is None else "Read-outs need 2-D."])
        axes, frame, index = ", ".join(reversed(scene.axis_names)), scene.frame, view.cursor
        first = f"Pointer at {axes} = {frame.xyz(np.round(index))} {frame.name}"
        fields = list(scene.fields)

        def work(progress: Progress) -> list[str]:
            described = side_by_side(lambda loaded: _described(loaded, index), fields)
            return [first, *(line for own in described for line in own)]

        self._job.start(work, self._show, is_drag=True)

    def _show(self, lines: list[str]) -> None:
        self.label.setText("\n".join(lines))
        # A line that wraps now and then would make the dock jump.
        height = self.label.heightForWidth(self.width())
        is_same = len(lines) == self._lines and self.isVisible()
        self.label.setMinimumHeight(max(height, self.label.minimumHeight()) if is_same else 0)
        self._lines = len(lines)


def _described(loaded: LoadedField, index: Triple) -> list[str]:
    """Describe a field's voxel in exactly two lines."""
    voxel = triple(np.round(np.multiply(index, loaded.ratio)))
    reading = loaded.engine.run(Probe(loaded.ref, voxel))
    numbers = ", ".join(f"{number:.7g}" for number in reading.get("stored", ()))
    stored = numbers and f": stored {numbers}"
    if reading["state"] != "data":
        meaning = reading["state"]
    elif loaded.is_directional:
        meaning = f"normal x, y, z = {format_xyz(reading['value'], 3)}"
        if loaded.mask:
            meaning += _MASK_NOTES.get(
                loaded.engine.run(Probe(loaded.mask.ref, voxel))["state"], " (masked)"
            )
    else:
        meaning = ", ".join(f"{value:.4g}" for value in np.atleast_1d(reading["value"]))
        meaning += f" {reading['unit']}"
        meaning += f"; spacing {reading['spacing_um']:.0f} µm" if "spacing_um" in reading else ""
    return [loaded.name + stored, f"    {meaning}"]
