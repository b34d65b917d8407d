"""Read parts of a field for display: masked planes and volumes, glyphs, and single voxels."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, Roi, Shape, Slices, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.fields.field import Field, Mask, check_field, mask_storage
from napari_brickpool.kernels.tensors import has_data
from napari_brickpool.model.comparison import ONLY_A, ONLY_B, only_in
from napari_brickpool.model.index_lists import whole_numbers
from napari_brickpool.model.positions import POOL_VOXELS, frames, in_frame
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.model.world import MICROMETRES
from napari_brickpool.pool.devices import to_host
from napari_brickpool.sources.occupancy import count_bricks

VOLUME_BYTES, VOLUME_SIDE = 512 * MIB, 2048
"""The limits of a volume that is to be drawn. OpenGL promises no longer side."""


def masked_voxels(field: Field, roi: Roi, where: Mask | None) -> Tensor:
    """Read voxels that the field's codec decodes to no data wherever `where` hides them."""
    view = field.pool.storage.view(roi)
    slices = [slice(*ends, step) for ends, step in zip(view.region.ends, view.step, strict=True)]
    stored = field.pool.read(slices)
    if (mask := mask_storage(where)) is None:
        return stored
    field.pool.storage.check_mask(mask, view.region)
    return apply_mask(field, stored, has_data(mask.read(slices), mask.format.as_mask))


def apply_mask(field: Field, stored: Tensor, is_kept: Tensor) -> Tensor:
    if field.codec.format == BYTES:
        return stored.mul_(is_kept)
    return stored.float().masked_fill_(~is_kept, math.nan)


def finest_fit(region: Region, most_bytes: int = VOLUME_BYTES) -> Slices:
    """Give `region` with the smallest step at which it fits, at four bytes a voxel."""
    step = math.ceil(max(region.shape) / VOLUME_SIDE)
    while 4 * math.prod(math.ceil(side / step) for side in region.shape) > most_bytes:
        step += 1
    z, y, x = (slice(*ends, step) for ends in region.ends)
    return z, y, x


def glyphs(field: Field, *, roi: Roi = None, where: Mask | None = None) -> NDArray[np.float32]:
    """Give each valid voxel of `roi` and its unit normal, shaped `(N, 2, 3)` for napari's Vectors.

    Steps in `roi` thin them out, as in `np.s_[100, ::8, ::8]`.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="normals"))
    >>> vectors = bp.glyphs(field, roi=(96, slice(0, 448, 8), slice(0, 576, 8)))
    """
    if not check_field(field).kind.is_directional:
        raise BrickpoolError(f"Glyphs show normals, and this is {field.kind.label}.")
    view = field.pool.storage.view(roi)
    normals = field.codec.decode(masked_voxels(field, roi, where))
    picked = (~normals[0].isnan()).nonzero()
    voxels = picked * picked.new_tensor(view.step) + picked.new_tensor(view.region.start)
    return to_host(torch.stack((voxels.float(), normals[:, *picked.T].T), 1))


Reading = dict[str, Any]

_KEYS = {POOL_VOXELS: "pool", "fit voxels": "fit", "base voxels": "base", MICROMETRES: "um"}


def probe(field: Field, zyx: ArrayLike | Tensor) -> Reading:
    """Describe the voxel at z, y, x: its `positions` in each known frame, and its `state`.

    That is "data", "no data", "absent brick" or "outside the region". The first two have the
    `stored` numbers. Data also has its `value` and `unit`, and `spacing_um` where that is known.
    Where one run of a comparison alone has data, the state is "only in a" or "only in b".

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> state = bp.probe(field, (96, 300, 384))["state"]
    """
    if len(voxel := whole_numbers(zyx, "a voxel")) != 3:
        raise BrickpoolError(f"A voxel has {len(voxel)} coordinates. Give z, y and x.")
    return _reading(check_field(field), triple(voxel), field.pool.read)


def probe_loaded(field: Field, voxel: Shape) -> Reading:
    """As `probe`, but it waits for no source: the state may be "not loaded yet" or "damaged"."""

    def read_if_loaded(roi: Slices) -> Tensor | None:
        stored, lacking = field.pool.storage.read_available(roi, None)
        return stored if lacking is None else None

    return _reading(field, voxel, read_if_loaded)


def _lone_run(stored: ArrayLike) -> str | None:
    return {ONLY_A: "only in a", ONLY_B: "only in b"}.get(int(only_in(np.asarray(stored)).max()))


def _reading(field: Field, voxel: Shape, read: Callable[[Slices], Tensor | None]) -> Reading:
    cell, pool = Region.cell(voxel), field.pool
    known = frames(field.constants).items()
    reading: Reading = {"positions": {_KEYS[name]: in_frame(voxel, frame) for name, frame in known}}
    if not pool.storage.region.covers(cell):
        return reading | {"state": "outside the region"}
    if not (count_bricks(pool.storage.source, cell) or field.codec.format.fill_is_data):
        return reading | {"state": _lone_run([field.codec.format.fill]) or "absent brick"}
    if (stored := read(cell.slices)) is None:
        is_damaged = pool.storage.damaged_voxels(cell.slices) is not None
        return reading | {"state": "damaged" if is_damaged else "not loaded yet"}
    reading["stored"] = tuple(stored.flatten().tolist())
    if not has_data(stored, field.codec.format):
        return reading | {"state": _lone_run(to_host(stored)) or "no data"}
    values = field.codec.decode(stored).flatten()
    value = tuple(values.tolist()) if len(values) > 1 else float(values[0])
    if field.has_spacing:
        reading["spacing_um"] = float(field.spacing_um(values[0]))
    return reading | {"state": "data", "value": value, "unit": field.unit}
