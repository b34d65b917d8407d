"""Read umbilici and VC3D's point collections, in their files' own coordinates."""

import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.files import (
    Count,
    Finite,
    Positive,
    read_json,
    read_json_object,
    read_text,
    validated,
)
from napari_brickpool.io.manifest import check_calibration_keys, find_scroll_file
from napari_brickpool.io.point_text import parse_points
from napari_brickpool.model.sections import Points

MAX_POINTS_BYTES = 256 * MIB

_REMEDY = "Correct it, or save it again."
_VERSION = "vc_pointcollections_json_version"
_NO_COLOUR = (1.0, 1.0, 0.0)


def _labelled(point: Any) -> Any:
    is_list = isinstance(point, list) and len(point) == 3
    return dict(zip("zyx", point, strict=True)) if is_list else point


class _ControlPoint(BaseModel):
    z: Finite
    y: Finite
    x: Finite


class _Umbilicus(BaseModel):
    points: list[Annotated[_ControlPoint, BeforeValidator(_labelled)]]


class StatedGrid(BaseModel):
    """The voxel grid that an umbilicus's coordinates count, as its `metadata` states it."""

    voxelsize_um: Positive | None = None
    volume_slices: Count | None = None
    volume_height: Count | None = None
    volume_width: Count | None = None

    @property
    def shape(self) -> list[float]:
        """The z, y, x sides, with NaN for one that is not stated."""
        return [n or math.nan for n in (self.volume_slices, self.volume_height, self.volume_width)]

    def __str__(self) -> str:
        sides = " x ".join("?" if math.isnan(side) else str(side) for side in self.shape)
        volume = "" if sides == "? x ? x ?" else f"a volume of {sides} "
        return f"{volume}voxels{f' of {self.voxelsize_um:g} µm' if self.voxelsize_um else ''}"


class _UmbilicusNotes(BaseModel):
    coordinate_scale: Positive = 1


class _Point(BaseModel):
    p: tuple[Finite, Finite, Finite]
    wind_a: float | None = None


class _Collection(BaseModel):
    name: str | int | None = None
    color: list[Finite] | None = None
    points: dict[str, _Point] | None = None


class _Collections(BaseModel):
    collections: dict[str, _Collection] | None


@dataclass(frozen=True)
class Collections:
    """The points of all collections in a file. Each array has one entry for each point."""

    zyx: Points
    names: NDArray[np.object_]
    """The name of each point's collection. A name that is used twice gets the id added."""
    windings: NDArray[np.float64]
    colours: NDArray[np.float64]
    """RGB from 0 to 1."""


@dataclass(frozen=True)
class UmbilicusFile:
    path: Path
    zyx: Points
    """The points, sorted by z and already multiplied by `coordinate_scale`."""
    coordinate_scale: float
    """The scale that the surrounding dataset gives, or 1 if the file states its own grid."""
    metadata: dict[str, Any]

    def stated_grid(self) -> StatedGrid | None:
        """Validate the stated grid. Reading does not, so that a user can overrule a bad one."""
        remedy = "Correct its metadata, or choose the frame yourself."
        if stated := _stated(self.metadata):
            return validated(StatedGrid, stated, self.path, remedy)
        try:
            check_calibration_keys(self.metadata, StatedGrid.model_fields, self.path)
        except BrickpoolError as error:
            raise BrickpoolError(f"{error} Or choose the frame yourself.") from None
        return None


def _stated(metadata: dict[str, Any]) -> dict[str, Any]:
    return {key: metadata[key] for key in StatedGrid.model_fields if metadata.get(key) is not None}


def read_umbilicus_file(path: Path) -> UmbilicusFile:
    """Read JSON, or text with z, y, x on each line."""
    text = read_text(path)
    is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[", "<"))
    content = read_json(path) if is_json else parse_points(text, str(path)).tolist()
    metadata = {}
    if isinstance(content, dict):
        if isinstance(notes := content.get("metadata"), dict):
            metadata = notes
        lists = [content[key] for key in ("control_points", "points") if content.get(key)]
        if len(lists) > 1 and lists[0] != lists[1]:
            raise BrickpoolError(f"{path} has control_points and other points. Remove one list.")
        content = next(iter(lists), None)
    if not isinstance(content, list) or not content:
        raise BrickpoolError(
            f'{path} is no umbilicus: it has neither "control_points" with x, y and z, nor lines '
            "of z, y, x. Choose another."
        )
    points = validated(_Umbilicus, {"points": content}, path, _REMEDY).points
    scale = 1 if _stated(metadata) else _scale(path)
    zyx = in_order(np.array([(p.z, p.y, p.x) for p in points]) * scale, str(path))
    return UmbilicusFile(path, zyx, scale, metadata)


def in_order(umbilicus: Points, name: str) -> Points:
    """Sort the points by z and drop duplicates. Two different points at one z raise."""
    points = np.unique(umbilicus, axis=0)
    if len(repeated := points[1:, 0][np.diff(points[:, 0]) == 0]):
        raise BrickpoolError(
            f"{name} has two different points at z = {repeated[0]:g}, and an umbilicus passes "
            "each z once. Remove one of them."
        )
    return points


def read_collections(path: Path) -> Collections:
    content = read_json(path, MAX_POINTS_BYTES)
    if not isinstance(content, dict) or "collections" not in content:
        raise BrickpoolError(f'{path} has no "collections". Choose points that VC3D has saved.')
    if (version := str(content.get(_VERSION, 1))) not in ("1", "1.0"):
        raise BrickpoolError(
            f"{path} has {_VERSION} {version!r:.20}, and only 1 is known. Update napari-brickpool."
        )
    collections = validated(_Collections, content, path, _REMEDY).collections or {}
    names = {key: str(each.name or key) for key, each in collections.items()}
    uses = Counter(names.values())
    names |= {key: f"{name} ({key})" for key, name in names.items() if uses[name] > 1}
    owned = [(key, p) for key, each in collections.items() for p in (each.points or {}).values()]
    colours = {key: _colour(each.color or []) for key, each in collections.items()}
    return Collections(
        np.array([point.p[::-1] for _, point in owned]).reshape(-1, 3),
        np.array([names[key] for key, _ in owned], object),
        np.array([point.wind_a for _, point in owned], float),
        np.array([colours[key] for key, _ in owned]).reshape(-1, 3),
    )


def _colour(given: list[float]) -> NDArray[np.float64]:
    rgb = np.array(given[:3] if len(given) >= 3 else _NO_COLOUR)
    return np.asarray(rgb / 255 if rgb.max() > 1 else rgb).clip(0, 1)


def _scale(umbilicus: Path) -> float:
    if (path := find_scroll_file(umbilicus.parent)) is None:
        return 1
    if not isinstance(notes := read_json_object(path).get("umbilicus"), dict):
        return 1
    check_calibration_keys(notes, _UmbilicusNotes.model_fields, path)
    return validated(_UmbilicusNotes, notes, path, _REMEDY).coordinate_scale
