"""Work out the memory that pools need, and share one budget among them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from napari_brickpool.core.errors import DoesNotFit
from napari_brickpool.core.region import Region
from napari_brickpool.core.sizes import MIB, Budget, format_size
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.brick_source import BrickSource
from napari_brickpool.sources.occupancy import count_bricks

_MOST_WORKING_BYTES = 256 * MIB
_MOST_SPARE_BYTES = 1024 * MIB
"""A resident pool may use more, since that costs it no slots. torch then needs fewer calls."""
_WORKING_SHARE = 16
"""A paged pool keeps 1/16 of its memory for temporaries."""


@dataclass(frozen=True)
class Plan:
    slots: int
    """The number of slots, not counting the empty slot 0."""
    working_bytes: int
    is_paged: bool


def plan_pools(
    sources: Sequence[BrickSource], regions: Sequence[Region], budget: Budget
) -> list[Plan]:
    """Share a budget among pools. If not all fit, small ones are resident and the rest paged."""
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
            working = min(spare // len(needs), _MOST_SPARE_BYTES)
            plans.append(Plan(count_bricks(source, region), working, False))
        else:
            room = share - slots_bytes(source, 1)
            working = min(room // _WORKING_SHARE, _MOST_WORKING_BYTES)
            plans.append(Plan(1 + (room - working) // source.brick_bytes, working, True))
    return plans


def planned_bytes(source: BrickSource, plan: Plan) -> int:
    return slots_bytes(source, plan.slots)


def pool_bytes(source: BrickSource, region: Region) -> int:
    """Give the size of a pool with a slot for each stored brick that meets `region`."""
    return slots_bytes(source, count_bricks(source, region))


def slots_bytes(source: BrickSource, slots: int) -> int:
    """Give the size of a pool of `slots` slots, plus the empty slot and the page table."""
    return (slots + 1) * source.brick_bytes + source.table.nbytes


def total_bytes(placements: Sequence[Placement], region: Region) -> int:
    return sum(pool_bytes(each.source, each.own_region(region)) for each in placements)


def fitting_band(placements: Sequence[Placement], region: Region, budget: int) -> Region | None:
    """Find the first z band of `region` that has data in every field, as deep as fits `budget`."""
    end = region.stop[0]
    brick_depth = max(1, placements[0].source.brick_shape[0] // placements[0].ratio[0])
    next_layer = (region.start[0] // brick_depth + 1) * brick_depth
    for low in (region.start[0], *range(next_layer, end, brick_depth)):
        plane = region.along(0, low, low + 1)
        has_data = all(count_bricks(each.source, each.own_region(plane)) for each in placements)
        if has_data and total_bytes(placements, plane) <= budget:
            depth = bisect_right(
                range(low + 1, end + 1),
                budget,
                key=lambda high: total_bytes(placements, plane.along(0, plane.start[0], high)),
            )
            return region.along(0, low, low + depth)
    return None


def why_too_large(
    placements: Sequence[Placement], region: Region, budget: int, budget_origin: str
) -> str | None:
    """Explain what `region` needs and what would fit instead, or return None if it fits."""
    if (need := total_bytes(placements, region)) <= budget:
        return None
    band = fitting_band(placements, region, budget)
    remedy = (
        f"z {band.start[0]}:{band.stop[0]} would fit."
        if band
        else "Not even one layer of bricks fits: narrow y and x, or allow more memory."
    )
    return (
        f"{region} needs {format_size(need)}, but only {format_size(budget)} may be used "
        f"({budget_origin}). {remedy}"
    )
