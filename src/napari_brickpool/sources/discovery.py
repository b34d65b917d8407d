"""Find the fields in a sidecar, a `lasagna_inputs` folder, a dataset root or a cache folder."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats.files import PathLike, folder_names, read_json_object
from napari_brickpool.formats.manifest import INPUTS
from napari_brickpool.formats.publishing import set_aside
from napari_brickpool.formats.sidecar import (
    COORDS,
    META,
    TABLE,
    Sidecar,
    channel_file,
    open_sidecar,
    sidecar_folder,
)
from napari_brickpool.formats.sidecar_meta import FORMAT
from napari_brickpool.sources.constant_search import constants_of
from napari_brickpool.sources.constants import Constants
from napari_brickpool.sources.kinds import Kind, guess_kind, without_kind_words

CACHE_FOLDER = "lasagna"
"""It holds one folder of sidecars for each run."""

# Only these lead further down, which keeps the search out of Zarr stores and home folders.
_WAYPOINTS = (INPUTS, "vc3d", "spiral", CACHE_FOLDER)
_MAX_DEPTH = 5
_SIDECAR_NAME = re.compile(r".*\.respool_g\d+(_pair)?|(normals|grad_mag|surf_sdt)_g\d+")
_NAME_SUFFIX = re.compile(r"(\.ome)?(\.zarr)?(\.respool)?(_g\d+)?(_pair)?$")
_OWN_FORMATS = (FORMAT, "compact_patch_normals")


@dataclass(frozen=True)
class FoundField:
    sidecar: Sidecar
    kind: Kind
    is_named: bool
    """Whether its own path was given, and not a folder above it."""

    def of_kind(self, kind: Kind) -> "FoundField":
        """Each is made once, because it looks through the folders for its constants."""
        return (
            self if kind is self.kind else self._others.setdefault(kind, replace(self, kind=kind))
        )

    @cached_property
    def _others(self) -> dict[Kind, "FoundField"]:
        return {}

    @cached_property
    def constants(self) -> Constants:
        return constants_of(self.sidecar, self.kind)

    @property
    def name(self) -> str:
        """A short name for layers, such as "normals (las_008)"."""
        stem = _NAME_SUFFIX.sub("", self.sidecar.path.name)
        if self.kind is Kind.SCALAR:
            return stem or self.sidecar.path.name
        dataset = without_kind_words(stem, self.kind).strip("_-. ")
        return f"{self.kind.label} ({dataset})" if dataset else self.kind.label


@dataclass(frozen=True)
class Findings:
    fields: tuple[FoundField, ...]
    problems: tuple[str, ...]
    """Why other sidecars beside those did not open."""


def find_fields(*paths: PathLike) -> Findings:
    """Open every sidecar at or under `paths`, normals first. Raises unless one opens."""
    findings = search_fields(*paths)
    if not findings.fields:
        raise BrickpoolError("\n".join(findings.problems))
    return findings


def search_fields(*paths: PathLike) -> Findings:
    fields, problems = [], []
    given = [sidecar_folder(path) for path in paths]
    folders = [folder for top in given for folder in _search(top)]
    # Reversed twice, so that a sidecar reached by two links keeps its first name.
    for folder in reversed({folder.resolve(): folder for folder in reversed(folders)}.values()):
        try:
            sidecar = open_sidecar(folder)
            fields.append(FoundField(sidecar, guess_kind(sidecar), folder in given))
        except BrickpoolError as error:
            problems.append(str(error))
    fields.sort(key=lambda field: (field.sidecar.path.parent, list(Kind).index(field.kind)))
    return Findings(tuple(fields), tuple(problems))


def find_one_field(path: PathLike) -> FoundField:
    """The field at `path`, which must leave no choice."""
    folders = _search(sidecar_folder(path))
    if len(folders) > 1:
        listing = "".join(f"\n  {folder}" for folder in folders)
        raise BrickpoolError(f"{path} holds {len(folders)} sidecars. Give one of them:{listing}")
    return find_fields(folders[0]).fields[0]


def holds_sidecars(path: PathLike) -> bool:
    """A cheap test that reads no table. Broken sidecars count, so that they can be explained."""
    try:
        return any(_sidecars_under(sidecar_folder(path)))
    except BrickpoolError:
        return False


def _search(folder: Path) -> list[Path]:
    if found := list(_sidecars_under(folder)):
        return found
    if os.path.lexists(folder / META):
        return [folder]  # opening it says what it is instead
    raise BrickpoolError(
        f"{folder} holds no sidecar (a folder with {META}, {TABLE} and {channel_file(0)}). "
        "Give a sidecar, a lasagna_inputs folder, a dataset root or a cache folder. Zarr stores "
        "must be packed first (brickpool pack)."
    )


def _sidecars_under(folder: Path, depth: int = 0) -> Iterator[Path]:
    if is_sidecar(folder):
        yield folder
        return
    for name in folder_names(folder):
        child = folder / name
        replaced = folder / name[1:].rpartition(".")[0]
        if child == set_aside(replaced) and not os.path.lexists(replaced):
            yield replaced  # opening it says where it went
        elif name.startswith(".") or not os.access(child, os.R_OK) or not child.is_dir():
            if _SIDECAR_NAME.fullmatch(name) and not name.startswith("."):
                yield child  # a dead link or a locked folder deserves its error
        elif is_sidecar(child):
            yield child
        elif depth < _MAX_DEPTH and (name in _WAYPOINTS or folder.name == CACHE_FOLDER):
            yield from _sidecars_under(child, depth + 1)


def is_sidecar(folder: Path) -> bool:
    if any(os.path.lexists(folder / name) for name in (COORDS, channel_file(0))):
        return True
    if _SIDECAR_NAME.fullmatch(folder.name):
        return True
    try:
        return read_json_object(folder / META).get("format") in _OWN_FORMATS
    except BrickpoolError:
        return False
