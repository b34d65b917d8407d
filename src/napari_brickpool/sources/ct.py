"""A CT scan to lie under the fields."""

import math
from dataclasses import replace

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape, format_shape
from napari_brickpool.io.paths import Place, PlaceLike
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind
from napari_brickpool.sources.alignment import MAX_RATIO, whole_ratio
from napari_brickpool.sources.discovery import FoundField, find_one_field, starting_place


def find_ct(path: PlaceLike, frame: Shape) -> FoundField:
    """Of a multiscale store, the level whose voxels are nearest to those of `frame`."""
    place = starting_place(path)
    if ome.is_node(place) and not ome.is_array(place):
        shapes = ome.level_shapes(place)
        suited = {level: far for level in shapes if (far := _distance(shapes[level], frame))}
        if not suited:
            found = "; ".join(f"level {k.name} is {format_shape(v)}" for k, v in shapes.items())
            raise _misfit(place, found or "no level holds chunks", frame)
        place = min(suited, key=suited.__getitem__)
    found_ct = find_one_field(place)
    if _distance(shape := found_ct.source.shape, frame) is None:
        raise _misfit(place, f"it is {format_shape(shape)}", frame)
    return replace(found_ct, kind=Kind.SCALAR, is_named=True, is_ct=True)


def _distance(shape: Shape, frame: Shape) -> tuple[int, int] | None:
    """Finer comes before coarser. None if they do not span the same volume."""
    for is_coarser, ratio in enumerate((whole_ratio(shape, frame), whole_ratio(frame, shape))):
        if ratio is not None and len(set(ratio)) == 1:
            return is_coarser, math.prod(ratio)
    return None


def _misfit(place: Place, finding: str, frame: Shape) -> BrickpoolError:
    return BrickpoolError(
        f"The CT {place} cannot be aligned: {finding}, and the fields are {format_shape(frame)}. "
        f"Give the whole scan that they were made from, at a ratio of up to {MAX_RATIO}."
    )
