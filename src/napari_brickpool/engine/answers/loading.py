"""Make pools, and fill them."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from napari_brickpool.analysis.rendering import slice_contrasts, slice_pixels
from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.cluster import connected
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Pace, Progress
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import format_size
from napari_brickpool.engine.answers.finding import placed
from napari_brickpool.engine.held_field import FieldInUnits, HeldField
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.fields.normals import colour_key
from napari_brickpool.model.queries import loading as q
from napari_brickpool.model.results import Colouring
from napari_brickpool.model.units import Constants
from napari_brickpool.pool.devices import available_devices, memory_budget, resolve_device
from napari_brickpool.pool.distributed import ClusterPool
from napari_brickpool.pool.loading import empty_pool, fill
from napari_brickpool.pool.pager import PoolClosed
from napari_brickpool.pool.prefetch import FORERUNNER
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.budgets import Plan, plan_pools, pool_bytes
from napari_brickpool.sources.discovery import FoundField
from napari_brickpool.sources.occupancy import central_plane, count_bricks
from napari_brickpool.sources.partition import View

_FIRST_PLANE_SECONDS = 0.25
"""A load waits this long for its first plane, so that a quick disk shows no hatching."""


@answer.register
def _survey(query: q.Survey, engine: LocalEngine, progress: Progress) -> q.Devices:
    pools = []
    for field in query.replaced:
        with suppress(BrickpoolError):  # it was closed meanwhile, so its memory is free anyway
            pools.append(engine.held(field).pool)
    try:
        device = resolve_device(query.device)
        replaced = sum(pool.nbytes for pool in pools if pool.device == device)
        return q.Devices(tuple(available_devices()), memory_budget(device, query.memory, replaced))
    except BrickpoolError as error:
        return q.Devices(tuple(available_devices()), None, str(error))


@answer.register
def _warm_up(query: q.WarmUp, engine: LocalEngine, progress: Progress) -> None:
    corner, device = Region.whole((1, 1, 1)), resolve_device(query.device)
    for found in engine.chosen(query.selection):
        with empty_pool(found, corner, device, Plan(1, 0, True)) as pool:
            stored, _ = pool.storage.read_available(None, None)
            slice_pixels(FieldInUnits(pool, Constants()), 0, Colouring.DIRECTION, stored)
            pool.storage.compile_checksums()


@answer.register
def _colour_key(query: q.ColourKey, engine: LocalEngine, progress: Progress) -> NDArray[np.uint8]:
    return colour_key(query.colouring).numpy()


@answer.register
def _load(query: q.Load, engine: LocalEngine, progress: Progress) -> tuple[q.Loaded, ...]:
    chosen, placements = placed(query.selection, engine)
    constants = [each.constants for each in chosen]
    if query.axis is not None:
        _warm_up(q.WarmUp(query.selection, query.device), engine, progress)
        chosen = list(map(_as_it_is_now, chosen))  # a viewer may have listed them long ago
    position = _first_position(query, placements[0])
    with ExitStack() as undo:
        fields = _hold(query, chosen, placements, undo)
        stored = [FieldInUnits(each.pool, Constants()) for each in fields]
        contrasts = [() if query.axis is None else tuple(slice_contrasts(f)) for f in stored]
        if query.axis is not None:
            plane = position[query.axis]
            _wait_for(fields, query.region.along(query.axis, plane, plane + 1))
        check_stop()
        undo.pop_all()
    return tuple(
        q.Loaded(
            engine.keep(found, held),
            held.name,
            found.kind,
            found.is_ct,
            found.source.shape,
            held.placement.frame,
            held.placement.ratio,
            query.region,
            own,
            str(found.source.path.parent),
            tuple(field.codec.channel_names),
            field.codec.colormap,
            contrast,
            position,
        )
        for found, held, own, field, contrast in zip(
            chosen, fields, constants, stored, contrasts, strict=True
        )
    )


@answer.register
def _fill(query: q.Fill, engine: LocalEngine, progress: Progress) -> str:
    fields, started = list(map(engine.held, query.fields)), time.perf_counter()
    pools = [each.pool for each in fields if not each.pool.storage.is_paged]
    counts = [count_bricks(pool.storage.source, pool.storage.region) for pool in pools]
    sizes, done = [pool.storage.source.brick_bytes for pool in pools], [0] * len(pools)
    pace = Pace(int(np.dot(counts, sizes)))
    for index, pool in enumerate(pools):

        def report(bricks: int, total: int, detail: str, index: int = index) -> None:
            done[index] = bricks
            progress(sum(done), sum(counts), pace.describe(int(np.dot(done, sizes))))

        if query.is_viewed:
            with suppress(PoolClosed):  # its layers were removed meanwhile
                pool.storage.fill(report, lambda: _are_prefetching(fields))
        else:
            fill(pool, Plan(counts[index], 0, False), report)
        done[index] = counts[index]
    fields = [each for each in fields if not each.pool.closed]
    return _described(fields, query.seconds + time.perf_counter() - started) if fields else ""


def _hold(
    query: q.Load, chosen: Sequence[FoundField], placements: Sequence[Placement], undo: ExitStack
) -> list[HeldField]:
    regions = [each.own_region(query.region) for each in placements]
    if query.scheduler is None:
        device = resolve_device(query.device)
        budget = memory_budget(device, query.memory)
        plans = plan_pools([each.source for each in chosen], regions, budget)
    fields, names = [], [each.name for each in chosen]
    for index, (found, region) in enumerate(zip(chosen, regions, strict=True)):
        resources, cluster = undo.enter_context(ExitStack()), None
        if query.scheduler is None:
            pool = empty_pool(found, region, device, plans[index])
        else:
            workers = resources.enter_context(connected(query.scheduler))
            cluster = ClusterPool(
                workers, found.opened_as, found, region, query.device, query.memory
            )
            pool = cluster.pool
        resources.enter_context(pool)
        name = found.name + (f" [{n}]" if (n := names[:index].count(found.name)) else "")
        fields.append(HeldField(name, pool, placements[index], query.region, resources, cluster))
    return fields


def _as_it_is_now(found: FoundField) -> FoundField:
    old, now = found.source, found.source.reopened()
    if (now.shape, now.channels) != (old.shape, old.channels):
        raise BrickpoolError(f"{old.path} has changed since it was opened. Open it again.")
    return replace(found, source=now)


def _first_position(query: q.Load, first: Placement) -> Shape:
    if query.position is not None and query.region.covers(Region.cell(query.position)):
        return query.position
    region = first.own_region(query.region)
    planes = [central_plane(first.source, region, n) // first.ratio[n] for n in range(3)]
    return triple(np.minimum(planes, np.subtract(query.region.stop, 1)))


def _wait_for(fields: Sequence[HeldField], plane: Region) -> None:
    for each in fields:
        if (prefetcher := each.pool.storage.prefetcher) is not None:
            prefetcher.look_at(FORERUNNER, View(each.placement.own_region(plane)))
    end = time.monotonic() + _FIRST_PLANE_SECONDS
    while _are_prefetching(fields) and time.monotonic() < end:
        time.sleep(0.002)


def _are_prefetching(fields: Sequence[HeldField]) -> bool:
    return any(each.busy for each in filter(None, (f.pool.storage.prefetcher for f in fields)))


def _described(fields: Sequence[HeldField], seconds: float) -> str:
    parts, first = [], fields[0].pool
    paged = [each for each in fields if each.pool.storage.is_paged]
    if resident := [each.pool for each in fields if each not in paged]:
        size = format_size(sum(pool.nbytes for pool in resident))
        damage = " but for damaged bricks" * any(pool.storage.damage for pool in resident)
        parts.append(f"Loaded {size} on {first.device} in {seconds:.2f} s, resident{damage}")
    if paged:
        storages = [each.pool.storage for each in paged]
        whole = format_size(sum(pool_bytes(each.source, each.region) for each in storages))
        room = format_size(sum(each.nbytes for each in storages))
        names = " of " + ", ".join(f.name.partition(" (")[0] for f in paged) if resident else ""
        parts.append(f"Paged: {whole}{names} through {room} on {first.device}")
    return f"{'. '.join(parts)}; {first.storage.choice}"
