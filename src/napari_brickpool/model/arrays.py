"""Describe an array or a napari layer that is in this process's memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.model.units import MICROMETRES_IN, Constant, Constants, Name

_ORIGIN = "the layer"


@dataclass(frozen=True)
class InMemory:
    name: str = "array"
    is_layer: bool = False
    axes: tuple[str, ...] = ()
    """The names of its axes, if it has any."""
    is_rgb: bool = False
    """Whether it has one more axis, at the end, for red, green and blue."""
    constants: Constants = field(default_factory=Constants)

    @property
    def label(self) -> str:
        return f"The layer {self.name}" if self.is_layer else "The array"


def described(given: Any) -> tuple[Any, InMemory]:
    """Give the array of a napari layer, at its finest level, or any other array as it is."""
    if not hasattr(given, "as_layer_data_tuple"):
        return given, InMemory()
    data, attributes, kind = given.as_layer_data_tuple()
    if kind not in ("image", "labels"):
        raise BrickpoolError(f"The layer {given.name} holds {kind}. Give an image layer.")
    labels = tuple(map(str, attributes["axis_labels"]))
    names = [name.lower() for name in labels]
    order = [names.index(name) for name in "zyx"] if set("zyx") <= set(names) else [-3, -2, -1]
    about = InMemory(
        given.name, True, labels, bool(attributes.get("rgb")), placing(attributes, order)
    )
    return data[0] if attributes["multiscale"] else data, about


def placing(attributes: Mapping[str, Any], axes: Sequence[int], coarser: Any = 1) -> Constants:
    """Turn a layer's scale, translation and units along three `axes` into constants."""
    if len(attributes.get("scale", ())) < 3 or len(attributes.get("translate", ())) < 3:
        return Constants()
    scale, shift = (np.array(attributes[key], float)[list(axes)] for key in ("scale", "translate"))
    turns = (np.asarray(attributes.get(key, [[1]])) for key in ("rotate", "affine"))
    is_turned = any(not np.allclose(turn, np.eye(len(turn))) for turn in turns)
    if is_turned or np.any(attributes.get("shear", 0)) or (scale <= 0).any():
        problem = "A flip, rotation or affine cannot be kept. The layer's place is left out."
        return Constants({}, (problem,))
    scale *= coarser
    found = {Name.OFFSET: Constant.of(shift / scale, _ORIGIN)} if shift.any() else {}
    units = [MICROMETRES_IN.get(str(unit), 0) for unit in attributes.get("units") or ()]
    if units and all(units := [units[axis] for axis in axes]):
        found[Name.VOXEL] = Constant.of(scale * units, _ORIGIN)
    elif (scale != 1).any():
        found[Name.BASE_SCALE] = Constant.of(scale, _ORIGIN)
    return Constants(found)
