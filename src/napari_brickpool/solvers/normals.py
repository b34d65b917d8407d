"""`estimate_normals`: the normals of a scan and their coherence, as two fields."""

import math
import threading
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter
from torch import Tensor

from napari_brickpool.analysis.computation import run_record
from napari_brickpool.analysis.masked_field import MaskedField
from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Pace, Progress, cancellable, interruptible, listening
from napari_brickpool.core.region import Region, Roi, triple
from napari_brickpool.core.sizes import Budget
from napari_brickpool.fields.field import Field, Mask, check_field, pool_of
from napari_brickpool.io.sidecar.meta import grid_shape
from napari_brickpool.io.volume import channels_of
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.solving import Scales
from napari_brickpool.model.units import Constants
from napari_brickpool.model.voxel_format import BYTES
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import memory_budget
from napari_brickpool.pool.loading import empty_pool
from napari_brickpool.pool.pager import Advance, PoolClosed
from napari_brickpool.pool.pool_volume import PoolVolume
from napari_brickpool.pool.upload import Slots
from napari_brickpool.solvers.structure_tensor import StructureTensor
from napari_brickpool.sources.budgets import plan_pools
from napari_brickpool.sources.derivation import Derivation, stored_by_any
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.inputs import inputs_of
from napari_brickpool.sources.partition import Cells, View
from napari_brickpool.sources.tiles import plain_brick
from napari_brickpool.sources.volume_source import VolumeSource

_RESULTS = {
    "normals": (Kind.NORMALS, ("nx", "ny"), slice(0, 2)),
    "coherence": (Kind.SCALAR, ("coherence",), slice(2, 3)),
}
"""Each field's kind and channels, and where those lie in an encoded block."""


class EstimatedNormals(Field):
    """Normals that `estimate_normals` made."""

    coherence: Field
    """How clear each direction is, from 0 to 1."""
    scan: MaskedField
    """What they were estimated from."""


