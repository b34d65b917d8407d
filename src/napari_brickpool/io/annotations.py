"""Read umbilici and point collections, in their files' own coordinates."""

import json
import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, BeforeValidator

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.files import (
    MAX_JSON_BYTES,
    Count,
    Finite,
    Positive,
    parse_json,
    read_json_object,
    read_text,
    validated,
)
from napari_brickpool.io.manifest import check_calibration_keys, find_scroll_file
from napari_brickpool.io.point_table import parse_table
from napari_brickpool.io.point_text import parse_points
from napari_brickpool.model.sections import Points

MAX_POINTS_BYTES = 256 * MIB
VERSION = "vc_pointcollections_json_version"
NO_COLOUR = (1.0, 1.0, 0.0)
NO_NAME = "points"
UMBILICUS_LISTS = ("control_points", "points")

_REMEDY = "Correct it, or save it again."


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
    note: Any = None


class _Collection(BaseModel):
    name: str | int | None = None
    color: list[Finite] | None = None
    points: dict[str, _Point] | None = None


class _Collections(BaseModel):
    collections: dict[str, _Collection] | None


@dataclass(frozen=True)
class Marks:
    """Points in collections. Each array has one entry for each point."""

    zyx: Points
    names: NDArray[np.object_]
    """The name of each point's collection. A name that is used twice gets the id added."""
    windings: NDArray[np.float64]
    notes: NDArray[np.object_]
    colours: NDArray[np.float64]
    """RGB from 0 to 1."""
    keys: NDArray[np.object_]
    """What each point is known by. It comes from the point's content, and never from an id."""


@dataclass(frozen=True)
class Collections(Marks):
    """The points of all collections in a file."""

    text: str
    content: dict[str, Any] | None = None
    """The JSON, or None for a CSV."""
    ids: list[tuple[str, str]] = field(default_factory=list)
    """In JSON, the id of each point's collection, and its own."""
    titles: dict[str, str] = field(default_factory=dict)
    """In JSON, the name of each collection by its id, empty ones included."""
    others: list[dict[str, str]] = field(default_factory=list)
    """In a CSV, each point's cells in further columns."""
    frame: str = ""
    """The frame that a CSV states."""


@dataclass(frozen=True)
class UmbilicusFile:
    path: Path
    zyx: Points
    """The points, sorted by z and already multiplied by `coordinate_scale`."""
    coordinate_scale: float
    """The scale that the surrounding dataset gives, or 1 if the file states its own grid."""
    metadata: dict[str, Any]
    text: str = ""
    content: Any = None
    """The JSON, or None for lines of text."""
    entries: list[dict[str, Any]] = field(default_factory=list)
    """Each point as the file gives it, with all its keys."""

    @property
    def marks(self) -> Marks:
        count = len(self.zyx)
        names = texts(["umbilicus"] * count)
        notes = texts(entry.get("note") for entry in self.entries)
        keys = _keys(names, [[float(entry[axis]) for axis in "zyx"] for entry in self.entries])
        return Marks(self.zyx, names, np.full(count, np.nan), notes, _plain_colours(count), keys)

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


def texts(values: Iterable[Any]) -> NDArray[np.object_]:
    """Make a column of text. None and NaN, which tables use for a gap, become empty."""
    return np.array(["" if each is None or each != each else str(each) for each in values], object)


def read_umbilicus_file(path: Path) -> UmbilicusFile:
    """Read JSON, or text with z, y, x on each line."""
    return parse_umbilicus(_checked_text(path, MAX_JSON_BYTES), path)


def parse_umbilicus(text: str, path: Path, scale: float | None = None) -> UmbilicusFile:
    """Parse what was read from `path`. Without a `scale`, the dataset around it is asked."""
    whole = json.loads(text) if _is_json(text, path) else None
    content = parse_points(text, str(path)).tolist() if whole is None else whole
    metadata = {}
    if isinstance(content, dict):
        if isinstance(notes := content.get("metadata"), dict):
            metadata = notes
        lists = [content[key] for key in UMBILICUS_LISTS if content.get(key)]
        if len(lists) > 1 and lists[0] != lists[1]:
            raise BrickpoolError(f"{path} has control_points and other points. Remove one list.")
        content = next(iter(lists), None)
    if not isinstance(content, list) or not content:
        raise BrickpoolError(
            f'{path} is no umbilicus: it has neither "control_points" with x, y and z, nor lines '
            "of z, y, x. Choose another."
        )
    points = validated(_Umbilicus, {"points": content}, path, _REMEDY).points
    scale = scale or coordinate_scale(path, metadata)
    zyx = in_order(np.array([(p.z, p.y, p.x) for p in points]), str(path))
    at = {point.z: _labelled(entry) for point, entry in zip(points, content, strict=True)}
    entries = [at[z] for z in zyx[:, 0].tolist()]
    return UmbilicusFile(path, zyx * scale, scale, metadata, text, whole, entries)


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
    """Read VC3D's JSON, or a CSV with named columns."""
    return parse_collections(_checked_text(path, MAX_POINTS_BYTES), path)


