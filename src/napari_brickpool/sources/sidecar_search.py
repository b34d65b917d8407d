"""Find the sidecars in a folder, and what they were packed from, without opening their tables."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from napari_brickpool.core.cancellation import side_by_side
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.atomic_write import set_aside
from napari_brickpool.io.files import read_json_object
from napari_brickpool.io.manifest import INPUTS, named_manifest
from napari_brickpool.io.paths import Place, PlaceLike, folder_names, has_entry
from napari_brickpool.io.remote.address import Address
from napari_brickpool.io.sidecar.meta import FORMAT, WIDE_FORMAT, SidecarMeta, parse_meta
from napari_brickpool.io.sidecar.reader import COORDS, META, channel_file, sidecar_folder
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind, named_kind
from napari_brickpool.sources.datasets import Dataset, ZarrField
from napari_brickpool.sources.provenance import has_usual_name, packed_from, path_from_store

CACHE_FOLDER = "lasagna"
"""The folder in the fitter's cache that holds one folder of sidecars for each run."""

# Only these lead further down, which keeps the search out of Zarr stores and home folders.
_WAYPOINTS = (INPUTS, "vc3d", "spiral", CACHE_FOLDER)
_MAX_DEPTH = 5
_MOST_REMOTE_FOLDERS = 64
"""Past this many subfolders, only those with a sidecar's usual name are searched."""
_UNNAMED = ([""], ["", ""])
"""The channel names to try for a sidecar that states none: one channel, then two."""
_OWN_FORMATS = (FORMAT, WIDE_FORMAT, "compact_patch_normals")


@dataclass(frozen=True)
class Outline:
    """What a sidecar's name and `meta.json` say about it, before it is opened."""

    folder: Place
    meta: SidecarMeta | None
    """None if `meta.json` cannot be read."""

    @classmethod
    def of(cls, folder: Place) -> Self:
        try:
            return cls(folder, parse_meta(read_json_object(folder / META), folder / META))
        except BrickpoolError:  # opening the sidecar reports the cause
            return cls(folder, None)

    @property
    def channel_names(self) -> list[str]:
        return self.meta.stated_names if self.meta else []

    @property
    def kind(self) -> Kind:
        if self.meta and self.meta.extras.voxels:
            return Kind.SCALAR
        names = self.channel_names
        guesses = (
            named_kind(each, [self.folder.name]) for each in ([names] if names else _UNNAMED)
        )
        return next(filter(None, guesses), Kind.SCALAR)

    @property
    def stores(self) -> set[str]:
        """The names of the stores that it was packed from, by its record or by its own name."""
        sources = (*packed_from(self.folder, self.meta), *packed_from(self.folder, None))
        return {path_from_store(path)[0] for path, _ in sources}

    def holds(self, field: ZarrField, dataset: Dataset) -> bool:
        """Whether this sidecar was packed from `field`, at any level."""
        first, stem = field.entries[0], self.folder.name.partition(".respool")[0]
        own = {(_without_level(path), index) for path, index in packed_from(self.folder, self.meta)}
        is_named_so = stem == dataset.sidecar_name(field).partition(".respool")[0]
        return is_named_so or (_without_level(str(first.array)), first.index) in own


def _without_level(path: str) -> str:
    return re.sub(r"/\d+$", "", "/".join(path_from_store(path)))


def holds_sidecars(path: PlaceLike) -> bool:
    """Test cheaply for sidecars at `path`. Broken ones count, so that opening reports them."""
    try:
        return any(_sidecars_under(sidecar_folder(path)))
    except BrickpoolError:
        return False


def sidecars_in(folder: Place) -> list[Place]:
    """List `folder` if it is a sidecar, or else those in it, below it or beside its manifest."""
    if not folder.is_dir() or (folder.suffix == ".zarr" and not is_sidecar(folder)):
        return []
    found = list(_sidecars_under(folder))
    if found != [folder]:
        with suppress(BrickpoolError):  # the search for stores, or for units, reports it
            if manifest := named_manifest(folder):
                found += [each for each in _sidecars_under(manifest.parent) if each not in found]
    is_look_alike = not found and has_entry(folder / META) and not ome.is_node(folder)
    return [folder] if is_look_alike else found  # opening it reports its real format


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
    """Yield the subfolders that may be sidecars or hold them."""
    for name in folder_names(folder):
        child = folder / name
        replaced = folder / name[1:].rpartition(".")[0]
        if child == set_aside(replaced) and not os.path.lexists(replaced):
            yield replaced
        elif not name.startswith(".") and (
            has_usual_name(child)  # keep dead links and locked folders, to report them
            or (os.access(child, os.R_OK) and child.is_dir())
        ):
            yield child


def _remote_children(folder: Address) -> list[Address]:
    names = (name for name in folder_names(folder) if name[0] != "." and not name.endswith(".zarr"))
    children = [folder / name for name in names if (folder / name).is_dir()]
    if len(children) > _MOST_REMOTE_FOLDERS:
        children = [c for c in children if has_usual_name(c) or c.name in _WAYPOINTS]
    side_by_side(Address.listing, children)  # prefetch: listings answer most later probes
    return children


def is_sidecar(folder: Place) -> bool:
    if has_usual_name(folder):
        return True
    if any(has_entry(folder / name) for name in (COORDS, channel_file(0))):
        return True
    if isinstance(folder, Path) and has_entry(set_aside(folder)) and not has_entry(folder):
        return True  # it was set aside, and opening it reports that
    if not has_entry(folder / META):
        return False
    try:
        return read_json_object(folder / META).get("format") in _OWN_FORMATS
    except BrickpoolError:
        return False
