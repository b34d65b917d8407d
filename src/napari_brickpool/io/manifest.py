"""Read the files that describe a dataset: Lasagna manifests and `spiral-scroll.json`."""

import difflib
import hashlib
import math
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, Field

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape, format_shape
from napari_brickpool.io.files import Positive, Sides, read_json_object, read_small_file, validated
from napari_brickpool.io.paths import Place, folder_names, has_entry, tidied
from napari_brickpool.io.zarr import ome

INPUTS, SCROLL_FILE, MANIFEST_SUFFIX = "lasagna_inputs", "spiral-scroll.json", ".lasagna.json"

_EMBEDDED = "lasagna"
_REMEDY = "Correct it, or move it away."
_IDENTITY = re.compile(r"[A-Za-z0-9][\w.-]{0,127}", re.ASCII)
_LEVELS_BELOW_ROOT = 4
_NEARLY_THE_SAME = 0.8
_MANIFEST_CALIBRATION = (
    "source_to_base",
    "base_shape_zyx",
    "grad_mag_encode_scale",
    "grad_mag_factor",
)


class ScrollFile(BaseModel):
    voxel_size_um: Positive | None = None
    lasagna_scale: Positive | None = None
    normal_zarr_group: str | int | None = None


class _Paths(BaseModel):
    lasagna: str | None = None


class _ScrollPaths(BaseModel):
    paths: _Paths | None = None


class _Group(BaseModel):
    zarr: str
    scaledown: int = Field(ge=0, le=64)
    channels: list[str] | None = None


class _Content(BaseModel):
    version: int = Field(default=1, ge=1, le=3)
    groups: dict[str, _Group]
    source_to_base: Positive | None = None
    base_shape_zyx: Sides | None = None
    grad_mag_encode_scale: Positive | None = None
    grad_mag_factor: Positive | None = None
    provenance: str | None = None


@dataclass(frozen=True)
class Entry:
    """One channel of a manifest."""

    name: str
    array: Place
    index: int
    siblings: int
    """The number of channels in the array, this one included."""
    scaledown: int


