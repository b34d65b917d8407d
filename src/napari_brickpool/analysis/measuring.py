"""Tables about a region. The device counts exactly, and only its totals come to the host."""

import math
import threading
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from napari_brickpool.analysis.computation import Computation
from napari_brickpool.analysis.distribution import Distribution, of_counts, of_wide
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import Roi
from napari_brickpool.fields.field import Field, Mask, check_field
from napari_brickpool.kernels.constants import PRODUCT_SCALE
from napari_brickpool.kernels.totals import Accumulators
from napari_brickpool.model.kinds import NORMAL_ZERO
from napari_brickpool.model.results import Summary, Table
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.pool.tallies import pair_counts, slice_totals
from napari_brickpool.sources.occupancy import rows_in

ROSE_BINS = 36


def histogram(
    field: Field,
    *,
    roi: Roi = None,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Table:
    """Count the valid `voxels` by `channel` and `stored` number, with that number's `value`.

    Integers have a row for each number. Floats have 256 equal bins, each given by its middle.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> counts = bp.histogram(field, roi="z 90:100")["voxels"]
    """
    return Measurement(field, roi, where, progress, cancel).histogram()


def summary(
    field: Field,
    *,
    roi: Roi = None,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Summary:
    """Give a region's coverage, and the statistics of all its valid voxels, as a dict.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> mean = bp.summary(field, roi="z 90:100")["mean"]
    """
    return Measurement(field, roi, where, progress, cancel).summary()


def rose(
    field: Field,
    *,
    roi: Roi = None,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Table:
    """Count the `voxels` whose normals point at each angle, in `degrees` from x towards y.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="normals"))
    >>> counts = bp.rose(field, roi="z 90:100")["voxels"]
    """
    return Measurement(field, roi, where, progress, cancel).rose()


def profile(
    field: Field,
    *,
    axis: int | str = 0,
    roi: Roi = None,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Table:
    """Give the `valid_voxels`, `coverage` and `mean` of each slice along `axis`, as arrays.

    >>> field = bp.Field(bp.load(bp.demo_folder(), field="grad_mag"))
    >>> coverage = bp.profile(field, axis="z")["coverage"]
    """
    return Measurement(
        field, roi, where, progress, cancel, check_field(field).axis_index(axis)
    ).profile()


class Measurement:
    """The tables of one region. They share their passes over the bricks."""

    def __init__(
        self,
        field: Field,
        roi: Roi,
        where: Mask | None,
        progress: Progress | None,
        cancel: threading.Event | None = None,
        axis: int = 0,
    ) -> None:
        self._field, self._where, self._axis = check_field(field), where, axis
        self._region = field.pool.storage.select(roi)
        self._progress = cancellable(progress, cancel, "The measurement")
        self._is_normals = field.kind.is_directional

    @classmethod
    def of(cls, computation: Computation, progress: Progress) -> Self:
        return cls(
            computation.field,
            computation.region.slices,
            computation.where,
            progress,
            axis=computation.options.axis,
        )

    def histogram(self) -> Table:
        stored, counts = self._distribution.stored, self._distribution.counts
        zero, scale = self._field.codec.decoding
        return {
            "channel": np.arange(len(counts)).repeat(len(stored)),
            "stored": np.tile(stored, len(counts)),
            "value": np.tile((stored - zero) * float(scale), len(counts)),
            "voxels": counts.ravel(),
        }

    def rose(self) -> Table:
        """A normal that lies along z has no angle, and is left out."""
        if not self._is_normals:
            raise BrickpoolError(f"A rose is for normals, and this is {self._field.kind.label}.")
        y, x = np.indices((256, 256)) - NORMAL_ZERO
        bins = np.round(np.arctan2(y, x) / np.pi * ROSE_BINS).astype(int) % ROSE_BINS
        voxels, has_angle = np.zeros(ROSE_BINS, np.int64), (x != 0) | (y != 0)
        np.add.at(voxels, bins[has_angle], self._pairs[0][has_angle])
        return {"degrees": np.arange(ROSE_BINS) * 180 / ROSE_BINS, "voxels": voxels}

    def profile(self) -> Table:
        (sums, counts), region, axis = self._slices, self._region, self._axis
        count = counts.max(0)
        table = {
            self._field.pool.storage.source.axis_names[axis]: np.arange(*region.ends[axis]),
            "valid_voxels": count,
            "coverage": count / (math.prod(region.shape) // region.shape[axis]),
        }
        if self._is_normals:
            return table | _mean_axis(sums, count)
        zero, scale = self._field.codec.decoding
        means = scale * (sums - zero * counts) / np.where(counts, counts, np.nan)
        return table | dict(zip(self._named("mean"), means, strict=True))

    def summary(self) -> Summary:
        field, voxels = self._field, math.prod(self._region.shape)
        rows = rows_in(field.pool.storage.source, self._region)
        valid = int(
            (self._slices[1] if self._is_normals else self._distribution.counts).sum(1).max()
        )
        facts: Summary = {
            "voxels": voxels,
            "valid_voxels": valid,
            "coverage": valid / voxels,
            "bricks": rows.size,
        }
        if field.pool.storage.source.is_listed:
            facts["stored_bricks"] = int(np.count_nonzero(rows))
        if self._is_normals:
            axes = _mean_axis(self._slices[0].sum(1, float, keepdims=True), np.array([valid]))
            return facts | {name: float(column[0]) for name, column in axes.items()}
        channels = list(map(self._decoded, self._distribution.statistics))
        for name in channels[0]:
            facts |= dict(zip(self._named(name), (each[name] for each in channels), strict=True))
        facts["unit"] = field.unit
        if field.has_spacing:
            mean = torch.tensor(facts["mean"], dtype=torch.float64, device="cpu")
            facts["spacing_um"] = float(field.spacing_um(mean))
        return facts

    def _sweeping(self) -> AbstractContextManager[Sweep]:
        return self._field.sweeping(self._region.slices, self._where, self._progress)

    def _named(self, name: str) -> list[str]:
        channels = self._field.pool.channels
        return [name] if channels == 1 else [f"{name}_{each}" for each in range(channels)]

    def _decoded(self, stored: dict[str, float]) -> Summary:
        zero, scale = self._field.codec.decoding
        placed = {name: (stored[name] - zero) * scale for name in ("min", "median", "max", "mean")}
        return stored | placed | {"stdev": stored["stdev"] * scale}

    @cached_property
    def _pairs(self) -> list[NDArray[np.int64]]:
        with self._sweeping() as sweep:
            return list(map(to_host, pair_counts(sweep)))

    @cached_property
    def _distribution(self) -> Distribution:
        if self._field.codec.format.is_wide:
            with self._sweeping() as sweep:
                return of_wide(sweep)
        rows = (pair.sum(other) for pair in self._pairs for other in range(min(len(pair), 2)))
        return of_counts(np.stack(list(rows)), "uint8")

    @cached_property
    def _slices(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The sums of each slice, and its counts of valid voxels."""
        want = Accumulators.COUNT | (
            Accumulators.PRODUCTS if self._is_normals else Accumulators.TOTAL
        )
        with self._sweeping() as sweep:
            totals = slice_totals(sweep, self._axis, want)
        sums = totals.products if self._is_normals else totals.total
        return to_host(sums), to_host(totals.count)


def _mean_axis(products: NDArray[Any], count: NDArray[np.int64]) -> Table:
    """Find mean axes on the host, because a whole scroll overflows the kernels' 32-bit count."""
    xx, yy, xy, xz, yz = products / PRODUCT_SCALE / np.maximum(count, 1)
    tensors = np.array([[1 - xx - yy, yz, xz], [yz, yy, xy], [xz, xy, xx]])
    sizes, vectors = np.linalg.eigh(np.moveaxis(tensors, 2, 0))
    axes = vectors[:, :, 2].T
    axes *= np.sign(np.take_along_axis(axes, np.abs(axes).argmax(0)[None], 0))
    spread = np.degrees(np.arcsin(np.sqrt(np.clip(1 - sizes[:, 2], 0, 1))))
    columns = np.where(count > 0, [*axes, spread], np.nan)
    return dict(zip(("mean_z", "mean_y", "mean_x", "spread_degrees"), columns, strict=True))
