"""`BrickPool`: a region of a sparse byte array, resident on a device."""

import math
from dataclasses import replace
from functools import cached_property, reduce
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from napari_brickpool.errors import BrickpoolError
from napari_brickpool.kernels.choice import Choice, choose_backend
from napari_brickpool.kernels.interface import (
    MAX_DEPTH,
    Bricks,
    Decoding,
    Totals,
    Want,
    allocate,
    preview_size,
)
from napari_brickpool.pool.devices import check_result_fits, release_cached
from napari_brickpool.pool.statistics import NEEDS, check_statistic
from napari_brickpool.region import Region, Roi, Shape, Slices, axis_index, format_shape, triple
from napari_brickpool.sizes import format_size
from napari_brickpool.sources.discovery import FoundField

_LOADED = "the loaded region"
_PREVIEW_BYTES = 32
"""Accumulators, temporaries and result, per pixel and channel, at most."""


class OutsideRegion(BrickpoolError, IndexError):
    """A checked gather was given a point that is not loaded."""


class BrickPool:
    """Stored bytes on a device. Make one with `load`.

    Coordinates are z, y, x voxels of the whole array. Results are new tensors on `device`.
    Methods may be called from several threads; a call under way survives `close`.
    """

    def __init__(self, found: FoundField, bricks: Bricks, backend: str, damage: str = "") -> None:
        self._found = found
        self._damage = damage
        """What loading found amiss. Whoever loads shows it."""
        self._bricks: Bricks | None = bricks
        self._region = bricks.region
        self._device = bricks.slots.device
        self._backend = backend

    @property
    def shape(self) -> Shape:
        """The whole array's z, y, x."""
        return self._found.sidecar.shape

    @property
    def roi(self) -> Slices:
        """The loaded region."""
        return self._region.slices

    @property
    def channels(self) -> int:
        return self._found.sidecar.channels

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def backend(self) -> str:
        """Whose kernels run: "triton", "numba" or "torch"."""
        return self._choice.name

    @property
    def nbytes(self) -> int:
        """Device memory held: slots and page table. 0 once closed."""
        bricks = self._bricks
        return 0 if bricks is None else bricks.slots.nbytes + bricks.table.nbytes

    @property
    def closed(self) -> bool:
        return self._bricks is None

    def gather(self, zyx: ArrayLike | Tensor, *, check: bool = True) -> Tensor:
        """`(..., 3)` integers to `(..., C)` uint8.

        A point outside the loaded region raises. With `check=False` it gives zeros instead,
        and the call never waits for the device.
        """
        return self._gather(zyx, (0, 0, 0), check)

    def read(self, roi: Roi = None) -> Tensor:
        """`(C, dz, dy, dx)` uint8. Slices may have steps; an open end is the loaded region's."""
        bricks = self._open_bricks()
        region, step = self._region.select_strided(roi, _LOADED)
        shape = triple(-(-side // each) for side, each in zip(region.shape, step, strict=True))
        check_result_fits(math.prod(shape) * bricks.channels, self._device, f"Reading {region}")
        return self._choice.kernels.read(bricks, region.start, step, shape)

    def preview(
        self,
        statistic: str,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "BrickPool | None" = None,
    ) -> Tensor:
        """A statistic of the stored bytes along `axis`, as `(C, H, W)`.

        "max" is uint8, "sum" int64, "count" int32; "mean" and "stdev" are float32, and NaN with
        no valid voxel. Voxels at which the pool `where` has no data are always skipped.
        """
        check_statistic(statistic)
        totals = self._totals(NEEDS[statistic], axis, roi, skip_no_data, where)
        if statistic == "max":
            return totals.maximum
        if statistic == "sum":
            return totals.total
        if statistic == "count":
            return totals.count.repeat(self.channels, 1, 1)
        return self._choice.kernels.decode(statistic, totals, Decoding())

    def close(self) -> None:
        """Give the memory back. Earlier results stay valid."""
        if self._bricks is not None:
            self._bricks = None
            release_cached(self._device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{format_size(self.nbytes)} on {self._device}"
        return (
            f"<BrickPool {self._found.sidecar.path.name}: {self._region} of "
            f"{format_shape(self.shape)}, {self.channels} channel(s), {state}>"
        )

    @cached_property
    def _choice(self) -> Choice:
        return choose_backend(self._backend, self._device)

    def _open_bricks(self) -> Bricks:
        if (bricks := self._bricks) is None:
            raise BrickpoolError(
                f"The pool of {self._found.sidecar.path} is closed. Load it again."
            )
        return bricks

    def _gather(self, zyx: ArrayLike | Tensor, origin: Shape, check: bool) -> Tensor:
        bricks = self._open_bricks()
        points = _as_points(zyx, self._device)
        if not points.numel():
            return bricks.slots.new_empty((*points.shape[:-1], bricks.channels))
        # A small gather takes microseconds, so even a needless view counts.
        flat = points if points.ndim == 2 else points.reshape(-1, 3)
        if check:
            self._check_inside(flat + flat.new_tensor(origin) if any(origin) else flat)
        values = self._choice.kernels.gather(bricks, flat, origin)
        return values if flat is points else values.view(*points.shape[:-1], bricks.channels)

    def _totals(
        self, want: Want, axis: int | str, roi: Roi, skip_no_data: bool, where: "BrickPool | None"
    ) -> Totals:
        bricks = self._open_bricks()
        along = axis_index(axis)
        region = self._region.select(roi, _LOADED)
        mask = None if where is None else self._mask_bricks(where, region)
        size = preview_size(region, along)
        nbytes = math.prod(size) * bricks.channels * _PREVIEW_BYTES
        check_result_fits(nbytes, self._device, f"A preview of {region}")

        kernels = self._choice.kernels
        low, high = region.start[along], region.stop[along]
        # Zeros add nothing to a maximum or a sum, so taking them in changes the count alone.
        summed = want if skip_no_data else want & ~Want.COUNT
        slabs = (
            region.along(along, top, min(top + MAX_DEPTH, high))
            for top in range(low, high, MAX_DEPTH)
        )
        parts = (kernels.reduce(bricks, slab, along, summed, mask) for slab in slabs)
        totals = reduce(Totals.merged, parts) if summed else Totals.blank(bricks, size, summed)
        if skip_no_data or Want.COUNT not in want:
            return totals
        if where is None:
            count = allocate((1, *size), torch.int32, self._device, fill=high - low)
        else:
            count = where._totals(Want.COUNT, along, region.slices, True, None).count
        return replace(totals, count=count)

    def _mask_bricks(self, where: "BrickPool", region: Region) -> Bricks:
        if not isinstance(where, BrickPool):
            raise BrickpoolError(f"`where` is a {type(where).__name__}. Give a pool from `load`.")
        if where.shape != self.shape:
            raise BrickpoolError(
                f"`where` is {format_shape(where.shape)} voxels and this pool is "
                f"{format_shape(self.shape)}. Give a pool of the same shape."
            )
        if where.device != self._device:
            raise BrickpoolError(f"`where` is on {where.device}. Load it on {self._device}.")
        if not where._region.covers(region):
            raise BrickpoolError(f"`where` holds only {where._region}. Load it over {region}.")
        return where._open_bricks()

    def _check_inside(self, points: Tensor) -> None:
        start, stop = torch.tensor((self._region.start, self._region.stop), device=self._device)
        outside = (points < start) | (points >= stop)
        if outside.any():
            strays = points[outside.any(dim=1)]
            raise OutsideRegion(
                f"{len(strays):,} of {len(points):,} points lie outside {_LOADED} "
                f"({self._region}); the first is z, y, x = {triple(strays[0].tolist())}. "
                "Check their order and scale, or load a larger region."
            )


def _as_points(zyx: ArrayLike | Tensor, device: torch.device) -> Tensor:
    if isinstance(zyx, Tensor):
        points = zyx
        is_integer = not (zyx.is_floating_point() or zyx.is_complex() or zyx.dtype == torch.bool)
    else:
        try:
            array = np.asarray(zyx)
        except ValueError:
            raise BrickpoolError("The points are ragged. Give z, y and x for each.") from None
        is_integer = array.dtype.kind in "iu" or not array.size
        dtype = np.int32 if array.dtype == np.int32 else np.int64
        native = np.require(array, dtype, ["C", "W"]) if is_integer else np.empty(0)
        points = torch.from_numpy(native)
    if not is_integer:
        raise BrickpoolError("Points must be integers. Round them to voxel indices first.")
    if points.shape[-1:] != (3,):
        raise BrickpoolError(
            f"Points have the shape {tuple(points.shape)}. Give (..., 3): z, y, x."
        )
    if points.dtype not in (torch.int32, torch.int64):
        points = points.long()
    if points.device == device:
        return points
    # Pageable memory is staged before the copy returns, so the caller may reuse it at once.
    return points.to(device, non_blocking=device.type == "cuda" and not points.is_pinned())
