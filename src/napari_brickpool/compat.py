"""Stand-ins for the spiral fitter's `ResidentBrickPool` and `SparseLasagnaStore`.

They keep its conventions, not `BrickPool`'s: whole bricks are resident, and the rest reads as 0.
"""

import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from napari_brickpool.core.errors import BrickpoolError, DoesNotFit
from napari_brickpool.core.progress import Progress, silent
from napari_brickpool.core.region import Region, triple
from napari_brickpool.core.sizes import MIB
from napari_brickpool.io.paths import PathLike
from napari_brickpool.io.sidecar.damage import Damaged
from napari_brickpool.kernels.constants import ABSENT
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.loading import load_region
from napari_brickpool.pool.storage import Storage, warn_the_caller
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import why_empty, why_unpacked

__all__ = ["ResidentBrickPool", "SparseLasagnaStore"]

_BOUNDS_CHECK = "FIT_SPIRAL_RESIDENT_BOUNDS_CHECK"
_ALL_FREE_MEMORY = 2**62


class _WrongSidecar(BrickpoolError, ValueError):
    """A bad sidecar. It is a `ValueError` too, because fitting code catches that."""


class _NoPool(BrickpoolError, RuntimeError):
    """A missing pool. It is a `RuntimeError` too, because fitting code catches that."""


class ResidentBrickPool:
    """Loads the whole bricks of a sidecar that meet `z_roi` onto a device.

    Args:
        sidecar_dir: The sidecar's folder.
        origin_zyx: The voxel from which `gather` counts its indices.
        z_roi: The half-open range (low, high) of z, in the whole array's voxels. None is all.
        device: A torch device, or "auto".
        label: A name for the pool in messages.
        expected_channels, expected_shape_zyx: If given, a sidecar that differs is a `ValueError`.
        progress_callback: Called with rows copied, rows in all and a line of detail.

    Example:
        >>> import torch, napari_brickpool as bp
        >>> path = bp.demo_folder() / "synthetic_scroll_nx.respool_g0_pair"
        >>> pool = ResidentBrickPool(path, z_roi=(64, 128), device="cpu", label="normals")
        >>> pool.gather(torch.tensor([[96, 224, 400]])).shape
        torch.Size([1, 2])
    """

    def __init__(
        self,
        sidecar_dir: PathLike,
        *,
        origin_zyx: Sequence[int] = (0, 0, 0),
        z_roi: Sequence[int] | None = None,
        device: str | torch.device = "cuda",
        label: str,
        expected_channels: int | None = None,
        expected_shape_zyx: Sequence[int] | None = None,
        progress_callback: Progress | None = None,
    ) -> None:
        started = time.perf_counter()
        self.sidecar_dir, self.label = str(sidecar_dir), str(label)
        found = _open(sidecar_dir, self.label, expected_channels, expected_shape_zyx)
        try:
            if found.voxel_format != BYTES:
                raise BrickpoolError(
                    f"{found.source.path} is a wide sidecar ({found.voxel_format}), and the fitter "
                    "reads only bytes with 0 for no data. Pack it as a byte sidecar."
                )
            self._pool = _load_band(found, z_roi, device, progress_callback or silent)
        except DoesNotFit as error:
            raise DoesNotFit(f"{label}: {error}") from None
        except Damaged as error:
            raise _WrongSidecar(f"{label}: {error}") from None
        bricks, sidecar = self._pool.storage.bricks, found.sidecar
        self.pool: Tensor | None = bricks.slots
        self.table: Tensor | None = bricks.table
        self.meta: dict[str, Any] = sidecar.raw_meta
        self.shape_zyx, self.channels = sidecar.shape, sidecar.channels
        self.origin_zyx = triple(origin_zyx)
        self.device = self._pool.device if device == "auto" else torch.device(device)
        self.resident_bricks = bricks.slots.shape[1]
        self.total_bricks = int(sidecar.table.max()) + 1
        self.pool_bytes = bricks.slots.nbytes
        self.last_timings: dict[str, float] = {}
        self._counts = {"gathers": 0, "gather_seconds": 0.0}
        self.load_seconds = time.perf_counter() - started

    def gather(self, indices_zyx: Tensor) -> Tensor:
        """Look up `(..., 3)` indices from the origin as `(..., C)` uint8, without a device sync."""
        started = time.perf_counter()
        if isinstance(indices_zyx, Tensor) and indices_zyx.is_floating_point():
            indices_zyx = indices_zyx.long()
        check = os.environ.get(_BOUNDS_CHECK) == "1"
        values = self._pool.storage.gather(indices_zyx, self.origin_zyx, check=check)
        if values.numel():
            seconds = time.perf_counter() - started
            self._counts["gathers"] += 1
            self._counts["gather_seconds"] += seconds
            self.last_timings = {
                "gather_seconds": seconds,
                "resident_bricks": self.resident_bricks,
                "resident_mib": self.pool_bytes / MIB,
            }
        return values

    def stats(self) -> dict[str, float]:
        """Give the pool's size and timings. Both counts of bricks include the empty row 0."""
        names = "resident_bricks", "total_bricks", "load_seconds", "pool_bytes"
        return {name: getattr(self, name) for name in names} | self._counts

    def close(self) -> None:
        self.pool = self.table = None  # drop these first, so that closing can free the memory
        self._pool.close()


