"""`SharedPools`: the pools of all clients of a server, under one cap on memory."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from weakref import WeakSet

import torch

from napari_brickpool.core.cancellation import holding
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import Budget, format_size
from napari_brickpool.engine.pools import Pools, bytes_on
from napari_brickpool.model.queries.loading import Load
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.sources.budgets import pool_bytes
from napari_brickpool.sources.found_field import FoundField


class SharedPools(Pools):
    """Equal loads get one pool. Those of the last viewer's load are kept until room is needed."""

    def __init__(self, device: str, memory: str | None) -> None:
        self._device, self._memory = device, memory
        self._caps: dict[torch.device, int] = {}
        self._keys: dict[BrickPool, object] = {}
        """The pools that can be shared, with what a load must have in common with each."""
        self._users: Counter[BrickPool] = Counter()
        self._kept: set[BrickPool] = set()
        self._all: WeakSet[BrickPool] = WeakSet()
        self._lock, self._turn = threading.RLock(), threading.Lock()

    def devices(self) -> tuple[str, ...]:
        return super().devices() if self._device == "auto" else (str(self.device("auto")),)

    def device(self, asked: str, formats: Iterable[VoxelFormat] = ()) -> torch.device:
        return super().device(asked if self._device == "auto" else self._device, formats)

    def budget(self, device: torch.device, memory: str | None, reclaimed: int = 0) -> Budget:
        with self._lock:
            if device not in self._caps:
                self._caps[device] = super().budget(device, self._memory).nbytes
            taken = max(bytes_on(device, self._all) - reclaimed, 0)
        budget, cap = super().budget(device, memory or self._memory, reclaimed), self._caps[device]
        if budget.nbytes <= cap - taken:
            return budget
        origin = f"the server's limit of {format_size(cap)} on {device}"
        origin += f", less {format_size(taken)} for other pools" * (taken > 0)
        return replace(budget, nbytes=max(cap - taken, 0), origin=origin)

    def reusable_bytes(self, device: torch.device, own: Iterable[BrickPool]) -> int:
        with self._lock:
            return bytes_on(device, (*own, *self._keys))

    @contextmanager
    def loading(
        self, query: Load, wanted: Sequence[tuple[FoundField, Region]], device: torch.device
    ) -> Iterator[list[BrickPool | None]]:
        # Loads take turns, or two equal ones would each make a pool from the same free memory.
        with holding(self._turn):
            keys = [_key(*each, device, query.memory) for each in wanted]
            with super().loading(query, wanted, device) as pools:
                pools[:] = map(self._attach, keys)
                self._clear_the_way(query, wanted, device, pools)
                yield pools
            with self._lock:
                for pool, key in zip(filter(None, pools), keys, strict=True):
                    self.count(pool)
                    if pool not in self._users and key is not None:
                        self._keys[pool], self._users[pool] = key, 1
                if query.axis is not None:
                    self._kept = self._keys.keys() & set(filter(None, pools))
                    self._close_unused()

    def _attach(self, key: object) -> BrickPool | None:
        with self._lock:
            pool = next((each for each, own in self._keys.items() if own == key), None)
            if pool is None:
                return None
            self._users[pool] += 1
        try:
            pool.storage.source.recheck(pool.storage.region)
            if not pool.storage.damage:
                return pool
        except BrickpoolError:  # its files have changed, so only its present users keep it
            pass
        with self._lock:
            del self._keys[pool]
        self.release(pool, needs_room=True)
        return None

    def _clear_the_way(
        self,
        query: Load,
        wanted: Sequence[tuple[FoundField, Region]],
        device: torch.device,
        pools: list[BrickPool | None],
    ) -> None:
        """Free what nobody uses, unless a command's load fits beside it."""
        lacking = (each for each, pool in zip(wanted, pools, strict=True) if pool is None)
        need = sum(pool_bytes(found.source, region) for found, region in lacking)
        room = self.budget_beside(filter(None, pools), device, query.memory).nbytes
        is_tight = need > 0 and need + 4 * need * query.compares > room  # a difference is float32
        for index, pool in enumerate(pools):
            # The memory is then shared out anew, as for a load that found nothing.
            if is_tight and pool and not self.has_other_users(pool):
                pools[index] = None
                self.release(pool, needs_room=True)
        if is_tight or query.axis is not None:
            self.make_room()

    def count(self, pool: BrickPool) -> None:
        with self._lock:
            self._all.add(pool)

    def has_other_users(self, pool: BrickPool) -> bool:
        return self._users[pool] > 1

    def release(self, pool: BrickPool, *, needs_room: bool = False) -> None:
        with self._lock:
            if pool not in self._users:
                return pool.close()
            self._users[pool] -= 1
            if needs_room:
                self._kept.discard(pool)
            self._close_unused()

    def make_room(self) -> None:
        with self._lock:
            self._kept = {pool for pool in self._kept if self._users[pool]}
            self._close_unused()

    def _close_unused(self) -> None:
        for pool in [each for each, users in self._users.items() if not users]:
            if pool not in self._kept:
                del self._users[pool]
                self._keys.pop(pool, None)
                pool.close()


def _key(found: FoundField, region: Region, device: torch.device, memory: str | None) -> object:
    """Give all that a pool's answers and their records depend on, or None for a client's array."""
    if found.in_memory is not None:
        return None
    names = found.source.path, found.source.zarr_array, found.name, found.opened_as
    meaning = found.kind, found.options, found.roi_frame if found.opened_as[1] else None
    return names, meaning, found.constants, region, device, memory
