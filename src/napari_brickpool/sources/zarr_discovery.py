"""The fields of a Zarr store, or of a dataset of stores."""

from functools import cache

from napari_brickpool.errors import BrickpoolError, Cancelled
from napari_brickpool.formats import ome
from napari_brickpool.formats.places import Place
from napari_brickpool.sources.channels import channels_of, dataset_channels, open_zarr
from napari_brickpool.sources.datasets import NORMALS, Dataset, find_dataset
from napari_brickpool.sources.zarr_source import ZarrSource


def zarr_sources(place: Place) -> tuple[list[ZarrSource], list[str]] | None:
    """Those that open, and why others do not. None if there is no Zarr at `place`."""
    if dataset := find_dataset(place, None):
        return _of_dataset(dataset)
    if ome.is_node(place) or ome.is_node(place.parent):
        return [source_of_array(ome.find_array(place, None))], []
    return None


def source_of_array(array: Place) -> ZarrSource:
    return ZarrSource(array.parent if ome.is_level(array) else array, channels_of(open_zarr(array)))


def _of_dataset(dataset: Dataset) -> tuple[list[ZarrSource], list[str]]:
    sources, problems = [], []
    opened = cache(lambda array: open_zarr(ome.find_array(array, None)))
    for field in dataset.fields:
        try:
            if field.name == NORMALS and len(field.entries) < 2:
                raise BrickpoolError(
                    f"{dataset.path} has {field.entries[0].name}, but not the other of nx and ny. "
                    "Add that store."
                )
            volumes = {entry.array: opened(entry.array) for entry in field.entries}
            sources.append(ZarrSource(field.store, dataset_channels(field, volumes)))
        except Cancelled:
            raise
        except BrickpoolError as error:
            problems.append(str(error))
    return sources, problems
