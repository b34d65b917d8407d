"""Read a Zarr hierarchy's attributes, axes and OME-Zarr 0.4 or 0.5 levels, but no chunk."""

import math
import os
import re
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape, format_shape, triple
from napari_brickpool.io.axes import Arrangement, Axis, arrange, space_axes
from napari_brickpool.io.files import Count, Finite, read_json_object, validated
from napari_brickpool.io.paths import FETCH_AGAIN, Place, folder_names, has_entry, reading
from napari_brickpool.io.remote.address import Address
from napari_brickpool.model.units import MICROMETRES_IN

ARRAY_2, NODE_3 = ".zarray", "zarr.json"
METADATA_FILES = (ARRAY_2, ".zgroup", ".zattrs", NODE_3)
NO_DATA_KEY, WINDOW_KEY = "brickpool_no_data", "brickpool_window"
"""The attributes in which `unpack` notes the number that means no data, and a pack's window."""

_CHUNK_ENTRY = re.compile(r"(c|[0-9]+)(\.[0-9]+)*")
_SHAPE_TOLERANCE = 0.25
"""Allows for writers that round or pad a level's shape. A wrong scale is off by 2 or more."""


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
    color: Any = None


class _Omero(BaseModel):
    channels: list[_Channel] = []


class _Array(BaseModel):
    shape: list[Count] = Field(min_length=3)
    dimension_names: list[Axis] | None = None


class _ArrayAttributes(BaseModel):
    """xarray's way to name the axes of a Zarr 2 array."""

    axes: list[Axis] = Field(default=[], alias="_ARRAY_DIMENSIONS")


class _Image(BaseModel):
    multiscales: list[_Multiscale] = []
    omero: _Omero | None = None
    no_data: float | None = Field(default=None, alias="brickpool_no_data")
    window: tuple[float, float] | None = Field(default=None, alias="brickpool_window")


@dataclass(frozen=True)
class Level:
    store: Place
    path: str
    axes: list[Axis]
    channels: list[_Channel]
    no_data: float | None
    window: tuple[float, float] | None
    scale: tuple[float, ...] | None
    """The voxel's z, y, x size, in the axes' units."""
    translation: tuple[float, ...]

    @property
    def micrometres(self) -> tuple[float, ...] | None:
        """The voxel's size, if the axes have units of length."""
        space = space_axes(self.axes, len(self.axes)) or ()
        units = [MICROMETRES_IN.get((self.axes[place].unit or "").lower(), 0) for place in space]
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
    """Give an array's z, y, x shape, according to its declared axes."""
    shape = _header(array).shape
    return triple(shape[place] for place in arrangement_of(array).order[-3:])


def arrangement_of(array: Place) -> Arrangement:
    """Arrange an array's axes as it and its store declare them."""
    header, level = _header(array), level_of(array)
    own = validated(_ArrayAttributes, attributes(array), array, "Correct its attributes.").axes
    declared = [axes for axes in (level and level.axes, header.dimension_names, own) if axes]
    orders = [arrange(axes, header.shape, array) for axes in declared or [[]]]
    names_x = [any(axis.name.lower() == "x" for axis in axes) for axes in declared]
    clear = list(compress(orders, names_x))
    if len({each.order for each in clear}) > 1:
        raise BrickpoolError(
            f"{array} and its store declare its axes in different orders. Correct one of them."
        )
    return next(iter(clear), orders[0])


def _header(array: Place) -> _Array:
    header = array / (NODE_3 if has_entry(array / NODE_3) else ARRAY_2)
    return validated(_Array, read_json_object(header), header, FETCH_AGAIN)


def attributes(folder: Place) -> dict[str, Any]:
    if has_entry(folder / NODE_3):
        content = read_json_object(folder / NODE_3).get("attributes")
        return content if isinstance(content, dict) else {}
    return read_json_object(folder / ".zattrs") if has_entry(folder / ".zattrs") else {}


def listed_levels(store: Place) -> list[Level]:
    """List the declared levels, finest first. They are sorted by scale, not by listed order."""
    content = attributes(store)
    image = validated(_Image, content.get("ome", content), store, "Correct its attributes.")
    channels = (image.omero or _Omero()).channels
    levels = []
    for multiscale in image.multiscales[:1]:
        for dataset in multiscale.datasets:
            own, shared = dataset.coordinateTransformations, multiscale.coordinateTransformations
            placing = _composed([*(own or ()), *(shared or ())], multiscale.axes)
            values = channels, image.no_data, image.window
            levels.append(Level(store, str(dataset.path), multiscale.axes, *values, *placing))
    return sorted(levels, key=lambda level: math.prod(level.scale or ()))


def level_of(array: Place) -> Level | None:
    """Find the level that a store above `array` declares for it, if any."""
    for store in array.parents[:2]:
        for level in listed_levels(store):
            if store / level.path == array:
                return level
    return None


