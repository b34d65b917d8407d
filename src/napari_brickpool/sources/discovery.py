"""Find the fields in a sidecar, a store, a dataset or a cache folder, local or remote."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from napari_brickpool.errors import BrickpoolError, Cancelled
from napari_brickpool.formats import ome
from napari_brickpool.formats.files import read_json_object
from napari_brickpool.formats.manifest import INPUTS, MANIFEST_SUFFIX
from napari_brickpool.formats.places import (
    Place,
    PlaceLike,
    folder_names,
    has_entry,
    no_such_place,
    user_place,
)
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
from napari_brickpool.interruption import side_by_side
from napari_brickpool.remote.address import Address
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.constant_search import constants_of_source
from napari_brickpool.sources.constants import Constants
from napari_brickpool.sources.datasets import find_dataset
from napari_brickpool.sources.kinds import Kind, guess_kind, kind_called, without_kind_words

if TYPE_CHECKING:
    from napari_brickpool.sources.zarr_source import ZarrSource

CACHE_FOLDER = "lasagna"
"""It holds one folder of sidecars for each run."""

# Only these lead further down, which keeps the search out of Zarr stores and home folders.
_WAYPOINTS = (INPUTS, "vc3d", "spiral", CACHE_FOLDER)
_MAX_DEPTH = 5
_MOST_REMOTE_FOLDERS = 64
"""Where there are more, only those with a sidecar's usual name are looked into."""
_SIDECAR_NAME = re.compile(r".*\.respool_g\d+(_pair)?|(normals|grad_mag|surf_sdt)_g\d+")
_NAME_SUFFIX = re.compile(r"(\.ome)?(\.zarr)?(\.respool)?(_g\d+)?(_pair)?$")
_OWN_FORMATS = (FORMAT, "compact_patch_normals")


@dataclass(frozen=True)
class FoundField:
    source: BrickSource
    kind: Kind
    is_named: bool
    """Whether its own path was given, and not a folder above it."""
    is_ct: bool = False
    """Whether it lies under the others, as their background."""
    found_in: Place | None = None
    """Of a Zarr field, what was opened: its store alone may lack a channel or name no level."""

    @property
    def opened_as(self) -> tuple[Place, str | None]:
        """The path and the field's name that open it again."""
        if self.found_in is None or self.is_named:
            return self.found_in or self.source.path, None
        return self.found_in, str(cast("ZarrSource", self.source).kind)

    def of_kind(self, kind: Kind) -> "FoundField":
        """Each is made once, because it looks through the folders for its constants."""
        if kind not in self._kinds:
            other = self._kinds[kind] = replace(self, kind=kind)
            vars(other)["_kinds"] = self._kinds
        return self._kinds[kind]

    @cached_property
    def _kinds(self) -> dict[Kind, "FoundField"]:
        return {self.kind: self}

    @cached_property
    def constants(self) -> Constants:
        return constants_of_source(self.source, self.kind)

    @property
    def sidecar(self) -> Sidecar:
        """For work that needs one."""
        if not isinstance(self.source, Sidecar):
            raise BrickpoolError(
                f"{self.source.path} is a Zarr store, and this needs a sidecar. Pack it first "
                "(brickpool pack)."
            )
        return self.source

    @property
    def name(self) -> str:
        """A short name for layers, such as "normals (las_008)"."""
        stem = _NAME_SUFFIX.sub("", self.source.path.name)
        if self.is_ct:
            return f"CT ({stem})"
        if self.kind is Kind.SCALAR:
            return stem or self.source.path.name
        dataset = without_kind_words(stem, self.kind).strip("_-. ")
        return f"{self.kind.label} ({dataset})" if dataset else self.kind.label


@dataclass(frozen=True)
class Findings:
    fields: tuple[FoundField, ...]
    problems: tuple[str, ...]
    """Why others beside those did not open."""


def find_fields(*paths: PlaceLike) -> Findings:
    """Open every field at or under `paths`, normals first. Raises unless one opens."""
    findings = search_fields(*paths)
    if not findings.fields:
        raise BrickpoolError("\n".join(findings.problems))
    return findings


def search_fields(*paths: PlaceLike) -> Findings:
    """Zarr stores count only where there is no sidecar."""
    fields: list[FoundField] = []
    problems: list[str] = []
    given, folders = list(map(starting_place, paths)), []
    for top in given:
        folders += (own := _search(top))
        if not own:
            stores = _zarr_fields(top)
            fields, problems = [*fields, *stores.fields], [*problems, *stores.problems]
    # Reversed twice, so that a sidecar reached by two links keeps its first name.
    for folder in reversed({folder.resolve(): folder for folder in reversed(folders)}.values()):
        try:
            sidecar = open_sidecar(folder)
            fields.append(FoundField(sidecar, guess_kind(sidecar), folder in given))
        except Cancelled:
            raise
        except BrickpoolError as error:
            problems.append(str(error))
    fields.sort(key=lambda field: (str(field.source.path.parent), list(Kind).index(field.kind)))
    return Findings(tuple(fields), tuple(problems))


