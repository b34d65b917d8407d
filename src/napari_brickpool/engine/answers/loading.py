"""Make pools, and fill them."""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import permutations

import numpy as np
import torch
from numpy.typing import NDArray

from napari_brickpool.analysis.rendering import slice_contrasts
from napari_brickpool.core.cancellation import check_stop
from napari_brickpool.core.cluster import connected
from napari_brickpool.core.errors import BrickpoolError
from napari_brickpool.core.progress import Pace, Progress
from napari_brickpool.core.region import Region, Shape, triple
from napari_brickpool.core.sizes import Budget, format_size
from napari_brickpool.engine.answers.finding import placed
from napari_brickpool.engine.held_field import FieldInUnits, HeldField
from napari_brickpool.engine.local import LocalEngine, answer
from napari_brickpool.engine.pools import Pools
from napari_brickpool.engine.rehearsal import blank_field, rehearse_slice, rehearse_the_rest
from napari_brickpool.fields.field import Field
from napari_brickpool.fields.normals import colour_key
from napari_brickpool.model.kinds import Kind
from napari_brickpool.model.queries import loading as q
from napari_brickpool.model.queries.finding import Attached
from napari_brickpool.model.results import Contrast
from napari_brickpool.model.units import Constants
from napari_brickpool.model.voxel_format import LoadOptions
from napari_brickpool.pool.brick_pool import BrickPool
from napari_brickpool.pool.distributed import ClusterPool
from napari_brickpool.pool.loading import empty_pool, fill
from napari_brickpool.pool.pager import PoolClosed
from napari_brickpool.pool.prefetch import FORERUNNER
from napari_brickpool.sources.alignment import Placement
from napari_brickpool.sources.budgets import Plan, plan_pools, pool_bytes
from napari_brickpool.sources.derivation import difference_bytes
from napari_brickpool.sources.discovery import field_of_array
from napari_brickpool.sources.found_field import FoundField
from napari_brickpool.sources.levels import finer_levels, share_of_levels
from napari_brickpool.sources.occupancy import central_plane, count_bricks
from napari_brickpool.sources.partition import View
from napari_brickpool.sources.run_names import distinct_names
from napari_brickpool.sources.sifting import sifted

_SHARE_OF_A_DIFFERENCE = 3
"""A load leaves at most a third of its budget for a comparison."""
_FIRST_PLANE_SECONDS = 0.25
"""A load waits this long for its first plane, so that a quick disk shows no hatching."""


@answer.register
def _survey(query: q.Survey, engine: LocalEngine, progress: Progress) -> q.Devices:
    pools, held = engine.pools, engine.still_held(query.replaced)
    try:
        device = pools.device(query.device)
        own = (each.pool for field in held for each in (field, *field.finer))
        budget = pools.budget(device, query.memory, pools.reusable_bytes(device, own))
        return q.Devices(pools.devices(), budget)
    except BrickpoolError as error:
        return q.Devices(pools.devices(), None, str(error))


@answer.register
def _warm_up(query: q.WarmUp, engine: LocalEngine, progress: Progress) -> None:
    chosen = engine.chosen(query.selection)
    device = engine.pools.device(query.device, [each.voxel_format for each in chosen])
    for found in chosen:
        rehearse_slice(blank_field(found, device))
    if device.type != "cpu":  # where the cores have nothing else to do
        rehearse_the_rest(chosen, device)


@answer.register
def _colour_key(query: q.ColourKey, engine: LocalEngine, progress: Progress) -> NDArray[np.uint8]:
    return colour_key(query.colouring).numpy()


@answer.register
def _load(query: q.Load, engine: LocalEngine, progress: Progress) -> tuple[q.Loaded, ...]:
    chosen, placements = placed(query.selection, engine)
    constants = [each.constants for each in chosen]
    if query.axis is not None:
        _warm_up(q.WarmUp(query.selection, query.device), engine, progress)
        # A viewer may have listed them long ago.
        chosen = [_as_it_is_now(each, query.attached) for each in chosen]
    if query.options is not None:
        chosen = [_read_with(each, query.options) for each in chosen]
    with ExitStack() as undo:
        fields = _hold(query, chosen, placements, engine, undo, progress)
        position = first_position(query.region, query.position, fields[0].placement)
        stored = [FieldInUnits(each.pool, Constants()) for each in fields]
        contrasts = [() if query.axis is None else tuple(slice_contrasts(f)) for f in stored]
        if query.axis is not None:
            plane = position[query.axis]
            _wait_for(fields, query.region.along(query.axis, plane, plane + 1))
        check_stop()
        undo.pop_all()
    return tuple(
        kept(engine, *parts, position)
        for parts in zip(fields, stored, constants, contrasts, strict=True)
    )


