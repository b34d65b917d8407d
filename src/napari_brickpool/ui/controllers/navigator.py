"""`Navigator`: the one position that all panes and tools share, and the ways to move it.

The position is napari's own `dims.point`, which also has a value for the two axes on screen.
"""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
from psygnal import Signal

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.engine.user_files.settings import recalled, remember
from napari_brickpool.model.positions import Frame, as_index, frames, parse_xyz
from napari_brickpool.model.units import Triple
from napari_brickpool.ui.scene.scene import NO_FIELD, Scene
from napari_brickpool.ui.scene.viewport import Viewport

_CLICK_PIXELS = 3
_LEFT_BUTTON = 1


def is_click(event: Any) -> Generator[None, None, bool]:
    """Follow a press in a napari callback, and say whether it was a plain click and no drag."""
    start, is_left = np.array(event.pos), event.button == _LEFT_BUTTON and not event.modifiers
    yield
    while event.type == "mouse_move":
        yield
    return bool(is_left and np.abs(event.pos - start).max() <= _CLICK_PIXELS)


class Navigator:
    placed = Signal()
    """The user has clicked a point or gone to one, even if it is where the position stood."""
    panned = Signal()
    """The side panes have moved along the axis that the canvas looks along."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._workspace = scene, scene.workspace
        self.is_placed = False
        """Whether the user has chosen the position, so that a single plane shows it too."""
        self.depth: float | None = None
        """Where the side panes are centred along the canvas's axis. None is at the position."""
        self._chosen_in_3d: Triple | None = None
        self._axis, self._pins_time = scene.axis, False
        if frame := recalled("frame"):
            self._workspace.edit("display", frame=frame)
        scene.viewer.mouse_drag_callbacks.append(self._on_press)
        scene.workspace.events.display.connect(self._follow, max_args=0)
        scene.fields_changed.connect(self._follow)
        scene.viewer.dims.events.ndisplay.connect(self._follow)
        scene.viewer.dims.events.ndisplay.connect(self._leave_3d)
        self.placed.connect(self._note_position)

    @property
    def has_three_planes(self) -> bool:
        view = self._scene.viewport
        return self._workspace.display.has_three_planes and view is not None and view.is_flat

    def choose_frame(self, name: str) -> None:
        self._workspace.edit("display", frame=name)
        self._scene.report("settings", remember(frame=name))

    def place(self, point: Any) -> None:
        """Move the position to the nearest loaded voxel, and leave the camera alone."""
        view, region = self._view, self._scene.fields[0].region
        voxel = np.clip(np.round(point), region.start, np.subtract(region.stop, 1))
        # A finer layer has planes between the frame's, on which a slider may stay.
        view.place(np.where(np.isclose(point, view.sliders), view.sliders, voxel))
        self.is_placed = True
        self.placed.emit()

    def go_to(self, point: Triple, least_zoom: float = 0) -> None:
        """Move the position, and centre all panes on it. The zoom is in pixels to a voxel."""
        view, frame, loaded = self._view, self._scene.frame, self._scene.fields[0]
        if not loaded.holds(point):
            raise BrickpoolError(
                f"x, y, z = {frame.xyz(point)} {frame.name} is outside the loaded region "
                f"({frame.ranges(loaded.region, self._scene.axis_names)})."
            )
        self.depth, self.is_placed = None, True
        view.go_to(point, least_zoom)
        self._scene.viewer.cursor.position = self._scene.viewer.dims.point
        self.placed.emit()

    def go_to_text(self, text: str) -> None:
        """Go to an x, y, z in the chosen frame. A refusal names the frames in which it fits."""
        position, _ = parse_xyz(text), self._view
        try:
            self.go_to(as_index(position, self._scene.frame.world))
        except BrickpoolError as error:
            known = (Frame(*each) for each in frames(self._scene.constants).items())
            loaded = self._scene.fields[0]
            fits = [each.name for each in known if loaded.holds(as_index(position, each.world))]
            other = f" In {' or '.join(fits)} it would lie inside." if fits else ""
            raise BrickpoolError(f"{error}{other}") from None

    def pan(self, axes: tuple[int, int], voxels: Any) -> None:
        """Drag the pictures of all panes by so many voxels along two axes."""
        view = self._view
        centre = np.array(view.centre)
        centre[view.axis] = centre[view.axis] if self.depth is None else self.depth
        centre[list(axes)] -= voxels
        self.depth = float(centre[view.axis])
        view.aim(tuple(centre), 1 / view.voxels_per_pixel)
        self.panned.emit()

    @property
    def _view(self) -> Viewport:
        if (view := self._scene.viewport) is None:
            gone = "Only previews are left, and no slices to go through."
            raise BrickpoolError(gone if self._scene.fields else NO_FIELD)
        return view

    def _follow(self) -> None:
        if not self._scene.fields or self._axis != self._scene.axis:
            self.depth, self._axis = None, self._scene.axis
        self.is_placed &= bool(self._scene.fields)
        self._scene.grid.show_single(self.has_three_planes)
        self._pin_time()

    def _pin_time(self) -> None:
        """A pool holds one time point, so the layers of a series cannot roll t onto the screen."""
        dims, layers = self._scene.viewer.dims, self._scene.lazy_layers
        has_series = any(pixels.loaded.facts.times > 1 for _, pixels in layers)
        if has_series != self._pins_time and dims.ndim >= 4:
            dims.rollable = (*dims.rollable[:-4], not has_series, *dims.rollable[-3:])
        self._pins_time = has_series

    def _note_position(self) -> None:
        self._chosen_in_3d = self._view.sliders if self._view.is_solid else None

    def _leave_3d(self) -> None:
        """napari has just moved the slider to the camera's centre, away from what was chosen."""
        chosen, self._chosen_in_3d = self._chosen_in_3d, None
        if chosen is not None and self.is_placed and (view := self._scene.viewport) is not None:
            view.place(chosen)

    def _on_press(self, viewer: Any, event: Any) -> Iterator[None]:
        """A click moves the position. With three planes a drag does too, and Shift makes it pan."""
        view, active = self._scene.viewport, viewer.layers.selection.active
        if view is None or not view.is_flat or (active and active.mode != "pan_zoom"):
            return
        if not self._scene.grid.is_plane(self._scene.grid.cell_under_cursor):
            return
        if not self.has_three_planes or "Alt" in event.modifiers:  # with Alt napari zooms to a box
            if (yield from is_click(event)) and self._scene.fields:
                self.place(view.cursor)
            return
        last, is_left = np.array(event.pos), event.button == _LEFT_BUTTON and not event.modifiers
        viewer.scene.camera.mouse_pan = False
        try:
            while event.type != "mouse_release" and self.has_three_planes:
                if is_left:
                    self.place(view.cursor)
                else:
                    pane = view.canvas_pane
                    self.pan(pane.axes, (event.pos - last)[::-1] / pane.scale)
                last = np.array(event.pos)
                yield
        finally:
            viewer.scene.camera.mouse_pan = True
