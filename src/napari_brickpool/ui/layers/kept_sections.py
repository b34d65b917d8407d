"""Sections that the user has kept as layers. They stay when the fields are unloaded."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.layers import Image, Layer
from numpy.typing import NDArray

from napari_brickpool.model.results import RECORD, Picture
from napari_brickpool.ui.scene.grid import Role
from napari_brickpool.ui.scene.scene import Scene, move


class _SectionImage(Image):
    """napari takes the sliders' ranges and steps from `extent`. A section must not change them."""

    _type_string = "image"
    among: Iterable[Layer] = ()
    """The layers of its viewer."""

    @property
    def extent(self) -> Any:
        own = Image.extent.func(self)
        if all(isinstance(each, _SectionImage) for each in self.among):
            return own
        return own._replace(world=own.world * np.nan, step=own.step * np.inf)


class KeptSections:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._places: WeakKeyDictionary[Image, tuple[float, NDArray[Any]]] = WeakKeyDictionary()
        """The voxels from one pixel to the next, and the y and x at which the first is shown."""
        for signal in (scene.moved, scene.shown):
            signal.connect(self._place_all)

    def add(self, picture: Picture, name: str, step: float) -> None:
        """The layer gets a cell of its own. It has the scale of the data, and lies in view."""
        scene, world = self._scene, self._scene.fields[0].world
        layer = _SectionImage(
            picture.pixels.copy(),
            name=name,
            rgb=picture.colormap is None,
            colormap=picture.colormap or "gray",
            contrast_limits=picture.contrast.limits,
            metadata={RECORD: picture.record},
        )
        centre = np.subtract(scene.viewer.scene.camera.center[1:], world.position()[1:])
        half = np.subtract(picture.pixels.shape[:2], 1) * step / 2
        self._places[layer] = step, centre / world.scale()[2] - half
        self._place_all()
        layer.among = scene.viewer.layers
        scene.roles[layer] = Role(is_apart=True)
        scene.grid.take_over()
        scene.viewer.layers.append(layer)
        scene.restack()
        scene.grid.arrange()

    def _place_all(self) -> None:
        world = self._scene.fields[0].world
        size = world.scale()[2]
        for layer, (step, first) in self._places.items():
            move(layer, world.layer_units, [step * size] * 2, first * size + world.position()[1:])
