"""What napari writes on its canvas for us: the scale bar, and the number of the plane."""

from typing import Any

from napari.components import ViewerModel

from napari_brickpool.core.region import AXES
from napari_brickpool.model.world import MICROMETRES, World
from napari_brickpool.ui.scene.loaded_field import LoadedField

_STYLE = {"position": "bottom_left", "font_size": 8}
_PARTIAL = "Not all is loaded: dots mark the rest"


class CanvasLabels:
    def __init__(self, viewer: ViewerModel) -> None:
        self._viewer = viewer
        self._world, self._axis_names = World(), AXES
        self._ours: set[str] = set()
        self._is_cropped = self._is_partial = False
        for event in (
            viewer.dims.events.point,
            viewer.dims.events.order,
            viewer.dims.events.ndisplay,
        ):
            event.connect(self._name_the_plane)

    def show_for(self, loaded: LoadedField | None) -> None:
        """napari's slider counts from the region's start, so a cropped load names its plane."""
        self._world = loaded.world if loaded else World()
        self._axis_names = loaded.facts.axis_names if loaded else AXES
        self._switch("scale_bar", self._world.unit == MICROMETRES)
        self._is_cropped = loaded is not None and loaded.layer is None and any(loaded.region.start)
        self._name_the_plane()

    def note_partial(self, is_partial: bool) -> None:
        """3-D also says in words that bricks are lacking, since dots can be missed."""
        if is_partial != self._is_partial:
            self._is_partial = is_partial
            self._name_the_plane()

    def _switch(self, name: str, is_wanted: bool) -> None:
        overlay = self._viewer.canvas.overlays[name]
        if is_wanted and not overlay.visible:
            overlay.update({"visible": True, **_STYLE})
            self._ours.add(name)
        elif not is_wanted and name in self._ours:
            overlay.visible = False
            self._ours.remove(name)

    def _name_the_plane(self, event: Any = None) -> None:
        dims, world = self._viewer.dims, self._world
        names = [_PARTIAL] if self._is_partial and dims.ndisplay == 3 else []
        self._switch("text", self._is_cropped or bool(names))
        if "text" not in self._ours:
            return
        for axis in (each - dims.ndim for each in dims.not_displayed if each >= dims.ndim - 3):
            index = (dims.point[axis] - world.position()[axis]) / world.scale()[axis]
            place = (
                ""
                if world.unit == World.unit
                else f" ({round(dims.point[axis], 3):g} {world.unit})"
            )
            names.append(f"{self._axis_names[axis]} = {round(index, 2):.9g}{place}")
        self._viewer.canvas.overlays.text.text = "\n".join(names)
