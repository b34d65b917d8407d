"""Compute a preview's totals on a cluster. Each worker reads and reduces whole columns."""

import math
import threading
import uuid
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import torch
from numpy.typing import NDArray

from napari_brickpool.core.cluster import Cluster, rank_on_host
from napari_brickpool.core.errors import BrickpoolError, blaming_a_change
from napari_brickpool.core.progress import Pace, Progress, silent
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import GIB
from napari_brickpool.io.paths import Place, afresh
from napari_brickpool.kernels.totals import Accumulators, Totals, totals_type
from napari_brickpool.model.index_lists import Indices, around, within
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import available_devices, resolve_device
from napari_brickpool.pool.loading import empty_pool, load_region
from napari_brickpool.pool.pager import why_suspect
from napari_brickpool.pool.reduction import Reduction
from napari_brickpool.sources.budgets import Plan
from napari_brickpool.sources.discovery import find_one_field
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.occupancy import count_bricks
from napari_brickpool.sources.partition import pieces, preview_axes

SLAB_BYTES = GIB
_SLABS_PER_THREAD = 4

_device_turn = threading.Lock()
"""Makes a worker's threads take turns, since they share one device."""


@dataclass(frozen=True)
class _WorkerSpec:
    """All that a worker needs to open the field itself."""

    run: uuid.UUID
    place: Place
    name: str | None
    kind: Kind
    options: LoadOptions
    fingerprint: str
    device: str
    memory: str | None


class ClusterPool:
    """Holds an empty `pool` whose previews are summed on the cluster and decoded locally."""

    def __init__(
        self,
        cluster: Cluster,
        opened_as: tuple[Place, str | None],
        found: FoundField,
        region: Region,
        device: str,
        memory: str | None,
    ) -> None:
        self._cluster, self._source = cluster, found.source
        place, name = opened_as
        facts = found.kind, found.options, found.source.fingerprint, device, memory
        self._spec = _WorkerSpec(uuid.uuid4(), afresh(place), name, *facts)
        self._blank = self._seen = 0
        self.devices: set[str] = set()
        """The devices that the workers have used."""
        own = resolve_device(
            "cpu" if device.strip().lower() == "cpu" else "auto", [found.voxel_format]
        )
        self.pool: BrickPool = empty_pool(found, region, own, Plan(1, 0, True))
        self.pool.storage.remote = self._totals

    @property
    def caution(self) -> str:
        return why_suspect(self._source, self._blank, self._seen)

    def _totals(
        self,
        region: Region,
        axis: int,
        want: Accumulators,
        picks: Indices | None,
        progress: Progress,
    ) -> Iterator[tuple[Region, Totals]]:
        source, done = self._source, 0
        total, brick_bytes = count_bricks(source, region), source.brick_bytes
        share = math.ceil(total / (_SLABS_PER_THREAD * self._cluster.threads()))
        most = max(min(share, SLAB_BYTES // brick_bytes), 1)
        cut = pieces(source, region, most, preview_axes(axis))
        slabs = list(filter(None, (around(picks, each, axis) for each in cut)))
        pace = Pace(total * brick_bytes)

        def report(reason: str = "") -> None:
            progress(done, total, reason or pace.describe(done * brick_bytes))

        work = partial(_slab_totals, self._spec, axis, want, picks)
        results = self._cluster.in_order(work, slabs, report)
        with blaming_a_change(source.confirm), closing(results):
            for slab, (parts, device, blank, seen) in zip(slabs, results, strict=True):
                self.devices.add(device)
                self._blank, self._seen = self._blank + blank, self._seen + seen
                tensors = (torch.tensor(part, device=self.pool.device) for part in parts)
                yield slab, totals_type(self.pool.storage.bricks)(*tensors)
                done += count_bricks(source, slab)
                report()
        source.recheck(region)  # a late worker may have opened a newer version


def worker_device(asked: str, rank: int) -> str:
    """Choose a worker's device, so that the workers of one machine spread over its GPUs."""
    cards = [name for name in available_devices() if name.startswith("cuda")]
    return (
        cards[rank % len(cards)] if cards and asked.strip().lower() in ("auto", "cuda") else asked
    )


def _slab_totals(
    spec: _WorkerSpec, axis: int, want: Accumulators, picks: Indices | None, slab: Region
) -> tuple[list[NDArray[Any]], str, int, int]:
    device = worker_device(spec.device, rank_on_host())
    with (
        _device_turn,
        load_region(_opened(spec), slab, device, spec.memory, silent, paged=True) as pool,
    ):
        with pool.storage.sweeping(None, None, silent) as sweep:
            totals = Reduction(sweep, axis, want).totals(within(picks, slab, axis))
        parts = [part.cpu().numpy() for part in totals.parts]
        assert pool.storage.pager is not None
        return parts, str(pool.device), pool.storage.pager.blank, pool.storage.pager.seen


@lru_cache(maxsize=1)
def _opened(spec: _WorkerSpec) -> FoundField:
    found = find_one_field(spec.place, spec.name, spec.options).of_kind(spec.kind)
    if found.source.fingerprint != spec.fingerprint:
        raise BrickpoolError(
            f"{found.source.path} holds other bricks here than where the command runs. Give all "
            "machines the same data at that path, or use an address."
        )
    return found
