"""Normals as short lines."""

import numpy as np
import torch
from numpy.typing import NDArray

from napari_brickpool.analysis.planes import masked_bytes
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Roi
from napari_brickpool.fields.field import Field, Mask, check_field
from napari_brickpool.model.kinds import Kind
from napari_brickpool.pool.devices import to_host


def glyphs(field: Field, *, roi: Roi = None, where: Mask | None = None) -> NDArray[np.float32]:
    """`(N, 2, 3)`, as napari's Vectors: each valid voxel of `roi`, and its unit normal.

    Steps in `roi` thin them out, as in `np.s_[100, ::8, ::8]`.
    """
    if check_field(field).kind is not Kind.NORMALS:
        raise BrickpoolError(f"Glyphs show normals, and this is {field.kind.label}.")
    view, normals = (
        field.pool.storage.view(roi),
        field.codec.decode(masked_bytes(field, roi, where)),
    )
    picked = (~normals[0].isnan()).nonzero()
    voxels = picked * picked.new_tensor(view.step) + picked.new_tensor(view.region.start)
    return to_host(torch.stack((voxels.float(), normals[:, *picked.T].T), 1))