def budget_beside(
    engine: LocalEngine, fields: Iterable[HeldField], device: torch.device, memory: str | None
) -> Budget:
    """Work out what some loaded fields leave of a cap."""
    engine.pools.make_room()
    own = (each.pool for field in fields for each in (field, *field.finer))
    return engine.pools.budget_beside(own, device, memory)


def kept(
    engine: LocalEngine,
    held: HeldField,
    stored: Field,
    constants: Constants,
    contrasts: tuple[Contrast, ...],
    position: Shape,
) -> q.Loaded:
    """Give a field to the engine, and describe it. `stored` is its pool without a calibration."""
    found = held.pool.storage.found
    return q.Loaded(
        engine.keep(found, held),
        held.name,
        found.kind,
        found.is_ct,
        found.source.shape,
        held.placement.frame,
        held.placement.ratio,
        held.region,
        constants,
        str(found.source.path.parent),
        tuple(stored.codec.channel_names),
        tuple(stored.codec.colormaps),
        contrasts,
        position,
        found.source.axis_names,
        found.source.times,
        found.options.t,
        tuple((each.placement.ratio, each.pool.storage.region) for each in held.finer),
        stored.unit,
    )


@answer.register
def _reload(query: q.Reload, engine: LocalEngine, progress: Progress) -> None:
    fields = list(map(engine.held, query.fields))
    founds = ((each, each.pool.storage.found) for each in fields)
    changing = [each for each, found in founds if found.in_memory or found.source.times > 1]
    device, regions = fields[0].pool.device, [each.pool.storage.region for each in changing]
    freed = [each for each in changing if not engine.pools.has_other_users(each.pool)]
    held, own = (sum(each.nbytes for each in group) for group in (fields, freed))
    budget = engine.pools.budget(device, query.memory, held)
    budget = replace(budget, nbytes=budget.nbytes - (held - own))
    chosen = []
    for each, region in zip(changing, regions, strict=True):
        old = each.pool.storage.found
        new = _as_it_is_now(old, query.attached)
        new = new.with_options(replace(old.options, t=query.t))
        chosen.append(sifted(new, region, budget.for_one, progress, may_page=True))
    plans = plan_pools([each.source for each in chosen], regions, budget)
    for each, found, region, plan in zip(changing, chosen, regions, plans, strict=True):
        # A tiny pool stands in for a moment, since the old and the new one may not both fit.
        for step in (Plan(1, 0, True), plan):
            each.swap(empty_pool(found, region, device, step))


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
                pool.storage.fill(report, lambda: are_prefetching(fields))
        else:
            fill(pool, Plan(counts[index], 0, False), report)
        done[index] = counts[index]
    fields = [each for each in fields if not each.pool.closed]
    if query.is_viewed and fields:
        rehearse_the_rest([each.pool.storage.found for each in fields], fields[0].pool.device)
    return _described(fields, query.seconds + time.perf_counter() - started) if fields else ""


def _read_with(found: FoundField, options: LoadOptions) -> FoundField:
    """Apply those options of a load that suit the field. A series starts at its first time."""
    is_image = found.kind is Kind.SCALAR and not found.is_ct
    t = (options.t or 0) if found.source.times > 1 else options.t if is_image else None
    return found.with_options(
        LoadOptions(options.no_data if is_image else "auto", t, options.rounds)
    )


def _hold(
    query: q.Load,
    chosen: Sequence[FoundField],
    placements: Sequence[Placement],
    engine: LocalEngine,
    undo: ExitStack,
    progress: Progress,
) -> list[HeldField]:
    wanted = [(f, p.own_region(query.region)) for f, p in zip(chosen, placements, strict=True)]
    names = distinct_names([each.name for each in chosen], [each.source.path for each in chosen])
    fields: list[HeldField] = []

    def hold(pool: BrickPool) -> HeldField:
        placement = replace(placements[len(fields)], source=pool.storage.source)
        fields.append(HeldField(names[len(fields)], pool, placement, query.region, engine.pools))
        undo.callback(fields[-1].close)
        return fields[-1]

    if query.scheduler is None:
        pools, finer = _allocate(query, wanted, engine.pools, undo, progress)
        list(map(hold, pools))[-1].finer = finer
        return fields
    for found, region in wanted:
        resources = undo.enter_context(ExitStack())
        workers = resources.enter_context(connected(query.scheduler))
        cluster = ClusterPool(workers, found.opened_as, found, region, query.device, query.memory)
        held = hold(cluster.pool)
        held.resources, held.cluster = resources, cluster
    return fields