def estimate_normals(
    field: Field,
    *,
    sigma: float = Scales.sigma,
    rho: float = Scales.rho,
    roi: Roi = None,
    least_coherence: float = Scales.least_coherence,
    where: Mask | None = None,
    memory: float | str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> EstimatedNormals:
    """Estimate the direction across the sheets at each voxel of a scan, by the structure tensor.

    Args:
        field: A scan of one channel. Voxels with no data make no edge, so load a scan that is
            masked with zeros with `no_data=0`.
        sigma: The blur under which gradients are taken, from 0.5 to 8. Keep it under the
            thickness of a sheet.
        rho: The radius over which their directions are averaged, from 0.5 to 16. Both count the
            voxel's shortest side.
        roi: The region to estimate. None is all that is loaded.
        least_coherence: Where the coherence is lower, the normals have no data.
        where: A mask, as for `Field.preview`.
        memory: A cap for the results and the work, as for `load`. Results that fit are computed
            at once. Larger ones are computed as they are needed, and the scan must then stay open.
        progress, cancel: As for `load`.

    Returns:
        A field of normals in the scan's coordinates, which `pack` can write for the fitter. Its
        `coherence` is a second field: (λ1 - λ2) / (λ1 + λ2) of the tensor's largest eigenvalues.
        It is 0 where a scan changes less than at an edge of three grey levels. That limit is lower
        beside missing data, and an image of labels has none.

    Example:
        >>> import napari_brickpool as bp
        >>> normals = bp.estimate_normals(bp.Field(bp.load(bp.demo_scan())), roi="z 90:100")
        >>> normals.sample((96, 300, 384)).shape, bool(normals.coherence.read().nanmean() > 0.5)
        (torch.Size([3]), True)
    """
    scan = MaskedField(check_field(field), pool_of(where))
    tensor = StructureTensor(scan, Scales(sigma, rho, least_coherence))
    region, budget = field.pool.storage.select(roi), memory_budget(field.pool.device, memory)
    estimator = Estimator(tensor, region, budget)
    with listening(report := cancellable(progress, cancel, "Estimating normals")):
        interruptible(cancel, tensor.compile)
    pools = estimator.empty_pools(field.found.name)
    try:
        estimator.fill(pools, report)
    except BaseException:
        for pool in pools:
            pool.close()
        raise
    normals = EstimatedNormals(pools[0])
    normals.coherence, normals.scan = Field(pools[1]), scan
    return normals


class Estimator:
    """Computes the bricks of both fields on the device, one tile of bricks at a time."""

    def __init__(self, tensor: StructureTensor, region: Region, budget: Budget) -> None:
        self._tensor, self._region, pool = tensor, region, tensor.scan.field.pool
        self._brick, self._lock = plain_brick(pool.shape), threading.Lock()
        self._grid = grid_shape(pool.shape, self._brick)
        self._last: tuple[Region, Tensor] | None = None
        """Both fields ask for a tile in turn, and it is computed only once."""
        tensor.check_fits(self._brick, budget, 2)
        self._tile = tensor.tile(
            region.in_bricks(self._brick).shape, self._brick, budget.for_one // 4
        )
        working = tensor.working_bytes(triple(np.multiply(self._tile, self._brick)))
        self._budget = replace(budget, nbytes=budget.nbytes - working)

    def empty_pools(self, scan_name: str) -> list[BrickPool]:
        """Make the pools of the normals and of the coherence, which compute what they lack."""
        scan = self._tensor.scan.field.pool
        founds = [self._found(result, scan_name) for result in _RESULTS]
        plans = plan_pools([each.source for each in founds], [self._region] * 2, self._budget)
        pools = []
        for found, plan, (_, _, channels) in zip(founds, plans, _RESULTS.values(), strict=True):
            supply = partial(self._supply, channels)
            pools.append(empty_pool(found, self._region, scan.device, plan, scan.backend, supply))
            volume = found.source.members[0].volume
            assert isinstance(volume, PoolVolume)
            volume.storage = pools[-1].storage
        return pools

    def fill(self, pools: list[BrickPool], progress: Progress) -> None:
        """Compute all bricks of those pools that have room for them."""
        pagers = [each.storage.pager for each in pools if not each.storage.is_paged]
        cells = View(self._region).stored_cells(pools[0].storage.source)
        done, voxels = 0, math.prod(self._brick)
        pace = Pace(len(cells) * voxels)
        for members in self._by_tile(cells) if pagers else ():
            progress(done, len(cells), pace.describe(done * voxels))
            for pager in filter(None, pagers):
                pager.fetch(cells[members])
            done += len(members)
        self._last = None

    def _found(self, result: str, scan_name: str) -> FoundField:
        scan, (kind, channels, _) = self._tensor.scan, _RESULTS[result]
        name = f"{result} ({scan_name})"
        volume = PoolVolume(name, scan.field.pool.storage.source, channels, BYTES)
        volume.brick, volume.value_range = self._brick, None if kind.is_directional else (0, 1)
        volume.inputs = tuple(inputs_of(pool.storage.source for pool in scan.pools))
        source = VolumeSource(Path(name.replace("/", "_")), channels_of(volume))
        source.packed_region, source.is_listed = self._region, True
        source.number_rows(self._stored())
        record = {
            "source": name,
            "estimated": {
                "result": result,
                "scan": run_record(scan.field, scan.where),
                "scan_region": str(scan.field.pool.storage.region),
                **asdict(self._tensor.scales),
            },
        }
        constants = Constants(scan.field.constants.of_frame((1, 1, 1)).found)
        volume.constants = constants
        about = Derivation("" if kind.is_directional else result, constants, record)
        return FoundField(source, kind, True, name, derivation=about)

    def _stored(self) -> NDArray[np.bool_]:
        """Mark the bricks that can hold a direction."""
        scan, stored = self._tensor.scan, np.zeros(self._grid, bool)
        loaded = scan.field.pool.storage.region
        stored[loaded.in_bricks(self._brick).slices] = stored_by_any(
            scan.sources, loaded, self._brick
        )
        if scan.field.codec.format.fill_is_data:  # an absent brick sees its neighbours' edges
            stored = maximum_filter(stored, 1 - 2 * (-np.array(self._tensor.halo) // self._brick))
        inside, wanted = self._region.in_bricks(self._brick).slices, np.zeros_like(stored)
        wanted[inside] = stored[inside]
        return wanted

    def _by_tile(self, cells: Cells) -> list[NDArray[np.intp]]:
        """Group the indices of `cells`."""
        first = self._region.in_bricks(self._brick).start
        places = (np.transpose(np.unravel_index(cells, self._grid)) - first) // self._tile
        order = np.argsort(tiles := np.ravel_multi_index(tuple(places.T), self._grid))
        return np.split(order, np.flatnonzero(np.diff(tiles[order])) + 1) if len(cells) else []

    def _supply(
        self, channels: slice, cells: Cells, slots: Tensor, targets: Slots, advance: Advance
    ) -> None:
        done = 0
        for members in self._by_tile(cells):
            check_stop()
            places = np.transpose(np.unravel_index(cells[members], self._grid))
            box = Region(triple(places.min(0)), triple(places.max(0) + 1))
            rows = np.ravel_multi_index(tuple((places - box.start).T), box.shape)
            source, target = torch.tensor(np.stack((rows, targets[members])), device=slots.device)
            bricks = self._bricks(box)[channels].index_select(1, source)
            word = torch.uint8 if slots.shape[2] % 8 else torch.int64  # bytes are copied singly
            slots.view(word).index_copy_(1, target, bricks.view(word))
            advance(done := done + len(members))

    def _bricks(self, box: Region) -> Tensor:
        """Give a box of the brick grid as `(3, bricks, brick voxels)`."""
        with self._lock:
            if (last := self._last) is None or last[0] != box:
                self._last, voxels = None, box.in_voxels(self._brick)
                try:
                    part = self._tensor.encoded(held := voxels.clip(self._region))
                except PoolClosed as error:  # which would pass for this pool's own end
                    raise BrickpoolError(
                        "These normals are computed from their scan as they are needed, and the "
                        "scan or its mask is closed. Load it, and estimate them again."
                    ) from error
                dense = part.new_zeros((3, *voxels.shape))
                dense[:, *held.inside(voxels)] = part
                sides = (side for pair in zip(box.shape, self._brick, strict=True) for side in pair)
                bricks = dense.view(3, *sides).permute(0, 1, 3, 5, 2, 4, 6)
                last = self._last = box, bricks.reshape(3, math.prod(box.shape), -1)
            return last[1]
