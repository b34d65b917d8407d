"""What lies under the cursor, and positions to and from other programs."""

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QLabel, QLineEdit, QWidget

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.positions import as_index, format_xyz, frames, in_frame, parse_xyz
from napari_brickpool.model.queries.viewing import Probe
from napari_brickpool.model.units import Triple
from napari_brickpool.model.world import World
from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene
from napari_brickpool.ui.widgets.kit import Choice, ProblemBox, button, column, follow, line, narrow

_READ_MS = 30
_MASK_NOTES = {"data": ""} | {s: f" (its mask is {s})" for s in ("not loaded yet", "damaged")}


class PositionPanel(QWidget):
    """The box holds the last point that was clicked or gone to, and follows a moving slider."""

    def __init__(self, scene: Scene, problems: ProblemBox) -> None:
        super().__init__()
        self._scene, self._problems = scene, problems
        self._frames: dict[str, World] = {}
        self._point: Triple | None = None
        self._sliders: Shape | None = None
        """Where they stood when the point was last looked at."""
        self.read_out = narrow(
            QLabel(textFormat=Qt.TextFormat.PlainText, alignment=Qt.AlignmentFlag.AlignTop)
        )
        self.frame = Choice(tip="The frame that the position is in")
        self.frame.textActivated.connect(self._on_frame_chosen)
        hint = "x, y, z: paste them, or click in the picture"
        self.box = QLineEdit(placeholderText=hint, returnPressed=self._go)
        self.go_button = button("Go to", self._go)
        self.copy_button = button("Copy position", self._copy)
        self._controls = column(
            self.box, line(self.frame, self.go_button, self.copy_button, stretch=0)
        )
        column(self.read_out, self._controls, into=self)
        read_soon = scene.delay(self._read, _READ_MS, self)
        for moves in (scene.slid, scene.pointed):
            follow(self, moves, read_soon.start)
        follow(self, scene.clicked, self._on_click, takes=1)
        follow(self, scene.changed, self._follow_scene)
        self._follow_scene()

    def _follow_scene(self) -> None:
        self._controls.setEnabled(is_loaded := bool(self._scene.fields))
        if (known := frames(self._scene.constants)) != self._frames:
            self._frames = known
            self.frame.offer({name: name for name in known}, recalled("frame") or "fit voxels")
        self._pin(self._point if is_loaded else None)
        self._read()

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
        with self._problems.catching():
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


def _described(loaded: LoadedField, index: Triple) -> list[str]:
    """Describe a field's voxel in exactly two lines, so that the dock does not jump."""
    voxel = triple(np.round(np.multiply(index, loaded.ratio)))
    reading = loaded.engine.run(Probe(loaded.ref, voxel))
    stored = f": stored {', '.join(map(str, reading['stored']))}" if "stored" in reading else ""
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
