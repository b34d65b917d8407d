"""`load`: from a path to a filled pool."""

import sys
import threading
import traceback
import warnings

import numpy as np
import torch
from numpy.typing import NDArray

from napari_brickpool.errors import DoesNotFit
from napari_brickpool.formats.files import PathLike
from napari_brickpool.kernels.choice import check_backend
from napari_brickpool.kernels.interface import ABSENT, NOT_LOADED, Bricks, allocate
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import memory_budget, release_cached, resolve_device
from napari_brickpool.pool.upload import upload
from napari_brickpool.progress import Progress, cancellable
from napari_brickpool.region import Region, Roi, format_shape
from napari_brickpool.sizes import MIB, format_size
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.discovery import FoundField, find_one_field
from napari_brickpool.sources.footprint import pool_bytes, why_too_large
from napari_brickpool.sources.kinds import Kind
from napari_brickpool.sources.occupancy import rows_in, why_empty, why_unpacked

_MOST_WORKING_BYTES = 256 * MIB


def load(
    path: PathLike,
    *,
    roi: Roi = None,
    device: str | torch.device = "auto",
    memory: float | str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    backend: str = "auto",
) -> BrickPool:
    """Load the bricks of a sidecar that meet `roi` onto a device.

    Args:
        path: A sidecar, its `meta.json`, or a folder that holds exactly one sidecar.
        roi: Up to three slices in z, y, x order. None is the whole array.
        device: "auto" (CUDA, else MPS, else the CPU), or a torch device.
        memory: A cap, in bytes or as "512MiB". None is 80% of the device's free memory.
        progress: Called on this thread with bricks done, bricks in all and a line of detail.
        cancel: Set it from any thread to end the load with `Cancelled`.
        backend: "auto", or "triton", "numba" or "torch" to insist on one.

    Whatever ends a load early, an exception from `progress` included, frees all that it took.
    """
    found = find_one_field(path)
    source = found.sidecar
    whole = f"{source.path} ({format_shape(source.shape)} voxels)"
    region = Region.whole(source.shape).select(roi, whole)
    unpacked = None if roi is None else why_unpacked(source, region)
    if caution := why_empty(source, region) or unpacked:
        warnings.warn(caution, stacklevel=2)
    report = cancellable(progress, cancel, f"Loading {source.path}")
    pool = load_region(found, region, device, memory, report, backend)
    if pool._damage:
        warnings.warn(pool._damage, stacklevel=2)
    return pool


def load_region(
    found: FoundField,
    region: Region,
    device: str | torch.device,
    memory: float | str | None,
    report: Progress,
    backend: str = "auto",
) -> BrickPool:
    source, target = found.sidecar, resolve_device(device)
    check_backend(backend, target)
    budget = memory_budget(target, memory)
    if excess := why_too_large([Placement.alone(source)], region, budget.nbytes, budget.origin):
        raise DoesNotFit(f"{source.path}: {excess}")
    need = pool_bytes(source, region)
    working_bytes = min(budget.nbytes - need, _MOST_WORKING_BYTES)
    callers_error = sys.exception()
    try:
        bricks, blank = _fill(source, region, target, working_bytes, report)
    except BaseException as error:
        _drop_locals(error, callers_error)
        release_cached(target)
        if isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise DoesNotFit(
                f"{source.path}: {region} needs {format_size(need)}, and {target} ran out of "
                "memory meanwhile. Close other programs that use it, or load fewer z planes."
            ) from None
        raise
    return BrickPool(found, bricks, backend, _why_damaged(found, blank))


def _why_damaged(found: FoundField, blank: NDArray[np.bool_]) -> str:
    """Not an error: a hand-made sidecar may store empty bricks. A normal has no byte 0."""
    if not (count := (blank.any(0) if found.kind is Kind.NORMALS else blank.all(0)).sum()):
        return ""
    return (
        f"{count:,} of the {blank.shape[1]:,} bricks loaded from {found.sidecar.path} are stored "
        "as zeros, as an unfinished download leaves them. Run `brickpool verify` on it."
    )


def _fill(
    source: BrickSource, region: Region, device: torch.device, working_bytes: int, report: Progress
) -> tuple[Bricks, NDArray[np.bool_]]:
    rows = rows_in(source, region)
    # Slots follow the order of the file, which makes the longest sequential reads.
    wanted = np.sort(rows[rows != ABSENT])
    slot_of_row = np.full(source.table.max() + 1, NOT_LOADED, np.int32)
    slot_of_row[ABSENT] = ABSENT
    slot_of_row[wanted] = np.arange(1, len(wanted) + 1)
    table = slot_of_row.take(source.table)

    shape = (source.channels, len(wanted) + 1, source.brick_voxels)
    # An inference tensor could not be written by the reader threads, which are not in that mode.
    with torch.inference_mode(False):
        slots = allocate(shape, torch.uint8, device)
        slots[:, ABSENT] = 0
        page_table = torch.from_numpy(table).to(device)
        blank = upload(source, wanted, slots[:, 1:], report)
    return Bricks(slots, page_table, source.brick_shape, region, working_bytes), blank


def _drop_locals(error: BaseException | None, until: BaseException | None) -> None:
    """A traceback keeps its frames' tensors alive for as long as anyone holds the error."""
    while error is not None and error is not until:
        traceback.clear_frames(error.__traceback__)
        error = error.__context__
