"""Share one budget among pools, and a pool's share among slots, table and temporaries."""

from collections.abc import Sequence
from dataclasses import dataclass

from napari_brickpool.core.errors import DoesNotFit
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import MIB, format_size
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.footprint import pool_bytes, slots_bytes
from napari_brickpool.sources.occupancy import count_bricks

_MOST_WORKING_BYTES = 256 * MIB
_WORKING_SHARE = 16
"""A paged pool leaves one part in so many for temporaries."""


@dataclass(frozen=True)
class Budget:
    nbytes: int
    origin: str
    """How the figure came about, for messages."""
    per_pool: int = 2**62
    """A further limit on each pool."""

    @property
    def for_one(self) -> int:
        return min(self.nbytes, self.per_pool)


@dataclass(frozen=True)
class Plan:
    slots: int
    """Beside the empty one."""
    working_bytes: int
    is_paged: bool


def plan_pools(
    sources: Sequence[BrickSource], regions: Sequence[Region], budget: Budget
) -> list[Plan]:
    """All are resident if they fit. Else the small ones are, and the rest get equal shares."""
    needs = list(map(pool_bytes, sources, regions))
    least = [min(need, slots_bytes(source, 1)) for source, need in zip(sources, needs, strict=True)]
    if sum(least) > budget.nbytes or max(least) > budget.per_pool:
        raise DoesNotFit(
            f"{sources[least.index(max(least))].path}: even paged, the tables and one brick need "
            f"{format_size(sum(least))}, but only {format_size(budget.for_one)} may be used "
            f"({budget.origin}). Allow more memory, or open a coarser level."
        )
    wishes = [min(need, budget.per_pool) - own for need, own in zip(needs, least, strict=True)]
    spare, shares = budget.nbytes - sum(least), list(least)
    for turn, index in enumerate(sorted(range(len(needs)), key=wishes.__getitem__)):
        more = min(wishes[index], spare // (len(needs) - turn))
        shares[index], spare = shares[index] + more, spare - more

    plans = []
    for source, region, need, share in zip(sources, regions, needs, shares, strict=True):
        if share == need:
            working = min(spare // len(needs), _MOST_WORKING_BYTES)
            plans.append(Plan(count_bricks(source, region), working, False))
        else:
            room = share - slots_bytes(source, 1)
            working = min(room // _WORKING_SHARE, _MOST_WORKING_BYTES)
            plans.append(Plan(1 + (room - working) // source.brick_bytes, working, True))
    return plans


def planned_bytes(source: BrickSource, plan: Plan) -> int:
    return slots_bytes(source, plan.slots)
