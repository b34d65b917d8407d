"""`BrickPool`: a region of a sparse byte array, on a device."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.cancellation import POLL_SECONDS, pause
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Pace, Progress, cancellable
from napari_brickpool.core.region import Region, Roi, Shape, Slices, axis_index, format_shape
from napari_brickpool.core.sizes import format_size
from napari_brickpool.io.sidecar.damage import Damaged
from napari_brickpool.kernels.dispatch import Choice, choose_backend
from napari_brickpool.kernels.interface import Bricks, Decoding, SampleBounds
from napari_brickpool.model.index_lists import Picked
from napari_brickpool.model.statistics import Options, check_statistics
from napari_brickpool.pool import paged, paged_samples
from napari_brickpool.pool.cautions import warn_the_caller
from napari_brickpool.pool.devices import check_result_fits, release_cached
from napari_brickpool.pool.masked_samples import apply_mask
from napari_brickpool.pool.offsets import Cells, Map
from napari_brickpool.pool.pager import Pager, PoolClosed
from napari_brickpool.pool.points import as_points, as_positions, check_inside
from napari_brickpool.pool.prefetch import Prefetcher
from napari_brickpool.pool.previews import Previews, needs
from napari_brickpool.pool.sweep import Operand, RemoteReducer, Sweep
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.occupancy import scattered_bricks
from napari_brickpool.sources.partition import View

_LOADED = "the loaded region"
_SAMPLED_VOXELS = 2**18
"""Of one brick."""


class BrickPool:
    """Stored bytes on a device. Make one with `load`.

    Coordinates are z, y, x voxels of the whole array. Results are new tensors on `device`.
    Methods may be called from several threads. A call under way survives `close` if the pool is
    resident, and may raise if it is paged.
    """

    def __init__(
        self, found: FoundField, bricks: Bricks, backend: str, pager: Pager | None = None
    ) -> None:
        self._found = found
        self._bricks: Bricks | None = bricks
        self._pager = pager
        self._read_ahead = None if pager is None else Prefetcher(pager, bricks.region)
        self._warns = False
        """Whether a caution is still to be told of in a warning. Else whoever loads shows it."""
        self._spread: RemoteReducer | None = None
        """Makes the totals of a preview elsewhere."""
        self._region = bricks.region
        self._reach = SampleBounds.of(bricks.region, found.source.shape)
        self._device = bricks.slots.device
        self._backend = backend

    @property
    def shape(self) -> Shape:
        """The whole array's z, y, x."""
        return self._found.source.shape

    @property
    def roi(self) -> Slices:
        """The loaded region."""
        return self._region.slices

    @property
    def channels(self) -> int:
        return self._found.source.channels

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
    def resident(self) -> bool:
        """Whether all bricks of the region are on the device. If not, they load when needed."""
        return self._pager is None or self._pager.is_complete

    @property
    def closed(self) -> bool:
        return self._bricks is None

    def gather(self, zyx: ArrayLike | Tensor, *, check: bool = True) -> Tensor:
        """`(..., 3)` integers to `(..., C)` uint8.

        A point outside the loaded region raises. With `check=False` it gives zeros instead,
        and a resident pool then never waits for the device.
        """
        return self._gather(zyx, (0, 0, 0), check)

    def sample(self, zyx: ArrayLike | Tensor) -> Tensor:
        """`(..., 3)` positions to `(..., C)` float32: the stored bytes, interpolated trilinearly.

        Corners with no data or outside the array drop out, and the other weights renormalise.
        It is NaN where under half the weight is left, where a coordinate is not finite, and past
        the loaded region. A resident pool never waits for the device.
        """
        return self._sample(zyx, Decoding())

    def read(self, roi: Roi = None) -> Tensor:
        """`(C, dz, dy, dx)` uint8. Slices may have steps; an open end is the loaded region's."""
        bricks, view = self._open_bricks(), self._view(roi)
        if (pager := self._paging) is None:
            return self._choice.kernels.read(bricks, view.region.start, view.step, view.shape)
        stored = paged.read(pager, self._choice.kernels, view, self._device)
        self._give_caution()
        return stored

    def preview(
        self,
        statistic: str,
        *,
        axis: int | str = 0,
        roi: Roi = None,
        skip_no_data: bool = True,
        where: "BrickPool | None" = None,
        slices: Picked | None = None,
        offset: Map | None = None,
        cells: Cells | None = None,
        mu: float | None = None,
        progress: Progress | None = None,
        cancel: threading.Event | None = None,
    ) -> Tensor:
        """A statistic of the stored bytes along `axis`, as `(C, H, W)`.

        "max", "min" and "brightest" are uint8, "sum" is int64 and "count" int32. "radiograph",
        "mean" and "stdev" are float32, and the last two NaN with no valid voxel.

        Args:
            where: Voxels at which this pool has no data are always skipped.
            slices: Only these indices along the axis, such as "0:500:4" or "3, 7, 20-40".
            offset: An `(H, W)` or `(K, H, W)` map, or its file, to take from valid voxels first.
                The result is then float32, and NaN where nothing is valid.
            cells: For each slice, which of the K maps is its own.
            mu: A radiograph is exp(-mu x sum). None takes 1 / the mean size of the sums.
            progress, cancel: As for `load`. They count only while bricks are streamed.
        """
        names = check_statistics([statistic])
        options = Options(names, axis_index(axis), skip_no_data, slices, offset, cells, mu)
        with self._sweeping(roi, where, cancellable(progress, cancel, "The preview")) as sweep:
            previews = Previews(sweep, options, needs(names), Decoding())
        return previews.stored(statistic) if offset is None else previews.corrected(statistic)

    def close(self) -> None:
        """Give the memory back. Earlier results stay valid."""
        if self._bricks is not None:
            self._bricks = None
            if self._pager is not None:
                self._pager.close()
            release_cached(self._device)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "closed" if self.closed else f"{format_size(self.nbytes)} on {self._device}"
        state += "" if self.closed or self.resident else ", paged"
        return (
            f"<BrickPool {self._found.source.path.name}: {self._region} of "
            f"{format_shape(self.shape)}, {self.channels} channel(s), {state}>"
        )

    @cached_property
    def _choice(self) -> Choice:
        return choose_backend(self._backend, self._device)

    def _open_bricks(self) -> Bricks:
        if (bricks := self._bricks) is None:
            raise PoolClosed.of(self._found.source)
        return bricks

    @property
    def _paging(self) -> Pager | None:
        pager = self._pager
        return None if pager is None or pager.is_complete else pager

    @property
    def _is_paged(self) -> bool:
        """Unlike `not resident`, it is false for a pool that is still filling."""
        return self._pager is not None and not self._pager.has_room_for_all

    @property
    def _caution(self) -> str:
        return self._pager.caution if self._pager else ""

    @property
    def _damage(self) -> str:
        """Names the damaged bricks found so far. Empty if there are none."""
        pager = self._pager
        return str(pager.error_about(pager.damaged)) if pager and len(pager.damaged) else ""

    def _give_caution(self) -> None:
        if self._warns and (caution := self._caution):
            self._warns = False
            warn_the_caller(caution)

    def _fill(self, progress: Progress, must_yield: Callable[[], bool] | None = None) -> None:
        """Make it resident in one go, or fail at a damaged brick.

        A viewer gives `must_yield`. Bricks then come in batches that wait for as long as that is
        true, and damaged ones are left out, so that the others can be shown.
        """
        assert self._pager is not None
        pager, brick_bytes = self._pager, self._found.source.brick_bytes
        pace = Pace(pager.needed * brick_bytes)

        def advance(done: int) -> None:
            progress(done, pager.needed, pace.describe(done * brick_bytes))

        def give_way() -> None:
            while must_yield is not None and must_yield():
                pause(POLL_SECONDS / 10)
                advance(pager.loaded)

        advance(pager.loaded)
        batch = pager.batch_bricks // 2 + 1 if must_yield else pager.needed
        pager.fill(advance, batch, give_way, skips_damage=must_yield is not None)

    def _glance(self, roi: Roi, viewer: int | None) -> tuple[Tensor, NDArray[np.bool_] | None]:
        """As `read`, but it waits for no source. Also gives the voxels that are not loaded, if any.

        Those are queued if a `viewer` asks. Their bytes mean nothing.
        """
        if (pager := self._paging) is None or self._read_ahead is None:
            return self.read(roi), None
        view = self._view(roi)
        cells = view.stored_cells(pager.source)
        with pager.holding_loaded(cells, is_use=viewer is not None) as (bricks, lacking):
            stored = self._choice.kernels.read(bricks, view.region.start, view.step, view.shape)
        if viewer is not None:
            self._read_ahead.look_at(viewer, view)
        return stored, view.in_cells(pager.source, lacking) if len(lacking) else None

    def _damaged_voxels(self, roi: Roi) -> NDArray[np.bool_] | None:
        """The voxels of `roi` in bricks that are known to be damaged, if there are any."""
        if (pager := self._pager) is None or not len(pager.damaged):
            return None
        view = self._view(roi)
        cells = view.stored_cells(pager.source)
        cells = cells[pager.is_damaged(cells)]
        return view.in_cells(pager.source, cells) if len(cells) else None

    def _scattered_voxels(self, count: int) -> Tensor:
        """`(C, n)`: the voxels of up to `count` sound bricks, spread over the region."""
        source, parts = self._found.source, [self._open_bricks().slots[:, 0, :1]]
        cells = scattered_bricks(source, self._region, count)
        if (pager := self._paging) is not None:  # together, which a server does far sooner
            pager.fetch(cells[: pager.piece_bricks])
        step = math.ceil(math.cbrt(source.brick_voxels / _SAMPLED_VOXELS))
        for cell in np.transpose(np.unravel_index(cells, source.table.shape)):
            box = Region.cell(cell).in_voxels(source.brick_shape).clip(self._region)
            with suppress(Damaged):
                parts.append(self.read([slice(*ends, step) for ends in box.ends]).flatten(1))
        return torch.cat(parts, 1)

    def _select(self, roi: Roi) -> Region:
        return self._region.select(roi, _LOADED)

    def _view(self, roi: Roi) -> View:
        view = View(*self._region.select_strided(roi, _LOADED))
        nbytes = math.prod(view.shape) * self.channels
        check_result_fits(nbytes, self._device, f"Reading {view.region}")
        return view

    def _operand(self) -> Operand:
        bricks, pager = self._open_bricks(), self._paging
        return Operand(
            bricks if pager is None else replace(bricks, is_whole=False), pager, self.shape
        )

    def _gather(self, zyx: ArrayLike | Tensor, origin: Shape, check: bool) -> Tensor:
        bricks = self._open_bricks()
        points = as_points(zyx, self._device)
        if not points.numel():
            return bricks.slots.new_empty((*points.shape[:-1], bricks.channels))
        # A small gather takes microseconds, so even a needless view counts.
        flat = points if points.ndim == 2 else points.reshape(-1, 3)
        if check:
            check_inside(flat + flat.new_tensor(origin) if any(origin) else flat, self._region)
        if (pager := self._paging) is None:
            values = self._choice.kernels.gather(bricks, flat, origin)
        else:
            values = paged.gather(pager, self._choice.kernels, flat, origin, self._region)
            self._give_caution()
        return values if flat is points else values.view(*points.shape[:-1], bricks.channels)

    def _sample_where(
        self, zyx: ArrayLike | Tensor, decoding: Decoding | None, where: "BrickPool"
    ) -> Tensor:
        self._mask(where, self._region)
        values = self._sample(points := as_positions(zyx, self._device), decoding)
        data, mask = (partial(pool.gather, check=False) for pool in (self, where))
        flat = values.view(-1, values.shape[-1])
        apply_mask(flat, points.reshape(-1, 3), data, mask, self._reach, decoding)
        return values

    def _sample(self, zyx: ArrayLike | Tensor, decoding: Decoding | None) -> Tensor:
        """No `decoding` is for normals."""
        bricks, points = self._open_bricks(), as_positions(zyx, self._device)
        shape = *points.shape[:-1], 3 if decoding is None else bricks.channels
        if not points.numel():
            return points.new_empty(shape, dtype=torch.float32)
        check_result_fits(4 * math.prod(shape), self._device, "Sampling those points")
        kernels, flat = self._choice.kernels, points.reshape(-1, 3)
        if (pager := self._paging) is None:
            return kernels.sample(bricks, flat, self._reach, decoding).view(shape)
        values = paged_samples.sample(pager, kernels, bricks, flat, self._reach, decoding)
        self._give_caution()
        return values.view(shape)

    @contextmanager
    def _sweeping(self, roi: Roi, where: "BrickPool | None", progress: Progress) -> Iterator[Sweep]:
        data, region = self._operand(), self._select(roi)
        mask = None if where is None else self._mask(where, region)
        elsewhere = self._spread if where is None else None
        yield Sweep(self._choice.kernels, data, mask, region, progress, elsewhere)
        for pool in filter(None, (self, where)):
            pool._give_caution()

    def _mask(self, where: "BrickPool", region: Region) -> Operand:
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
        return where._operand()
