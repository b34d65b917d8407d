"""All that is known about one voxel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Shape, Slices, triple
from napari_brickpool.fields.field import Field, check_field
from napari_brickpool.model.index_lists import whole_numbers
from napari_brickpool.model.positions import POOL_VOXELS, frames, in_frame
from napari_brickpool.model.world import MICROMETRES
from napari_brickpool.sources.occupancy import count_bricks

Reading = dict[str, Any]

_KEYS = {POOL_VOXELS: "pool", "fit voxels": "fit", "base voxels": "base", MICROMETRES: "um"}


def probe(field: Field, zyx: ArrayLike | Tensor) -> Reading:
    """The voxel's `positions` in each known frame, and its `state`.

    That is "data", "no data", "absent brick" or "outside the region". The first two have the
    `stored` bytes. Data also has its `value` and `unit`, and `spacing_um` where that is known.
    """
    if len(voxel := whole_numbers(zyx, "a voxel")) != 3:
        raise BrickpoolError(f"A voxel has {len(voxel)} coordinates. Give z, y and x.")
    return _reading(check_field(field), triple(voxel), field.pool.read)


def probe_loaded(field: Field, voxel: Shape) -> Reading:
    """As `probe`, but it waits for no source: the state may be "not loaded yet" or "damaged"."""

    def glance(roi: Slices) -> Tensor | None:
        stored, lacking = field.pool.storage.read_available(roi, None)
        return stored if lacking is None else None

    return _reading(field, voxel, glance)


def _reading(field: Field, voxel: Shape, read: Callable[[Slices], Tensor | None]) -> Reading:
    cell, pool = Region.cell(voxel), field.pool
    known = frames(field.constants).items()
    reading: Reading = {"positions": {_KEYS[name]: in_frame(voxel, frame) for name, frame in known}}
    if not pool.storage.region.covers(cell):
        return reading | {"state": "outside the region"}
    if not count_bricks(pool.storage.source, cell):
        return reading | {"state": "absent brick"}
    if (stored := read(cell.slices)) is None:
        is_damaged = pool.storage.damaged_voxels(cell.slices) is not None
        return reading | {"state": "damaged" if is_damaged else "not loaded yet"}
    reading["stored"] = tuple(stored.flatten().tolist())
    if not np.any(reading["stored"]):
        return reading | {"state": "no data"}
    values = field.codec.decode(stored).flatten()
    value = tuple(values.tolist()) if len(values) > 1 else float(values[0])
    if field.has_spacing:
        reading["spacing_um"] = float(field.spacing_um(values[0]))
    return reading | {"state": "data", "value": value, "unit": field.unit}