def check_scale(level: Level) -> None:
    """Raise if the level's scale and shape contradict those of the largest level."""
    levels = [each for each in listed_levels(level.store) if is_array(level.store / each.path)]
    shapes = {each.path: array_shape(level.store / each.path) for each in levels}
    largest = max(levels, key=lambda each: math.prod(shapes[each.path]))
    other = levels[0] if level == largest else largest  # largest should be finest
    if level.scale is None or other.scale is None:
        return
    sides = zip(shapes[level.path], level.scale, shapes[other.path], other.scale, strict=True)
    for side, size, other_side, other_size in sides:
        lengths = side * size, other_side * other_size
        if abs(lengths[0] - lengths[1]) > _SHAPE_TOLERANCE * min(lengths) + max(size, other_size):
            raise BrickpoolError(
                f"The scales in {level.store} contradict its shapes, so the size of a voxel is not "
                f"known: level {level.path} is {format_shape(shapes[level.path])} at a scale of "
                f"{level.scale}, and level {other.path} is {format_shape(shapes[other.path])} at "
                f"{other.scale}. Correct the store's attributes."
            )


def image_in(store: Place) -> Place:
    """Return `store`, or its one image if it is a container written by bioformats2raw."""
    content = attributes(store)
    if "bioformats2raw.layout" not in content.get("ome", content) or not is_node(store / "0"):
        return store
    if is_node(store / "1"):
        raise BrickpoolError(f"{store} holds several images. Give one, as in {store / '0'}")
    return store / "0"


def level_shapes(store: Place) -> dict[Place, Shape]:
    """Give the shape of each level that holds chunks."""
    image = image_in(store)
    return {image / level: array_shape(image / level) for level in present_levels(image)}


def present_levels(store: Place) -> list[str]:
    """List the levels that are arrays and hold chunks, whether the store declares them or not."""
    names = [name for name in folder_names(store) if name[0] != "."]
    paths = dict.fromkeys([*(level.path for level in listed_levels(store)), *names])
    return [path for path in paths if is_array(store / path) and has_chunks(store / path)]


def find_array(path: Place, level: str | None) -> Place:
    """Find the array at `path`, or a level of the store there. The default level is the finest."""
    if is_array(path):
        if level not in (None, path.name):
            raise BrickpoolError(f"{path} is one array, with no level {level}. Leave that out.")
        return path
    store, level = (image_in(path), level) if is_node(path) else (path.parent, path.name)
    if level is None:
        listed = [each.path for each in listed_levels(store)]
        present = present_levels(store)
        numbered = sorted((each for each in present if re.fullmatch(r"[0-9]+", each)), key=int)
        level = next(iter(listed or numbered or (present if len(present) == 1 else ())), None)
        if listed and level in present:  # by their shapes, since the scales may be wrong
            there = [each for each in listed if each in present]
            level = max(there, key=lambda each: math.prod(_header(store / each).shape))
    if level is not None and is_array(store / level):
        return store / level
    check_has_header(store if level is None else store / level)
    check_has_header(store / next(filter(str.isdecimal, folder_names(store)), "0"))
    cause = "is not one image" if level is None else f"has no level {level}"
    raise BrickpoolError(f"{store} {cause}. {other_levels(store)}")


def check_has_header(folder: Place) -> None:
    """Raise if `folder` holds chunks that no header describes."""
    names = folder_names(folder) if folder.is_dir() else []
    entries = list(filter(_CHUNK_ENTRY.fullmatch, names))
    described = (folder / name for name in (ARRAY_2, ".zgroup", NODE_3))
    if not entries or any(map(has_entry, described)) or is_node(folder / entries[0]):
        return
    if has_chunks(folder):
        raise BrickpoolError(
            f"{folder} holds chunks, but no header ({ARRAY_2} or {NODE_3}). Copying often leaves "
            "out files whose names begin with a dot. Copy or download that file too."
        )


def other_levels(store: Place) -> str:
    """Name the levels that hold chunks, as the remedy in an error message."""
    if not (present := present_levels(store) if is_node(store) or store.suffix == ".zarr" else []):
        return "No level there holds chunks: check the path, or download them."
    return f"Levels that hold chunks: {', '.join(present)}. Give one, as in {store / present[0]}"


def has_chunks(array: Place) -> bool:
    """Whether the array holds any chunk. It is True if a server gives no complete listing."""
    if isinstance(array, Address):
        names = array.listing()
        return names is None or not names.is_complete or any(map(_may_be_chunk, names.is_folder))
    with reading(array), os.scandir(array) as entries:
        named = (entry for entry in entries if _may_be_chunk(entry.name))
        return any(not entry.is_dir() or has_chunks(Path(entry)) for entry in named)


def _may_be_chunk(name: str) -> bool:
    return name[0] != "." and name != NODE_3


def _composed(
    steps: list[_Transform], axes: list[Axis]
) -> tuple[tuple[float, ...] | None, tuple[float, ...]]:
    def in_space(values: list[float] | None) -> list[float]:
        return [values[place] for place in space_axes(axes, len(values)) or ()] if values else []

    scale, shift, is_scaled = [1.0] * 3, [0.0] * 3, False
    for step in steps:
        if (factors := in_space(step.scale)) and min(factors) > 0:
            scale, shift = (
                [a * b for a, b in zip(v, factors, strict=True)] for v in (scale, shift)
            )
            is_scaled = True
        if moves := in_space(step.translation):
            shift = [a + b for a, b in zip(shift, moves, strict=True)]
    return tuple(scale) if is_scaled else None, tuple(shift)
