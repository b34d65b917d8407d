"""Layers that lie over the fields, in the voxels of their frame: cuts, points, lines, maps."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import NDArray
from qtpy.QtCore import QTimer

from napari_brickpool.core.region import AXES, Shape
from napari_brickpool.ui.layers.cuts import CutsLayer
from napari_brickpool.ui.layers.transforms import move
from napari_brickpool.ui.listeners import Listeners

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.scene import Scene


@dataclass(frozen=True)
class _Overlay:
    layer: Layer
    is_drawn: bool
    step: int
    first: Shape
    frame: Shape


class Overlays:
    """By their keys. They belong to the scene, and so keep working once a dock is closed."""

    def __init__(self, scene: "Scene") -> None:
        self._scene = scene
        self._overlays: dict[object, _Overlay] = {}
        self._cuts: dict[str, CutsLayer] = {}
        self._put_away: dict[tuple[object, Shape], _Overlay] = {}
        self.edited: Listeners[[object]] = Listeners()
        """Called with the key of a layer that the user has drawn in, or deleted."""
        scene.viewer.layers.events.removed.connect(self._on_removed)

    @property
    def layers(self) -> list[Layer]:
        own = [each.layer for each in self._overlays.values()]
        return [layer for layer in self._scene.viewer.layers if layer in own]

    @property
    def busy(self) -> bool:
        return any(cuts.busy for cuts in self._cuts.values())

    @property
    def problems(self) -> list[str]:
        return [cuts.problem for cuts in self._cuts.values() if cuts.problem]

    def get(self, key: object) -> Any:
        """None if there is none, or if the user has deleted it."""
        return overlay.layer if (overlay := self._overlays.get(key)) else None

    def cuts(self, name: str) -> CutsLayer:
        if name not in self._cuts:
            self._cuts[name] = CutsLayer(self._scene, name)
        return self._cuts[name]

    def put(
        self,
        key: object,
        layer: Layer,
        *,
        is_drawn: bool = False,
        step: int = 1,
        first: Shape = (0, 0, 0),
    ) -> None:
        """Its index i is the voxel `first` + i x `step`. One that `is_drawn` in comes back."""
        if is_drawn:
            layer.events.data.connect(lambda event: self._on_edited(key, event.action))
        self._add(key, _Overlay(layer, is_drawn, step, first, self._frame))

    def bring_back(self) -> None:
        """What was drawn on fields of this shape."""
        for key, frame in list(self._put_away):
            if frame == self._frame:
                self._add(key, self._put_away.pop((key, frame)))

    def stop_drawing(self) -> None:
        for overlay in self._overlays.values():
            if overlay.is_drawn:
                overlay.layer.mode = "pan_zoom"

    @property
    def _frame(self) -> Shape:
        return self._scene.fields[0].placement.frame

    def _add(self, key: object, overlay: _Overlay) -> None:
        layers, layer = self._scene.viewer.layers, overlay.layer
        if (old := self.get(key)) is not None:
            layers.remove(old)
        self._overlays[key] = overlay
        self._place(overlay)
        active = layers.selection.active
        layers.append(layer)
        if isinstance(layer, Image):  # under the lines and points
            layers.move(layers.index(layer), layers.index(self.layers[0]))
        if active in layers:  # which may be in the middle of drawing
            layers.selection.active = active
        self._scene.extras.restack()

    def remove(self, *keys: object) -> None:
        for key in keys:
            if (layer := self.get(key)) is not None:
                self._scene.viewer.layers.remove(layer)
        self._scene.extras.restack()

    def voxels(self, layer: Layer, data: NDArray[Any]) -> NDArray[np.float64]:
        """Of points in a layer's data, however the user has moved that layer."""
        world, placed = self._scene.fields[0].world, [layer.data_to_world(each) for each in data]
        return np.asarray((np.reshape(placed, (-1, 3)) - world.position()) / world.scale()).round(6)

    def place(self) -> None:
        for overlay in self._overlays.values():
            self._place(overlay)

    def clear(self) -> None:
        """Left in the viewer, a drawing would set the next load's layout, camera and sliders."""
        for cuts in self._cuts.values():
            cuts.hide()
        self.stop_drawing()
        self._put_away |= {(key, o.frame): o for key, o in self._overlays.items() if o.is_drawn}
        self.remove(*self._overlays)

    def _on_edited(self, key: object, action: str) -> None:
        if action in ("added", "changed", "removed") and self._scene.fields:
            self.edited(key)

    def _on_removed(self, event: Any) -> None:
        for key, overlay in list(self._overlays.items()):
            if overlay.layer is event.value:
                del self._overlays[key]
                if overlay.is_drawn:  # later, when napari has finished with its list
                    QTimer.singleShot(0, partial(self._on_edited, key, "removed"))

    def _place(self, overlay: _Overlay) -> None:
        world = self._scene.fields[0].world
        scale = np.multiply(world.scale(), overlay.step)
        move(overlay.layer, world.layer_unit, scale, world.position(overlay.first))
        overlay.layer.axis_labels = tuple(AXES)
