"""Open Zarr stores, alone or as the fields of a dataset, without packing them."""

from collections.abc import Callable
from functools import cache

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place
from napari_brickpool.io.volume import channels_of
from napari_brickpool.io.zarr import ome
from napari_brickpool.io.zarr.volume import ZarrVolume
from napari_brickpool.sources.datasets import NORMALS, Dataset, ZarrField, dataset_channels
from napari_brickpool.sources.volume_source import VolumeSource


def source_of_store(place: Place) -> VolumeSource:
    """Open a Zarr array, or the finest level of a store."""
    array = ome.find_array(place, None)
    store = array.parent if ome.is_level(array) else array
    if store.name.isdecimal() and ome.is_node(store.parent):  # one image of a container
        store = store.parent
    return VolumeSource(store, channels_of(ZarrVolume(array)))


def field_opener() -> Callable[[Dataset, ZarrField], VolumeSource]:
    """Return a function that opens a dataset's fields, and opens each shared array only once."""
    opened = cache(lambda array: ZarrVolume(ome.find_array(array, None)).at(None))

    def open_field(dataset: Dataset, field: ZarrField) -> VolumeSource:
        if field.name == NORMALS and len(field.entries) < 2:
            raise BrickpoolError(
                f"{dataset.path} has {field.entries[0].name}, but not the other of nx and ny. "
                "Add that store."
            )
        volumes = {entry.array: opened(entry.array) for entry in field.entries}
        return VolumeSource(field.store, dataset_channels(field, volumes))

    return open_field
