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
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress, cancellable
from napari_brickpool.core.region import AXES, Roi, axis_index
from napari_brickpool.fields.field import Field, Mask, check_field, mask_storage
from napari_brickpool.kernels.interface import PRODUCT_SCALE, Accumulators
from napari_brickpool.model.kinds import NORMAL_ZERO
from napari_brickpool.model.results import Summary, Table
from napari_brickpool.pool.devices import to_host
from napari_brickpool.pool.sweep import Sweep
from napari_brickpool.pool.tallies import pair_counts, slice_totals
from napari_brickpool.sources.occupancy import rows_in

ROSE_BINS = 36
_BYTES = np.arange(256)


def histogram(
    field: Field,
    *,
    roi: Roi = None,
    where: Mask | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Table:
    """Count the valid `voxels` by `channel` and `stored` byte, with that byte's `value`.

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
    return Measurement(field, roi, where, progress, cancel, axis_index(axis)).profile()


class Measurement:
    """The tables of one region. All of them together take two passes over the bricks."""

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
        channels = len(self._counts)
        return {
            "channel": np.arange(channels).repeat(256),
            "stored": np.tile(_BYTES, channels),
            "value": np.tile(self._values, channels),
            "voxels": self._counts.ravel(),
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
        (sums, count), region, axis = self._slices, self._region, self._axis
        table = {
            AXES[axis]: np.arange(*region.ends[axis]),
            "valid_voxels": count,
            "coverage": count / (math.prod(region.shape) // region.shape[axis]),
        }
        if self._is_normals:
            return table | _mean_axis(sums, count)
        zero, scale = self._field.codec.decoding
        means = scale * (sums - zero * count) / np.where(count, count, np.nan)
        return table | dict(zip(self._named("mean"), means, strict=True))

    def summary(self) -> Summary:
        field, voxels = self._field, math.prod(self._region.shape)
        rows = rows_in(field.pool.storage.source, self._region)
        valid = int((self._slices[1] if self._is_normals else self._counts[0]).sum())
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
        channels = [_of_counts(self._values, counts) for counts in self._counts]
        for name in channels[0]:
            facts |= dict(zip(self._named(name), (each[name] for each in channels), strict=True))
        facts["unit"] = field.unit
        if field.has_spacing:
            mean = torch.tensor(facts["mean"], dtype=torch.float64, device="cpu")
            facts["spacing_um"] = float(field.spacing_um(mean))
        return facts

    def _sweeping(self) -> AbstractContextManager[Sweep]:
        storage, mask = self._field.pool.storage, mask_storage(self._where)
        return storage.sweeping(self._region.slices, mask, self._progress)

    def _named(self, name: str) -> list[str]:
        channels = self._field.pool.channels
        return [name] if channels == 1 else [f"{name}_{each}" for each in range(channels)]

    @property
    def _values(self) -> NDArray[np.float64]:
        zero, scale = self._field.codec.decoding
        return np.asarray((_BYTES - zero) * scale, float)

    @cached_property
    def _pairs(self) -> list[NDArray[np.int64]]:
        with self._sweeping() as sweep:
            return list(map(to_host, pair_counts(sweep)))

    @cached_property
    def _counts(self) -> NDArray[np.int64]:
        """The count of each byte in each channel, shaped `(C, 256)`."""
        rows = (pair.sum(other) for pair in self._pairs for other in range(min(len(pair), 2)))
        return np.stack(list(rows))

    @cached_property
    def _slices(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The sums of each slice, and its count of valid voxels."""
        want = Accumulators.COUNT | (
            Accumulators.PRODUCTS if self._is_normals else Accumulators.TOTAL
        )
        with self._sweeping() as sweep:
            totals = slice_totals(sweep, self._axis, want)
        sums = totals.products if self._is_normals else totals.total
        return to_host(sums), to_host(totals.count)[0]


def _of_counts(values: NDArray[np.float64], counts: NDArray[np.int64]) -> Summary:
    if not (count := int(counts.sum())):
        return dict.fromkeys(("min", "median", "max", "mean", "stdev"), math.nan) | {"saturated": 0}
    ranked = values[counts.cumsum().searchsorted([1, (count + 1) // 2, count // 2 + 1, count])]
    mean = values @ (counts / count)
    return {
        "min": float(ranked[0]),
        "median": float(ranked[1:3].mean()),
        "max": float(ranked[3]),
        "mean": float(mean),
        "stdev": math.sqrt(np.square(values - mean) @ counts / count),
        "saturated": int(counts[255]),
    }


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
