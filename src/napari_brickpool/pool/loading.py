"""`load`: open a field and load its bricks into a pool."""

import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike

from napari_brickpool.core.errors import DoesNotFit
from napari_brickpool.core.progress import Progress, cancellable, interruptible
from napari_brickpool.core.region import Region, Roi
from napari_brickpool.core.sizes import format_size
from napari_brickpool.kernels.bricks import Bricks
from napari_brickpool.kernels.constants import ABSENT, NOT_LOADED
from napari_brickpool.kernels.dispatch import check_backend
from napari_brickpool.kernels.tensors import allocate_slots
from napari_brickpool.model.voxel_format import LoadOptions, NoData
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import memory_budget, release_cached, resolve_device
from napari_brickpool.pool.pager import Pager, Supply
from napari_brickpool.pool.storage import Storage
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.budgets import Plan, plan_pools, planned_bytes, why_too_large
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import why_unpacked
from napari_brickpool.sources.sifting import sifted


def load(
    path: Any,
    *,
    roi: Roi = None,
    device: str | torch.device = "auto",
    memory: float | str | None = None,
    paged: bool = False,
    field: str | None = None,
    no_data: NoData = "auto",
    t: int | None = None,
    dtype: DTypeLike | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    backend: str = "auto",
) -> BrickPool:
    """Load the bricks of a field that meet `roi` onto a device.

    Args:
        path: A NumPy, torch or Dask array, or a napari image layer. Or the path of a TIFF, a folder
            of TIFF planes or a `.npy` file. Or the path or address of a Zarr store, a sidecar or a
            folder of them.
        roi: Up to three slices in z, y, x order. None is the whole array.
        device: "auto" (CUDA, else MPS, else the CPU), or a torch device.
        memory: A cap: bytes, a size such as "512MiB", or a share of the device's free memory such
            as "50%". None and "auto" are 80%.
        paged: If the region does not fit, load bricks as they are needed, and do not raise.
        field: Which one, if there are several: "normals", "grad_mag", "surf_sdt" or a name.
        no_data: The number that means no data, or None if every number is a value. "auto" is 0 for
            byte sidecars and for the scroll kinds, and None otherwise. NaN is always no data.
        t: Which time point of a series. The first of four unnamed axes then counts as time.
        dtype: "float32" allows rounding, for values that float32 cannot hold exactly.
        progress: Called on this thread with bricks done, bricks in all and a line of detail.
        cancel: Set it from any thread to end the load with `Cancelled`.
        backend: "auto", or "triton", "numba" or "torch" to insist on one.

    Returns:
        A `BrickPool` of the stored values. Wrap it in a `Field` for decoded values.

    Each brick is checked as it is read, and a damaged one raises `BrickpoolError`.
    Whatever ends a load early, an exception from `progress` included, frees all that it took.

    Example:
        >>> import napari_brickpool as bp
        >>> with bp.load(bp.demo_folder(), field="normals", roi=(slice(0, 64),)) as pool:
        ...     pool.shape, pool.roi[0], pool.channels
        ((192, 448, 576), slice(0, 64, None), 2)
    """
    options = LoadOptions.checked(no_data, t, dtype)
    found = interruptible(cancel, find_one_field, path, field, options)
    source, region = found.source, found.select(roi)
    unpacked = None if roi is None else why_unpacked(source, region)
    for caution in filter(None, (found.why_empty(region) or unpacked, found.snapshot_note)):
        warnings.warn(caution, stacklevel=2)
    report = cancellable(progress, cancel, f"Loading {source.path}")
    pool = load_region(found, region, device, memory, report, backend, paged=paged)
    pool.storage.warns = True
    pool.storage.give_caution()
    return pool


def load_region(
    found: FoundField,
    region: Region,
    device: str | torch.device,
    memory: float | str | None,
    report: Progress,
    backend: str = "auto",
    *,
    paged: bool = False,
) -> BrickPool:
    target = resolve_device(device, [found.voxel_format])
    check_backend(backend, target)
    budget = memory_budget(target, memory)
    found = sifted(found, region, budget.for_one, report, may_page=paged)
    source, alone = found.source, [Placement.alone(found.source)]
    if not paged and (excess := why_too_large(alone, region, budget.for_one, budget.origin)):
        raise DoesNotFit(f"{source.path}: {excess}")
    (plan,) = plan_pools([source], [region], budget)
    pool = empty_pool(found, region, target, plan, backend)
    if not plan.is_paged:
        fill(pool, plan, report)
    return pool


def fill(pool: BrickPool, plan: Plan, report: Progress) -> None:
    """Load all of the pool's bricks. A failure closes the pool."""
    with _freeing_on_failure(pool.storage.found, pool.storage.region, pool.device, plan):
        try:
            pool.storage.fill(report)
        except BaseException:
            pool.close()
            raise


def empty_pool(
    found: FoundField,
    region: Region,
    device: torch.device,
    plan: Plan,
    backend: str = "auto",
    supply: Supply | None = None,
) -> BrickPool:
    """Allocate a pool that holds no brick yet, and loads bricks as they are needed."""
    with _freeing_on_failure(found, region, device, plan):
        return _allocate(found, region, device, plan, backend, supply)


def _allocate(
    found: FoundField,
    region: Region,
    device: torch.device,
    plan: Plan,
    backend: str,
    supply: Supply | None,
) -> BrickPool:
    source, voxels = found.source, found.voxel_format
    entries = np.where(source.table, np.int32(NOT_LOADED), np.int32(ABSENT))
    # An inference tensor could not be written by other threads, which are not in that mode.
    with torch.inference_mode(False):
        shape = source.channels, plan.slots + 1, source.brick_voxels
        slots = allocate_slots(shape, getattr(torch, voxels.dtype), device)
        slots[:, ABSENT] = torch.from_numpy(np.full(source.brick_voxels, voxels.fill, voxels.dtype))
        table = torch.from_numpy(entries).to(device)
    bricks = Bricks(slots, table, source.brick_shape, region, plan.working_bytes, format=voxels)
    pager = Pager(source, bricks, backend, found.kind, supply)
    return BrickPool(Storage(found, bricks, backend, pager))


@contextmanager
def _freeing_on_failure(
    found: FoundField, region: Region, device: torch.device, plan: Plan
) -> Iterator[None]:
    callers_error = sys.exception()
    try:
        yield
    except BaseException as error:
        _drop_locals(error, callers_error)
        release_cached(device)
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            need = format_size(planned_bytes(found.source, plan))
            raise DoesNotFit(
                f"{found.source.path}: {region} needs {need}, and {device} ran out of "
                "memory meanwhile. Close other programs that use it, or allow less memory."
            ) from None
        raise


def _drop_locals(error: BaseException | None, last: BaseException | None) -> None:
    """Clear a traceback's locals, which would keep tensors alive as long as the error is held."""
    while error is not None and error is not last:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
