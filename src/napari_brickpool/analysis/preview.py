"""Compute the previews of a field from one pass over its bricks, and its median."""

import math
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, other_axes
from napari_brickpool.fields.field import Field
from napari_brickpool.fields.normals import colour_vectors
from napari_brickpool.kernels.interface import Decoding
from napari_brickpool.kernels.totals import Accumulators
from napari_brickpool.model.results import Colouring, Record
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.offsets import stored_unit
from napari_brickpool.pool.running_sums import RunningSums
from napari_brickpool.pool.statistics import Previews, needs


class Answer:
    def __init__(
        self, computation: Computation, progress: Progress, running: RunningSums | None = None
    ) -> None:
        self.computation, field, roi = computation, computation.field, computation.region.slices
        if computation.is_raw:
            want = needs(computation.options.statistics) | Accumulators.COUNT
            with field.sweeping(roi, computation.where, progress) as sweep:
                self.previews = Previews(sweep, computation.options, want, Decoding())
        else:
            self.previews = field.reduce(
                computation.options, roi, computation.where, progress, running
            )

    @property
    def has_offset(self) -> bool:
        return self.computation.options.offset is not None

    def values(self, name: str, *, is_corrected: bool) -> Tensor:
        """Give one statistic, of the stored values if the computation is raw, and else decoded."""
        if not self.computation.is_raw:
            return self.computation.field.finish(self.previews, name, is_corrected=is_corrected)
        return (self.previews.corrected if is_corrected else self.previews.stored)(name)

    def unit(self, name: str) -> str:
        if unit := {"count": "valid voxels", "radiograph": "transmission"}.get(name):
            return unit
        codec = self.computation.field.codec
        return stored_unit(codec.format) if self.computation.is_raw else codec.unit_of(name)

    @cached_property
    def record(self) -> Record:
        """The record of all its statistics together."""
        has_mu = "radiograph" in self.computation.options.statistics
        mu = self.previews.mu if has_mu else None
        return self.computation.record(mu=mu, brightest_index=self.previews.index)

    def record_of(self, name: str, *, is_corrected: bool) -> Record:
        unused = {"mu"} if name != "radiograph" else set()
        unused |= {"brightest_index"} if name != "brightest" else set()
        unused |= set() if is_corrected else {"offset", "cells"}
        record = {key: value for key, value in self.record.items() if key not in unused}
        if name == "brightest" and self.has_offset and not is_corrected:  # the offset chose it
            record["slices"] = str(self.previews.index)
        return record | {"statistic": name, "unit": self.unit(name)}


_BATCH_VOXELS = 2**24


def project(
    computation: Computation, channel: int, colouring: Colouring, progress: Progress
) -> NDArray[Any]:
    field = computation.field
    (name,) = computation.options.statistics
    axis = computation.options.axis
    if field.codec.is_of_bytes(name):
        raise BrickpoolError(
            f"Normals are axes, and have no {name}. Take their mean or std. The Brick pool dock "
            "also previews their stored components."
        )
    if name == "median":
        return to_host(_median(field, computation.region, axis, progress)[channel])
    values = Answer(computation, progress).values(name, is_corrected=False)
    if field.codec.colormap is None and name == "mean":
        return to_host(colour_vectors(values, colouring))
    return to_host(values if values.ndim == 2 else values[channel])


def _median(field: Field, region: Region, axis: int, progress: Progress) -> Tensor:
    """Give the decoded `(C, H, W)` median of the valid voxels, and NaN where there is none."""
    rows = other_axes(axis)[0]
    low, high = region.ends[rows]
    step = max(_BATCH_VOXELS * region.shape[rows] // math.prod(region.shape), 1)
    middles = []
    for top in range(low, high, step):
        progress(top - low, high - low, "")
        band = region.along(rows, top, min(top + step, high))
        values = field.read(band.slices).view(-1, *band.shape)
        count, in_order = (~values.isnan()).sum(axis + 1, True), values.sort(axis + 1).values
        ranks = (count - 1).clamp(min=0) // 2, count // 2  # NaN sorts last
        lower, upper = (in_order.take_along_dim(rank, axis + 1) for rank in ranks)
        middles.append(lower.div_(2).add_(upper.div_(2)).squeeze(axis + 1))
    return torch.cat(middles, 1)