def find_one_field(path: PlaceLike, name: str | None = None) -> FoundField:
    """The field at `path`. Where there are several, `name` must leave no choice."""
    top = starting_place(path)
    if name is None and len(folders := _search(top)) > 1:
        listing = "".join(f"\n  {folder}" for folder in folders)
        raise BrickpoolError(
            f"{top} holds {len(folders)} sidecars. Name a field (--field), or give one:{listing}"
        )
    findings = find_fields(top)
    fields = findings.fields if name is None else fields_called(findings, name)
    if len(fields) > 1 or (name is None and findings.problems):
        listing = "".join(f"\n  {field.name}: {field.source.path}" for field in fields)
        raise BrickpoolError(
            "\n".join(
                (f"{top} holds several fields. Name one (--field):{listing}", *findings.problems)
            )
        )
    return fields[0]


def fields_called(findings: Findings, name: str) -> list[FoundField]:
    """By their kind, as in "normals" or "grad_mag", or by their own name."""
    kind = kind_called(name)
    if named := [
        f for f in findings.fields if f.kind is kind or name in (f.name, f.source.path.name)
    ]:
        return named
    known = ", ".join(field.name for field in findings.fields)
    raise BrickpoolError(
        "\n".join((f"There is no field {name!r}, only: {known}.", *findings.problems))
    )


def starting_place(path: PlaceLike) -> Place:
    """The folder or manifest that `path` means. A file dialog can pick only a folder's file."""
    place = user_place(path)
    if place.name in ome.METADATA_FILES:
        return sidecar_folder(place.parent)
    if place.name.lower().endswith(MANIFEST_SUFFIX) and has_entry(place):
        return place
    return sidecar_folder(place)


def holds_zarr(path: PlaceLike) -> bool:
    """A cheap test, for a store or a dataset of them."""
    try:
        place = starting_place(path)
        return ome.is_node(place) or find_dataset(place, None) is not None
    except BrickpoolError:
        return False


def holds_sidecars(path: PlaceLike) -> bool:
    """A cheap test that reads no table. Broken sidecars count, so that they can be explained."""
    try:
        return any(_sidecars_under(sidecar_folder(path)))
    except BrickpoolError:
        return False


def _search(folder: Place) -> list[Place]:
    if not folder.is_dir() or (folder.suffix == ".zarr" and not is_sidecar(folder)):
        return []
    if found := list(_sidecars_under(folder)):
        return found
    is_look_alike = has_entry(folder / META) and not ome.is_node(folder)
    return [folder] if is_look_alike else []  # opening it says what it is instead


def _zarr_fields(place: Place) -> Findings:
    from napari_brickpool.sources.zarr_discovery import zarr_sources  # tensorstore starts slowly

    if (found := zarr_sources(place)) is not None:
        sources, problems = found
        fields = (
            FoundField(each, each.kind, len(sources) == 1, found_in=place) for each in sources
        )
        return Findings(tuple(fields), tuple(problems))
    if isinstance(place, Address) and place.listing() is None:
        raise no_such_place(place)
    raise BrickpoolError(
        f"{place} holds no sidecar (a folder with {META}, {TABLE} and {channel_file(0)}) and is "
        "no Zarr store. Give one of those, a lasagna_inputs folder, a dataset root or a cache "
        "folder."
    )


def _sidecars_under(folder: Place, depth: int = 0) -> Iterator[Place]:
    if is_sidecar(folder):
        yield folder
        return
    children = _remote_children(folder) if isinstance(folder, Address) else _children(folder)
    for child in children:
        if is_sidecar(child):
            yield child
        elif depth < _MAX_DEPTH and (child.name in _WAYPOINTS or folder.name == CACHE_FOLDER):
            yield from _sidecars_under(child, depth + 1)


def _children(folder: Path) -> Iterator[Path]:
    """Those that may be or hold a sidecar."""
    for name in folder_names(folder):
        child = folder / name
        replaced = folder / name[1:].rpartition(".")[0]
        if child == set_aside(replaced) and not os.path.lexists(replaced):
            yield replaced
        elif not name.startswith(".") and (
            _SIDECAR_NAME.fullmatch(name)  # a dead link or a locked folder deserves its error
            or (os.access(child, os.R_OK) and child.is_dir())
        ):
            yield child


def _remote_children(folder: Address) -> list[Address]:
    names = (name for name in folder_names(folder) if name[0] != "." and not name.endswith(".zarr"))
    children = [folder / name for name in names if (folder / name).is_dir()]
    if len(children) > _MOST_REMOTE_FOLDERS:
        children = [c for c in children if _SIDECAR_NAME.fullmatch(c.name) or c.name in _WAYPOINTS]
    side_by_side(Address.listing, children)  # which settles most later questions
    return children


def is_sidecar(folder: Place) -> bool:
    if _SIDECAR_NAME.fullmatch(folder.name):
        return True
    if any(has_entry(folder / name) for name in (COORDS, channel_file(0))):
        return True
    if isinstance(folder, Path) and has_entry(set_aside(folder)) and not has_entry(folder):
        return True  # opening it says where it went
    if not has_entry(folder / META):
        return False
    try:
        return read_json_object(folder / META).get("format") in _OWN_FORMATS
    except Cancelled:
        raise
    except BrickpoolError:
        return False
