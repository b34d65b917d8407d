"""Open a Zarr store, or the fields of a dataset of stores."""

from collections.abc import Callable
from functools import cache

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.io.paths import Place
from napari_brickpool.io.zarr import ome
from napari_brickpool.io.zarr.volume import ZarrVolume
from napari_brickpool.sources.channels import channels_of, dataset_channels
from napari_brickpool.sources.datasets import NORMALS, Dataset, ZarrField
from napari_brickpool.sources.zarr_source import ZarrSource


def source_of_store(place: Place) -> ZarrSource:
    """Of an array, or of a store's finest level."""
    array = ome.find_array(place, None)
    store = array.parent if ome.is_level(array) else array
    if store.name.isdecimal() and ome.is_node(store.parent):  # one image of a container
        store = store.parent
    return ZarrSource(store, channels_of(ZarrVolume(array)))


def field_opener() -> Callable[[Dataset, ZarrField], ZarrSource]:
    """The function opens an array once, however many fields share it."""
    opened = cache(lambda array: ZarrVolume(ome.find_array(array, None)))

    def open_field(dataset: Dataset, field: ZarrField) -> ZarrSource:
        if field.name == NORMALS and len(field.entries) < 2:
            raise BrickpoolError(
                f"{dataset.path} has {field.entries[0].name}, but not the other of nx and ny. "
                "Add that store."
            )
        volumes = {entry.array: opened(entry.array) for entry in field.entries}
        return ZarrSource(field.store, dataset_channels(field, volumes))

    return open_field
