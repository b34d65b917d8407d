"""`Pools`: where an engine gets a device and memory for its pools, and gives them back."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import Budget, format_size
from napari_brickpool.model.queries.loading import Load
from napari_brickpool.model.voxel_format import VoxelFormat
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.devices import available_devices, memory_budget, resolve_device
from napari_brickpool.sources.found_field import FoundField


class Pools:
    """Each pool here has one user. A server's subclass lets its clients share them."""

    def devices(self) -> tuple[str, ...]:
        return tuple(available_devices())

    def device(self, asked: str, formats: Iterable[VoxelFormat] = ()) -> torch.device:
        return resolve_device(asked, formats)

    def budget(self, device: torch.device, memory: str | None, reclaimed: int = 0) -> Budget:
        """Work out what new pools may take. `reclaimed` bytes count as free."""
        return memory_budget(device, memory, reclaimed)

    def budget_beside(
        self, own: Iterable[BrickPool], device: torch.device, memory: str | None
    ) -> Budget:
        """Work out what one's `own` pools leave of a cap."""
        budget = self.budget(device, memory, taken := bytes_on(device, own))
        less = f", less {format_size(taken)} for the loaded fields" * (taken > 0)
        return replace(budget, nbytes=max(budget.nbytes - taken, 0), origin=budget.origin + less)

    def reusable_bytes(self, device: torch.device, own: Iterable[BrickPool]) -> int:
        """Count the bytes that a load in place of one's `own` pools could free or take over."""
        return bytes_on(device, own)

    @contextmanager
    def loading(
        self, query: Load, wanted: Sequence[tuple[FoundField, Region]], device: torch.device
    ) -> Iterator[list[BrickPool | None]]:
        """Yield the pool that is there already for each field, or None. Fill in each None.

        The caller must `release` each of them in the end. If it raises, they are released here.
        """
        pools: list[BrickPool | None] = [None] * len(wanted)
        try:
            yield pools
        except BaseException:
            for pool in filter(None, pools):
                self.release(pool)
            raise

    def count(self, pool: BrickPool) -> None:
        """Note a pool that did not come from `loading`, so that later budgets allow for it."""

    def has_other_users(self, pool: BrickPool) -> bool:
        return False

    def release(self, pool: BrickPool, *, needs_room: bool = False) -> None:
        """Give a pool back. With `needs_room` it is not kept for a later load."""
        pool.close()

    def make_room(self) -> None:
        """Free the pools that are kept although nobody uses them."""


def bytes_on(device: torch.device, pools: Iterable[BrickPool]) -> int:
    return sum(each.nbytes for each in set(pools) if each.device == device)
