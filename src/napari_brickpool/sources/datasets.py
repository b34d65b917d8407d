"""Find the fields of a dataset that is still in Zarr, and name their sidecars."""

import re
from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.manifest import (
    INPUTS,
    Entry,
    Manifest,
    is_manifest,
    manifests_in,
    named_manifest,
    read_manifest,
    read_scroll_file,
)
from napari_brickpool.io.paths import Place, folder_names
from napari_brickpool.io.volume import Channel, Volume, channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind, kind_called
from napari_brickpool.model.names import Naming

NORMALS, DISTANCE = "normals", "surf_sdt"

_STORE = re.compile(r"(?:[^.].*[_.-])?(nx|ny|grad_mag|surf_sdt)(?:\.ome)?\.zarr")


@dataclass(frozen=True)
class ZarrField:
    name: str
    entries: tuple[Entry, ...]
    """One manifest entry for each channel."""

    @property
    def kind(self) -> Kind:
        return kind_called(self.name) or Kind.SCALAR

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
        """Name a field's sidecar. Normals keep the store's name even if other fields share it."""
        is_shared = sum(other.store == field.store for other in self.fields) > 1
        return field.usual_name(is_shared and field.name != NORMALS)

    def naming(self, field: ZarrField) -> Naming:
        channels = [entry.name for entry in field.entries]
        return Naming(self.sidecar_name(field), field.kind, channels)


def find_dataset(path: Place, level: str | None) -> Dataset | None:
    """Open a manifest, a schema 3 store, or a folder of those or of stores. Else return None."""
    paths, folders = _manifests_and_folders(path)
    if len(paths) > 1:
        listing = "".join(f"\n  {each}" for each in paths)
        raise BrickpoolError(f"{path} holds {len(paths)} manifests. Give one of them:{listing}")
    return _dataset(path, read_manifest(paths[0]) if paths else None, folders, level, ())


def datasets_beside_sidecars(path: Place, packed: Container[str]) -> list[Dataset]:
    """Find the dataset of each manifest, as `find_dataset` does for one.

    The stores named in `packed` have sidecars, and are left out unless a manifest lists them.
    """
    manifests: list[Manifest | None] = []
    folders: list[Place] = []
    with suppress(BrickpoolError):  # the search for units reports a broken file
        paths, folders = _manifests_and_folders(path)
        manifests = list(map(read_manifest, paths))
    found = (_dataset(path, each, folders, None, packed) for each in manifests or [None])
    return list(filter(None, found))


def _manifests_and_folders(path: Place) -> tuple[list[Place], list[Place]]:
    """Find the manifests at `path`, and the folders to search for stores that none lists."""
    if is_manifest(path) and path.exists():
        return [path], []
    if not path.is_dir() or ome.is_node(path):
        return [], []
    folders = [folder for folder in (path, path / INPUTS) if folder.is_dir()]
    if (named := named_manifest(path)) is not None:
        return [named], list(dict.fromkeys([*folders, named.parent]))
    return [each for folder in folders for each in manifests_in(folder)], folders


def _dataset(
    path: Place,
    manifest: Manifest | None,
    folders: list[Place],
    level: str | None,
    skipped: Container[str],
) -> Dataset | None:
    entries = manifest.entries if manifest else {}
    if level is not None:
        entries = {name: _at_level(entry, level) for name, entry in entries.items()}
    # A manifest says which run's stores are meant, but never lists the distance.
    wanted = {DISTANCE} - entries.keys() if manifest else {"nx", "ny", "grad_mag", DISTANCE}
    stores = (folder / name for folder in folders for name in folder_names(folder))
    entries |= _by_store_names([each for each in stores if each.name not in skipped], wanted, level)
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


def _by_store_names(paths: list[Place], wanted: set[str], level: str | None) -> dict[str, Entry]:
    stores: dict[str, Place] = {}
    for store in paths:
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


def dataset_channels(zarr_field: ZarrField, volumes: Mapping[Place, Volume]) -> list[Channel]:
    channels = []
    for entry in zarr_field.entries:
        volume = volumes[entry.array]
        if volume.channels != entry.siblings:
            raise BrickpoolError(
                f"{entry.array} has {volume.channels} channel(s), but should have "
                f"{entry.siblings}. Check the manifest against it."
            )
        own = channels_of(volume)[entry.index]
        says_what_it_is = re.search(rf"(?<![a-z]){re.escape(entry.name)}(?![a-z])", own.name)
        channels.append(own if says_what_it_is else replace(own, name=entry.name))
    return channels