class SparseLasagnaStore:
    """Gathers from a pool of normals (nx, ny) and one of gradient magnitude together.

    Either pool may be None, as long as no indices are gathered from it.
    """

    def __init__(
        self, *, normal_cache: ResidentBrickPool | None, grad_cache: ResidentBrickPool | None
    ) -> None:
        self.normal_cache, self.grad_cache = normal_cache, grad_cache
        self.last_timings: dict[str, float] = {}

    def gather_pair(
        self, normal_zyx: Tensor, grad_zyx: Tensor, device: str | torch.device
    ) -> tuple[Tensor, Tensor]:
        """Turn `(..., 3)` indices into uint8 `(..., 2)` normals and `(...)` gradient magnitudes."""
        normals = _gather(self.normal_cache, "normal", normal_zyx, 2, device)
        gradient = _gather(self.grad_cache, "grad", grad_zyx, 1, device)[..., 0]
        self.last_timings = {
            f"{prefix}_{name}": value
            for prefix, pool in self._pools().items()
            for name, value in pool.last_timings.items()
        }
        return normals, gradient

    def close(self) -> None:
        for pool in self._pools().values():
            pool.close()

    def _pools(self) -> dict[str, ResidentBrickPool]:
        both = {"normal": self.normal_cache, "grad": self.grad_cache}
        return {prefix: pool for prefix, pool in both.items() if pool is not None}


def _gather(
    pool: ResidentBrickPool | None, name: str, zyx: Tensor, width: int, device: str | torch.device
) -> Tensor:
    if not zyx.numel():
        return torch.empty((*zyx.shape[:-1], width), dtype=torch.uint8, device=device)
    if pool is None:
        raise _NoPool(f"There are indices to gather, but {name}_cache is not configured.")
    if pool.channels < width:
        raise _WrongSidecar(f"{name}_cache has {pool.channels} channel(s). Are the pools swapped?")
    return pool.gather(zyx).to(device)


def _open(
    path: PathLike, label: str, channels: int | None, shape: Sequence[int] | None
) -> FoundField:
    try:
        found = find_one_field(path)
        _ = found.sidecar.checksums
    except BrickpoolError as error:
        raise _WrongSidecar(f"{label}: {error}") from None
    for what, actual, expected in (
        ("shape", found.sidecar.shape, None if shape is None else tuple(map(int, shape))),
        ("number of channels", found.sidecar.channels, channels),
    ):
        if expected not in (None, actual):
            raise _WrongSidecar(f"{label}: the {what} of {path} is {actual}; expected {expected}.")
    if found.snapshot_note:
        warn_the_caller(f"{label}: {found.snapshot_note}")
    return found


def _load_band(
    found: FoundField, z_roi: Sequence[int] | None, device: str | torch.device, progress: Progress
) -> BrickPool:
    sidecar, whole = found.sidecar, Region.whole(found.sidecar.shape)
    low, high = (0, sidecar.shape[0]) if z_roi is None else map(int, z_roi)
    if low > high or low >= sidecar.shape[0] or low < high <= 0:
        planes = f"the {sidecar.shape[0]} planes of {sidecar.path}"
        warnings.warn(f"z_roi {z_roi} holds none of {planes}.", stacklevel=3)
    low, high = max(low, 0), min(high, sidecar.shape[0])
    if low < high:
        band = whole.along(0, low, high)
        if caution := why_unpacked(sidecar, band) or why_empty(sidecar, band):
            warnings.warn(caution, stacklevel=3)
    else:
        nothing = replace(sidecar, table=np.zeros_like(sidecar.table))
        band, found = whole, replace(found, source=nothing)

    def report(done: int, stored: int, detail: str) -> None:
        resident, channels = stored + 1, sidecar.channels  # with row 0
        copied = channels * (resident if done == stored else done)
        channel = max(-(-copied // resident), 1)
        progress(copied, channels * resident, f"channel {channel}/{channels}")

    pool = load_region(found, band, device, _ALL_FREE_MEMORY, report)
    if pool.storage.caution:
        warnings.warn(pool.storage.caution, stacklevel=3)
    bricks = pool.storage.bricks
    bricks.table.clamp_(min=ABSENT)
    return BrickPool(Storage(found, replace(bricks, region=whole), "auto"))
