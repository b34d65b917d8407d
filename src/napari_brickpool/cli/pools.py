"""A command's field and its mask, as pools under one budget."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

from napari_brickpool.cli.terminal import warn
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Progress
from napari_brickpool.core.region import Region, format_shape
from napari_brickpool.sources.budgets import plan_pools
from napari_brickpool.sources.discovery import FoundField, find_one_field

if TYPE_CHECKING:
    from napari_brickpool.pool.brick_pool import BrickPool


def find_masks(
    found: FoundField, path: str, where: str | None, where_field: str | None
) -> list[FoundField]:
    """None or one. `path` is the field's own, which --where-field alone looks in."""
    if where is None and where_field is None:
        return []
    mask = find_one_field(path if where is None else where, where_field)
    if mask.source.shape != found.source.shape:
        raise BrickpoolError(
            f"The mask {mask.source.path} is {format_shape(mask.source.shape)} voxels, and the "
            f"field {format_shape(found.source.shape)}. Give one of the same shape."
        )
    warn(mask.snapshot_note)
    return [mask]


def open_pools(
    fields: list[FoundField],
    region: Region,
    device_name: str,
    memory: str | None,
    stack: ExitStack,
    filling: Progress | None = None,
) -> list["BrickPool"]:
    """With `filling`, those that fit are filled. Otherwise the work fetches its own bricks."""
    from napari_brickpool.pool.devices import memory_budget, resolve_device
    from napari_brickpool.pool.loading import empty_pool, fill

    device, sources = resolve_device(device_name), [each.source for each in fields]
    plans = plan_pools(sources, [region] * len(fields), memory_budget(device, memory))
    pools = []
    for found, plan in zip(fields, plans, strict=True):
        pools.append(stack.enter_context(empty_pool(found, region, device, plan)))
        if not plan.is_paged and filling is not None:
            fill(pools[-1], plan, filling)
    return pools
