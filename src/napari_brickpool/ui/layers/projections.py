"""The layers that napari's context menu makes from a field."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image
from qtpy.QtCore import QTimer

from napari_brickpool.ui.scene.loaded_field import LoadedField
from napari_brickpool.ui.scene.scene import Scene, move


@dataclass
class _Projection:
    layer: Image
    loaded: LoadedField
    scale: float
    """The value of one stored step, as the layer has it."""


class ProjectionLayers:
    """Projections are the user's to keep. While their field is loaded, they follow its units."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._own: list[_Projection] = []
        self._is_along_z = True
        scene.viewer.layers.events.inserted.connect(self._on_inserted)
        scene.moved.connect(self._place)
        scene.fields_changed.connect(self._follow_fields)

    def _on_inserted(self, event: Any) -> None:
        layer = event.value
        if isinstance(layer, Image) and layer.multiscale and isinstance(layer.data[0], np.ndarray):
            for _, pixels in self._scene.lazy_layers:
                if pixels.has_projected(layer.data[0]):  # later, because napari is still adding it
                    QTimer.singleShot(0, partial(self._replace, layer, pixels.loaded))

    def _place(self) -> None:
        for own in self._own:
            layer, loaded, scale = own.layer, own.loaded, own.loaded.value_scale
            move(layer, loaded.world.layer_units, loaded.scale[1:], loaded.translate[1:])
            if scale != own.scale:
                layer.data, own.scale = layer.data * (scale / own.scale), scale
                layer.reset_contrast_limits_range()
                layer.reset_contrast_limits()

    def _follow_fields(self) -> None:
        """Hide them off z, because napari would draw a y, x picture over the slices of any axis."""
        layers, is_along_z = self._scene.viewer.layers, self._scene.axis == 0
        self._own = [
            own for own in self._own if own.layer in layers and own.loaded in self._scene.fields
        ]
        if is_along_z != self._is_along_z:
            self._is_along_z = is_along_z
            for own in self._own:
                own.layer.visible = is_along_z
            self._scene.grid.arrange()

    def _replace(self, made: Image, loaded: LoadedField) -> None:
        """Swap in a plain layer, because napari makes a multiscale one, which it cannot save."""
        layers = self._scene.viewer.layers
        if made not in layers:
            return
        values = made.data[0]
        field, _, statistic = made.name.rpartition("-proj")[0].rpartition(" ")
        name = f"{statistic} projection | {field}"  # a grid cell cuts the end off
        layer = Image(values, name=name, rgb=values.ndim == 3, colormap=made.colormap)
        layer.visible = self._is_along_z
        self._own.append(_Projection(layer, loaded, loaded.value_scale))
        self._place()
        layers.remove(made)
        layers.append(layer)
        self._scene.grid.dress(layer, covers_another=False)
        self._scene.grid.arrange()
