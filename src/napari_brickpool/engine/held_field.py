"""`HeldField`: a field that the local engine has loaded."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.hatching import cross_hatch, hatch
from napari_brickpool.analysis.reading import apply_mask
from napari_brickpool.analysis.rendering import slice_pixels
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region, triple
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.pools import Pools
from napari_brickpool.fields.field import Field
from napari_brickpool.kernels.tensors import has_data
from napari_brickpool.model.queries import FieldRef
from napari_brickpool.model.queries.viewing import Purpose, Status, Tile, TileRequest
from napari_brickpool.model.units import Calibration, Constants
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import release_cached, to_host
from napari_brickpool.pool.distributed import ClusterPool
from napari_brickpool.pool.running_sums import RunningSums
from napari_brickpool.sources.alignment import Placement

if TYPE_CHECKING:
    from napari_brickpool.solvers.normals import Estimator


class FieldInUnits(Field):
    """A field whose constants are the caller's, who also reports any problem with them."""

    def __init__(
        self, pool: BrickPool, constants: Constants, calibration: Calibration | None = None
    ) -> None:
        self.constants = constants
        super().__init__(pool, calibration=calibration)


@dataclass(eq=False)
class HeldField:
    name: str
    pool: BrickPool
    placement: Placement
    region: Region
    """In the frame."""
    pools: Pools
    """What takes the pool back."""
    resources: ExitStack = field(default_factory=ExitStack)
    """Closing it ends any connection to a cluster."""
    cluster: ClusterPool | None = None
    sections: dict[type, tuple[object, Any]] = field(default_factory=dict)
    """The last section of each type with its query, so that a pixel can be located quickly."""
    finer: "list[HeldField]" = field(default_factory=list)
    """The finer levels of a CT, coarsest first. Only tiles come from them."""
    running: RunningSums = field(default_factory=RunningSums)
    castings: dict[tuple[int, bool], tuple[Any, Any, Any]] = field(default_factory=dict)
    """The 3-D pictures that needed bricks loaded, each with its subject and a rough stand-in."""
    estimator: "Estimator | None" = None
    """What computes it, if it is estimated from a scan."""
    _shown: "HeldField | None" = None
    """The finer level that the last plane came from."""
    _decoded: tuple[FieldRef, Field] | None = None

    @property
    def nbytes(self) -> int:
        return self.pool.nbytes + sum(each.nbytes for each in self.finer)

    @property
    def has_failed(self) -> bool:
        prefetcher = self.pool.storage.prefetcher
        return prefetcher is not None and prefetcher.has_failed

    def swap(self, pool: BrickPool) -> None:
        """Take another pool of the same region, and give the old one back."""
        old, self.pool = self.pool, pool
        self.pools.count(pool)
        self.placement = replace(self.placement, source=pool.storage.source)
        self._forget()
        self.pools.release(old, needs_room=True)

    @property
    def means(self) -> str:
        """Say which kernels and device do its work."""
        if self.cluster is not None:
            return f"on the cluster's {', '.join(sorted(self.cluster.devices))}"
        mode = f", paged through {format_size(self.pool.nbytes)}" * self.pool.storage.is_paged
        return f"{self.pool.backend} kernels on {self.pool.device}{mode}"

    def field(self, ref: FieldRef) -> Field:
        """Give the pool in the caller's units. The last one is kept for its look-up table."""
        if (last := self._decoded) is None or last[0] != ref or last[1].pool is not self.pool:
            decoded = FieldInUnits(self.pool, ref.constants, ref.calibration)
            last = self._decoded = ref, decoded
        return last[1]

    def status(self) -> Status:
        storage = self.pool.storage
        pager, prefetcher = storage.pager, storage.prefetcher
        assert pager is not None
        assert prefetcher is not None
        failure = "" if storage.is_resident else prefetcher.problem
        damage = storage.damage and f"Damaged bricks are cross-hatched. {storage.damage}"
        caution = self.cluster.caution if self.cluster else storage.caution
        failures = tuple(filter(None, (failure, damage)))
        finer = [each.status() for each in self.finer]
        is_busy = prefetcher.busy or any(each.is_prefetching for each in finer)
        # A level's failure is news too, as its stand-in must go. It can never cancel an arrival.
        arrivals = pager.arrivals + sum(2 * each.arrivals for each in finer)
        arrivals += any(each.has_failed for each in self.finer)
        failures += self._shown.status().failures if self._shown else ()
        return Status(storage.is_resident, is_busy, arrivals, failures, caution)

    def tile(self, request: TileRequest, mask: "HeldField | None") -> Tile:
        level = self.finer[request.level - 1] if request.level else None
        self._shown = level if request.purpose is Purpose.PLANE else self._shown
        tile = level.tile(replace(request, level=0), None) if level else self._tile(request, mask)
        if level and request.purpose is Purpose.PLANE and not (tile.is_whole or level.has_failed):
            np.copyto(tile.pixels, self._enlarged(request, level), where=np.isinf(tile.pixels))
        return tile

    def _enlarged(self, request: TileRequest, level: "HeldField") -> NDArray[Any]:
        """Give this field's voxels under a finer level's tile, to stand in for what that lacks."""
        axes = request.region.ends, request.steps, level.placement.ratio, self.pool.roi
        picks = [
            np.minimum(np.arange(*ends, step) // ratio, own.stop - 1)
            for ends, step, ratio, own in zip(*axes, strict=True)
        ]
        box = Region(triple(each[0] for each in picks), triple(each[-1] + 1 for each in picks))
        pixels = self._tile(replace(request, region=box, steps=(1, 1, 1)), None).pixels
        for axis, each in enumerate(picks):
            pixels = pixels.take(each - each[0], axis)
        return pixels

    def _tile(self, request: TileRequest, mask: "HeldField | None") -> Tile:
        roi, purpose = request.region.strided(request.steps), request.purpose
        storages = [each.pool.storage for each in (self, mask) if each is not None]
        viewer = request.viewer if purpose is Purpose.PLANE else None
        reads = [
            (each.read(roi), None)
            if purpose is Purpose.COMPLETE
            else each.read_available(roi, viewer)
            for each in storages
        ]
        gaps = [lacking for _, lacking in reads if lacking is not None]
        if request.t not in (None, storages[0].found.options.t):
            gaps.append(np.ones(reads[0][0].shape[1:], bool))
        damage = [(each, at) for each in storages if (at := each.damaged_voxels(roi)) is not None]
        if purpose is Purpose.VALUES and damage:
            raise BrickpoolError(damage[0][0].damage)
        if purpose is Purpose.VALUES and gaps:
            raise BrickpoolError(
                f"Not all of these planes of {self.name} are loaded, and a layer does not wait "
                "for them. Leave its resolution on auto, and use the Brick pool dock for previews."
            )
        decoded, stored = self.field(request.field), reads[0][0]
        if mask is not None:
            stored = apply_mask(decoded, stored, has_data(reads[1][0], storages[1].format.as_mask))
        if request.is_spacing:
            pixels = to_host(decoded.spacing_um(decoded.codec.decode(stored)))
        else:
            pixels = slice_pixels(decoded, request.channel, request.colouring, stored)
        for lacking in gaps:
            hatch(pixels, lacking)
        for _, voxels in damage:
            cross_hatch(pixels, voxels)
        return Tile(pixels, not gaps)

    def close(self) -> None:
        self._forget()
        for each in (self, *self.finer):
            self.pools.release(each.pool)
        self.resources.close()

    def release_if_closed(self) -> None:
        if self.pool.closed:
            self._forget()
            release_cached(self.pool.device)

    def _forget(self) -> None:
        self.sections.clear()
        self.castings.clear()
        self.running = RunningSums()
