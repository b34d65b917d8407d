"""Guess which kind of field a sidecar holds. The format does not say."""

import re

import numpy as np

from napari_brickpool.core.sizes import KIB
from napari_brickpool.io.sidecar.reader import Sidecar
from napari_brickpool.model.kinds import LONGEST_ROUNDED_NORMAL, NORMAL_ZERO, Kind, named_kind

_PROBE_BYTES = 256 * KIB


def guess_kind(sidecar: Sidecar) -> Kind:
    """Go by the channels' names, then the folder's, and for an unnamed pair by its bytes."""
    names = sidecar.channel_names
    if kind := named_kind(names, [sidecar.path.name, sidecar.path.resolve().name]):
        return kind
    is_unnamed = all(re.fullmatch(r"(channel_\d)?", name) for name in names)
    is_pair = sidecar.channels == 2 and is_unnamed and _holds_normals(sidecar)
    return Kind.NORMALS if is_pair else Kind.SCALAR


def _holds_normals(sidecar: Sidecar) -> bool:
    """Whether the pairs in the first few bricks all lie in the unit disc."""
    cells = np.flatnonzero(sidecar.table)[: max(1, _PROBE_BYTES // sidecar.brick_voxels)]
    if not len(cells):
        return False
    pairs = np.empty((2, len(cells), sidecar.brick_voxels), np.uint8)
    with sidecar.opened() as read_rows:
        for channel in range(2):
            read_rows(channel, sidecar.table.reshape(-1)[cells], pairs[channel])
    bricks = pairs.reshape(2, len(cells), *sidecar.brick_shape)
    corners = np.stack(np.unravel_index(cells, sidecar.table.shape), 1) * sidecar.brick_shape
    for index, (z, y, x) in enumerate(np.subtract(sidecar.shape, corners)):
        voxels = bricks[:, index, :z, :y, :x]  # without the padding, which may be dirty
        nx, ny = voxels[:, voxels.any(axis=0)].astype(np.float32) - NORMAL_ZERO
        if (np.hypot(nx, ny) > LONGEST_ROUNDED_NORMAL).any():
            return False
    return bool(pairs.any())
