"""A user's own image layer as the source of a field: its array, its place and its time point."""

import hashlib
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import CHANNEL_LABELS, TIME_LABELS, format_shape
from napari_brickpool.model.arrays import InMemory, placing
from napari_brickpool.model.names import LAYER_SCHEME
from napari_brickpool.model.queries.finding import Attached
from napari_brickpool.model.units import Constants
from napari_brickpool.model.world import LayerWorld
from napari_brickpool.ui.scene.lazy_view import field_of, finest_data

_SAMPLES = 10_007
_DIGESTS: "WeakKeyDictionary[Image, str]" = WeakKeyDictionary()


def can_be_source(layer: Layer) -> bool:
    return isinstance(layer, Image) and layer.ndim >= 3 and field_of(layer) is None


def layer_at(viewer: ViewerModel, source: str) -> Image | None:
    """Find the layer that a source such as "layer://nuclei" names. Other sources give None."""
    if not source.startswith(LAYER_SCHEME):
        return None
    name = source.removeprefix(LAYER_SCHEME)
    if name not in viewer.layers:
        raise BrickpoolError(f"The viewer has no layer called {name}. Open that image first.")
    if not can_be_source(layer := viewer.layers[name]):
        raise BrickpoolError(f"The layer {name} is not a stack of images. Choose a 3-D image.")
    return layer


def attached(layer: Image) -> Attached:
    """Describe a layer for the engine. Its last three axes are the stack, as on screen."""
    world_of(layer)
    sliding, labels = time_axis(layer), [str(each).lower() for each in layer.axis_labels]
    shape = tuple(layer.level_shapes[0].tolist())
    if set(labels[-3:]) & set(CHANNEL_LABELS) or (sliding is not None and shape[-3] == 1):
        raise BrickpoolError(
            f"The last three axes of the layer {layer.name} ({format_shape(shape[-3:])}) are not a "
            "stack of planes. Split its channels into layers, and drop any axis of length 1 with "
            "layer.data = layer.data.squeeze(). Or open its file in the dock."
        )
    leading = ("t" if axis == sliding else "c" for axis in range(layer.ndim - 3))
    first = "t" if sliding is None and labels[-3] in TIME_LABELS else "z"
    about = InMemory(layer.name, True, (*leading, first, "y", "x"), layer.rgb, constants_of(layer))
    return Attached(finest_data(layer), about)


def constants_of(layer: Image) -> Constants:
    """Give the size and the offset of a layer's voxels, as it lies now."""
    attributes, axes = layer.as_layer_data_tuple()[1], (-3, -2, -1)
    if not (constants := placing(attributes, axes)).problems:
        return constants
    # Constants hold no flip or affine. `world_of` places the previews, but normals need the size.
    plain = {"scale": np.abs(world_of(layer).size), "translate": (0, 0, 0)}
    return placing(plain | {"units": attributes["units"]}, axes)


def time_axis(layer: Image) -> int | None:
    """Choose the leading axis whose slider picks the stack. Any other one holds channels."""
    long = [axis for axis in range(layer.ndim - 3) if layer.level_shapes[0][axis] > 1]
    named = (axis for axis in long if str(layer.axis_labels[axis]).lower() in TIME_LABELS)
    return next(named, next(iter(long), None))


def time_on_slider(viewer: ViewerModel, layer: Image) -> int | None:
    """Give the time point that a layer shows, or None if it is no series."""
    if (axis := time_axis(layer)) is None:
        return None
    index = round(float(layer.world_to_data(viewer.dims.point)[axis]))
    return min(max(index, 0), int(layer.level_shapes[0][axis]) - 1)


def channels_on_screen(viewer: ViewerModel, layer: Image) -> list[int]:
    """Give the channels of a layer's field that it shows: red, green and blue, or just one."""
    if layer.rgb:
        return [0, 1, 2]
    sides, point = layer.level_shapes[0], layer.world_to_data(viewer.dims.point)
    axes = (axis for axis in range(layer.ndim - 3) if sides[axis] > 1 and axis != time_axis(layer))
    return [int(np.clip(round(point[axis]), 0, sides[axis] - 1)) for axis in axes] or [0]


def world_of(layer: Image) -> LayerWorld:
    """Give the place of a layer's stack. It raises for a layer that is turned or sheared."""
    if layer.ndim < 3:
        raise BrickpoolError(
            f"The layer {layer.name} is not a stack of images. Choose a 3-D image."
        )
    corners = np.vstack((np.zeros(layer.ndim), np.eye(layer.ndim)[-3:]))
    origin, *ends = (np.array(layer.data_to_world(corner))[-3:] for corner in corners)
    steps = np.subtract(ends, origin)
    sizes: Any = np.diag(steps)
    if np.abs(steps - np.diag(sizes)).max() > 1e-9 * np.abs(sizes).min():
        raise BrickpoolError(
            f"The layer {layer.name} is rotated or sheared, so a preview could not lie over it. "
            "Take its rotation off, or use bp.load on the layer."
        )
    # Where no affine adds to it, the layer's own scale is free of the subtraction's rounding.
    sizes = np.where(np.isclose(sizes, layer.scale[-3:], 1e-9, 0), layer.scale[-3:], sizes)
    z, y, x = map(str, layer.units[-3:])
    return LayerWorld(
        size=tuple(sizes.tolist()), origin=tuple(origin.tolist()), own_units=(z, y, x)
    )


def identity_of(layer: Image) -> str:
    """Tell a layer's data from other data: by its file, by some of its values, or by its name."""
    if layer.source.path is not None or not isinstance(layer.data, np.ndarray):
        return f"{layer.source.path} {layer.name}"
    if layer not in _DIGESTS:  # it stays the same while the user edits the values
        values = layer.data.flat[np.linspace(0, layer.data.size - 1, _SAMPLES, dtype=np.intp)]
        _DIGESTS[layer] = hashlib.sha256(values.tobytes()).hexdigest()
    return _DIGESTS[layer]
