"""`Storage`: the implementation of a pool, for the packages that build on it."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from napari_brickpool.core.cancellation import POLL_SECONDS, pause
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Pace, Progress
from napari_brickpool.core.region import Region, Roi, Shape, axis_index, format_shape
from napari_brickpool.io.sidecar.damage import Damaged
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.dispatch import Choice, choose_backend
from napari_brickpool.kernels.interface import Backend, Decoding, SampleBounds
from napari_brickpool.kernels.tensors import as_bits, as_values
from napari_brickpool.kernels.torch.sampling import (
    apply_mask,
    in_region,
    interpolate,
    masked,
    with_gradient,
)
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.pool import paged
from napari_brickpool.pool.devices import check_result_fits, release_cached
from napari_brickpool.pool.pager import Pager, PoolClosed
from napari_brickpool.pool.points import as_points, as_positions, check_inside
from napari_brickpool.pool.prefetch import Prefetcher
from napari_brickpool.pool.sweep import Operand, RemoteReducer, Sweep
from napari_brickpool.pool.upload import checksum_kernel
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import scattered_bricks
from napari_brickpool.sources.partition import View

_LOADED = "the loaded region"
_SAMPLED_VOXELS = 2**18
"""The most voxels that `scattered_voxels` takes from one brick."""


class Storage:
    """A pool's slots and page table, with the pager that fills them and the kernels that read them.

    `BrickPool` is its face for users. Any thread may call any method.
    """

    def __init__(
        self, found: FoundField, bricks: Bricks, backend: str, pager: Pager | None = None
    ) -> None:
        self.found, self.source = found, found.source
        self.region, self.device = bricks.region, bricks.slots.device
        self.format, self.pager = bricks.format, pager
        """The pager is None if `bricks` is complete, and nothing more will be loaded."""
        self.prefetcher = None if pager is None else Prefetcher(pager, bricks.region)
        self.remote: RemoteReducer | None = None
        """If set, a function that computes the totals of previews in place of this device."""
        self.warns = False
        """Whether `caution` should still be issued as a warning. If not, the caller shows it."""
        self._bricks: Bricks | None = bricks
        self._bounds = SampleBounds.of(bricks.region, found.source.shape)
        self._backend = backend

    @cached_property
    def choice(self) -> Choice:
        return choose_backend(self._backend, self.device)

    @property
    def kernels(self) -> Backend:
        return self.choice.kernels

    @property
    def bricks(self) -> Bricks:
        """The device memory. It raises once the pool is closed."""
        if (bricks := self._bricks) is None:
            raise PoolClosed.of(self.source)
        return bricks

    @property
    def nbytes(self) -> int:
        bricks = self._bricks
        return 0 if bricks is None else bricks.slots.nbytes + bricks.table.nbytes

    @property
    def is_closed(self) -> bool:
        return self._bricks is None

    @property
    def is_resident(self) -> bool:
        return self._paging is None

    @property
    def is_paged(self) -> bool:
        """Whether it has too few slots for its region. A pool that is still filling has enough."""
        return self.pager is not None and not self.pager.has_room_for_all

    @property
    def caution(self) -> str:
        """A warning that the bricks loaded so far look wrong, or else empty text."""
        return self.pager.caution if self.pager else ""

    @property
    def damage(self) -> str:
        """A message that names the damaged bricks found so far, or else empty text."""
        pager = self.pager
        return str(pager.error_about(pager.damaged)) if pager and len(pager.damaged) else ""

    def give_caution(self) -> None:
        if self.warns and (caution := self.caution):
            self.warns = False
            warn_the_caller(caution)

    def close(self) -> None:
        if self._bricks is not None:
            self._bricks = None
            if self.pager is not None:
                self.pager.close()
            release_cached(self.device)

    def read(self, roi: Roi) -> Tensor:
        bricks, view = self.bricks, self.view(roi)
        if (pager := self._paging) is None:
            return self.kernels.read(bricks, view.region.start, view.step, view.shape)
        stored = paged.read(pager, self.kernels, view, self.device)
        self.give_caution()
        return stored

    def compile_checksums(self) -> None:
        """Compile any kernel that will check its bricks, so that a load can use it."""
        if self.source.checksums is not None:
            checksum_kernel(self.kernels, self.bricks.slots)

    def fill(self, progress: Progress, must_yield: Callable[[], bool] | None = None) -> None:
        """Load all bricks, so that the pool is resident. A damaged brick raises.

        A viewer passes `must_yield`. Bricks then come in batches, which wait while it returns True,
        and damaged bricks are skipped so that the others can be shown.
        """
        assert self.pager is not None
        pager, brick_bytes = self.pager, self.source.brick_bytes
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

    def read_available(
        self, roi: Roi, viewer: int | None
    ) -> tuple[Tensor, NDArray[np.bool_] | None]:
        """Read without waiting for the source, and also mark the voxels that are not loaded.

        The values of those voxels mean nothing. With a `viewer`, their bricks are prefetched.
        """
        if (pager := self._paging) is None or self.prefetcher is None:
            return self.read(roi), None
        view = self.view(roi)
        cells = view.stored_cells(pager.source)
        with pager.holding_loaded(cells, is_use=viewer is not None) as (bricks, lacking):
            stored = self.kernels.read(bricks, view.region.start, view.step, view.shape)
        if viewer is not None:
            self.prefetcher.look_at(viewer, view)
        return stored, view.in_cells(pager.source, lacking) if len(lacking) else None

    def damaged_voxels(self, roi: Roi) -> NDArray[np.bool_] | None:
        """Mark the voxels of `roi` in bricks known to be damaged. None if there are none."""
        if (pager := self.pager) is None or not len(pager.damaged):
            return None
        view = self.view(roi)
        cells = view.stored_cells(pager.source)
        cells = cells[pager.is_damaged(cells)]
        return view.in_cells(pager.source, cells) if len(cells) else None

    def scattered_voxels(self, count: int) -> Tensor:
        """Read `(C, n)` voxels from up to `count` sound bricks, spread over the region."""
        source, parts = self.source, [self.bricks.slots[:, 0, :1]]
        cells = scattered_bricks(source, self.region, count)
        if (pager := self._paging) is not None:  # one batch is far faster from a server
            pager.fetch(cells[: pager.piece_bricks])
        step = math.ceil(math.cbrt(source.brick_voxels / _SAMPLED_VOXELS))
        for cell in np.transpose(np.unravel_index(cells, source.table.shape)):
            box = Region.cell(cell).in_voxels(source.brick_shape).clip(self.region)
            with suppress(Damaged):
                parts.append(self.read([slice(*ends, step) for ends in box.ends]).flatten(1))
        return torch.cat(list(map(as_bits, parts)), 1).view(parts[0].dtype)

    def axis_index(self, axis: int | str) -> int:
        return axis_index(axis, self.source.axis_names)

    def select(self, roi: Roi) -> Region:
        return self.region.select(roi, _LOADED)

    def view(self, roi: Roi) -> View:
        view = View(*self.region.select_strided(roi, _LOADED))
        nbytes = math.prod(view.shape) * self.source.channels * self.format.itemsize
        check_result_fits(nbytes, self.device, f"Reading {view.region}")
        return view

    def gather(self, zyx: ArrayLike | Tensor, origin: Shape = (0, 0, 0), *, check: bool) -> Tensor:
        bricks = self.bricks
        points = as_points(zyx, self.device)
        if not points.numel():
            return bricks.slots.new_empty((*points.shape[:-1], bricks.channels))
        # A small gather takes microseconds, so even a needless view counts.
        flat = points if points.ndim == 2 else points.reshape(-1, 3)
        if check:
            check_inside(flat + flat.new_tensor(origin) if any(origin) else flat, self.region)
        if (pager := self._paging) is None:
            values = self.kernels.gather(bricks, flat, origin)
        else:
            values = paged.gather(pager, self.kernels, flat, origin, self.region)
            self.give_caution()
        return values if flat is points else values.view(*points.shape[:-1], bricks.channels)

    def values_at(self, voxels: VoxelFormat, points: Tensor) -> Tensor:
        """Look up `(..., 3)` points as `(C, ...)`, with NaN for no data and outside the region."""
        values = as_values(self.gather(points, check=False).movedim(-1, 0), voxels)
        return values.where(in_region(points.unbind(-1), self.region), math.nan)

    def sample(
        self,
        zyx: ArrayLike | Tensor,
        decoding: Decoding | None,
        voxels: VoxelFormat,
        where: "Storage | None" = None,
    ) -> Tensor:
        """Interpolate values at `zyx`, or normals if `decoding` is None."""
        if where is not None:
            self.check_mask(where, self.region)
        given = as_positions(zyx, self.device)
        points = given.detach() if given.requires_grad else given
        values = self._sample(points, decoding, voxels)
        needs_gradient = given.requires_grad and torch.is_grad_enabled()
        if where is None and not needs_gradient:
            return values
        data = partial(self.values_at, voxels)
        mask = None if where is None else partial(where.values_at, where.format.as_mask)
        if mask is not None:
            flat = values.view(-1, values.shape[-1])
            apply_mask(flat, points.reshape(-1, 3), data, mask, self._bounds, decoding)
        again = partial(interpolate, masked(data, mask), bounds=self._bounds, decoding=decoding)
        return with_gradient(given, values, again) if needs_gradient else values

    def _sample(self, points: Tensor, decoding: Decoding | None, voxels: VoxelFormat) -> Tensor:
        bricks = self._seen_as(voxels)
        shape = *points.shape[:-1], 3 if decoding is None else bricks.channels
        if not points.numel():
            return points.new_empty(shape, dtype=torch.float32)
        check_result_fits(4 * math.prod(shape), self.device, "Sampling those points")
        kernels, flat = self.kernels, points.reshape(-1, 3)
        if (pager := self._paging) is None:
            return kernels.sample(bricks, flat, self._bounds, decoding).view(shape)
        values = paged.sample(pager, kernels, bricks, flat, self._bounds, decoding)
        self.give_caution()
        return values.view(shape)

    @contextmanager
    def sweeping(
        self,
        roi: Roi,
        where: "Storage | None",
        progress: Progress,
        voxels: VoxelFormat | None = None,
    ) -> Iterator[Sweep]:
        """Begin a walk over `roi` that skips the voxels at which `where` has no data.

        `voxels` is the pool's format with another no-data number, as a field's kind may ask for.
        """
        data, region = self.operand(voxels or self.format), self.select(roi)
        if where is not None:
            self.check_mask(where, region)
        mask = where.operand(where.format.as_mask) if where else None
        remote = None if where else self.remote
        yield Sweep(self.kernels, data, mask, region, progress, remote)
        for storage in filter(None, (self, where)):
            storage.give_caution()

    def operand(self, voxels: VoxelFormat) -> Operand:
        bricks, pager = self._seen_as(voxels), self._paging
        bricks = bricks if pager is None else replace(bricks, is_whole=False)
        return Operand(bricks, pager, self.source)

    def check_mask(self, where: "Storage", region: Region) -> None:
        """Raise unless `where` can mask `region` of this pool."""
        if where.source.shape != self.source.shape:
            raise BrickpoolError(
                f"`where` is {format_shape(where.source.shape)} voxels and this pool is "
                f"{format_shape(self.source.shape)}. Give a pool of the same shape."
            )
        if where.device != self.device:
            raise BrickpoolError(f"`where` is on {where.device}. Load it on {self.device}.")
        if not where.region.covers(region):
            raise BrickpoolError(f"`where` holds only {where.region}. Load it over {region}.")
        if where.is_closed:
            raise PoolClosed.of(where.source)

    def _seen_as(self, voxels: VoxelFormat) -> Bricks:
        return self.bricks if voxels is self.format else replace(self.bricks, format=voxels)

    @property
    def _paging(self) -> Pager | None:
        """The pager, for as long as some bricks of the region are not loaded."""
        pager = self.pager
        return None if pager is None or pager.is_complete else pager


def warn_the_caller(message: str) -> None:
    """Issue a warning at the line that called into this package, however deep the call is."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(
        ("napari_brickpool", "contextlib")
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