@dataclass(frozen=True)
class Manifest:
    path: Place
    """The file, or for schema 3 the store."""
    content: _Content

    @property
    def folder(self) -> Place:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def entries(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for key, group in self.content.groups.items():
            array = _joined(self.folder, group.zarr)
            names = group.channels or [key]
            for index, name in enumerate(names):
                if name in entries or not re.fullmatch(r"\w[\w. -]*", name):
                    raise BrickpoolError(
                        f"{self.path} has a bad or repeated channel {name!r:.80}. {_REMEDY}"
                    )
                entries[name] = Entry(name, array, index, len(names), group.scaledown)
        return entries

    def spacing(self, entry: Entry, level: str | None, shape: Shape) -> float:
        """Give the base voxels per voxel of `shape`, which is a `level` of the entry's store."""
        own, to_base = entry.array.name, self.content.source_to_base or 1
        are_numbers = level is not None and level.isdecimal() and own.isdecimal()
        coarser = 2.0 ** min(int(level or 0) - int(own), 64) if are_numbers else 1
        as_exponent, as_factor = (
            to_base * coarser * n for n in (2**entry.scaledown, entry.scaledown)
        )
        if (base := self.content.base_shape_zyx) is None:
            # One early writer stored the factor.
            is_factor = own.isdecimal() and 2 ** min(int(own), 64) == entry.scaledown
            return float(as_factor if is_factor else as_exponent)
        for spacing in filter(None, (as_exponent, as_factor)):
            if all(abs(math.ceil(b / spacing) - s) <= 1 for b, s in zip(base, shape, strict=True)):
                return float(spacing)
        raise BrickpoolError(
            f"{self.path} puts {entry.name} at {as_exponent:g} base voxels to a voxel, but a base "
            f"of {format_shape(base)} does not give {format_shape(shape)} then. {_REMEDY}"
        )

    def identity(self) -> str:
        """Give the name of this dataset's folder in the fitter's cache."""
        file = self.path / ".zattrs" if self.path.is_dir() else self.path
        if self.content.provenance and self.content.provenance.strip():
            record = read_json_object(self.folder / self.content.provenance)
            run = record.get("run_uuid")
            is_ours = record.get("manifest") in (None, file.name)
            if is_ours and isinstance(run, str) and _IDENTITY.fullmatch(run):
                return run
        return f"sha256-{hashlib.sha256(read_small_file(file)).hexdigest()}"


def is_manifest(path: Place) -> bool:
    return path.name.lower().endswith(MANIFEST_SUFFIX) or _EMBEDDED in ome.attributes(path)


def read_manifest(path: Place) -> Manifest:
    content = ome.attributes(path)[_EMBEDDED] if path.is_dir() else read_json_object(path)
    manifest = Manifest(path, validated(_Content, content, path, _REMEDY))
    # A null base shape means that there is none to check against. No default takes its place.
    stated = {key: each for key, each in content.items() if (key, each) != ("base_shape_zyx", None)}
    check_calibration_keys(stated, _MANIFEST_CALIBRATION, path)
    return manifest


def dataset_folders(folder: Place) -> list[Place]:
    """List `folder`, and the dataset's root too if `folder` is its inputs folder."""
    return [folder, folder.parent] if folder.name == INPUTS else [folder]


def manifests_in(folder: Place) -> list[Place]:
    paths = (folder / name for name in folder_names(folder) if name[0] != ".")
    return [
        p for p in paths if p.name.lower().endswith((MANIFEST_SUFFIX, ".zarr")) and is_manifest(p)
    ]


def read_scroll_file(folder: Place) -> ScrollFile | None:
    """Read the `spiral-scroll.json` that describes the sidecars or stores in `folder`, if any."""
    if (path := find_scroll_file(folder)) is None:
        return None
    content = read_json_object(path)
    check_calibration_keys(content, ScrollFile.model_fields, path)
    return validated(ScrollFile, content, path, _REMEDY)


def find_scroll_file(folder: Place) -> Place | None:
    """Find `spiral-scroll.json` in the dataset's root, or higher if it names this manifest."""
    near = dataset_folders(folder)
    for root in near:
        if has_entry(root / SCROLL_FILE):
            return root / SCROLL_FILE
    # A server may refuse the folders above, so it is asked only where a manifest gives a reason.
    if isinstance(folder, Path) or manifests_in(folder):
        for root in folder.parents[len(near) - 1 : _LEVELS_BELOW_ROOT]:
            if (path := named_manifest(root)) and _describes(path, folder):
                return root / SCROLL_FILE
    return None


def named_manifest(folder: Place) -> Place | None:
    """Return the manifest that `paths.lasagna` names in the `spiral-scroll.json` in `folder`.

    None if it names none, or one that is not there: users often keep only the sidecars.
    """
    if not has_entry(file := folder / SCROLL_FILE):
        return None
    paths = validated(_ScrollPaths, read_json_object(file), file, _REMEDY).paths
    if not (name := paths and paths.lasagna and paths.lasagna.strip()):
        return None
    return path if has_entry(path := _joined(folder, name)) else None


def check_calibration_keys(content: dict[str, Any], keys: Collection[str], path: Place) -> None:
    """Refuse one of `keys` that is null or misspelt, since a default would take its place."""
    wanted = {_letters(key): key for key in keys}
    missing = [letters for letters, key in wanted.items() if key not in content]
    for key, value in content.items():
        if key in keys:
            if value is None:
                raise BrickpoolError(f"{path} gives null for {key}. Give its value, or remove it.")
            continue
        candidates = [_letters(key)] if _letters(key) in wanted else missing
        if meant := difflib.get_close_matches(_letters(key), candidates, 1, _NEARLY_THE_SAME):
            raise BrickpoolError(
                f"{path} has the key {key!r:.80}, which is nearly {wanted[meant[0]]}. Correct its "
                "spelling, or remove it."
            )


def _letters(key: str) -> str:
    return re.sub(r"[\W_]", "", key.casefold())


def _joined(folder: Place, relative: str) -> Place:
    """Join a relative path to `folder`, accepting the backslashes that Windows writes."""
    return tidied(folder / PurePosixPath(relative.replace("\\", "/")))


def _describes(manifest: Place, folder: Place) -> bool:
    """Whether `folder` holds the manifest, or a store that it lists."""
    if folder == manifest.parent:
        return True
    entries = read_manifest(manifest).entries.values()
    return any(folder in entry.array.parents[:2] for entry in entries)
