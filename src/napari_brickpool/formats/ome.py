"""A Zarr hierarchy's attributes, and the levels of OME-Zarr 0.4 and 0.5. No chunk is read here."""

import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, model_validator

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.files import Count, Finite, read_json_object, validated
from napari_brickpool.formats.places import (
    FETCH_AGAIN,
    Place,
    folder_names,
    has_entry,
    reading,
)
from napari_brickpool.region import Shape, triple
from napari_brickpool.remote.address import Address

ARRAY_2, NODE_3 = ".zarray", "zarr.json"
METADATA_FILES = (ARRAY_2, ".zgroup", ".zattrs", NODE_3)

MICROMETRES = {
    **{"angstrom": 1e-4, "nanometer": 1e-3, "micrometer": 1.0, "millimeter": 1e3},
    **{"centimeter": 1e4, "meter": 1e6, "nm": 1e-3, "um": 1.0, "µm": 1.0, "μm": 1.0, "mm": 1e3},
    "micron": 1.0,
}


class Axis(BaseModel):
    name: str = ""
    type: str | None = None
    unit: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"name": given} if isinstance(given, str) else given


class _Transform(BaseModel):
    scale: list[Finite] | None = None
    translation: list[Finite] | None = None


class _Dataset(BaseModel):
    path: str | int
    coordinateTransformations: list[_Transform] | None = None


class _Multiscale(BaseModel):
    datasets: list[_Dataset]
    axes: list[Axis] = []
    coordinateTransformations: list[_Transform] | None = None


class _Channel(BaseModel):
    label: str | None = None


class _Omero(BaseModel):
    channels: list[_Channel] = []


class _Array(BaseModel):
    shape: list[Count] = Field(min_length=3)


class _Image(BaseModel):
    multiscales: list[_Multiscale] = []
    omero: _Omero | None = None


@dataclass(frozen=True)
class Level:
    store: Place
    path: str
    axes: list[Axis]
    labels: list[str | None]
    scale: tuple[float, ...] | None
    """z, y, x, in the axes' units."""
    translation: tuple[float, ...]

    @property
    def micrometres(self) -> tuple[float, ...] | None:
        """The voxel's size, if the axes have units of length."""
        units = [MICROMETRES.get((axis.unit or "").lower(), 0) for axis in self.axes[-3:]]
        if self.scale is None or len(units) < 3 or not all(units):
            return None
        return tuple(size * unit for size, unit in zip(self.scale, units, strict=True))


def is_node(folder: Place) -> bool:
    return any(has_entry(folder / name) for name in METADATA_FILES)


def is_level(array: Place) -> bool:
    """Whether the array's parent is the store that it belongs to."""
    return array.name.isdecimal() or is_node(array.parent)


def is_array(folder: Place) -> bool:
    if has_entry(folder / NODE_3):
        return read_json_object(folder / NODE_3).get("node_type") == "array"
    return has_entry(folder / ARRAY_2)


def array_shape(array: Place) -> Shape:
    """Of its last three axes."""
    header = array / (NODE_3 if has_entry(array / NODE_3) else ARRAY_2)
    return triple(validated(_Array, read_json_object(header), header, FETCH_AGAIN).shape[-3:])


def attributes(folder: Place) -> dict[str, Any]:
    if has_entry(folder / NODE_3):
        content = read_json_object(folder / NODE_3).get("attributes")
        return content if isinstance(content, dict) else {}
    return read_json_object(folder / ".zattrs") if has_entry(folder / ".zattrs") else {}


def listed_levels(store: Place) -> list[Level]:
    """Finest first, by scale: the list's own order and length mean nothing."""
    content = attributes(store)
    image = validated(_Image, content.get("ome", content), store, "Correct its attributes.")
    labels = [channel.label for channel in (image.omero or _Omero()).channels]
    levels = []
    for multiscale in image.multiscales[:1]:
        for dataset in multiscale.datasets:
            own, shared = dataset.coordinateTransformations, multiscale.coordinateTransformations
            placing = _composed([*(own or ()), *(shared or ())])
            levels.append(Level(store, str(dataset.path), multiscale.axes, labels, *placing))
    return sorted(levels, key=lambda level: math.prod(level.scale or ()))


def level_of(array: Place) -> Level | None:
    """What the store above `array` says about it."""
    for store in array.parents[:2]:
        for level in listed_levels(store):
            if store / level.path == array:
                return level
    return None


def present_levels(store: Place) -> list[str]:
    """Those that are arrays with something beside their header, whether listed or not."""
    names = [name for name in folder_names(store) if name[0] != "."]
    paths = dict.fromkeys([*(level.path for level in listed_levels(store)), *names])
    return [path for path in paths if is_array(store / path) and has_chunks(store / path)]


def find_array(path: Place, level: str | None) -> Place:
    """The array at `path`, or a level of the store there. Without `level`, the finest."""
    if is_array(path):
        if level not in (None, path.name):
            raise BrickpoolError(f"{path} is one array, with no level {level}. Leave that out.")
        return path
    store, level = (path, level) if is_node(path) else (path.parent, path.name)
    if level is None:
        listed = [each.path for each in listed_levels(store)]
        present = present_levels(store)
        numbered = sorted((each for each in present if re.fullmatch(r"[0-9]+", each)), key=int)
        level = next(iter(listed or numbered or (present if len(present) == 1 else ())), None)
    if level is not None and is_array(store / level):
        return store / level
    cause = "is not one image" if level is None else f"has no level {level}"
    raise BrickpoolError(f"{store} {cause}. {other_levels(store)}")


def other_levels(store: Place) -> str:
    """A remedy."""
    if not (present := present_levels(store) if is_node(store) or store.suffix == ".zarr" else []):
        return "No level there holds chunks: check the path, or download them."
    return f"Levels that hold chunks: {', '.join(present)}. Give one, as in {store / present[0]}"


def has_chunks(array: Place) -> bool:
    """True also where a server does not say."""
    if isinstance(array, Address):
        names = array.listing()
        return names is None or not names.is_complete or any(map(_may_be_chunk, names.is_folder))
    with reading(array), os.scandir(array) as entries:
        named = (entry for entry in entries if _may_be_chunk(entry.name))
        return any(not entry.is_dir() or has_chunks(Path(entry)) for entry in named)


def _may_be_chunk(name: str) -> bool:
    return name[0] != "." and name != NODE_3


def _composed(steps: list[_Transform]) -> tuple[tuple[float, ...] | None, tuple[float, ...]]:
    scale, shift, is_scaled = [1.0] * 3, [0.0] * 3, False
    for step in steps:
        if step.scale and len(factors := step.scale[-3:]) == 3 and min(factors) > 0:
            scale, shift = (
                [a * b for a, b in zip(v, factors, strict=True)] for v in (scale, shift)
            )
            is_scaled = True
        if step.translation and len(step.translation) >= 3:
            shift = [a + b for a, b in zip(shift, step.translation[-3:], strict=True)]
    return tuple(scale) if is_scaled else None, tuple(shift)
