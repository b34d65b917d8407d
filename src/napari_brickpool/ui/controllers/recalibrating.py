"""New units for all that a scene shows."""

from collections.abc import Mapping

import numpy as np
from napari.layers import Image

from napari_brickpool.model.units import Constant, Name
from napari_brickpool.model.world import World
from napari_brickpool.ui.controllers.scene import Scene
from napari_brickpool.ui.layers.lazy_view import field_of, source_of
from napari_brickpool.ui.layers.transforms import move


def recalibrate(scene: Scene, world: World, typed: Mapping[Name, Constant]) -> None:
    """The sliders stay on their planes."""
    viewer, old = scene.viewer, scene.fields[0].world
    camera, dims = viewer.scene.camera, viewer.dims
    point, centre, zoom = dims.point[-3:], camera.center, camera.zoom
    margins = view.margins if (view := scene.viewport) else (0, 0)
    with scene.editing(), viewer.layers.batched_update():
        for loaded in scene.fields:
            loaded.world, factor = world, loaded.recalibrate(typed)
            for layer in (each for each in viewer.layers if field_of(each) is loaded):
                if world != old:
                    move(layer, world.layer_unit, loaded.scale, loaded.translate)
                if factor != 1 and source_of(layer).shows_values:
                    _stretch_contrast(layer, factor)
        scene.previews.place()
        scene.extras.place()
        scene.overlays.place()
        scene.projections.place()
        if (view := scene.viewport) is not None:
            view.set_margins(*margins)
    if world != old:
        ours = range(dims.ndim)[-3:]
        dims.set_point(
            ours,
            [world.moved(at, a - dims.ndim, old) for at, a in zip(point, ours, strict=True)],
        )
        if scene.other_layers or not set(dims.displayed) <= set(ours):
            viewer.fit_to_view()
        else:
            axes = [axis - dims.ndim for axis in dims.displayed]
            camera.center = [
                world.moved(at, a, old) for at, a in zip(centre[-len(axes) :], axes, strict=True)
            ]
            camera.zoom = zoom * old.size[axes[-1]] / world.size[axes[-1]]
        scene.labels.show_for(scene.fields[0])
    scene.announce()


def _stretch_contrast(layer: Image, factor: float) -> None:
    limits, extremes = (
        np.multiply(e, factor) for e in (layer.contrast_limits, layer.contrast_limits_range)
    )
    layer.contrast_limits = limits
    layer.contrast_limits_range = extremes
    layer.refresh()
