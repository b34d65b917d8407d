"""The layers that napari's context menu makes from a field."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from napari.layers import Image
from qtpy.QtCore import QTimer

from napari_brickpool.ui.layers.transforms import move

if TYPE_CHECKING:
    from napari_brickpool.ui.controllers.loaded_field import LoadedField
    from napari_brickpool.ui.controllers.scene import Scene


@dataclass
class _Projection:
    layer: Image
    loaded: "LoadedField"
    scale: float
    """Of the field's values, as the layer has them."""


class ProjectionLayers:
    """They are the user's to keep. While their field is loaded, they stay true to it."""

    def __init__(self, scene: "Scene") -> None:
        self._scene = scene
        self._own: list[_Projection] = []
        self._is_along_z = True

    def adopt(self, layer: Image, loaded: "LoadedField") -> None:
        QTimer.singleShot(0, partial(self._replace, layer, loaded))  # napari is still adding it

    def place(self) -> None:
        for own in self._own:
            layer, loaded, scale = own.layer, own.loaded, own.loaded.field.codec.decoding.scale
            move(layer, loaded.world.layer_unit, loaded.scale[1:], loaded.translate[1:])
            if scale != own.scale:
                layer.data, own.scale = layer.data * (scale / own.scale), scale
                layer.reset_contrast_limits_range()
                layer.reset_contrast_limits()

    def follow_scene(self) -> None:
        """napari would draw a y, x picture over the slices of any axis."""
        layers, is_along_z = self._scene.viewer.layers, self._scene.axis == 0
        self._own = [
            own for own in self._own if own.layer in layers and own.loaded in self._scene.fields
        ]
        if is_along_z != self._is_along_z:
            self._is_along_z = is_along_z
            for own in self._own:
                own.layer.visible = is_along_z
            self._scene.grid.arrange()

    def _replace(self, made: Image, loaded: "LoadedField") -> None:
        """napari gives it an overview too, and cannot save such a layer."""
        layers = self._scene.viewer.layers
        if made not in layers:
            return
        values, (field, _, statistic) = (
            made.data[0],
            made.name.rpartition("-proj")[0].rpartition(" "),
        )
        name = f"{statistic} projection | {field}"  # a grid cell cuts the end off
        layer = Image(values, name=name, rgb=values.ndim == 3, colormap=made.colormap)
        layer.visible = self._is_along_z
        self._own.append(_Projection(layer, loaded, loaded.field.codec.decoding.scale))
        self.place()
        layers.remove(made)
        layers.append(layer)
        self._scene.grid.dress(layer, covers_another=False)
        self._scene.grid.arrange()
