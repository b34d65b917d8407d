"""List a folder's sidecars and its unpacked stores, without reading a table or a chunk."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Shape
from napari_brickpool.io.manifest import MANIFEST_SUFFIX
from napari_brickpool.io.paths import Place
from napari_brickpool.io.zarr import ome
from napari_brickpool.model.kinds import Kind
from napari_brickpool.sources.alignment import whole_ratio
from napari_brickpool.sources.datasets import (
    Dataset,
    ZarrField,
    datasets_beside_sidecars,
    find_dataset,
)
from napari_brickpool.sources.sidecar_search import Outline, sidecars_in

Unpacked = tuple[Dataset, ZarrField]


@dataclass(frozen=True)
class Contents:
    sidecars: list[Outline]
    unpacked: list[Unpacked]
    problems: tuple[str, ...] = ()

    @classmethod
    def of(cls, place: Place) -> Self:
        if place.name.lower().endswith(MANIFEST_SUFFIX):
            return cls._of_manifest(place)
        sidecars = list(map(Outline.of, sidecars_in(place)))
        if not sidecars:
            return cls([], _fields_of([find_dataset(place, None)]))
        if sidecars[0].folder == place:
            return cls(sidecars, [])
        try:
            datasets = datasets_beside_sidecars(place, set().union(*(s.stores for s in sidecars)))
        except BrickpoolError as error:
            return cls(sidecars, [], (str(error),))
        # People often keep a manifest, and delete its stores.
        unpacked = [
            (dataset, field)
            for dataset, field in _fields_of(datasets)
            if not any(each.holds(field, dataset) for each in sidecars) and field.store.is_dir()
        ]
        return cls(sidecars, unpacked)

    @classmethod
    def _of_manifest(cls, path: Place) -> Self:
        """List a manifest's stores. A sidecar takes the place of a store that was deleted."""
        fields = _fields_of([find_dataset(path, None)])
        gone = [(dataset, field) for dataset, field in fields if not field.store.is_dir()]
        beside = list(map(Outline.of, sidecars_in(path.parent))) if gone else []
        sidecars = [each for each in beside if any(each.holds(f, d) for d, f in gone)]
        unpacked = [(d, f) for d, f in fields if not any(each.holds(f, d) for each in sidecars)]
        return cls(sidecars, unpacked)

    def shapes(self) -> Iterator[tuple[Kind, Shape]]:
        yield from ((each.kind, each.meta.array_shape) for each in self.sidecars if each.meta)
        yield from store_shapes(field for _, field in self.unpacked)


def store_shapes(fields: Iterable[ZarrField]) -> Iterator[tuple[Kind, Shape]]:
    """Yield the kind and shape of each field whose Zarr header can be read."""
    for field in fields:
        with suppress(BrickpoolError):
            yield field.kind, ome.array_shape(ome.find_array(field.entries[0].array, None))


def roi_frame(own: Shape, fields: Iterable[tuple[Kind, Shape]]) -> Shape:
    """Choose the shape whose voxels a dataset's regions count, for a field of the shape `own`.

    It is that of the normals, or else of the gradient magnitude, or else of the coarsest field.
    """
    aligned = [(kind, s) for kind, s in fields if whole_ratio(own, s) or whole_ratio(s, own)]
    fitted = (s for k in Kind if k.defines_frame for kind, s in aligned if kind is k)
    return next(fitted, None) or min([own, *(shape for _, shape in aligned)], key=math.prod)


def _fields_of(datasets: Iterable[Dataset | None]) -> list[Unpacked]:
    """List each field once, however many manifests name it."""
    pairs = ((dataset, field) for dataset in filter(None, datasets) for field in dataset.fields)
    return list({field: (dataset, field) for dataset, field in pairs}.values())