def parse_collections(text: str, path: Path) -> Collections:
    if not _is_json(text, path):
        return _parse_csv(text, path)
    content = json.loads(text)
    if not isinstance(content, dict) or "collections" not in content:
        raise BrickpoolError(f'{path} has no "collections". Choose points that VC3D has saved.')
    if (version := str(content.get(VERSION, 1))) not in ("1", "1.0"):
        raise BrickpoolError(
            f"{path} has {VERSION} {version!r:.20}, and only 1 is known. Update napari-brickpool."
        )
    collections = validated(_Collections, content, path, _REMEDY).collections or {}
    names = {key: str(each.name or key) for key, each in collections.items()}
    uses = Counter(names.values())
    names |= {key: f"{name} ({key})" for key, name in names.items() if uses[name] > 1}
    owned = {
        (key, own): point
        for key, each in collections.items()
        for own, point in (each.points or {}).items()
    }
    colours = {key: _colour(each.color or []) for key, each in collections.items()}
    zyx = [list(point.p[::-1]) for point in owned.values()]
    return Collections(
        np.array(zyx).reshape(-1, 3),
        texts(names[key] for key, _ in owned),
        np.array([point.wind_a for point in owned.values()], float),
        texts(point.note for point in owned.values()),
        np.array([colours[key] for key, _ in owned]).reshape(-1, 3),
        _keys([collections[key].name or "" for key, _ in owned], zyx),
        text,
        content,
        list(owned),
        names,
    )


def _parse_csv(text: str, path: Path) -> Collections:
    rows, frame = parse_table(text, str(path))
    names, zyx = texts(row.collection or NO_NAME for row in rows), [row.zyx for row in rows]
    return Collections(
        np.array(zyx).reshape(-1, 3),
        names,
        np.array([row.winding for row in rows], float),
        texts(row.note for row in rows),
        _plain_colours(len(rows)),
        _keys(names, zyx),
        text,
        others=[row.others for row in rows],
        frame=frame,
    )


def _is_json(text: str, path: Path) -> bool:
    return path.suffix.lower() == ".json" or text.lstrip().startswith(("{", "[", "<"))


def _checked_text(path: Path, most_bytes: int) -> str:
    """Read a file's text. If it is meant as JSON, it is valid JSON."""
    text = read_text(path, most_bytes)
    if not _is_json(text, path):
        return text.strip("\ufeff\x1a")
    parse_json(text, path)
    return text.strip("\ufeff\x1a \t\r\n")


def _keys(names: Iterable[object], zyx: list[list[float]]) -> NDArray[np.object_]:
    seen = Counter[str]()
    keys = []
    for name, (z, y, x) in zip(names, zyx, strict=True):
        seen[place := f"{name} at {x!r}, {y!r}, {z!r}"] += 1
        keys.append(f"{place} #{seen[place]}")
    return texts(keys)


def _plain_colours(count: int) -> NDArray[np.float64]:
    return np.full((count, 3), NO_COLOUR)


def _colour(given: list[float]) -> NDArray[np.float64]:
    rgb = np.array(given[:3] if len(given) >= 3 else NO_COLOUR)
    return np.asarray(rgb / 255 if rgb.max() > 1 else rgb).clip(0, 1)


def coordinate_scale(umbilicus: Path, metadata: dict[str, Any]) -> float:
    """Give the scale of the dataset around an umbilicus, or 1 if its `metadata` states a grid."""
    if _stated(metadata) or (path := find_scroll_file(umbilicus.parent)) is None:
        return 1
    if not isinstance(notes := read_json_object(path).get("umbilicus"), dict):
        return 1
    check_calibration_keys(notes, _UmbilicusNotes.model_fields, path)
    return validated(_UmbilicusNotes, notes, path, _REMEDY).coordinate_scale
