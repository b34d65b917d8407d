"""Give a layer a new place in the viewer."""

from typing import Any

from napari.layers import Layer


def move(layer: Layer, unit: str, scale: Any, translate: Any) -> None:
    # The unit first: napari keeps the inverse transform, with its old unit, until the scale is set.
    layer.units = (unit,) * layer.ndim
    layer.scale, layer.translate = scale, translate
