"""A projection as one picture, the median included, which totals cannot give."""

import math
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.preview import Answer
from napari_brickpool.analysis.query import Query
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, other_axes
from napari_brickpool.fields.colours import colour_vectors
from napari_brickpool.fields.field import Field
from napari_brickpool.model.colouring import Colouring
from napari_brickpool.pool.devices import to_host

_BATCH_VOXELS = 2**24


def project(query: Query, channel: int, colouring: Colouring, progress: Progress) -> NDArray[Any]:
    field, (name,), axis = query.field, query.options.statistics, query.options.axis
    if field.codec.is_of_bytes(name):
        raise BrickpoolError(
            f"Normals are axes, and have no {name}. Take their mean or std. The Brick pool dock "
            "also previews their stored components."
        )
    if name == "median":
        return to_host(_median(field, query.region, axis, progress)[channel])
    values = Answer(query, progress).values(name, is_corrected=False)
    if field.codec.colormap is None and name == "mean":
        return to_host(colour_vectors(values, colouring))
    return to_host(values if values.ndim == 2 else values[channel])


def _median(field: Field, region: Region, axis: int, progress: Progress) -> Tensor:
    """Of a scalar field's valid voxels: decoded `(C, H, W)`, and NaN where there is none."""
    rows = other_axes(axis)[0]
    low, high = region.ends[rows]
    step = max(_BATCH_VOXELS * region.shape[rows] // math.prod(region.shape), 1)
    middles = []
    for top in range(low, high, step):
        progress(top - low, high - low, "")
        band = region.along(rows, top, min(top + step, high))
        middles.append(_of_bytes(field.pool.read(band.slices), axis + 1))
    return torch.cat(middles, 1).sub_(field.codec.decoding.zero).mul_(field.codec.decoding.scale)


def _of_bytes(stored: Tensor, dim: int) -> Tensor:
    """No data is 0 in every channel, and so sorts first."""
    count = (stored.amax(0, keepdim=True) != 0).sum(dim, keepdim=True)
    in_order, last = stored.sort(dim).values, stored.shape[dim] - 1
    ranks = (last - count // 2, last - (count - 1).clamp(min=0) // 2)
    lower, upper = (in_order.take_along_dim(rank, dim).float() for rank in ranks)
    return lower.add_(upper).div_(2).masked_fill_(count == 0, math.nan).squeeze(dim)