def _allocate(
    query: q.Load,
    wanted: list[tuple[FoundField, Region]],
    pools: Pools,
    undo: ExitStack,
    progress: Progress,
) -> tuple[list[BrickPool], list[HeldField]]:
    """Give a pool for each field, and the finer levels of the last one."""
    device = pools.device(query.device, [found.voxel_format for found, _ in wanted])
    finer: list[HeldField] = []
    with pools.loading(query, wanted, device) as made:
        budget = pools.budget_beside(filter(None, made), device, query.memory)
        new = [index for index, pool in enumerate(made) if pool is None]
        chosen, regions = map(list, zip(*wanted, strict=True))
        for n in new:
            chosen[n] = sifted(chosen[n], regions[n], budget.for_one, progress, may_page=True)
        sources, own = [chosen[n].source for n in new], [regions[n] for n in new]
        if query.compares:
            room = min(
                _largest_difference(chosen, regions), budget.nbytes // _SHARE_OF_A_DIFFERENCE
            )
            budget = replace(budget, nbytes=budget.nbytes - room)
        if query.axis is not None:  # a CT always comes last
            need = sum(map(pool_bytes, sources, own))
            finer = _hold_finer(chosen[-1], regions[-1], device, budget, need, pools, undo)
        budget = replace(budget, nbytes=budget.nbytes - sum(each.nbytes for each in finer))
        for n, plan in zip(new, plan_pools(sources, own, budget) if new else (), strict=True):
            made[n] = empty_pool(chosen[n], regions[n], device, plan)
    return list(filter(None, made)), finer


def _largest_difference(chosen: Sequence[FoundField], regions: Sequence[Region]) -> int:
    """Give the most bytes that a comparison of two of these fields could need."""
    needs = [
        difference_bytes(
            a.source, b.source, region, 1 if a.kind.is_directional else a.source.channels
        )
        for (a, region), (b, _) in permutations(zip(chosen, regions, strict=True), 2)
        if (a.kind, a.source.shape, a.is_ct) == (b.kind, b.source.shape, b.is_ct)
    ]
    return max(needs, default=0)


def _hold_finer(
    ct: FoundField,
    region: Region,
    device: torch.device,
    budget: Budget,
    need: int,
    pools: Pools,
    undo: ExitStack,
) -> list[HeldField]:
    """Make a pool for each finer level of a CT. They load only what a viewer looks at."""
    levels = finer_levels(ct)
    count, share = share_of_levels([each for _, each in levels], region, budget, need)
    levels, fields = levels[:count], []
    regions = [placement.own_region(region) for _, placement in levels]
    sources = [found.source for found, _ in levels]
    plans = plan_pools(sources, regions, replace(budget, nbytes=share)) if levels else []
    for (found, placement), own, plan in zip(levels, regions, plans, strict=True):
        pool = undo.enter_context(empty_pool(found, own, device, plan))
        fields.append(HeldField(ct.name, pool, placement, region, pools))
    return fields


def _as_it_is_now(found: FoundField, attached: Attached | None) -> FoundField:
    old = found.source
    if attached is not None and found.in_memory is not None:
        found = field_of_array(attached.array, attached.about).of_kind(found.kind)
    now = found.source.reopened()
    if (now.shape, now.channels) != (old.shape, old.channels):
        raise BrickpoolError(f"{old.path} has changed since it was opened. Open it again.")
    return found.reading(now)


def first_position(frame_region: Region, asked: Shape | None, first: Placement) -> Shape:
    if asked is not None and frame_region.covers(Region.cell(asked)):
        return asked
    region = first.own_region(frame_region)
    if not count_bricks(first.source, region):
        return triple(np.add(frame_region.start, frame_region.stop) // 2)
    planes = [central_plane(first.source, region, n) // first.ratio[n] for n in range(3)]
    return triple(np.minimum(planes, np.subtract(frame_region.stop, 1)))


def _wait_for(fields: Sequence[HeldField], plane: Region) -> None:
    for each in fields:
        if (prefetcher := each.pool.storage.prefetcher) is not None:
            prefetcher.look_at(FORERUNNER, View(each.placement.own_region(plane)))
    end = time.monotonic() + _FIRST_PLANE_SECONDS
    while are_prefetching(fields) and time.monotonic() < end:
        time.sleep(0.002)


def are_prefetching(fields: Sequence[HeldField]) -> bool:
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
