"""The fields of a dataset that is still in Zarr, and what their sidecars are called."""

import re
from dataclasses import dataclass, replace

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.formats import ome
from napari_brickpool.formats.manifest import (
    INPUTS,
    Entry,
    Manifest,
    is_manifest,
    manifests_in,
    read_manifest,
    read_scroll_file,
)
from napari_brickpool.formats.places import Place, folder_names

NORMALS, DISTANCE = "normals", "surf_sdt"

_STORE = re.compile(r"(?:[^.].*[_.-])?(nx|ny|grad_mag|surf_sdt)(?:\.ome)?\.zarr")


@dataclass(frozen=True)
class ZarrField:
    name: str
    entries: tuple[Entry, ...]
    """One for each channel of its sidecar."""

    @property
    def group(self) -> str:
        name = self.entries[0].array.name
        return name if name.isdecimal() else str(self.entries[0].scaledown)

    @property
    def store(self) -> Place:
        array = self.entries[0].array
        stores = [path for path in (array, *array.parents[:2]) if path.suffix == ".zarr"]
        return stores[0] if stores else array.parent if array.name.isdecimal() else array

    def usual_name(self, shares_its_store: bool) -> str:
        stem, dot, suffixes = self.store.name.partition(".")
        channel = f"_{self.entries[0].name}" if shares_its_store else ""
        pair = "_pair" if self.name == NORMALS else ""
        return f"{stem}{channel}{dot}{suffixes}.respool_g{self.group}{pair}"


@dataclass(frozen=True)
class Dataset:
    path: Place
    fields: tuple[ZarrField, ...]
    manifest: Manifest | None

    def sidecar_name(self, field: ZarrField) -> str:
        """The normals keep the store's own name, even where other fields share it."""
        is_shared = sum(other.store == field.store for other in self.fields) > 1
        return field.usual_name(is_shared and field.name != NORMALS)


def find_dataset(path: Place, level: str | None) -> Dataset | None:
    """None unless `path` is a manifest, a schema 3 store, or a folder of those or of stores."""
    if is_manifest(path) and path.exists():
        paths, folders = [path], [path.parent]
    elif path.is_dir() and not ome.is_node(path):
        folders = [folder for folder in (path, path / INPUTS) if folder.is_dir()]
        paths = [each for folder in folders for each in manifests_in(folder)]
    else:
        return None
    if len(paths) > 1:
        listing = "".join(f"\n  {each}" for each in paths)
        raise BrickpoolError(f"{path} holds {len(paths)} manifests. Give one of them:{listing}")
    manifest = read_manifest(paths[0]) if paths else None
    entries = manifest.entries if manifest else {}
    if level is not None:
        entries = {name: _at_level(entry, level) for name, entry in entries.items()}
    if paths != [path]:
        # A manifest says which run's stores are meant, but never lists the distance.
        wanted = {DISTANCE} - entries.keys() if manifest else {"nx", "ny", "grad_mag", DISTANCE}
        entries |= _by_store_names(folders, wanted, level)
    if not entries:
        return None
    pair = tuple(entries.pop(name) for name in ("nx", "ny") if name in entries)
    fields = [ZarrField(name, (entry,)) for name, entry in entries.items()]
    if pair:
        fields.insert(0, ZarrField(NORMALS, pair))
    return Dataset(path, tuple(fields), manifest)


def _at_level(entry: Entry, level: str) -> Entry:
    store = entry.array.parent if entry.array.name.isdecimal() else entry.array
    return replace(entry, array=store / level)


def _by_store_names(folders: list[Place], wanted: set[str], level: str | None) -> dict[str, Entry]:
    stores: dict[str, Place] = {}
    for store in (folder / name for folder in folders for name in folder_names(folder)):
        match = _STORE.fullmatch(store.name)
        if match and match[1] in wanted and (other := stores.setdefault(match[1], store)) != store:
            raise BrickpoolError(
                f"Both {other} and {store} hold {match[1]}. Give a manifest, or the stores."
            )
    entries = {}
    for name, store in stores.items():
        own_level = None if name == DISTANCE else level
        if name != DISTANCE and level is None and (scroll := read_scroll_file(store.parent)):
            own_level = str("4" if scroll.normal_zarr_group is None else scroll.normal_zarr_group)
        array = store if own_level is None or ome.is_array(store) else store / own_level
        entries[name] = Entry(name, array if own_level else ome.find_array(store, None), 0, 1, 0)
    return entries
