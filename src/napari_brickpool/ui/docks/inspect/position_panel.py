"""What lies under the cursor, and positions to and from other programs."""

from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QSignalBlocker, Qt, QTimer
from qtpy.QtWidgets import QApplication, QComboBox, QLabel, QLineEdit, QSizePolicy

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.positions import as_index, format_xyz, frames, in_frame, parse_xyz
from napari_brickpool.model.units import Triple
from napari_brickpool.model.world import World
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.controllers.settings import recalled, remember
from napari_brickpool.ui.widgets.controls import ProblemBox
from napari_brickpool.ui.widgets.layout import button, column, line, reported

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField

_READ_MS = 30
_MASK_NOTES = {"data": ""} | {s: f" (its mask is {s})" for s in ("not loaded yet", "damaged")}


class PositionPanel:
    """The box holds the last point that was clicked or gone to, and follows a moving slider."""

    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        self._scene, self._problems = scene, problems
        self._frames: dict[str, World] = {}
        self._point: Triple | None = None
        self._sliders: Shape | None = None
        """Where they stood when the point was last looked at."""
        self.read_out = QLabel(textFormat=Qt.TextFormat.PlainText)
        self.read_out.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.read_out.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.frame = QComboBox(toolTip="The frame that the position is in")
        self.box = QLineEdit(placeholderText="x, y, z: paste them, or click in the picture")
        self.go_button = button("Go to", self._go)
        self.copy_button = button("Copy position", self._copy)
        self._controls = column(self.box, line(self.frame, self.go_button, self.copy_button))
        self.widget = column(self.read_out, self._controls)
        self.box.returnPressed.connect(self._go)
        self.frame.textActivated.connect(self._on_frame_chosen)

        self._timer = QTimer(self.widget, singleShot=True, interval=_READ_MS, timeout=self._read)
        for moves in (scene.slid, scene.pointed):
            moves.add(self.widget, self._read_soon)
        scene.clicked.add(self.widget, self._on_click)

    @property
    def busy(self) -> bool:
        return bool(self._timer.isActive())

    def follow_scene(self) -> None:
        fields = self._scene.main_fields
        known = frames(self._scene.constants)
        self._controls.setEnabled(bool(fields))
        if known != self._frames:
            self._frames = known
            with QSignalBlocker(self.frame):
                self.frame.clear()
                self.frame.addItems(list(known))
                self.frame.setCurrentText(recalled("frame") or "fit voxels")
        self._pin(self._point if fields else None)
        self._read()

    def _read_soon(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _read(self) -> None:
        if (view := self._scene.viewport) is None or not view.is_flat:
            lines = [
                "Load a field in the Brick pool dock." if view is None else "Read-outs need 2-D."
            ]
        else:
            voxel = np.round(view.cursor)
            lines = [
                f"x, y, z in {name}: {format_xyz(in_frame(voxel, frame), 2)}"
                for name, frame in self._frames.items()
            ]
            for loaded in self._scene.fields:
                lines += _described(loaded, view.cursor)
            self._follow_slider(view.axis)
        self.read_out.setText("\n".join(lines))

    def _follow_slider(self, axis: int) -> None:
        """Follow only a move: rolling the axes brings up a slider that stands where it was left."""
        before, now = self._sliders, self._scene.position
        self._sliders = now
        if self._point and before and now and before[axis] != now[axis]:
            z, y, x = (now[n] if n == axis else self._point[n] for n in range(3))
            self._pin((z, y, x))

    def _choose(self, point: Triple) -> None:
        self._sliders = self._scene.position
        self.box.setModified(False)
        self._pin(point)

    def _pin(self, point: Triple | None) -> None:
        self._point = point
        if not self.box.isModified():
            self.box.setText("" if point is None else format_xyz(in_frame(point, self._frame)))

    @property
    def _frame(self) -> World:
        return self._frames[self.frame.currentText()]

    def _go(self) -> None:
        with reported(self._problems):
            position = parse_xyz(self.box.text())
            if (view := self._scene.viewport) is None:
                raise BrickpoolError("Only previews are left, and no slices to go through.")
            region = self._scene.fields[0].region
            fitting = [
                name
                for name, frame in self._frames.items()
                if region.covers(Region.cell(np.round(as_index(position, frame)).tolist()))
            ]
            index = as_index(position, self._frame)
            if self.frame.currentText() not in fitting:
                other = f" In {' or '.join(fitting)} it would lie inside." if fitting else ""
                raise BrickpoolError(
                    f"In {self.frame.currentText()} that is the voxel x, y, z = "
                    f"{format_xyz(index, 0)}, outside the loaded region ({region}).{other}"
                )
            view.go_to(index)
            self._choose(index)
            self._scene.viewer.cursor.position = self._scene.viewer.dims.point

    def _copy(self) -> None:
        if (view := self._scene.viewport) is not None:
            self._read()
            self._choose(self._point or view.centre)
            QApplication.clipboard().setText(self.box.text())

    def _on_frame_chosen(self, name: str) -> None:
        self._problems.report("settings", remember(frame=name))
        self._pin(self._point)

    def _on_click(self, cursor: Triple) -> None:
        self._choose(triple(np.round(cursor)))


def _described(loaded: "LoadedField", index: Triple) -> list[str]:
    """Always two lines, so that the dock does not jump."""
    from napari_brickpool.analysis.reading import probe_loaded

    voxel = triple(np.round(np.multiply(index, loaded.placement.ratio)))
    reading = probe_loaded(loaded.field, voxel)
    stored = f": stored {', '.join(map(str, reading['stored']))}" if "stored" in reading else ""
    if reading["state"] != "data":
        meaning = reading["state"]
    elif loaded.field.kind is Kind.NORMALS:
        meaning = f"normal x, y, z = {format_xyz(reading['value'], 3)}"
        if loaded.mask:
            meaning += _MASK_NOTES.get(probe_loaded(loaded.mask.field, voxel)["state"], " (masked)")
    else:
        meaning = ", ".join(f"{value:.4g}" for value in np.atleast_1d(reading["value"]))
        meaning += f" {reading['unit']}"
        meaning += f"; spacing {reading['spacing_um']:.0f} µm" if "spacing_um" in reading else ""
    return [loaded.name + stored, f"    {meaning}"]
