"""`Computation`: what to compute of a loaded field. The result and its record come from it."""

import os
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_brickpool.core.region import Region
from napari_brickpool.io.export_records import RECORD_VERSION
from napari_brickpool.io.paths import Place, user_place
from napari_brickpool.model.index_lists import format_slices, pick_slices
from napari_brickpool.model.results import NamedMap, Record
from napari_brickpool.model.statistics import Options
from napari_brickpool.model.units import OF_VALUES
from napari_brickpool.sources.alignment import rescaled
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.cells import is_typed, read_cells
from napari_brickpool.sources.inputs import inputs_of

if TYPE_CHECKING:
    from napari_brickpool.fields.field import Field
    from napari_brickpool.pool.brick_pool import BrickPool


@dataclass(frozen=True, eq=False)
class Computation:
    field: "Field"
    region: Region
    options: Options
    where: "BrickPool | None" = None
    is_raw: bool = False
    """Whether it is about the stored bytes."""

    def record(self, **findings: Any) -> Record:
        """Say how the result is made, leaving out what is None. Paths are shortened on saving."""
        field, options = self.field, self.options
        record = {
            "version": RECORD_VERSION,
            **_source(field.pool),
            "kind": str(field.kind),
            "calibration": None if self.is_raw else _own_calibration(field),
            "region": _as_text(self.region),
            "dataset_region": self._dataset_region(),
            "statistic": ",".join(options.statistics),
            "axis": field.pool.storage.source.axis_names[options.axis],
            "raw": self.is_raw or None,
            "skip_no_data": None if options.skip_no_data else False,
            "where": self.where and _source(self.where),
            "slices": self._slices(),
            "offset": _offset(options.offset),
            "cells": _cells(options.cells),
            "mu": None if options.mu is None else float(options.mu),
            "voxel_size_um": field.voxel_size_um and list(field.voxel_size_um),
        }
        return {key: value for key, value in (record | findings).items() if value is not None}

    def inputs(self) -> list[Place]:
        """List the files and folders that its answer comes from."""
        pools = [self.field.pool, *([] if self.where is None else [self.where])]
        return inputs_for([pool.storage.source for pool in pools], self.options)

    def _dataset_region(self) -> str | None:
        """Give the region as the command counts it, if that differs from the field's own voxels."""
        found = self.field.pool.storage.found
        if found.opened_as[1] is None or found.roi_frame == (shape := found.source.shape):
            return None
        return _as_text(rescaled(self.region, shape, found.roi_frame, found.name))

    def _slices(self) -> str | None:
        if (slices := self.options.slices) is None:
            return None
        return format_slices(pick_slices(slices, self.region, self.options.axis))


def run_record(field: "Field", where: "BrickPool | None") -> Record:
    """Say how one run of a comparison is opened, decoded and masked."""
    own = {
        "kind": str(field.kind),
        "calibration": _own_calibration(field),
        "where": where and _source(where),
    }
    return _source(field.pool) | {key: value for key, value in own.items() if value is not None}


def inputs_for(sources: list[BrickSource], options: Options) -> list[Place]:
    """List the files and folders that an answer comes from, before any pool is loaded."""
    named = {"offset": _offset(options.offset), "cells": _cells(options.cells)}
    return [*inputs_of(sources), *_files_named(named)]


def _files_named(record: Record) -> Iterator[Path]:
    offset = record.get("offset") or {}
    for name in (offset.get("file"), record.get("cells")):
        if name and os.path.lexists(name):
            yield Path(name)
    if "made_by" in offset:
        yield from _files_named(offset["made_by"])


def _as_text(region: Region) -> str:
    return ",".join(f"{low}:{high}" for low, high in region.ends)


def _source(pool: "BrickPool") -> Record:
    """Name a pool's source. An address goes without its login and its query."""
    found = pool.storage.found
    if found.derivation is not None:
        return deepcopy(found.derivation.record)
    (place, name), options, held = found.opened_as, found.options, found.in_memory
    own = {
        "field": name,
        "layer": held.name if held and held.is_layer else None,
        "no_data": None if options.no_data == "auto" else str(options.no_data).lower(),
        "t": options.t,
        "dtype": "float32" if options.rounds else None,
    }
    return {"source": str(place)} | {key: value for key, value in own.items() if value is not None}


def _own_calibration(field: "Field") -> Record | None:
    """Give the field's calibration, or None if opening it again would give the same."""
    found = field.found.constants.calibration(field.kind) if field.kind in OF_VALUES else None
    scale = float(own.scale) if (own := field.codec.calibration) else 1.0
    return None if scale == (found.scale if found else 1) else {"scale": scale, "unit": field.unit}


def _offset(offset: Any) -> Record | None:
    if isinstance(offset, str | os.PathLike):
        return {"file": str(user_place(offset))}
    if isinstance(offset, NamedMap):
        return offset.origin
    return None if offset is None else {"array": list(np.shape(offset))}


def _cells(cells: Any) -> str | None:
    if isinstance(cells, os.PathLike) or (isinstance(cells, str) and not is_typed(cells)):
        return str(user_place(cells))
    return None if cells is None else ", ".join(map(str, read_cells(cells)))
